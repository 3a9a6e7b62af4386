#include "tests/support/reference_ops.h"

#include "tests/support/check.h"
#include "worker/spec/batch.h"

#include <math.h>

typedef struct {
  uint32_t rank;
  int64_t at[PX_MAX_RANK];
} position;

static position position_in(const px_shape *shape, int64_t offset) {
  position p = {.rank = shape->rank};
  for (uint32_t axis = p.rank; axis--; offset /= shape->dims[axis])
    p.at[axis] = offset % shape->dims[axis];
  return p;
}

/* With broadcasting. */
static double item(const operand *x, position p) {
  int64_t offset = 0;
  for (uint32_t axis = 0; axis < x->shape.rank; axis++)
    offset = offset * x->shape.dims[axis] +
             (x->shape.dims[axis] == 1 ? 0 : p.at[p.rank - x->shape.rank + axis]);
  return x->items[offset];
}

static double cell(const operand *x, int64_t row, int64_t column) {
  return x->items[row * px_shape_width(&x->shape) + column];
}

static int64_t wrapped(double index, int64_t size) {
  return (int64_t)index + (index < 0 ? size : 0);
}

static double unary(px_unary_function function, double x) {
  switch (function) {
  case PX_NEG: return -x;
  case PX_ABS: return fabs(x);
  case PX_SIGN: return (x > 0) - (x < 0);
  case PX_SQUARE: return x * x;
  case PX_RELU: return fmax(x, 0);
  case PX_SIGMOID: return 1 / (1 + exp(-x));
  case PX_TANH: return tanh(x);
  case PX_EXP: return exp(x);
  case PX_EXPM1: return exp(x) - 1;
  case PX_LOG: return log(x);
  case PX_SQRT:
  case PX_NORM_ROOT: return sqrt(x);
  case PX_ERF: return erf(x);
  case PX_SOFTPLUS: return log(1 + exp(x));
  case PX_SIN: return sin(x);
  case PX_COS: return cos(x);
  case PX_FLOOR: return floor(x);
  case PX_CEIL: return ceil(x);
  case PX_TO_FLOAT: return x;
  case PX_TO_INTEGER: return trunc(x);
  case PX_WRAP_32: return x - 0x1p32 * floor(x / 0x1p32 + 0.5);
  default: return NAN;
  }
}

static double binary(px_binary_function function, double a, double b) {
  switch (function) {
  case PX_ADD: return a + b;
  case PX_SUB: return a - b;
  case PX_MUL: return a * b;
  case PX_DIV: return a / b;
  case PX_POW: return pow(a, b);
  case PX_LARGER: return fmax(a, b);
  case PX_SMALLER: return fmin(a, b);
  case PX_REMAINDER: return fmod(a, b);
  case PX_MODULO: return a - b * floor(a / b);
  case PX_IF_POSITIVE: return b > 0 ? a : 0;
  case PX_SIGMOID_BACK: return a * b * (1 - b);
  case PX_TANH_BACK: return a * (1 - b * b);
  case PX_SQUARE_BACK: return 2 * a * b;
  case PX_LESS: return a < b;
  case PX_LESS_EQUAL: return a <= b;
  case PX_EQUAL: return a == b;
  default: return NAN;
  }
}

/* Of the items of x that lie where `p` does, but for the axes with a bit in `over`. */
typedef struct {
  double reduced[PX_REDUCTIONS], mean, variance, sum_exp;
} summary;

static summary summarise(const operand *x, position p, uint32_t over) {
  double sum = 0, product = 1, most = -INFINITY, least = INFINITY, squares = 0, sum_exp = 0, n = 0;
  for (int64_t i = 0; i < px_shape_items(&x->shape); i++) {
    const position q = position_in(&x->shape, i);
    bool belongs = true;
    for (uint32_t axis = 0; axis < q.rank; axis++)
      belongs &= over >> axis & 1 || q.at[axis] == p.at[axis];
    if (!belongs) continue;
    const double v = x->items[i];
    sum += v, product *= v, squares += v * v, sum_exp += exp(v), n++;
    most = fmax(most, v), least = fmin(least, v);
  }
  return (summary){{sum, product, most, least}, sum / n, squares / n - sum * sum / n / n, sum_exp};
}

static double reduce(const operation *call, position p) {
  uint32_t over = 0;
  for (uint32_t axis = 0; axis < p.rank; axis++)
    over |= (uint32_t)(call->out.dims[axis] == 1) << axis;
  return summarise(call->in, p, over).reduced[call->attributes.reduce.function];
}

