/* An .npz as a data file. Its arrays are spooled side by side, so that each row is one record and
 * can be read like any other. */
#pragma once

#include "worker/data/reader/row_buffer.h"

/* `draft` is the schema when this file defines it, and otherwise NULL. */
PX_MUST_CHECK px_status px_npz_rows_open(px_data_file *file, const px_data_options *options,
                                         px_schema *draft, const px_schema *schema, px_error *err);

/* Fails on a weight or a number that cannot be trained on. */
PX_MUST_CHECK px_status px_npz_row_unpack(const px_schema *schema, px_span record, float *weight,
                                          int64_t *integers, float *numbers, px_error *err);

/* The label of a record or an IDX image, as text; empty if it has none. */
px_span px_npz_row_label(const px_dataset *data, const px_row *row, px_span record,
                         char text[PX_NUMBER_TEXT_BYTES]);
