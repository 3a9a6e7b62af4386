/* Chooses the style in which a file's numbers are read: that of the training data whenever they fit
 * it. Only columns of numbers have a say, so a category such as "3,17" changes no other field. */
#pragma once

#include "worker/data/formats/table_file.h"
#include "worker/data/reader/row_buffer.h"

/* For a file whose columns are matched. It notes what the first rows show, and sets the dialect.
 */
PX_MUST_CHECK px_status px_decimals_open(px_table_file *table, const px_file_opening *with,
                                         px_error *err);

/* For indexed training data. It takes the schema's style from the first block of rows, which does
 * not depend on how they are split into files, and then sets every file's dialect again. */
PX_MUST_CHECK px_status px_decimals_settle(px_dataset *data, const px_data_options *options,
                                           px_schema *schema, bool *changed, px_error *err);
