/* The index pass: counts the rows and notes the cursor of each block of them. */
#pragma once

#include "worker/data/reader/dataset.h"

/* Counts the rows, finds the blocks and takes the fingerprint. A collective: each member reads its
 * share. */
PX_MUST_CHECK px_status px_dataset_index(px_dataset *data, px_group *group, px_error *err);

/* One member's rows. The members' shares follow each other. */
typedef struct {
  uint64_t start, end, n_rows;
  uint64_t failed;
} px_row_share;

/* A reader leaves every member's `n_rows` in `shares`, and the fingerprint of its own rows. */
typedef struct px_indexer {
  px_dataset *data;
  px_row_share *shares;
  char *buffer; /* scratch */
  size_t buffer_bytes, capacity;
  uint64_t next_row, fingerprint;
  bool noting; /* the row numbers are the true ones, so block starts are recorded */
} px_indexer;

PX_MUST_CHECK px_status px_index_note_row(px_indexer *self, uint64_t position, px_error *err);

/* Once the data set has its `n_rows`: notes where the blocks end, so that they can be read. */
PX_MUST_CHECK px_status px_index_close(px_indexer *self, px_error *err);
