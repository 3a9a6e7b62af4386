/* What the options say about the columns of the first training file. */
#pragma once

#include "worker/data/columns/options.h"

/* The roles of a column that is left to be inferred. The second is stored as text, and so is not
 * taken for numbers. */
enum { PX_UNDECIDED = 255, PX_UNDECIDED_TEXT = 254 };

/* Sets the label, the roles, the shared keys and the crosses. `path` is for messages. */
PX_MUST_CHECK px_status px_column_roles_assign(px_schema *schema, const px_data_options *options,
                                               const char *path, px_error *err);

/* Gives the columns that --ignore, --categorical and their like name those roles. */
PX_MUST_CHECK px_status px_column_roles_read(px_schema *schema, const px_data_options *options,
                                             px_error *err);

/* A name without the "# " with which NumPy and others start a header. */
px_span px_bare_name(px_span name);

/* The column and the value of --eval-after. */
PX_MUST_CHECK px_status px_column_find_bound(const px_schema *schema, const char *given,
                                             uint32_t *column, px_span *value, px_error *err);

/* By name, or by number from 1. */
PX_MUST_CHECK px_status px_column_find(const px_schema *schema, px_span name, uint32_t *column,
                                       px_error *err);

/* A column, the members of a struct, or FIRST-LAST. A name may itself hold dashes. */
PX_MUST_CHECK px_status px_columns_find_range(const px_schema *schema, px_span item,
                                              uint32_t *first, uint32_t *last, px_error *err);

/* A query's id says nothing of the next query, so the column of --group is left out, unless an
 * option or an imported model's input has claimed it. */
void px_column_ignore_group(px_schema *schema);
