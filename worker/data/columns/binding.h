/* Which data feeds which input of an imported model. */
#pragma once

#include "worker/data/columns/options.h"

/* Gives inputs the columns that --input or their names say, before the types are inferred. */
PX_MUST_CHECK px_status px_binding_assign(px_schema *schema, const px_data_options *options,
                                          px_error *err);

/* For a column that turns out to hold lists. Returns whether an input of integers takes them: the
 * one that it feeds already, or else the one of its name. */
bool px_binding_take_list(px_schema *schema, uint32_t number);

/* Afterwards, gives the others theirs by type, or the pixels, or the LIBSVM values, and settles all
 * inputs' sizes. */
PX_MUST_CHECK px_status px_binding_complete(px_schema *schema, px_error *err);

/* Once the tables are known: columns of numbers that fit theirs stay integers, and the rest are
 * hashed, which makes their tables grow. */
PX_MUST_CHECK px_status px_binding_choose_keys(px_schema *schema, px_error *err);

/* The column that feeds each of a row's integers, or each of its floats. */
void px_binding_list_columns(const px_schema *schema, bool integers, px_column **by_item);

/* Settles an input's sizes by an array of rows, or fails if they differ. */
PX_MUST_CHECK px_status px_binding_fit(px_model_input *input, const px_shape *array, px_error *err);
