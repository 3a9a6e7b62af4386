/* The inputs of operators that look ids up in a table's rows; batch.h describes them.
 *
 * Going forward an operator walks each example's ids. Going back it walks each key's uses, so that
 * tiles never write the same row. In ONNX, input 0 is each example's rows, already looked up and
 * scaled by their values: (batch, ids, the table's width). */
#pragma once

#include "worker/ops/lanes.h"
#include "worker/ops/onnx_writer.h"
#include "worker/ops/support.h"
#include "worker/spec/batch.h"

enum { PX_IN_ROWS, PX_IN_ROW_SPANS, PX_IN_IDS, PX_IN_KEY_SPANS, PX_IN_USES, PX_LOOKUP_INPUTS };

enum { PX_LOOKUP_UNREAD = 1 << PX_IN_KEY_SPANS | 1 << PX_IN_USES };

/* A gradient's operator takes (dy, key spans, uses, ...) and gives a row for each key. */
enum { PX_IN_DY, PX_IN_SPANS_BACK, PX_IN_USES_BACK };

/* Forward and back, inputs 0, 1 and 2 are a matrix, spans, and ids that name the matrix's rows.
 * This walks the ids of one output row after another. */
typedef struct {
  const px_id *begin, *end; /* the current output row's */
  const px_id *last;
  const px_id_span *next_span;
  const px_id *ids;
  const float *matrix;
  int64_t stride;
} px_id_walk;

static inline px_id_walk px_walk_from(const px_kernel_args *args, int64_t row) {
  const px_id *ids = args->in[2]->data;
  return (px_id_walk){.last = ids + PX_MAX(px_rows(args->in[2]) - 1, 0),
                      .next_span = (const px_id_span *)args->in[1]->data + row,
                      .ids = ids,
                      .matrix = args->in[0]->data,
                      .stride = px_width(args->in[0])};
}

static inline void px_walk_advance(px_id_walk *walk) {
  walk->begin = walk->ids + walk->next_span->begin;
  walk->end = walk->ids + walk->next_span++->end;
}

/* Starts loading sixteen floats for a later id, from `at` plus `field_stride` for each field before
 * its own. The matrix is larger than a core's cache, and the ids jump all over it. */
PX_INLINE void px_walk_prefetch(const px_id_walk *walk, const px_id *id, int64_t at,
                                int64_t field_stride) {
  enum { AHEAD = 24 };
  const px_id *later = walk->last - id > AHEAD ? id + AHEAD : walk->last;
  const float *floats =
      walk->matrix + later->index * walk->stride + later->field * field_stride + at;
  __builtin_prefetch(floats);
  __builtin_prefetch(floats + PX_LANES - 1);
}

static inline const float *px_walk_row(const px_id_walk *walk, const px_id *id) {
  return walk->matrix + id->index * walk->stride;
}

static inline px_shape px_lookup_shape(const px_kernel_args *args, int64_t width) {
  return px_matrix(PX_F32, px_rows(args->in[1]), width);
}

static inline px_shape px_lookup_back_shape(const px_kernel_args *args) {
  return px_lookup_shape(args, px_attributes_of(args)->factors.table_width);
}

/* About 4,096 ids. Each output row is summed by one tile, so the cuts do not affect the bits. */
static inline int64_t px_lookup_tile(const px_kernel_args *args) {
  return px_rows(args->out) * 4096 / (px_rows(args->in[2]) + 1) + 1;
}
