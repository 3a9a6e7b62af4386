/* Narrows a data set by what its rows hold. It takes a pass over them, and a bit for each. */
#pragma once

#include "worker/data/reader/dataset.h"

/* A collective like px_dataset_hold_out, for the rows whose value in a column is at least a bound.
 * That is COL=VALUE. A row that lacks the value stays. */
PX_MUST_CHECK px_status px_dataset_hold_out_from(px_dataset *data, const px_schema *schema,
                                                 const char *bound, px_group *group,
                                                 px_dataset *held, px_error *err);

/* A collective that keeps about this share of the negatives, by their numbers alone. Each then
 * counts for those that went, so the model stays calibrated. */
PX_MUST_CHECK px_status px_dataset_thin_negatives(px_dataset *data, const px_schema *schema,
                                                  double share, px_group *group, px_error *err);
