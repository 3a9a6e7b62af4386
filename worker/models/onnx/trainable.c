/* An initializer's mark decides. Without one, floats are trained unless they are a
 * BatchNormalization's statistics, are not finite, are no parameter by the dynamo exporter's notes,
 * or have a name that the exporter made up and are no layer's weight. */
#include "worker/models/onnx/trainable.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"
#include "worker/models/onnx/tensor.h"

#include <fnmatch.h>
#include <string.h>

typedef struct {
  const px_onnx_graph *top;
  px_initializer_role *roles;
} census;

bool px_is_made_up_name(const char *name) {
  static const char *const starts[] = {"val_",          "onnx::",        "/",      "const",
                                       "scalar_tensor", "lifted_tensor", "int64_", "_v_"};
  for (size_t i = 0; i < PX_COUNT(starts); i++)
    if (strncmp(name, starts[i], strlen(starts[i])) == 0 && (i < 3 || !strchr(name, '.')))
      return true;
  return !name[strspn(name, "0123456789")];
}

static bool is_weight_slot(const px_onnx_node *node, size_t slot) {
  static const char *const layers[] = {
      "Conv", "Gemm", "MatMul", "BatchNormalization", "LayerNormalization", "PRelu"};
  static const char *const recurrent[] = {"RNN", "GRU", "LSTM"};
  for (size_t i = 0; i < PX_COUNT(recurrent); i++) /* W, R, the biases and the peepholes */
    if (strcmp(node->op_type, recurrent[i]) == 0) return (slot >= 1 && slot <= 3) || slot == 7;
  for (size_t i = 0; i < PX_COUNT(layers); i++)
    if (strcmp(node->op_type, layers[i]) == 0) return slot == 1 || slot == 2;
  return strcmp(node->op_type, "Einsum") == 0;
}

static px_status count_uses(void *context, px_onnx_graph *graph, px_error *err) {
  (void)err;
  const census *self = context;
  for (px_onnx_node *const *node = graph->node; node < PX_END(graph->node, graph->n_node); node++)
    for (size_t slot = 0; slot < (*node)->n_input; slot++)
      for (size_t i = 0; i < self->top->n_initializer; i++) {
        if (strcmp(self->top->initializer[i]->name, (*node)->input[slot]) != 0) continue;
        px_initializer_role *role = &self->roles[i];
        role->n_uses++;
        role->in_weight_slot |= is_weight_slot(*node, slot);
        role->may_be_merged |= strcmp((*node)->op_type, "Identity") == 0;
        if (slot < 3 || strcmp((*node)->op_type, "BatchNormalization") != 0) continue;
        role->is_statistic = true;
        role->in_training_mode |=
            px_onnx_integer(*node, "training_mode", (*node)->n_output > 1) != 0;
      }
  return PX_OK;
}

static bool has_parameter(px_span signature, px_span name) {
  char line[512];
  snprintf(line, sizeof line, ": PARAMETER target='%.*s'", (int)name.size, name.at);
  return memmem(signature.at, signature.size, line, strlen(line)) != NULL;
}

/* The dynamo exporter notes each tensor's kind, or lists in quotes those that it was folded from.
 */
static bool is_noted_as_buffer(const px_onnx_graph *graph, const px_onnx_tensor *tensor) {
  const px_span signature =
      px_onnx_metadata(&graph->base, "pkg.torch.export.ExportedProgram.graph_signature");
  size_t i = 0;
  while (i < graph->n_value_info &&
         (!graph->value_info[i]->name || strcmp(graph->value_info[i]->name, tensor->name) != 0))
    i++;
  if (i == graph->n_value_info) return false;
  const ProtobufCMessage *notes = &graph->value_info[i]->base;
  const px_span kind = px_onnx_metadata(notes, "pkg.torch.export.graph_signature.InputSpec.kind"),
                sources = px_onnx_metadata(notes, "pkg.onnxscript.optimizer.folded_from");
  if (kind.size) return !px_span_is(kind, "PARAMETER");
  const char *opened = NULL;
  for (const char *at = sources.at; at < sources.at + sources.size; at++) {
    if (*at != '\'') continue;
    if (opened && has_parameter(signature, (px_span){opened, (size_t)(at - opened)})) return false;
    opened = opened ? NULL : at + 1;
  }
  return signature.size && sources.size;
}

/* PyTorch starts the row of `padding_idx` as zeros, which no random row is. Returns one more than
 * the only such row, or 0. */
static uint32_t find_padding(const px_tensor *matrix) {
  if (matrix->shape.rank != 2 || px_rows(matrix) < 2 || px_rows(matrix) > INT32_MAX) return 0;
  uint32_t found = 0;
  for (int64_t row = 0, width = px_width(matrix); row < px_rows(matrix); row++) {
    int64_t i = 0;
    while (i < width && ((const float *)matrix->data)[row * width + i] == 0) i++;
    if (i == width && found) return 0;
    if (i == width) found = (uint32_t)row + 1;
  }
  return found;
}

