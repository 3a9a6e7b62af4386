#include "tests/support/evaluate.h"

#include "tests/support/check.h"

void evaluate(const px_graph *graph, px_value value, px_tensor *values) {
  const px_graph_node *node = &graph->nodes[value];
  const px_kernel kernel = px_op_kernel(node->op);
  const px_tensor *in[32];
  for (uint32_t i = 0; i < node->n_inputs; i++) in[i] = &values[node->inputs[i]];
  px_error err = {PX_OK, ""};
  px_tensor *out = &values[value];
  px_kernel_args args = {in, node->n_inputs, out, node, .err = &err};
  out->shape = kernel.shape(&args);
  if (err.status != PX_OK) cr_assert_fail("%s: %s", node->name, err.text);
  const size_t size = px_shape_bytes(&out->shape);
  free(out->data);
  out->data = memset(must_alloc(size, 1), 0xff, size); /* NaNs, where the kernel writes nothing */
  if (!size) return;
  if (!kernel.run) memcpy(out->data, values[*node->inputs].data, size);
  if (kernel.scratch_bytes) args.scratch = must_alloc(kernel.scratch_bytes(&args), 1);
  const int64_t rows = px_rows(out),
                tile = kernel.tile_rows && kernel.tile_rows(&args) != rows ? 1 : rows;
  for (int64_t end = rows; kernel.run && end; end -= tile)
    if (kernel.run(&args, end - tile, end) != PX_OK) cr_assert_fail("%s failed", node->name);
  free(args.scratch);
}
