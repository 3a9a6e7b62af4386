/* Looks operators up, and lists them. */
#include "worker/models/onnx/operators.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"
#include "worker/models/onnx/bags.h"
#include "worker/models/onnx/doubles.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

static const px_operator *const tables[] = {
    px_item_operators,  px_shape_operators, px_layer_operators,  px_control_operators,
    px_place_operators, px_loss_operators,  px_einsum_operators, px_recurrent_operators};

static bool is_standard(const px_onnx_node *node) {
  return !*node->domain || strcmp(node->domain, "ai.onnx") == 0;
}

static const px_operator *find_operator(const px_onnx_node *node) {
  for (size_t i = 0; i < PX_COUNT(tables); i++)
    for (const px_operator *entry = tables[i]; entry->name; entry++)
      if (strcmp(entry->name, node->op_type) == 0 &&
          (entry->own ? strcmp(node->domain, PX_OWN_DOMAIN) == 0 : is_standard(node)))
        return entry;
  return NULL;
}

px_translator px_translator_for(px_graph *graph, const px_onnx_model *model, px_purpose purpose) {
  return (px_translator){graph, px_onnx_opset(model), purpose, .find_operator = find_operator};
}

enum { OPERATORS, ATTRIBUTES, TYPES, OTHERS, KINDS };

typedef struct {
  px_error lists[KINDS]; /* each item stands between ", " and "," */
} findings;

PX_PRINTF(3) static void note(findings *self, size_t kind, const char *format, ...) {
  char item[128], sought[sizeof item + 2];
  va_list args;
  va_start(args, format);
  vsnprintf(item, sizeof item, format, args);
  va_end(args);
  snprintf(sought, sizeof sought, " %s,", item);
  if (!strstr(self->lists[kind].text, sought)) px_error_append(&self->lists[kind], "%s", sought);
}

static void check_type(findings *self, int64_t type) {
  if (type != PX_ONNX_FLOAT && type != PX_ONNX_INT32 && type != PX_ONNX_INT64 &&
      type != PX_ONNX_BOOL)
    note(self, TYPES, "%s", px_onnx_type_name((int32_t)PX_MIN(PX_MAX(type, 0), INT32_MAX)));
}

static void check_ports(findings *self, px_onnx_port *const *ports, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const int kind = ports[i]->type ? (int)ports[i]->type->value_case : 0;
    if (kind && kind != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
      note(self, TYPES, "%s",
           kind == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE   ? "sequence"
           : kind == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE ? "optional"
                                                           : "map or sparse tensor");
    if (px_onnx_port_type(ports[i])) check_type(self, px_onnx_port_type(ports[i]));
  }
}

static bool is_listed(const char *list, const char *name) {
  for (px_span item; px_list_next(&list, &item);)
    if (px_span_is(item, name)) return true;
  return false;
}

static void check_node(findings *self, const px_onnx_node *node) {
  const px_operator *entry = find_operator(node);
  if (!entry)
    note(self, OPERATORS, "%.40s%s%.60s", node->domain,
         is_standard(node) && !*node->domain ? "" : ".", node->op_type);
  for (size_t i = 0; i < node->n_attribute; i++) {
    const px_onnx_attribute *attribute = node->attribute[i];
    if (entry && !is_listed(entry->attributes, attribute->name) &&
        strcmp(attribute->name, "consumed_inputs") != 0)
      note(self, ATTRIBUTES, "%.60s of %s", attribute->name, entry->name);
    if (attribute->t) check_type(self, attribute->t->data_type);
    if (strcmp(attribute->name, "to") == 0 || (entry && strcmp(attribute->name, "dtype") == 0))
      check_type(self, attribute->i);
  }
}

static px_status check_graph(void *context, px_onnx_graph *graph, px_error *err) {
  (void)err;
  check_ports(context, graph->input, graph->n_input);
  check_ports(context, graph->output, graph->n_output);
  if (graph->n_sparse_initializer) note(context, OTHERS, "sparse initializers");
  for (size_t i = 0; i < graph->n_initializer; i++)
    check_type(context, graph->initializer[i]->data_type);
  for (size_t i = 0; i < graph->n_node; i++) check_node(context, graph->node[i]);
  return PX_OK;
}

px_status px_onnx_prepare(px_heap *heap, px_onnx_model *model, px_error *err) {
  static const char *const titles[KINDS] = {"operators", "attributes", "element types", "also"};
  findings found = {0};
  PX_TRY(px_doubles_narrow(heap, model->graph, err));
  PX_TRY(px_bags_recognise(heap, model->graph, err));
  PX_TRY(px_onnx_each_graph(model->graph, check_graph, &found, err));
  if (px_onnx_opset(model) > PX_NEWEST_OPSET)
    note(&found, OTHERS, "opset %" PRId64 " (the newest is %d)", px_onnx_opset(model),
         PX_NEWEST_OPSET);
  px_error lines = {PX_OK, ""};
  for (size_t kind = KINDS; kind--;)
    if (found.lists[kind].text[0])
      px_error_prefix(&lines, "\n  %s:%.*s", titles[kind],
                      (int)PX_MIN(strlen(found.lists[kind].text) - 1, kind ? 160 : 480),
                      found.lists[kind].text);
  if (!lines.text[0]) return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "the model has parts that are not supported%s\n  paramux-worker --operators lists what is.",
      lines.text);
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const px_operator *)a)->name, ((const px_operator *)b)->name);
}

void px_operators_describe(FILE *to) {
  px_operator sorted[256];
  size_t count = 0;
  for (size_t i = 0; i < PX_COUNT(tables); i++)
    for (const px_operator *entry = tables[i]; entry->name; entry++)
      if (!entry->own) sorted[count++] = *entry;
  qsort(sorted, count, sizeof *sorted, by_name);
  fprintf(to,
          "# ONNX operators\n\n`paramux-worker --operators` prints this page. These %zu operators "
          "are supported up to opset %d, on\n"
          "tensors of float, int32, int64 and bool with up to %d axes. Gradients flow through all "
          "that give floats from floats.\n\n"
          "| Operator | Attributes | Note |\n| --- | --- | --- |\n",
          count, PX_NEWEST_OPSET, PX_MAX_RANK);
  for (const px_operator *entry = sorted; entry < PX_END(sorted, count); entry++) {
    fprintf(to, "| %s |", entry->name);
    const char *list = entry->attributes;
    for (px_span item; px_list_next(&list, &item);) fprintf(to, " `%.*s`", PX_SPAN_ARGS(item));
    fprintf(to, " | %s |\n", entry->note ? entry->note : "");
  }
}
