/* The inputs of operators that look ids up in a table's rows; batch.h describes them.
 *
 * Going forward an operator walks each example's ids. Going back it walks each key's uses, so that
 * tiles never write the same row. */
#pragma once

#include "worker/data/batch.h"
#include "worker/ops/lanes.h"
#include "worker/ops/support.h"

enum { PX_IN_ROWS, PX_IN_ROW_SPANS, PX_IN_IDS, PX_IN_KEY_SPANS, PX_IN_USES, PX_LOOKUP_INPUTS };

/* A gradient's operator takes (dy, key spans, uses, ...) and gives a row for each key. */
enum { PX_IN_UPSTREAM, PX_IN_SPANS_BACK, PX_IN_USES_BACK };

/* A list of ids, and the matrix whose rows they name. */
typedef struct {
  const px_id *begin, *end;
  const float *matrix;
  int64_t stride;
} px_id_walk;

/* Forward and back, the matrix, the spans and the ids are inputs 0, 1 and 2. */
typedef struct {
  const px_id_span *spans;
  const px_id *ids;
  const float *matrix;
  int64_t stride;
} px_id_lists;

static inline px_id_lists px_id_lists_of(const px_call *call) {
  return (px_id_lists){call->in[1]->data, call->in[2]->data, call->in[0]->data,
                       px_width(call->in[0])};
}

static inline px_id_walk px_id_walk_of(const px_id_lists *lists, int64_t row) {
  return (px_id_walk){lists->ids + lists->spans[row].begin, lists->ids + lists->spans[row].end,
                      lists->matrix, lists->stride};
}

static inline const float *px_walk_row(const px_id_walk *walk, const px_id *id) {
  return walk->matrix + id->index * walk->stride;
}

static inline px_shape px_lookup_shape(const px_call *call, int64_t width) {
  return px_matrix(PX_F32, px_rows(call->in[1]), width);
}

static inline px_shape px_lookup_back_shape(const px_call *call) {
  return px_lookup_shape(call, px_attributes_of(call)->width);
}

/* About 4,096 ids. Each output row is summed by one tile, so the cuts do not affect the bits. */
static inline int64_t px_lookup_tile(const px_call *call) {
  return px_rows(call->out) * 4096 / (px_rows(call->in[2]) + 1) + 1;
}
