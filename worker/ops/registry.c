/* Finds an operator's entry by its id. An id without an entry does not link. */
#include "worker/ops/ops.h"

#define DECLARE(id) PX_SIMD_DECLARE(px_op, id);
PX_EACH_OP(DECLARE)

#define PORTABLE(id) &id##_portable,
#define FASTEST(id)                                                                                \
  case id: return PX_SIMD_PICK(id);

const px_op *px_op_of(px_op_id id) {
  static const px_op blank, *const entries[PX_OP_IDS] = {&blank, PX_EACH_OP(PORTABLE)};
  return entries[id];
}

static const px_op *fastest_build(px_op_id id) {
  switch (id) {
    PX_EACH_OP(FASTEST)
  default: return px_op_of(id);
  }
}

static px_shape checked_shape(const px_kernel_args *args) {
  const px_graph_node *node = args->attributes;
  const px_op *op = px_op_of(node->op);
  for (uint32_t i = 0; !op->takes_absent && i < args->n_in; i++)
    if (!(i < 32 && op->unread >> i & 1) && px_is_absent(&args->in[i]->shape))
      return px_absent(node->shape.dtype);
  const px_shape shape = op->shape(args);
  const bool unbounded = op->takes_unbounded && shape.dims[0] == PX_UNBOUNDED;
  return args->err->status == PX_OK && (unbounded || px_shape_check(&shape, args->err) == PX_OK)
             ? shape
             : px_absent(shape.dtype);
}

px_kernel px_op_kernel(px_op_id id) {
  const px_op *op = fastest_build(id);
  return (px_kernel){op->name, checked_shape, op->tile_rows, op->run, op->scratch_bytes, op->unread,
                     id};
}
