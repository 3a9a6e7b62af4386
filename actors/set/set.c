/* Builds and frees actor sets. */
#include "actors/set/set.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"

px_status px_set_new(px_pool *pool, const px_store *store, px_set **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  (*out)->pool = pool;
  (*out)->store = store;
  px_monitor_init(&(*out)->monitor);
  return PX_OK;
}

static void free_node(px_node *node) {
  for (size_t i = 0; i < PX_MAX_BODIES; i++) px_set_free(&node->bodies[i]);
  if (node->state && node->kind->clean_up) node->kind->clean_up(node);
  free(node->state);
  free(node->inputs);
  free(node->outputs);
  free(node->in);
  free(node);
}

void px_set_free(px_set **set) {
  px_set *self = *set;
  if (!self) return;
  for (px_node *node = self->newest; node; node = node->older)
    if (node->owns_stream) node->stream_device->close_stream(node->stream);
  for (px_node *node = self->newest, *older; node; node = older) {
    older = node->older;
    free_node(node);
  }
  px_monitor_destroy(&self->monitor);
  free(self->signals);
  free(self->nodes);
  free(self->arrows);
  free(self);
  *set = NULL;
}

px_status px_set_add(px_set *set, px_node_spec spec, px_node **out, px_error *err) {
  PX_RESERVE(set->nodes, set->node_capacity, set->n_nodes + 1, err);
  PX_ALLOC(*out, 1, err);
  px_node *node = *out;
  *node = (px_node){.id = (uint32_t)set->n_nodes,
                    .kind = spec.kind,
                    .set = set,
                    .older = set->newest,
                    .head = node,
                    .n_inputs = spec.n_inputs,
                    .n_outputs = spec.n_outputs};
  set->newest = set->nodes[set->n_nodes++] = node;
  px_text_copy(node->name, sizeof node->name, px_span_of(spec.name));
  PX_ALLOC(node->inputs, spec.n_inputs, err);
  PX_ALLOC(node->in, spec.n_inputs, err);
  PX_ALLOC(node->outputs, spec.n_outputs, err);
  if (spec.state_bytes && !(node->state = calloc(1, spec.state_bytes)))
    return PX_OUT_OF_MEMORY(err);
  return PX_OK;
}

static px_status join(px_arrow_type type, const px_node *from, uint32_t output, uint32_t to,
                      uint32_t slot, px_error *err) {
  px_set *set = from->set;
  PX_RESERVE(set->arrows, set->arrow_capacity, set->n_arrows + 1, err);
  set->arrows[set->n_arrows++] = (px_arrow){type, from->id, output, to, slot, false};
  return PX_OK;
}

px_status px_set_connect(px_port from, const px_node *to, uint32_t slot, px_error *err) {
  return join(PX_ARROW_DATA, from.node, from.output, to->id, slot, err);
}

px_status px_set_feed(px_port from, px_node *to, uint32_t slot, px_error *err) {
  to->inputs[slot].max_shape = from.node->outputs[from.output].max_shape;
  return px_set_connect(from, to, slot, err);
}

px_status px_set_order(const px_node *before, const px_node *after, px_error *err) {
  return join(PX_ARROW_CONTROL, before, 0, after->id, 0, err);
}

px_status px_set_bind(px_node *gather, const px_node *to, px_error *err) {
  gather->read_by = to;
  return join(PX_ARROW_PARTIAL, gather, 0, to->id, 0, err);
}

px_status px_set_result(px_port from, uint32_t position, px_error *err) {
  return join(PX_ARROW_RESULT, from.node, from.output, PX_NO_NODE, position, err);
}

px_status px_set_post_arrow(const px_node *from, const px_node *to, px_error *err) {
  return join(PX_ARROW_POST, from, 0, to->id, 0, err);
}

px_status px_set_read_store_like(px_node *node, const px_node *reader, uint32_t slot,
                                 px_error *err) {
  px_set *set = node->set;
  node->inputs[0].store_key = reader->inputs[slot].store_key;
  for (size_t i = 0, count = set->n_arrows; i < count; i++)
    if (set->arrows[i].type == PX_ARROW_CONTROL && set->arrows[i].to == reader->id)
      PX_TRY(px_set_order(set->nodes[set->arrows[i].from], node, err));
  return PX_OK;
}

void px_set_keep_only(px_set *set, const bool *keep) {
  const size_t n_before = set->n_nodes;
  for (uint32_t i = 0, id = 0; i < n_before; i++) set->nodes[i]->id = keep[i] ? id++ : PX_NO_NODE;
  size_t n_arrows = 0;
  PX_EACH_ARROW (arrow, set) {
    if (!keep[arrow->from] || (arrow->to != PX_NO_NODE && !keep[arrow->to])) continue;
    arrow->from = set->nodes[arrow->from]->id;
    if (arrow->to != PX_NO_NODE) arrow->to = set->nodes[arrow->to]->id;
    set->arrows[n_arrows++] = *arrow;
  }
  set->n_arrows = n_arrows;
  set->n_nodes = 0;
  for (size_t i = 0; i < n_before; i++)
    if (keep[i]) set->nodes[set->n_nodes++] = set->nodes[i];
}

px_status px_node_open_stream(px_node *node, px_device *device, bool shared, px_error *err) {
  for (const px_node *other = node->set->newest; shared && other; other = other->older)
    if (other->shares_stream && other->stream_device == device) node->stream = other->stream;
  if (!node->stream) node->owns_stream = (node->stream = device->open_stream(device)) != NULL;
  node->stream_device = device;
  node->shares_stream = shared;
  return node->stream ? PX_OK : px_device_failure(device, PX_NO_MEMORY, "open a stream", err);
}
