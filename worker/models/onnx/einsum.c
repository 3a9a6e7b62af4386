/* Einsum, as diagonals, sums, transposes and products. Operands are joined from left to right, and
 * an index is summed over as soon as neither the result nor a later operand has it. */
#include "actors/base/memory.h"
#include "worker/models/onnx/axes.h"
#include "worker/models/onnx/translator.h"

#include <string.h>

/* An index is a number: first the axes of an ellipsis, which line up at their end, then A to Z and
 * a to z. That is also their order in a result that the equation leaves out. */
enum { FIRST_UPPER = PX_MAX_RANK, FIRST_LOWER = FIRST_UPPER + 26, N_INDICES = FIRST_LOWER + 26 };

typedef uint64_t index_set; /* a bit for each */

/* A tensor, and the index of each of its axes. */
typedef struct {
  px_value value;
  uint32_t rank;
  uint8_t indices[N_INDICES];
} term;

static index_set only(uint32_t index) { return (index_set)1 << index; }

static index_set indices_of(const term *self) {
  index_set set = 0;
  for (uint32_t axis = 0; axis < self->rank; axis++) set |= only(self->indices[axis]);
  return set;
}

/* The first axis that has it, or the rank. */
static uint32_t axis_of(const term *self, uint32_t index) {
  uint32_t axis = 0;
  while (axis < self->rank && self->indices[axis] != index) axis++;
  return axis;
}

/* Appends the indices of `from` that are in `set` and not yet in `to`. */
static void append(term *to, const term *from, index_set set) {
  for (uint32_t axis = 0; axis < from->rank; axis++)
    if (only(from->indices[axis]) & set & ~indices_of(to))
      to->indices[to->rank++] = from->indices[axis];
}

/* Reads letters and at most one ellipsis, which stands for `n_unnamed` axes. Returns where they
 * end, or NULL if they are too many. */
static const char *read_term(const char *text, uint32_t n_unnamed, term *out, bool *has_ellipsis) {
  out->rank = 0;
  for (*has_ellipsis = false; out->rank <= PX_MAX_RANK; text++) {
    if (*text >= 'A' && *text <= 'Z') {
      out->indices[out->rank++] = (uint8_t)(FIRST_UPPER + *text - 'A');
    } else if (*text >= 'a' && *text <= 'z') {
      out->indices[out->rank++] = (uint8_t)(FIRST_LOWER + *text - 'a');
    } else if (!*has_ellipsis && strncmp(text, "...", 3) == 0) {
      for (uint32_t i = n_unnamed; i; i--) out->indices[out->rank++] = (uint8_t)(FIRST_UPPER - i);
      *has_ellipsis = true;
      text += 2;
    } else {
      return text;
    }
  }
  return NULL;
}

static const char *read_operand(px_graph *graph, const char *text, px_value value, term *out) {
  const uint32_t rank = px_graph_at(graph, value)->shape.rank;
  bool has_ellipsis;
  const char *end = read_term(text, 0, out, &has_ellipsis);
  out->value = value;
  if (!px_graph_knows_shape(graph, value)) {
    if (has_ellipsis) px_graph_fail(graph, "the shape of an operand with \"...\" must be known");
    const px_value excess =
        px_subtract(graph, px_rank_of(graph, value), px_integer(graph, out->rank));
    out->value =
        px_assert_zero(graph, value, excess, "its equation does not fit an operand's axes");
    return end;
  }
  if (end && has_ellipsis && out->rank < rank)
    end = read_term(text, rank - out->rank, out, &has_ellipsis);
  return out->rank == rank ? end : NULL;
}

/* Returns false if the equation is malformed or does not fit the operands. */
static bool read_equation(const px_node_in *in, const char *text, term *operands, term *result) {
  index_set seen = 0, repeated = 0;
  for (size_t i = 0; i < in->node->n_input; i++) {
    if (i && *text++ != ',') return false;
    if (!(text = read_operand(in->graph, text, px_input_at(in, i), &operands[i]))) return false;
    for (uint32_t axis = 0; axis < operands[i].rank; axis++) {
      repeated |= seen & only(operands[i].indices[axis]);
      seen |= only(operands[i].indices[axis]);
    }
  }
  const index_set unnamed = seen & (only(FIRST_UPPER) - 1);
  if (!*text) {
    for (uint32_t index = 0; index < N_INDICES; index++)
      if (only(index) & (unnamed | (seen & ~repeated)))
        result->indices[result->rank++] = (uint8_t)index;
    return true;
  }
  bool has_ellipsis;
  if (strncmp(text, "->", 2) != 0) return false;
  text = read_term(text + 2, (uint32_t)__builtin_popcountll(unnamed), result, &has_ellipsis);
  return text && !*text && !(indices_of(result) & ~seen) &&
         (uint32_t)__builtin_popcountll(indices_of(result)) == result->rank;
}

