/* How many ids the rows of a built-in model have, and how often they recur. */
#pragma once

#include "worker/data/reader/dataset.h"

typedef struct {
  double ids_a_row;
  double uses; /* of an id in all the data, on average */
} px_id_counts;

/* Estimates them from rows that are spread over all the data, so that its order hardly counts.
 * `n_rows` is its size, or that of the stream of which it is a sample. */
PX_MUST_CHECK px_status px_ids_count(const px_dataset *data, const px_schema *schema,
                                     uint64_t n_rows, px_id_counts *counts, px_error *err);
