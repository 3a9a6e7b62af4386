/* Beyond the sample, distinct ids are taken to grow as a power of the rows (Heaps' law). The share
 * of them that the sample has only once is that power. */
#include "worker/data/features/id_counts.h"

#include "worker/data/features/parser.h"
#include "worker/data/features/sketch.h"
#include "worker/data/reader/sample.h"

#include <math.h>

enum { MOST_BLOCKS = 256, SAMPLED_ROWS = 16384 };

typedef struct {
  px_parser *parser;
  px_row_buffer buffer;
  px_sketch keys;
  double n_rows, n_ids;
} counter;

/* A bad row ends the job when its turn comes, and so is passed over here. */
static px_status add_rows(counter *self, size_t stride, px_error *err) {
  px_row *rows = self->buffer.rows;
  const size_t n_taken = PX_CEIL_DIV(self->buffer.n_rows, stride);
  for (size_t i = 1; i < n_taken; i++) rows[i] = rows[i * stride];
  px_tensor batch[PX_MAX_BATCH_TENSORS];
  if (px_parser_run(self->parser, &self->buffer, rows, n_taken, batch, err) != PX_OK)
    return err->status == PX_INVALID ? PX_OK : err->status;
  self->n_rows += (double)n_taken;
  self->n_ids += (double)px_rows(&batch[PX_BATCH_IDS]);
  const uint64_t *keys = batch[PX_BATCH_KEYS].data;
  const px_id *ids = batch[PX_BATCH_IDS].data;
  for (int64_t i = 0; i < px_rows(&batch[PX_BATCH_IDS]); i++)
    PX_TRY(px_sketch_add(&self->keys, px_random(0, keys[ids[i].index]), 0, err));
  return PX_OK;
}

static px_status count(counter *self, const px_dataset *data, uint64_t n_rows, px_id_counts *counts,
                       px_error *err) {
  const uint64_t n_blocks = px_sample_blocks(data, MOST_BLOCKS);
  for (uint64_t i = 0; i < n_blocks; i++) {
    PX_TRY(px_sample_read(&self->buffer, data, i, n_blocks, err));
    /* An odd stride, since positives and negatives often alternate. */
    PX_TRY(add_rows(self, (n_blocks * PX_BLOCK_ROWS / SAMPLED_ROWS) | 1, err));
  }
  *counts = (px_id_counts){1, 1};
  if (!self->keys.count) return PX_OK;
  double n_once = 0;
  for (size_t i = 0; i < self->keys.count; i++) n_once += self->keys.seen[i].occurrences == 1;
  const double growth = (double)n_rows / self->n_rows,
               n_distinct =
                   px_sketch_distinct(&self->keys) * pow(growth, n_once / (double)self->keys.count);
  *counts = (px_id_counts){self->n_ids / self->n_rows, self->n_ids * growth / n_distinct};
  return PX_OK;
}

px_status px_ids_count(const px_dataset *data, const px_schema *schema, uint64_t n_rows,
                       px_id_counts *counts, px_error *err) {
  counter self = {0};
  px_status status = px_parser_new(schema, true, &self.parser, err);
  if (status == PX_OK) status = count(&self, data, n_rows, counts, err);
  px_parser_free(&self.parser);
  px_row_buffer_free(&self.buffer);
  px_sketch_free(&self.keys);
  return status;
}
