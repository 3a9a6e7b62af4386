/* The training loss of a batch. */
#include "worker/ops/link.h"
#include "worker/ops/support.h"

/* scores, labels, weights, dy (1, 1) -> dy * weight * (prediction - label), with a one-hot label
 * for classes. */
static px_status run_loss_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const uint32_t task = px_attributes_of(args)->task;
  const int64_t width = px_width(args->out);
  const float *labels = args->in[1]->data, *weights = args->in[2]->data,
              *scores = px_row_of(args->in[0], begin), dy = *px_row_of(args->in[3], 0);
  float *out = px_row_of(args->out, begin);
  for (int64_t row = begin; row < end; row++, scores += width, out += width)
    px_row_loss_back(task, scores, width, labels[row], dy * weights[row], out);
  return PX_OK;
}

static int64_t loss_back_tile(const px_kernel_args *args) { return 2048 / px_width(args->out) + 1; }

PX_DEFINE_SIMD_OP(PX_OP_LOSS_BACK, "loss_back", px_same_shape, loss_back_tile,
                  .run = run_loss_back);

/* scores (batch, n), labels and weights (batch, 1) -> (1, 1): the weighted sum of the rows' losses
 * for `task`. */
static px_status run_loss(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const int64_t width = px_width(args->in[0]);
  const float *scores = args->in[0]->data, *labels = args->in[1]->data,
              *weights = args->in[2]->data;
  double sum = 0;
  for (int64_t row = 0; row < px_rows(args->in[0]); row++)
    sum += weights[row] *
           px_row_loss(px_attributes_of(args)->task, scores + row * width, width, labels[row]);
  *px_row_of(args->out, 0) = (float)sum;
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_LOSS, "loss", px_one_by_one, .run = run_loss, .backward = PX_OP_LOSS_BACK);

/* A run of rows with one group, among the inputs of list_loss. */
typedef struct {
  int64_t first, end;
  double weight, gain, log_total; /* sums over its rows; the last of exp(score) */
} list;

static list list_from(const px_kernel_args *args, int64_t first) {
  const float *grades = args->in[1]->data, *weights = args->in[2]->data;
  const uint64_t *groups = args->in[3]->data;
  list it = {first, .end = first};
  for (; it.end < px_rows(args->in[0]) && groups[it.end] == groups[first]; it.end++) {
    it.weight += weights[it.end];
    it.gain += px_gain_of(grades[it.end]);
  }
  it.log_total = px_log_sum_exp(px_row_of(args->in[0], first), it.end - first);
  return it;
}

/* The inputs of list_loss, dy -> dy * the group's weight * (softmax - share of the gain). */
static px_status run_list_loss_back(const px_kernel_args *args, int64_t begin, int64_t end) {
  const float *scores = args->in[0]->data, *grades = args->in[1]->data,
              dy = *px_row_of(args->in[4], 0);
  float *out = args->out->data;
  for (list it = {.end = begin}; it.end < end;) {
    it = list_from(args, it.end);
    for (int64_t row = it.first; row < it.end; row++)
      out[row] =
          it.gain > 0
              ? (float)(dy * it.weight *
                        (exp(scores[row] - it.log_total) - px_gain_of(grades[row]) / it.gain))
              : 0;
  }
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_LIST_LOSS_BACK, "list_loss_back", px_same_shape, .run = run_list_loss_back);

/* scores, grades, weights and groups (batch, 1) -> (1, 1). For each group, the cross-entropy of its
 * scores' softmax against its rows' shares of its gain, times the sum of their weights. */
static px_status run_list_loss(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const float *scores = args->in[0]->data, *grades = args->in[1]->data;
  double sum = 0;
  for (list it = {0}; it.end < px_rows(args->in[0]);) {
    it = list_from(args, it.end);
    for (int64_t row = it.first; it.gain > 0 && row < it.end; row++)
      sum += it.weight * px_gain_of(grades[row]) / it.gain * (it.log_total - scores[row]);
  }
  *px_row_of(args->out, 0) = (float)sum;
  return PX_OK;
}

PX_DEFINE_SIMD_OP(PX_OP_LIST_LOSS, "list_loss", px_one_by_one, .run = run_list_loss,
                  .backward = PX_OP_LIST_LOSS_BACK);
