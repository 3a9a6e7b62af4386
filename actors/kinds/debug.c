/* A tensor's readers wait for its debug actor. So when a check fails, all of that operator's inputs
 * have passed theirs, and it is where the trouble starts. A dump blocks its pool thread, once. */
#include "actors/kinds/debug.h"

#include "actors/base/npy.h"
#include "actors/base/text.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  px_debug_options options;
  char tensor[PX_NAME_BYTES];
} watch;

static px_status dump(const watch *self, const px_tensor *tensor, px_error *err) {
  char name[PX_NAME_BYTES];
  memcpy(name, self->tensor, sizeof name);
  for (char *c = name; *c; c++)
    if (*c == '/' || *c == ' ') *c = '_';
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/%s.npy", self->options.dump_folder, name));
  PX_TRY(px_make_parents(path.text, 0777, err));
  return px_npy_write(path.text, tensor, err);
}

static px_status fire(px_node *node, px_error *err) {
  const watch *self = node->state;
  const px_tensor *tensor = node->in[0];
  const uint64_t step = node->set->step.number;
  const bool bad = self->options.check_numerics && tensor->shape.dtype == PX_F32 &&
                   !px_floats_finite(tensor->data, px_shape_bytes(&tensor->shape) / sizeof(float));
  if (self->options.dump_folder && step == self->options.dump_step) PX_TRY(dump(self, tensor, err));
  if (!bad) return PX_OK;
  return PX_FAIL(err, PX_NUMERIC,
                 "step %" PRIu64 ": \"%s\" is the first to hold a NaN or an infinity\n"
                 "  To see its inputs, run again with --dump-tensors DIR --dump-step %" PRIu64 ".",
                 step + 1, self->tensor, step + 1);
}

static px_status add_watch(px_set *set, const px_debug_options *options, const char *tensor,
                           px_shape max_shape, px_node **out, px_error *err) {
  static const px_kind kind = {.name = "debug", .fire = fire};
  char name[2 * PX_NAME_BYTES];
  snprintf(name, sizeof name, "debug %s", tensor);
  PX_TRY(px_set_add(set, (px_node_spec){&kind, name, 1, 0, sizeof(watch)}, out, err));
  (*out)->inputs[0].max_shape = max_shape;
  watch *self = (*out)->state;
  self->options = *options;
  px_text_copy(self->tensor, sizeof self->tensor, px_span_of(tensor));
  return PX_OK;
}

static px_status watch_output(px_set *set, const px_debug_options *options, px_port port,
                              size_t n_own_arrows, px_error *err) {
  px_node *debug = NULL;
  PX_TRY(add_watch(set, options, px_output_name(port.node, port.output),
                   port.node->outputs[port.output].max_shape, &debug, err));
  PX_TRY(px_set_connect(port, debug, 0, err));
  for (size_t i = 0; i < n_own_arrows; i++)
    if (set->arrows[i].from == port.node->id)
      PX_TRY(px_set_order(debug, set->nodes[set->arrows[i].to], err));
  return PX_OK;
}

static bool is_read_earlier(const px_set *set, const px_node *reader, uint32_t slot) {
  for (uint32_t id = 0; id <= reader->id; id++)
    for (uint32_t i = 0; i < (id == reader->id ? slot : set->nodes[id]->n_inputs); i++) {
      const char *key = set->nodes[id]->inputs[i].store_key;
      if (key && strcmp(key, reader->inputs[slot].store_key) == 0) return true;
    }
  return false;
}

/* Stored tensors are dumped by name too, for the first actor that reads each. */
static px_status watch_stored(px_set *set, const px_debug_options *options, const px_node *reader,
                              uint32_t slot, px_error *err) {
  const px_input *input = &reader->inputs[slot];
  if (!options->dump_folder || !input->store_key || is_read_earlier(set, reader, slot))
    return PX_OK;
  px_node *debug = NULL;
  PX_TRY(add_watch(set, options, input->store_key, input->max_shape, &debug, err));
  PX_TRY(px_set_read_store_like(debug, reader, slot, err));
  return px_set_order(debug, reader, err);
}

px_status px_debug_add(px_set *set, const px_debug_options *options, px_error *err) {
  if (!options->check_numerics && !options->dump_folder) return PX_OK;
  const size_t n_own_nodes = set->n_nodes, n_own_arrows = set->n_arrows;
  for (size_t i = 0; i < n_own_nodes; i++)
    for (uint32_t slot = 0; slot < set->nodes[i]->n_inputs; slot++)
      PX_TRY(watch_stored(set, options, set->nodes[i], slot, err));
  for (size_t i = 0; i < n_own_nodes; i++)
    for (px_port port = {set->nodes[i], 0}; port.output < port.node->n_outputs; port.output++)
      if (!port.node->outputs[port.output].uploaded_to)
        PX_TRY(watch_output(set, options, port, n_own_arrows, err));
  return PX_OK;
}