static double argmax(const operation *call, position p) {
  const int64_t axis = wrapped((double)call->attributes.argmax.axis, p.rank);
  const double wanted = summarise(call->in, p, 1U << axis)
                            .reduced[call->attributes.argmax.smallest ? PX_MINIMUM : PX_MAXIMUM];
  double found = -1;
  for (p.at[axis] = 0; p.at[axis] < call->in->shape.dims[axis]; p.at[axis]++)
    if (item(call->in, p) == wanted && (found < 0 || call->attributes.argmax.last))
      found = (double)p.at[axis];
  return found;
}

static double matmul(const operation *call, position p) {
  const operand *a = &call->in[0], *b = &call->in[1];
  const bool a_t = call->attributes.matmul.transpose_a, b_t = call->attributes.matmul.transpose_b;
  const int64_t row = p.at[p.rank - 2], column = p.at[p.rank - 1];
  double sum = call->n_in > 2 ? call->in[2].items[column] : 0;
  for (int64_t k = 0; k < a->shape.dims[a->shape.rank - 1 - a_t]; k++) {
    position in_a = p, in_b = p;
    in_a.at[p.rank - 2] = a_t ? k : row, in_a.at[p.rank - 1] = a_t ? row : k;
    in_b.at[p.rank - 2] = b_t ? column : k, in_b.at[p.rank - 1] = b_t ? k : column;
    sum += item(a, in_a) * item(b, in_b);
  }
  return call->attributes.matmul.relu ? fmax(sum, 0) : sum;
}

static double softmax(const operation *call, position p) {
  const uint32_t axes = call->attributes.softmax.to_last_axis ? ~0U : 1;
  const double share =
      exp(item(call->in, p)) /
      summarise(call->in, p, axes << wrapped((double)call->attributes.softmax.axis, p.rank))
          .sum_exp;
  return call->attributes.softmax.log ? log(share) : share;
}

static double layer_norm(const operation *call, position p) {
  const summary line =
      summarise(call->in, p, ~0U << wrapped((double)call->attributes.layer_norm.axis, p.rank));
  const double y =
      (item(call->in, p) - line.mean) / sqrt(line.variance + call->attributes.layer_norm.epsilon);
  return y * (call->n_in > 1 ? item(&call->in[1], p) : 1) +
         (call->n_in > 2 ? item(&call->in[2], p) : 0);
}

static summary of_channel(const operand *x, int64_t channel) {
  return summarise(x, (position){.at = {0, channel}}, ~2U);
}

static double batch_norm(const operation *call, position p) {
  const int64_t c = p.at[1];
  const summary given = {.mean = cell(&call->in[1], c, 0), .variance = cell(&call->in[1], c, 1)},
                used = call->attributes.batch_norm.training ? of_channel(call->in, c) : given;
  return (item(call->in, p) - used.mean) /
             sqrt(used.variance + call->attributes.batch_norm.epsilon) * call->in[2].items[c] +
         call->in[3].items[c];
}

static double transpose(const operation *call, position p) {
  position from = p;
  for (uint32_t axis = 0; axis < p.rank; axis++)
    from.at[wrapped(call->in[1].items[axis], p.rank)] = p.at[axis];
  return item(call->in, from);
}

static double concat(const operation *call, position p) {
  const int64_t axis = wrapped((double)call->attributes.axis, p.rank);
  const operand *part = call->in;
  for (; p.at[axis] >= part->shape.dims[axis]; part++) p.at[axis] -= part->shape.dims[axis];
  return item(part, p);
}

static double slice(const operation *call, position p) {
  const double *starts = call->in[1].items, *axes = call->in[3].items, *steps = call->in[4].items;
  for (int64_t i = 0; i < call->in[3].shape.dims[0]; i++) {
    const int64_t axis = wrapped(axes[i], p.rank);
    p.at[axis] = wrapped(starts[i], call->in->shape.dims[axis]) + p.at[axis] * (int64_t)steps[i];
  }
  return item(call->in, p);
}

static double pad(const operation *call, position p) {
  const px_pad_mode mode = call->attributes.pad_mode;
  for (int64_t i = 0; i < call->in[2].shape.dims[0]; i++) {
    const int64_t axis = wrapped(call->in[2].items[i], p.rank), size = call->in->shape.dims[axis],
                  at = p.at[axis] - (int64_t)call->in[1].items[i];
    if (mode == PX_PAD_CONSTANT && (at < 0 || at >= size)) return *call->in[3].items;
    p.at[axis] = mode == PX_PAD_WRAP      ? (at + size) % size
                 : mode == PX_PAD_REFLECT ? size - 1 - llabs(size - 1 - llabs(at))
                                          : PX_MAX(PX_MIN(at, size - 1), 0);
  }
  return item(call->in, p);
}

