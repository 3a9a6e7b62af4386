/* Narrows an indexed data set to some of its rows. They are then numbered, and cut into blocks, as
 * if the files held no others. */
#pragma once

#include "worker/data/reader/dataset.h"

/* A collective that parses every row, leaves out those that are bad, and logs how many. More than
 * `limit` are an error. */
PX_MUST_CHECK px_status px_dataset_skip_bad(px_dataset *data, const px_schema *schema,
                                            uint64_t limit, px_group *group, px_log *log,
                                            px_error *err);

/* For a resumed job that began without skipping: gives the bad rows their numbers back, so that all
 * others are where they were. `held` is the result of px_dataset_hold_out, or is zeroed. */
PX_MUST_CHECK px_status px_dataset_skip_in_place(px_dataset *data, px_dataset *held, px_error *err);

/* A collective that reads every row and takes their fingerprint. Given a schema, it fails if a row
 * is bad. */
PX_MUST_CHECK px_status px_dataset_read_through(px_dataset *data, const px_schema *schema,
                                                px_group *group, uint64_t *fingerprint,
                                                px_error *err);

/* Moves about this share of the rows to `held`, which starts zeroed and must be closed before
 * `data`. Which rows go depends on their numbers alone. */
PX_MUST_CHECK px_status px_dataset_hold_out(px_dataset *data, double share, px_dataset *held,
                                            px_error *err);

/* The same, as a collective, for the rows whose value in a column is at least a bound. That is
 * COL=VALUE. A row that lacks the value stays. */
PX_MUST_CHECK px_status px_dataset_hold_out_from(px_dataset *data, const px_schema *schema,
                                                 const char *bound, px_group *group,
                                                 px_dataset *held, px_error *err);

/* A collective that keeps about this share of the negatives, by their numbers alone. Each then
 * counts for those that went, so the model stays calibrated. */
PX_MUST_CHECK px_status px_dataset_thin_negatives(px_dataset *data, const px_schema *schema,
                                                  double share, px_group *group, px_error *err);
