/* Looks through a stream's next loop for bad rows before it is trained on. A step that meets one
 * fails half way, and then nothing can be saved; this lets the job stop between two steps. */
#pragma once

#include "worker/data/features/parser.h"
#include "worker/train/job.h"

/* Start it zeroed. */
typedef struct {
  px_parser *parser;
  uint64_t *counts; /* for each step */
  size_t capacity;
  bool has_named_one;
} px_bad_rows;

/* A collective that cuts *n_steps down to those before the first row that may not be skipped, and
 * counts the rows that they skip. If no step is left, it sets `failure`: to PX_ABORTED in a worker
 * that has no such row. */
PX_MUST_CHECK px_status px_bad_rows_screen(px_bad_rows *self, const px_training_job *job,
                                           const px_row_buffer *dealt, uint64_t *n_steps,
                                           uint64_t *n_skipped, px_error *failure, px_error *err);

void px_bad_rows_free(px_bad_rows *self);
