/* Notices a list whose ids are spelt otherwise than those of the column that it shares them with,
 * as when a history was written as floats. */
#pragma once

#include "worker/data/reader/dataset.h"

/* Warns of each such list that has no id in common with that column in a sample. */
PX_MUST_CHECK px_status px_check_shared_ids(const px_dataset *data, const px_schema *schema,
                                            px_log *log, px_error *err);