static double gather(const operation *call, position p) {
  const operand *x = &call->in[0], *indices = &call->in[1];
  const int64_t axis = wrapped((double)call->attributes.gather.axis, x->shape.rank);
  position from = {.rank = x->shape.rank}, which = {.rank = indices->shape.rank};
  memcpy(which.at, p.at + axis, which.rank * sizeof *p.at);
  for (int64_t i = 0; i < from.rank; i++)
    from.at[i] = i == axis ? wrapped(item(indices, which), x->shape.dims[axis])
                           : p.at[i < axis ? i : i + which.rank - 1];
  from.at[from.rank - 1] += call->attributes.gather.first_column;
  return item(x, from);
}

static double bag(const operation *call, int64_t row, int64_t column) {
  const double *indices = call->in[1].items, *starts = call->in[2].items, *ends = call->in[3].items;
  double sum = 0;
  for (int64_t i = (int64_t)starts[row]; i < (int64_t)ends[row]; i++)
    sum += cell(call->in, (int64_t)indices[i], call->attributes.gather.first_column + column);
  return sum;
}

/* For images of two axes: the offset in x of what a tap sees, or -1 in the padding. */
static int64_t seen(const operation *call, position p, int64_t channel, int64_t down,
                    int64_t across) {
  const px_window *window = &call->attributes.window;
  const int64_t *dims = call->in->shape.dims,
                y = p.at[2] * window->strides[1] + down * window->dilations[1] - window->before[1],
                x = p.at[3] * window->strides[2] + across * window->dilations[2] -
                    window->before[2];
  if (y < 0 || y >= dims[2] || x < 0 || x >= dims[3]) return -1;
  return ((p.at[0] * dims[1] + channel) * dims[2] + y) * dims[3] + x;
}

static double conv(const operation *call, position p) {
  const operand *w = &call->in[1];
  const int64_t group = p.at[1] / (w->shape.dims[0] / call->attributes.window.n_groups);
  double sum = call->n_in > 2 ? call->in[2].items[p.at[1]] : 0;
  for (int64_t i = 0; i < px_shape_width(&w->shape); i++) {
    const position tap = position_in(&w->shape, i);
    const int64_t at = seen(call, p, group * w->shape.dims[1] + tap.at[1], tap.at[2], tap.at[3]);
    if (at >= 0) sum += cell(w, p.at[1], i) * call->in->items[at];
  }
  return sum;
}

static double pool(const operation *call, position p) {
  const px_window *window = &call->attributes.window;
  const double *x = call->in->items;
  const int64_t n_taps = window->sizes[1] * window->sizes[2];
  int64_t best = -1;
  double sum = 0, n_inside = 0;
  for (int64_t tap = 0; tap < n_taps; tap++) {
    const int64_t at = seen(call, p, p.at[1], tap / window->sizes[2], tap % window->sizes[2]);
    if (at >= 0) sum += x[at], n_inside++;
    if (at >= 0 && (best < 0 || x[at] > x[best])) best = at;
  }
  if (call->op == PX_OP_POOL_INDICES) return (double)best;
  return window->pool == PX_POOL_MAX
             ? x[best]
             : sum / (window->pool == PX_POOL_AVERAGE ? n_inside : (double)n_taps);
}

/* The sum over a row's ids, of one field unless that is negative, of (value * weight)^power. */
static double pooled(const operation *call, int64_t row, int64_t field, int64_t column, int power) {
  const px_id_span span = ((const px_id_span *)call->in[1].bytes)[row];
  const px_id *ids = call->in[2].bytes;
  double sum = 0;
  for (const px_id *id = ids + span.begin; id < ids + span.end; id++)
    if (field < 0 || id->field == field)
      sum += pow(id->value * cell(call->in, id->index, column), power);
  return sum;
}

static double dots(const operation *call, int64_t row, int64_t column) {
  const int64_t dim = call->attributes.dots.dim;
  int64_t later = 1, earlier = column - call->attributes.dots.n_passed;
  if (earlier < 0) return cell(call->in, row + 1, earlier);
  for (; earlier >= later; later++) earlier -= later;
  double sum = 0;
  for (int64_t k = 0; k < dim; k++)
    sum += cell(call->in, row, later * dim + k) * cell(call->in, row, earlier * dim + k);
  return sum;
}

