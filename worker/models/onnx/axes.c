/* Short compositions of the tensor operators. */
#include "worker/models/onnx/axes.h"

px_value px_places_along(px_graph *graph, px_value x, int64_t axis) {
  const px_value zero = px_integer(graph, 0), size = px_size_along(graph, x, axis);
  return px_range(graph, zero, size, px_integer(graph, 1));
}

px_value px_permute(px_graph *graph, px_value x, const int64_t *order, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (order[i] != (int64_t)i)
      return PX_APPLY(graph, PX_OP_TRANSPOSE, x, px_integers(graph, order, count));
  return x;
}

/* It gathers from x as one list. Each place is first looked up among those of its own axis, which
 * checks it and counts a negative one from the end. */
px_value px_take_along(px_graph *graph, px_value x, px_value indices, int64_t axis) {
  const int64_t rank = px_graph_at(graph, indices)->shape.rank;
  if (!px_graph_knows_shape(graph, indices) || axis < -rank || axis >= rank)
    return px_graph_fail(graph, "the shape of its indices must be known, and have its axis");
  const px_value excess = px_subtract(graph, px_rank_of(graph, x), px_integer(graph, rank));
  px_value flat =
      px_assert_zero(graph, px_integer(graph, 0), excess, "its indices need the axes of its data");
  for (int64_t i = 0; i < rank; i++) {
    const bool indexed = i == axis || i == axis + rank;
    px_value place = indexed ? indices : px_places_along(graph, indices, i);
    place = px_gather(graph, px_places_along(graph, x, i), place, 0);
    for (int64_t later = i + 1; !indexed && later < rank; later++)
      place = px_unsqueeze(graph, place, PX_LIST_OF(graph, -1));
    flat = px_add(graph, px_multiply(graph, flat, px_size_along(graph, x, i)), place);
  }
  return px_gather(graph, px_reshape(graph, x, PX_LIST_OF(graph, -1), false), flat, 0);
}