/* Gives x the axes of `order`, which has all its indices. Those that x lacks have size 1. */
static px_value arranged(px_graph *graph, const term *x, const term *order) {
  int64_t axes[N_INDICES] = {0}, added[N_INDICES];
  size_t n_axes = 0, n_added = 0;
  for (uint32_t i = 0; i < order->rank; i++) {
    const uint32_t axis = axis_of(x, order->indices[i]);
    if (axis < x->rank)
      axes[n_axes++] = axis;
    else
      added[n_added++] = i;
  }
  const px_value moved = px_permute(graph, x->value, axes, n_axes);
  return n_added ? px_unsqueeze(graph, moved, px_integers(graph, added, n_added)) : moved;
}

/* The axes from `first` to before `end` become one. There may be none. */
static px_value merged(px_graph *graph, px_value x, uint32_t first, uint32_t end) {
  if (end == first + 1) return x;
  const px_value shape = px_shape_of(graph, x), before = px_part_along(graph, shape, 0, first, 0),
                 after = px_part_along(graph, shape, end, INT64_MAX, 0),
                 sizes = px_part_along(graph, shape, first, end, 0);
  px_value size = px_reduce(graph, PX_PRODUCT, sizes, PX_LIST_OF(graph, 0));
  /* The square of the batch size is not folded, and would leave the result's shape unknown. */
  if (!px_graph_at(graph, size)->known[0]) size = PX_LIST_OF(graph, -1);
  return px_reshape(graph, x, px_concat(graph, PX_VALUES(before, size, after), 0), false);
}

/* The diagonal of two axes of size n is every (n + 1)th of their items. It becomes the last axis.
 */
static term diagonal(px_graph *graph, const term *x, uint32_t first, uint32_t second) {
  term y = {0};
  int64_t order[PX_MAX_RANK];
  for (uint32_t axis = 0; axis < x->rank; axis++)
    if (axis != first && axis != second)
      order[y.rank] = axis, y.indices[y.rank++] = x->indices[axis];
  order[y.rank] = first;
  order[y.rank + 1] = second;
  const px_value size = px_size_along(graph, x->value, first),
                 excess = px_subtract(graph, size, px_size_along(graph, x->value, second)),
                 square = px_assert_zero(graph, x->value, excess,
                                         "an index is repeated on axes of different sizes"),
                 items = merged(graph, px_permute(graph, square, order, x->rank), y.rank, x->rank),
                 start = PX_LIST_OF(graph, 0), end = PX_LIST_OF(graph, INT64_MAX),
                 last = PX_LIST_OF(graph, -1);
  y.value = px_slice(graph, items, start, end, last, px_add(graph, size, px_integer(graph, 1)));
  y.indices[y.rank++] = x->indices[first];
  return y;
}

static term without_repeats(px_graph *graph, term x) {
  for (uint32_t axis = 0; axis < x.rank; axis++)
    if (axis_of(&x, x.indices[axis]) < axis)
      return without_repeats(graph, diagonal(graph, &x, axis_of(&x, x.indices[axis]), axis));
  return x;
}

/* The indices whose axes are known to have size 1. */
static index_set single_indices(const px_graph *graph, const term *x) {
  index_set set = 0;
  for (uint32_t axis = 0; px_graph_knows_shape(graph, x->value) && axis < x->rank; axis++)
    if (px_graph_at(graph, x->value)->shape.dims[axis] == 1) set |= only(x->indices[axis]);
  return set;
}

/* Sums over all indices but those in `kept`. */
static term summed(px_graph *graph, const term *x, index_set kept) {
  term y = {.value = x->value};
  int64_t listed[N_INDICES];
  size_t count = 0;
  append(&y, x, kept);
  for (uint32_t axis = 0; axis < x->rank; axis++)
    if (!(only(x->indices[axis]) & kept)) listed[count++] = axis;
  if (!count) return y;
  const px_value axes = px_integers(graph, listed, count);
  if (indices_of(x) & ~kept & ~single_indices(graph, x))
    y.value = px_reduce(graph, PX_SUM, y.value, axes);
  y.value = px_squeeze(graph, y.value, axes);
  return y;
}