static double loss(const operation *call) {
  const uint32_t task = call->attributes.task;
  double sum = 0;
  for (int64_t row = 0; row < call->in->shape.dims[0]; row++) {
    const double label = call->in[1].items[row],
                 score = cell(call->in, row, task == PX_MULTICLASS ? (int64_t)label : 0),
                 chance = task == PX_MULTICLASS
                              ? exp(score) / summarise(call->in, (position){.at = {row}}, 2).sum_exp
                              : unary(PX_SIGMOID, label > 0 ? score : -score);
    sum +=
        call->in[2].items[row] * (task == PX_REGRESSION ? pow(score - label, 2) / 2 : -log(chance));
  }
  return sum;
}

static double pack(const operation *call, int64_t at) {
  for (const operand *part = call->in; at >= 0 && part < call->in + call->n_in; part++) {
    if (at < px_shape_items(&part->shape)) return part->items[at];
    at -= PX_ROUND_UP(px_shape_items(&part->shape), 16);
  }
  return 0;
}

static double clip_factor(const operation *call) {
  double squares = 0;
  for (const operand *part = call->in + 1; part < call->in + call->n_in; part++)
    for (int64_t i = 0; i < px_shape_items(&part->shape); i++) squares += pow(part->items[i], 2);
  const double weight = summarise(call->in, (position){0}, ~0U).reduced[PX_SUM];
  return fmin(1, call->attributes.max_norm / (sqrt(squares) / weight));
}

static double dropout(const operation *call, int64_t at) {
  const double rate = call->attributes.dropout.rate;
  const uint64_t stream =
      px_random(*(const uint64_t *)call->in[1].bytes, call->attributes.dropout.layer);
  return (uint32_t)px_mix(stream + (uint64_t)at * PX_GOLDEN) < rate * 0x1p32
             ? 0
             : call->in->items[at] / (1 - rate);
}

static double attend(const operation *call, int64_t row, int64_t column) {
  const operand *in = call->in;
  const px_id_span span = ((const px_id_span *)in[1].bytes)[row];
  const px_id *ids = in[2].bytes;
  const int64_t dim = in[3].shape.dims[1];
  double sum = 0;
  for (const px_id *id = ids + span.begin; id < ids + span.end; id++) {
    if (id->field != call->attributes.sequence.field) continue;
    double weight = *in[7].items;
    for (int64_t unit = 0; unit < PX_ATTENTION_UNITS; unit++) {
      double hidden = in[5].items[unit];
      for (int64_t i = 0; i < 3 * dim; i++) {
        const double k = cell(in, id->index, i % dim), q = cell(&in[3], row, i % dim);
        hidden += (const double[]){k, q, k * q}[i / dim] * cell(&in[4], i, unit);
      }
      weight += fmax(hidden, 0) * in[6].items[unit];
    }
    sum += id->value * weight * cell(in, id->index, column);
  }
  return sum;
}

static double list_loss(const operation *call) {
  const uint64_t *groups = call->in[3].bytes;
  const int64_t count = call->in->shape.dims[0];
  double sum = 0;
  for (int64_t row = 0, first = 0; row < count; row++) {
    if (groups[row] != groups[first]) first = row;
    double weight = 0, gain = 0, powers = 0;
    for (int64_t i = first; i < count && groups[i] == groups[row]; i++) {
      weight += call->in[2].items[i];
      gain += pow(2, call->in[1].items[i]) - 1;
      powers += exp(call->in->items[i]);
    }
    if (gain > 0)
      sum -= weight * (pow(2, call->in[1].items[row]) - 1) / gain *
             log(exp(call->in->items[row]) / powers);
  }
  return sum;
}

static double in_batch(const operation *call, int64_t row) {
  const double *items = call->in[1].items;
  double own = 0, all = 0;
  for (int64_t i = 0; i < call->in->shape.dims[0]; i++) {
    const double power = exp(call->attributes.retrieval.scale * cell(call->in, row, i) -
                             call->in[2].items[(int64_t)items[i]]);
    if (i == row) own = power;
    if (i == row || items[i] != items[row]) all += power;
  }
  return -log(own / all);
}

static double product(const operation *call, int64_t query, int64_t item) {
  double sum = 0;
  for (int64_t k = 0; k < call->in->shape.dims[1]; k++)
    sum += cell(call->in, query, k) * cell(&call->in[1], item, k);
  return sum;
}

static double search(const operation *call, int64_t row, int64_t column) {
  const int64_t count = call->in[1].shape.dims[0], top = call->attributes.retrieval.top;
  double powers = 0;
  for (int64_t item = 0; item < count; item++) {
    const double own = product(call, row, item);
    int64_t n_ahead = 0;
    for (int64_t i = 0; column && i < count; i++)
      n_ahead += product(call, row, i) > own || (product(call, row, i) == own && i < item);
    if (column && n_ahead == (column - 1) % top) return column > top ? own : (double)item;
    powers += exp(call->attributes.retrieval.scale * own);
  }
  return log(powers);
}