static px_status read_mark(const px_onnx_tensor *tensor, const px_tensor *read,
                           px_initializer_role *role, px_error *err) {
  static const char padded[] = "trained, padding_idx=";
  const char *mark = tensor->doc_string + strlen(PX_MARK);
  uint64_t row = 0;
  role->is_marked = true;
  role->may_be_merged = false;
  if (strncmp(mark, padded, strlen(padded)) == 0 && read->shape.rank == 2 &&
      px_parse_u64(px_span_of(mark + strlen(padded)), &row) &&
      row < (uint64_t)PX_MIN(px_rows(read), INT32_MAX))
    role->padding = (uint32_t)row + 1;
  if (role->padding || strcmp(mark, "trained") == 0)
    role->kind = PX_ROLE_WEIGHT;
  else if (strcmp(mark, "frozen") == 0)
    role->kind = PX_ROLE_FROZEN;
  else if (strcmp(mark, "buffer") == 0)
    role->kind = role->in_training_mode ? PX_ROLE_STATISTIC : PX_ROLE_BUFFER;
  else
    return PX_FAIL(
        err, PX_INVALID,
        "initializer \"%.100s\" is marked \"%.100s\"\n  The marks are frozen, buffer, trained, and "
        "\"%sN\" with a row of a matrix.",
        tensor->name, mark, padded);
  return PX_OK;
}

static px_status judge(px_heap *heap, const px_onnx_graph *graph, const px_onnx_tensor *tensor,
                       px_initializer_role *role, px_error *err) {
  px_tensor read;
  PX_TRY(px_onnx_tensor_read(heap, tensor, &read, err));
  const int64_t count = px_items(&read);
  if (read.shape.dtype != PX_F32 || !count || !px_floats_finite(read.data, (size_t)count))
    return PX_OK;
  if (tensor->doc_string && strncmp(tensor->doc_string, PX_MARK, strlen(PX_MARK)) == 0)
    return read_mark(tensor, &read, role, err);
  if (role->is_statistic)
    role->kind = role->in_training_mode ? PX_ROLE_STATISTIC : PX_ROLE_IDLE_STATISTIC;
  else if (role->in_weight_slot || !px_is_made_up_name(tensor->name))
    role->kind = is_noted_as_buffer(graph, tensor) ? PX_ROLE_BUFFER : PX_ROLE_WEIGHT;
  role->padding = find_padding(&read);
  /* Parameters that start out equal are all zeros or all ones. */
  if (role->n_uses > 1 && count > 1)
    role->may_be_merged |=
        memcmp(read.data, (const float *)read.data + 1, (size_t)(count - 1) * sizeof(float)) == 0;
  return PX_OK;
}

static px_status apply(const census *self, const char *patterns, bool trains, px_error *err) {
  const char *flag = trains ? "--train" : "--freeze";
  for (px_span item; px_list_next(&patterns, &item);) {
    char pattern[512];
    px_text_copy(pattern, sizeof pattern, item);
    px_nearest nearest = {.typed = item};
    bool matched = false;
    for (size_t i = 0; i < self->top->n_initializer; i++) {
      const px_onnx_tensor *tensor = self->top->initializer[i];
      px_initializer_role *role = &self->roles[i];
      if (tensor->data_type != PX_ONNX_FLOAT) continue;
      px_nearest_offer(&nearest, tensor->name);
      if (strcmp(pattern, tensor->name) != 0 && fnmatch(pattern, tensor->name, 0) != 0) continue;
      matched = true;
      if (trains && !role->is_marked) role->padding = 0;
      if (trains)
        role->kind = role->is_statistic ? PX_ROLE_STATISTIC : PX_ROLE_WEIGHT;
      else if (role->kind != PX_ROLE_PLAIN)
        role->kind = PX_ROLE_FROZEN;
    }
    if (matched) continue;
    px_error_set(err, PX_INVALID, "%s: \"%s\" matches no initializer of floats\n  ", flag, pattern);
    if (nearest.best) px_error_append(err, "Did you mean \"%s\"? ", nearest.best);
    return px_error_append(err, "Train without it to see their names."), PX_INVALID;
  }
  return PX_OK;
}

px_status px_trainable_find(px_heap *heap, px_onnx_graph *graph, const char *freeze,
                            const char *train, px_initializer_role **out, px_error *err) {
  PX_TAKE(heap, *out, graph->n_initializer, err);
  census self = {graph, *out};
  PX_TRY(px_onnx_each_graph(graph, count_uses, &self, err));
  for (size_t i = 0; i < graph->n_initializer; i++) {
    if (px_onnx_initializer(graph, graph->initializer[i]->name) != graph->initializer[i])
      return PX_FAIL(err, PX_INVALID, "two initializers are named \"%s\"",
                     graph->initializer[i]->name);
    PX_TRY(judge(heap, graph, graph->initializer[i], &self.roles[i], err));
  }
  PX_TRY(apply(&self, freeze, false, err));
  return apply(&self, train, true, err);
}