/* x as matrices (batch..., own, inner), or transposed if its own indices come last. `sizes` gets
 * those of its own. */
static px_value as_matrices(px_graph *graph, const term *x, const term *batch, const term *inner,
                            bool *transposed, px_value *sizes) {
  const index_set own = indices_of(x) & ~indices_of(batch) & ~indices_of(inner);
  term order = *batch;
  if ((*transposed = only(x->indices[x->rank - 1]) & own)) append(&order, inner, UINT64_MAX);
  const uint32_t first = order.rank;
  append(&order, x, own);
  const uint32_t end = order.rank, middle = *transposed ? first : end;
  append(&order, inner, UINT64_MAX);
  const px_value moved = arranged(graph, x, &order);
  *sizes = px_part_along(graph, px_shape_of(graph, moved), first, end, 0);
  return merged(graph, merged(graph, moved, middle, order.rank), batch->rank, middle);
}

static term matrix_product(px_graph *graph, const term *a, const term *b, index_set kept) {
  term y = {0}, inner = {0};
  append(&y, a, indices_of(b) & kept);
  append(&inner, a, indices_of(b) & ~kept);
  bool a_transposed, b_transposed;
  px_value sizes[3];
  const px_value left = as_matrices(graph, a, &y, &inner, &a_transposed, &sizes[1]),
                 right = as_matrices(graph, b, &y, &inner, &b_transposed, &sizes[2]),
                 product = px_matmul(graph, left, right, a_transposed, !b_transposed, PX_NO_VALUE);
  sizes[0] = px_part_along(graph, px_shape_of(graph, product), 0, y.rank, 0);
  y.value = px_reshape(graph, product, px_concat(graph, sizes, 3, 0), false);
  append(&y, a, kept);
  append(&y, b, kept);
  return y;
}

/* The product of two terms, summed over all indices but those in `kept`. */
static term joined(px_graph *graph, term a, term b, index_set kept) {
  /* An axis of size 1 broadcasts, which is to say that only the other term has its index. */
  a = summed(graph, &a, ~(single_indices(graph, &a) & indices_of(&b)));
  b = summed(graph, &b, ~(single_indices(graph, &b) & indices_of(&a)));
  a = summed(graph, &a, kept | indices_of(&b));
  b = summed(graph, &b, kept | indices_of(&a));
  const index_set shared = indices_of(&a) & indices_of(&b);
  const bool rows = indices_of(&a) & ~shared, columns = indices_of(&b) & ~shared;
  /* A batch of products with vectors is done element by element, in the larger term's memory. */
  if (px_graph_is_float(graph, a.value) && shared & ~kept &&
      (shared & kept ? rows && columns : rows || columns))
    return matrix_product(graph, &a, &b, kept);
  term y = a.rank < b.rank ? b : a;
  append(&y, &a, UINT64_MAX);
  append(&y, &b, UINT64_MAX);
  const px_value left = arranged(graph, &a, &y);
  y.value = px_multiply(graph, left, arranged(graph, &b, &y));
  return summed(graph, &y, kept);
}

static px_value einsum(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_onnx_attribute *given = px_onnx_attribute_of(in->node, "equation");
  if (!given) return px_graph_fail(graph, "it has no equation");
  const size_t count = in->node->n_input;
  char *equation = px_graph_take(graph, given->s.len + 1, 1), *end = equation;
  term *operands = px_graph_take(graph, count, sizeof *operands), result = {0};
  if (!equation || !operands) return PX_NO_VALUE;
  for (size_t i = 0; i < given->s.len; i++)
    if (given->s.data[i] != ' ') *end++ = (char)given->s.data[i];
  *end = '\0';
  if (!read_equation(in, equation, operands, &result))
    return px_graph_fail(
        graph, "its equation \"%.100s\" is malformed, or does not fit its operands", equation);
  term product = without_repeats(graph, operands[0]);
  for (size_t i = 1; i < count && graph->failure.status == PX_OK; i++) {
    index_set kept = indices_of(&result);
    for (size_t later = i + 1; later < count; later++) kept |= indices_of(&operands[later]);
    product = joined(graph, product, without_repeats(graph, operands[i]), kept);
  }
  product = summed(graph, &product, indices_of(&result));
  return arranged(graph, &product, &result);
}

const px_operator px_einsum_operators[] = {
    {"Einsum", einsum, 1, PX_MANY_INPUTS, "equation",
     .note = "Operands are multiplied from left to right."},
    {0},
};
