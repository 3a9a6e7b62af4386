/* Turns a row's labels into what the loss takes: see PX_BATCH_LABELS. */
#pragma once

#include "worker/data/reader/cells.h"

/* Start it zeroed. */
typedef struct {
  const px_schema *schema;
  bool optional; /* a label that cannot be read is unknown, and no error */
  uint64_t *class_hashes[PX_MAX_HEADS];
} px_label_reader;

PX_MUST_CHECK px_status px_label_reader_open(px_label_reader *self, const px_schema *schema,
                                             bool optional, px_error *err);
void px_label_reader_close(px_label_reader *self);

/* Fills px_head_targets items for a row of the block. A failure is in `*column`. */
PX_MUST_CHECK px_status px_labels_read(const px_label_reader *self, const px_column_block *block,
                                       size_t row, float *targets, int64_t *column, px_error *err);

/* For a LIBSVM row with no pairs. A row of a table has no spaces, and so would pass for one. */
PX_MUST_CHECK px_status px_label_check_lone(const px_label_reader *self,
                                            const px_column_block *block, size_t row,
                                            px_error *err);
