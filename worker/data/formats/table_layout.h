/* The layout of a text table: defined by the first training file, and found again in every other.
 */
#pragma once

#include "worker/data/formats/table_file.h"

/* Reads the file's layout and fills in the schema's columns. */
PX_MUST_CHECK px_status px_table_define(px_table_file *table, const px_file_opening *with,
                                        px_error *err);

/* Whether the training data's separator splits these rows into its columns. */
bool px_table_fits_training(const px_file_opening *with);

/* Reads the file's layout, and matches its columns by name, or by position when either side has no
 * names. Only the label and ignored columns may be absent. */
PX_MUST_CHECK px_status px_table_match(px_table_file *table, const px_file_opening *with,
                                       px_error *err);
