/* Reads and decodes a data set from its first row to its last, as many rows at a time as a column
 * block holds. */
#pragma once

#include "worker/data/reader/row_buffer.h"

typedef struct {
  const px_dataset *data;
  const px_schema *schema;
  bool raw;       /* as in px_column_block */
  bool drops_bad; /* it leaves out the bad rows that have kept their places */
  /* Unless 0, only so many evenly spaced blocks are read, each until a bad row is met. */
  uint64_t sampled_blocks;
} px_row_walk;

typedef struct {
  const px_column_block *block;
  const px_row_buffer *buffer;
  const px_row *rows; /* in the buffer: one for each row of the block */
} px_decoded;

/* What it is given lasts only for the call. */
typedef px_status px_row_visitor(void *context, const px_decoded *decoded, px_error *err);

/* A bad row is an error that names its place. It calls px_group_at_work. */
PX_MUST_CHECK px_status px_walk_rows(px_row_walk walk, px_group *group, px_row_visitor *visit,
                                     void *context, px_error *err);
