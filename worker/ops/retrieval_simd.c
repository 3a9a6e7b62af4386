/* Softmax over items: those of a batch in training, and the whole catalogue in a search. */
#include "actors/base/shared.h"
#include "worker/ops/gemm.h"
#include "worker/ops/lanes.h"
#include "worker/ops/support.h"

#include <math.h>

/* e^x for x <= 0, within 2e-7 of it, and 0 far below. Unlike expf, a loop of it vectorises. It is a
 * power of two times a Taylor polynomial of the rest. */
PX_INLINE float power_of_e(float x) {
  const float kept = x < -87 ? -87 : x, shifted = kept * (float)M_LOG2E + 0x1.8p23F,
              whole = shifted - 0x1.8p23F,
              r = kept - whole * 0x1.62e4p-1F - whole * 0x1.7f7d1cp-20F,
              rest = 1 + r * (1 + r * (1 / 2.F +
                                       r * (1 / 6.F + r * (1 / 24.F + r * (1 / 120.F + r / 720)))));
  const uint32_t bits = (px_bits_of(shifted) + 127) << 23;
  float power = 0;
  memcpy(&power, &bits, sizeof power);
  return x < -87 ? 0 : power * rest;
}

static float largest_of(const float *restrict x, int64_t count) {
  float lanes[PX_LANES], largest = -INFINITY;
  for (int64_t i = 0; i < PX_LANES; i++) lanes[i] = -INFINITY;
  int64_t at = 0;
  for (; at + PX_LANES <= count; at += PX_LANES)
#pragma GCC unroll 1
    for (int64_t i = 0; i < PX_LANES; i++) lanes[i] = x[at + i] > lanes[i] ? x[at + i] : lanes[i];
  for (; at < count; at++) largest = PX_MAX(largest, x[at]);
  for (int64_t i = 0; i < PX_LANES; i++) largest = PX_MAX(largest, lanes[i]);
  return largest;
}

/* Replaces each x with exp(scale (x - largest)), and returns their sum. */
static double sum_powers(float *restrict x, int64_t count, float largest, float scale) {
  for (int64_t i = 0; i < count; i++) x[i] = power_of_e((x[i] - largest) * scale);
  return px_sum_of(x, count);
}

enum { IN_PRODUCTS, IN_ITEMS, IN_LOG_SHARES, IN_DY };

static int64_t in_batch_tile(const px_kernel_args *args) {
  return 32768 / PX_MAX(px_rows(args->in[IN_PRODUCTS]), 1) + 1;
}

static size_t in_batch_scratch(const px_kernel_args *args) {
  return 2 * (size_t)px_rows(args->in[IN_PRODUCTS]) * sizeof(float);
}

/* The log share of each row's item, at the front of the scratch. */
static float *look_up_shares(const px_kernel_args *args) {
  const float *items = args->in[IN_ITEMS]->data, *all = args->in[IN_LOG_SHARES]->data;
  float *shares = args->scratch;
  for (int64_t i = 0; i < px_rows(args->in[IN_ITEMS]); i++)
    shares[i] = items[i] < (float)px_items(args->in[IN_LOG_SHARES]) ? all[(int64_t)items[i]] : 0;
  return shares;
}

static void correct(const px_kernel_args *args, const float *restrict shares, int64_t row,
                    float *restrict logits) {
  const float *restrict products = px_row_of(args->in[IN_PRODUCTS], row),
                        *restrict items = args->in[IN_ITEMS]->data,
                        scale = px_attributes_of(args)->retrieval.scale, own = items[row];
  for (int64_t i = 0, count = px_rows(args->in[IN_ITEMS]); i < count; i++)
    logits[i] = products[i] * scale - shares[i] - (items[i] == own ? INFINITY : 0);
  logits[row] = products[row] * scale - shares[row];
}

