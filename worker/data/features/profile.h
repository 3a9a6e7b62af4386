/* What a data set holds, for people. */
#pragma once

#include "worker/data/reader/dataset.h"

/* Reads every row, and prints each column's type, missing share and distinct values, and the
 * balance of the labels. */
PX_MUST_CHECK px_status px_dataset_profile(const px_dataset *data, const px_schema *schema,
                                           px_log *out, px_error *err);
