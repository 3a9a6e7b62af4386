/* How columns come and go under --init-from.
 *
 * Keys go by a column's number, so a new column joins at the end and one that goes keeps its place.
 * A column that is not `inherited` has its type and its scaling inferred from the new data. */
#pragma once

#include "worker/data/columns/options.h"

/* Notes whether the first training file has this column, and logs a change. */
void px_column_note_presence(px_schema *schema, uint32_t column, bool found, px_log *log);

/* Gives new columns, and those that were ignored, the roles that the options name. Any other column
 * keeps its type, or is dropped by --ignore. `path` is for messages. */
PX_MUST_CHECK px_status px_columns_change(px_schema *schema, const px_data_options *options,
                                          const char *path, px_error *err);

/* Logs the new columns, once their types are inferred. */
void px_columns_describe_new(const px_schema *schema, px_log *log);