/* The inputs of in_batch, dy (batch, 1) -> dy scale (softmax - identity). */
static px_status run_in_batch_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t count = px_width(args->out);
  const float *shares = look_up_shares(args);
  for (int64_t row = begin; row < end; row++) {
    float *restrict out = px_row_of(args->out, row);
    correct(args, shares, row, out);
    const float dy = *px_row_of(args->in[IN_DY], row) * px_attributes_of(args)->retrieval.scale,
                factor = dy / (float)sum_powers(out, count, largest_of(out, count), 1);
    for (int64_t i = 0; i < count; i++) out[i] *= factor;
    out[row] -= dy;
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_IN_BATCH_BACK, "in_batch_back", px_same_shape, in_batch_tile,
                  run_in_batch_back, .scratch_bytes = in_batch_scratch);

/* The products of queries and items (batch, batch), the items' numbers (batch, 1), every item's log
 * share of the training rows -> (batch, 1): each query's cross-entropy for its own item, over the
 * logits scale * product - log share. Other rows with its own item are left out. */
static px_shape in_batch_shape(const px_kernel_args *args) { return px_rows_by(args, 1); }

static px_status run_in_batch(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t count = px_rows(args->out);
  float *shares = look_up_shares(args), *logits = shares + count;
  for (int64_t row = begin; row < end; row++) {
    correct(args, shares, row, logits);
    const float largest = largest_of(logits, count), lead = largest - logits[row];
    *px_row_of(args->out, row) = lead + (float)log(sum_powers(logits, count, largest, 1));
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_IN_BATCH, "in_batch", in_batch_shape, in_batch_tile, run_in_batch,
                  in_batch_scratch, .backward = PX_OP_IN_BATCH_BACK);

enum { SEARCHED_QUERIES = 96, SEARCHED_ITEMS = 512 };

/* queries (batch, dim), items (n, dim) -> (batch, 1 + 2 top): log sum exp(scale * product) over all
 * items, or 0 if the scale is; the numbers of the `top` items with the largest products; and those
 * products. Of items that tie, the earlier comes first. `top` is at most n. */
static px_shape search_shape(const px_kernel_args *args) {
  return px_rows_by(args, 1 + 2 * px_attributes_of(args)->retrieval.top);
}

static int64_t search_tile(const px_kernel_args *args) { return (void)args, SEARCHED_QUERIES; }

static size_t search_scratch(const px_kernel_args *args) {
  return (void)args, (size_t)SEARCHED_QUERIES * SEARCHED_ITEMS * sizeof(float);
}

static void keep_best(const float *products, int64_t first, int64_t count, int64_t top,
                      float *numbers) {
  float *best = numbers + top;
  for (int64_t i = 0; i < count; i++) {
    if (first + i >= top && !(products[i] > best[top - 1])) continue;
    int64_t at = PX_MIN(first + i, top - 1);
    for (; at && products[i] > best[at - 1]; at--)
      best[at] = best[at - 1], numbers[at] = numbers[at - 1];
    best[at] = products[i];
    numbers[at] = (float)(first + i);
  }
}

static px_status run_search(const px_kernel_args *args, int64_t begin, int64_t end) {
  const int64_t dim = px_width(args->in[0]), n_items = px_rows(args->in[1]),
                top = px_attributes_of(args)->retrieval.top;
  const float scale = px_attributes_of(args)->retrieval.scale;
  double sums[SEARCHED_QUERIES] = {0}; /* relative to the best product so far */
  for (int64_t first = 0; first < n_items; first += SEARCHED_ITEMS) {
    const int64_t count = PX_MIN(n_items - first, SEARCHED_ITEMS);
    float *products = args->scratch;
    PX_TRY(px_gemm(end - begin, count, dim, (px_operand){px_row_of(args->in[0], begin), dim, false},
                   (px_operand){px_row_of(args->in[1], first), dim, true}, products));
    for (int64_t row = begin; row < end; row++, products += count) {
      float *out = px_row_of(args->out, row), *best = out + 1 + top;
      const float before = first ? *best : -INFINITY;
      if (first < top || largest_of(products, count) > best[top - 1])
        keep_best(products, first, count, top, out + 1);
      double *sum = &sums[row - begin];
      if (scale > 0)
        *sum = *sum * exp(scale * ((double)before - *best)) +
               sum_powers(products, count, *best, scale);
      if (first + count == n_items) *out = scale > 0 ? (float)(scale * *best + log(*sum)) : 0;
    }
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_SEARCH, "search", search_shape, search_tile, run_search,
                  .scratch_bytes = search_scratch);
