/* Adds an operator to a graph: checks its inputs, infers its shape, and folds what is constant.
 *
 * Arithmetic on sizes is folded too. An integer that lies on one line a N + b at all three probes
 * is taken to do so for every batch size N between them. That holds for sums and products of such
 * integers, and for quotients, minima and orderings, which are monotonic or convex. */
#include "actors/base/memory.h"
#include "worker/graph/bodies.h"
#include "worker/ops/ops.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_FOLDED_ITEMS = 1 << 20, MAX_SIZES = 64 };

/* rows, lines (2, ...) -> slopes * rows + offsets, in the shape behind the first axis of the lines.
 */
static px_shape sizes_shape(const px_kernel_args *args) {
  const px_shape *lines = &args->in[1]->shape;
  px_shape shape = {PX_I64, lines->rank - 1, {1}};
  memcpy(shape.dims, lines->dims + 1, shape.rank * sizeof(int64_t));
  return shape;
}

static px_status run_sizes(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  const int64_t *lines = args->in[1]->data, count = px_items(args->out);
  for (int64_t i = 0; i < count; i++)
    ((int64_t *)args->out->data)[i] = lines[i] * px_rows(args->in[0]) + lines[count + i];
  return PX_OK;
}

PX_DEFINE_OP(PX_OP_SIZES, "sizes", sizes_shape, .run = run_sizes);

static bool has_bit(uint32_t bits, uint32_t input) { return input < 32 && bits >> input & 1; }

static bool can_be_shaped(const px_graph *graph, const px_graph_node *node) {
  const px_op *op = px_op_of(node->op);
  for (uint32_t i = 0; i < node->n_inputs; i++)
    if ((!op->takes_unbounded && !px_graph_knows_shape(graph, node->inputs[i])) ||
        (has_bit(op->sizing, i) && !graph->nodes[node->inputs[i]].known[0]))
      return false;
  return true;
}

/* Whether its results at the probes could lie on a line that other batch sizes leave. */
static bool may_jump(const px_graph *graph, const px_graph_node *node) {
  for (uint32_t i = 0; i < node->n_inputs; i++)
    if (has_bit(px_op_of(node->op)->selecting, i) &&
        graph->nodes[node->inputs[i]].kind != PX_VALUE_CONSTANT)
      return true;
  const px_binary_function f = node->attributes.binary;
  return (node->op == PX_OP_BINARY || node->op == PX_OP_COMPARE) &&
         (f == PX_EQUAL || f == PX_POW || f == PX_REMAINDER || f == PX_MODULO);
}

/* How many of the probes to work out the items for: none, one for all, or each. */
static size_t foldable_probes(const px_graph *graph, const px_graph_node *node) {
  const px_op *op = px_op_of(node->op);
  bool constant = !op->measures;
  for (uint32_t i = 0; i < node->n_inputs; i++) {
    if (!graph->nodes[node->inputs[i]].known[0] && !op->measures) return 0;
    constant &= graph->nodes[node->inputs[i]].kind == PX_VALUE_CONSTANT;
  }
  const px_shape *shape = &node->probes[0];
  if (op->takes_absent || op->scratch_bytes || !px_shape_equal(shape, &node->probes[1]) ||
      !px_shape_equal(shape, &node->probes[2]))
    return 0;
  if (constant) return px_shape_items(shape) <= MAX_FOLDED_ITEMS || !op->run;
  const bool sizes =
      shape->dtype == PX_I64 && shape->rank < PX_MAX_RANK && px_shape_items(shape) <= MAX_SIZES;
  return sizes && !may_jump(graph, node) ? PX_PROBES : 0;
}

static void show_probe(const px_graph *graph, const px_graph_node *node, size_t p,
                       px_tensor *inputs) {
  for (uint32_t i = 0; i < node->n_inputs; i++) {
    const px_graph_node *input = &graph->nodes[node->inputs[i]];
    inputs[i] = (px_tensor){input->probes[p], (void *)input->known[p]};
  }
}

/* Fills in the node's probes, and its known items if it may be folded. `args` shows `inputs`. */
static px_status probe(px_graph *graph, px_graph_node *node, px_kernel_args args,
                       px_tensor *inputs) {
  const px_kernel kernel = px_op_kernel(node->op);
  px_error *err = args.err;
  for (size_t p = PX_PROBES; p--;) {
    show_probe(graph, node, p, inputs);
    node->probes[p] = kernel.shape(&args);
    if (err->status == PX_OK && node->probes[p].rank != node->probes[PX_PROBES - 1].rank)
      px_error_set(err, PX_INVALID, "its number of axes depends on the batch");
    if (err->status != PX_OK && graph->rows)
      px_error_append(err, ", with a batch size of %" PRId64,
                      graph->nodes[graph->rows].probes[p].dims[0]);
    PX_TRY(err->status);
  }
  for (size_t p = 0, n_folded = foldable_probes(graph, node); p < n_folded; p++) {
    show_probe(graph, node, p, inputs);
    px_tensor out = {node->probes[p], inputs->data};
    if (kernel.run && !(out.data = px_graph_take(graph, px_shape_bytes(&out.shape), 1)))
      return err->status;
    args.out = &out;
    if (kernel.run && px_items(&out) && kernel.run(&args, 0, px_rows(&out)) != PX_OK)
      return PX_OUT_OF_MEMORY(err);
    for (size_t later = p; later < PX_PROBES; later++) node->known[later] = out.data;
  }
  return PX_OK;
}