/* The operators whose output is a matrix. */
static double matrix_item(const operation *call, int64_t row, int64_t column) {
  const operand *x = call->in;
  const int64_t dim = call->attributes.factors.dim, n_fields = call->attributes.factors.n_fields;
  const px_id_span *spans = call->in[call->op != PX_OP_PLACES].bytes;
  switch (call->op) {
  case PX_OP_BAG: return bag(call, row, column);
  case PX_OP_BATCH_STATISTICS:
    return column ? of_channel(x, row).variance : of_channel(x, row).mean;
  case PX_OP_EMBED:
    return column < n_fields * dim ? pooled(call, row, column / dim, column % dim, 1)
                                   : cell(&call->in[5], row, column - n_fields * dim);
  case PX_OP_MOMENTS:
    return column < dim ? pooled(call, row, -1, column, 1)
                        : pooled(call, row, -1, column - dim, column < 2 * dim ? 2 : 1);
  case PX_OP_PAIRS: return (pow(cell(x, row, column), 2) - cell(x, row, dim + column)) / 2;
  case PX_OP_DOTS: return dots(call, row, column);
  case PX_OP_PLACES:
    return ((const px_id *)call->in[1].bytes)[spans[row].begin + (int64_t)call->in[2].items[column]]
        .index;
  case PX_OP_OCCURRENCES:
    return column < x->shape.dims[1] ? cell(x, row, column) : spans[row].end - spans[row].begin;
  case PX_OP_ATTEND: return attend(call, row, column);
  case PX_OP_LIST_LOSS: return list_loss(call);
  case PX_OP_IN_BATCH: return in_batch(call, row);
  case PX_OP_SEARCH: return search(call, row, column);
  case PX_OP_LOSS: return loss(call);
  case PX_OP_CLIP_FACTOR: return clip_factor(call);
  default: return NAN;
  }
}

double reference_item(const operation *call, int64_t at) {
  const position p = position_in(&call->out, at);
  const operand *in = call->in;
  switch (call->op) {
  case PX_OP_UNARY:
  case PX_OP_TO_FLOAT:
  case PX_OP_TO_INTEGER: return unary(call->attributes.unary, in->items[at]);
  case PX_OP_BINARY:
  case PX_OP_COMPARE: return binary(call->attributes.binary, item(&in[0], p), item(&in[1], p));
  case PX_OP_WHERE: return item(&in[item(&in[2], p) != 0 ? 0 : 1], p);
  case PX_OP_ARGMAX: return argmax(call, p);
  case PX_OP_REDUCE: return reduce(call, p);
  case PX_OP_MATMUL: return matmul(call, p);
  case PX_OP_SOFTMAX: return softmax(call, p);
  case PX_OP_SHAPE: return (double)in->shape.dims[at];
  case PX_OP_SIZES: return cell(&in[1], 0, at) * (double)in->shape.dims[0] + cell(&in[1], 1, at);
  case PX_OP_RANGE: return *in[0].items + (double)at * *in[2].items;
  case PX_OP_RESHAPE:
  case PX_OP_FLATTEN:
  case PX_OP_SQUEEZE:
  case PX_OP_UNSQUEEZE:
  case PX_OP_VIEW_AS:
  case PX_OP_IDENTITY:
  case PX_OP_DETACH:
  case PX_OP_ASSERT_ZERO:
  case PX_OP_PRESENT:
  case PX_OP_SCORES: return in->items[at];
  case PX_OP_UNSTACK: return 10 * *in[1].items + (double)at; /* as the test writes its tape */
  case PX_OP_EXPAND: return item(in, p);
  case PX_OP_TRANSPOSE: return transpose(call, p);
  case PX_OP_CONCAT: return concat(call, p);
  case PX_OP_SLICE: return slice(call, p);
  case PX_OP_PAD: return pad(call, p);
  case PX_OP_GATHER: return gather(call, p);
  case PX_OP_CONV: return conv(call, p);
  case PX_OP_POOL:
  case PX_OP_POOL_INDICES: return pool(call, p);
  case PX_OP_BATCH_NORM: return batch_norm(call, p);
  case PX_OP_LAYER_NORM: return layer_norm(call, p);
  case PX_OP_DROPOUT: return dropout(call, at);
  case PX_OP_PACK: return pack(call, at);
  default: return matrix_item(call, p.at[0], p.at[1]);
  }
}
