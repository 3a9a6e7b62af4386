/* Narrows an indexed data set to some of its rows. They are then numbered, and cut into blocks, as
 * if the files held no others. */
#pragma once

#include "worker/data/features/parser.h"

/* Counts the rows before the first bad one, and leaves in `err` what is wrong with that. Fails only
 * if it must not be skipped. */
PX_MUST_CHECK px_status px_rows_find_bad(px_parser *parser, const px_row_buffer *buffer,
                                         const px_row *rows, size_t n_rows, size_t *n_good,
                                         px_error *err);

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

/* The same for validation rows, by px_selection.validation_below. It comes after all else here. */
PX_MUST_CHECK px_status px_dataset_take_validation(px_dataset *data, uint64_t below,
                                                   px_dataset *validation, px_error *err);

/* For marking.c. The first numbers the rows that the selection takes; the second moves those that
 * it holds out to `held`, and starts its error in the middle of a sentence. */
PX_MUST_CHECK px_status px_dataset_number_rows(px_dataset *data, px_error *err);
PX_MUST_CHECK px_status px_dataset_split_off(px_dataset *data, px_dataset *held, px_error *err);