static px_status infer_shape(px_graph *graph, px_graph_node *node, px_error *err) {
  if (!can_be_shaped(graph, node)) {
    const px_typing typing = px_op_of(node->op)->typing;
    node->shape = px_unknown(typing == PX_TYPE_OF_INPUT  ? graph->nodes[*node->inputs].shape.dtype
                             : typing == PX_GIVES_FLOATS ? PX_F32
                                                         : PX_I64);
    return PX_OK;
  }
  px_tensor *tensors = calloc(node->n_inputs + 1, sizeof *tensors);
  const px_tensor **in = calloc(node->n_inputs + 1, sizeof *in);
  for (uint32_t i = 0; tensors && in && i < node->n_inputs; i++) in[i] = &tensors[i];
  const px_kernel_args args = {in, node->n_inputs, NULL, node, .err = err};
  const px_status status =
      tensors && in ? probe(graph, node, args, tensors) : PX_OUT_OF_MEMORY(err);
  free(tensors);
  free(in);
  return status;
}

/* Leaves the slopes and then the offsets in `lines`. */
static bool fit_lines(const px_graph *graph, const px_graph_node *node, int64_t *lines) {
  const px_shape *rows = graph->nodes[graph->rows].probes;
  const int64_t count = px_shape_items(node->probes), reach = rows[2].dims[0] - rows[0].dims[0];
  for (int64_t i = 0; i < count; i++) {
    int64_t at[PX_PROBES];
    for (size_t p = 0; p < PX_PROBES; p++) at[p] = ((const int64_t *)node->known[p])[i];
    const bool level = at[0] == at[1] && at[0] == at[2];
    if (!level && (!reach || llabs(at[0] / 2) > PX_MAX_ITEMS || llabs(at[2] / 2) > PX_MAX_ITEMS))
      return false;
    lines[i] = level ? 0 : (at[2] - at[0]) / reach;
    lines[count + i] = at[0] - lines[i] * rows[0].dims[0];
    for (size_t p = 1; p < PX_PROBES; p++)
      if (at[p] != lines[i] * rows[p].dims[0] + lines[count + i]) return false;
  }
  return true;
}

static bool has_items(const px_graph_node *node, const px_graph_node *like, size_t p) {
  return px_shape_equal(node->probes, like->probes) &&
         memcmp(node->known[p], like->known[0], px_shape_bytes(node->probes)) == 0;
}

static px_value find_sizes(const px_graph *graph, const px_graph_node *wanted) {
  for (px_value value = (px_value)graph->n_nodes; value;) {
    const px_graph_node *node = &graph->nodes[--value];
    if (node->kind == PX_VALUE_EXIT) value = px_body_entrance(graph, value);
    if (node->op == PX_OP_SIZES && has_items(node, wanted, 0) &&
        memcmp(node->known[2], wanted->known[2], px_shape_bytes(node->probes)) == 0)
      return value;
  }
  return PX_NO_VALUE;
}

/* In place of an operator with known items: a constant, or sizes that follow from the batch's. */
static px_value fold(px_graph *graph, px_graph_node *node) {
  const px_shape shape = node->probes[0];
  if (node->known[0] == node->known[2] || (has_items(node, node, 1) && has_items(node, node, 2)))
    return px_graph_tensor(graph, shape, node->known[0]);
  int64_t *lines = px_graph_take(graph, 2 * (size_t)px_shape_items(&shape), sizeof *lines);
  if (!lines || !fit_lines(graph, node, lines)) {
    memset((void *)node->known, 0, sizeof node->known);
    return px_graph_add(graph, px_op_of(node->op)->name, *node, node->inputs);
  }
  const px_value twin = find_sizes(graph, node);
  if (twin != PX_NO_VALUE) return twin;
  px_shape stacked = {PX_I64, shape.rank + 1, {2}};
  memcpy(stacked.dims + 1, shape.dims, shape.rank * sizeof(int64_t));
  node->op = PX_OP_SIZES;
  node->n_inputs = 2;
  const px_value operands[] = {graph->rows, px_graph_tensor(graph, stacked, lines)};
  return px_graph_add(graph, "sizes", *node, operands);
}

px_value px_graph_apply(px_graph *graph, px_op_id id, px_attributes attributes,
                        const px_value *inputs, uint32_t n_inputs) {
  if (graph->failure.status != PX_OK) return PX_NO_VALUE;
  const px_op *op = px_op_of(id);
  for (uint32_t i = 0; i < n_inputs; i++) {
    if (inputs[i] >= graph->n_nodes) return px_graph_fail(graph, "it lacks an input");
    const bool floats = px_graph_is_float(graph, inputs[i]);
    if (has_bit(floats ? op->integers : op->floats, i) ||
        (op->joins && floats != px_graph_is_float(graph, *inputs)))
      return px_graph_fail(graph, "%s takes %s as input %u", op->name,
                           floats ? "integers" : "floats", i);
  }
  px_graph_node node = {PX_VALUE_OP, .op = id, .attributes = attributes, .n_inputs = n_inputs,
                        .inputs = (px_value *)inputs};
  if (infer_shape(graph, &node, &graph->failure) != PX_OK) return PX_NO_VALUE;
  return node.known[0] ? fold(graph, &node) : px_graph_add(graph, op->name, node, inputs);
}
