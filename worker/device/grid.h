/* What the host hands a device to run: one of the bodies of bodies.h over a number of items, or a
 * matrix product. Both are plain values, whose pointers are to the device's memory. C and CUDA
 * compile this file. */
#pragma once

#include "server/optim/rules.h"
#include "worker/ops/sweep.h"

/* clang-format off */
#define PX_EACH_BODY(X)                                                                            \
  X(zip) X(partial_sum) X(total) X(clip_factor) X(loss_back) X(dropout) X(occurrences) X(embed)    \
  X(embed_back) X(moments) X(moments_back) X(pairs) X(pairs_back) X(dots) X(dots_back) X(update)
/* clang-format on */

#define PX_LIST_BODY(name) PX_BODY_##name,
typedef enum { PX_EACH_BODY(PX_LIST_BODY) PX_BODIES } px_body_id;

/* zip: the first tensor of the sweep, from the second and third. */
typedef enum {
  PX_ZIP_ZERO,
  PX_ZIP_COPY,
  PX_ZIP_ADD,
  PX_ZIP_SUB,
  PX_ZIP_MUL,
  PX_ZIP_DIV,
  PX_ZIP_IF_POSITIVE
} px_zip_function;

/* partial_sum: what it adds up. */
typedef enum { PX_TERM_ITEM, PX_TERM_SQUARE, PX_TERM_LOSS } px_term;

enum { PX_GRID_INPUTS = 6, PX_UPDATED_BLOCK = 256 };

typedef struct {
  px_body_id body;
  int64_t n_items;

  /* Matrices by rows, with the floats in a row of each. Most bodies have an item for each float of
   * the output, and their operator's inputs in its order. */
  void *out;
  const void *in[PX_GRID_INPUTS];
  int64_t width, widths[PX_GRID_INPUTS];

  px_sweep sweep; /* zip */
  bool relu;

  int64_t dim, n_passed; /* the operator's */
  uint32_t task;
  float fraction; /* dropout's rate; clip_factor's norm */
  uint64_t seed;

  /* Each of `width` sums has `n_terms`, which are dealt in turn to `n_parts`. Steps are in floats.
   */
  struct {
    px_term term;
    int64_t n_terms, n_parts, term_step, sum_step;
  } sum;

  struct {
    px_step_rule rule;
    float *weights, *state;
    int64_t state_floats; /* of a block */
  } update;
} px_grid;

/* c (m, n) = a b by rows, with sizes above 0. A stride is that of the rows as they are stored. */
typedef struct {
  int64_t m, n, k;
  const float *a, *b;
  int64_t a_stride, b_stride;
  bool a_transposed, b_transposed, bf16;
  float *c;
} px_product;
