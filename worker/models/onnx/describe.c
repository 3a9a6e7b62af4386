/* What the user is told about an imported model. */
#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"
#include "worker/models/onnx/ids.h"
#include "worker/models/onnx/import.h"
#include "worker/models/onnx/tensor.h"

#include <inttypes.h>
#include <string.h>

enum { LINE_BYTES = 88 };

/* Names with their shapes, over as many lines as it takes. */
typedef struct {
  px_log *log;
  px_error line;
  size_t count;
} listing;

static void list_name(listing *self, const char *name) {
  if (self->count++) px_error_append(&self->line, ",");
  if (strlen(self->line.text) + strlen(name) > LINE_BYTES && self->count > 1) {
    px_log_line(self->log, "%s", self->line.text);
    px_error_set(&self->line, PX_OK, "   ");
  }
  px_error_append(&self->line, " %.200s", name);
}

static int64_t list_tensor(listing *self, const px_onnx_tensor *tensor) {
  px_shape shape;
  px_error unread;
  if (px_onnx_tensor_shape(tensor, &shape, &unread) != PX_OK) return 0;
  list_name(self, tensor->name);
  px_error_append(&self->line, "%s", strchr(PX_SHAPE_TEXT(&shape), '['));
  return px_shape_items(&shape);
}

static void list_column(listing *self, const px_schema *schema, const px_column *column) {
  enum { MOST_COLUMNS = 40 };
  char number[PX_NUMBER_TEXT_BYTES];
  snprintf(number, sizeof number, "%td", column - schema->columns + 1);
  if (self->count == MOST_COLUMNS) list_name(self, "...");
  if (self->count < MOST_COLUMNS) list_name(self, column->name[0] ? column->name : number);
}

static listing titled(const px_import *self, const char *title) {
  listing list = {.log = self->log};
  px_error_set(&list.line, PX_OK, "%s:", title);
  return list;
}

static void list_role(const px_import *self, px_role_kind kind, const char *title) {
  listing list = titled(self, title);
  for (size_t i = 0; i < self->model->graph->n_initializer; i++)
    if (self->roles[i].kind == kind &&
        self->model->graph->initializer[i]->data_type == PX_ONNX_FLOAT)
      list_tensor(&list, self->model->graph->initializer[i]);
  if (list.count) px_log_line(self->log, "%s", list.line.text);
}

static void list_table(const px_import *self, const px_keyed_table *table, uint32_t number) {
  listing list = titled(self, !table            ? "  trained"
                              : table->averaged ? "  running statistics"
                              : table->grows    ? "  growing table"
                                                : "  table");
  int64_t count = 0;
  for (const px_trained *part = self->config->trained;
       part < PX_END(self->config->trained, self->config->n_trained); part++) {
    if (part->table != number) continue;
    count += list_tensor(&list, self->model->graph->initializer[part->initializer]);
    if (part->padding) px_error_append(&list.line, " but for padding row %u", part->padding - 1);
  }
  if (!table) px_error_append(&list.line, "; %" PRId64 " weights", count);
  if (table && table->grows)
    px_error_append(&list.line, "; keyed by text, so the file's rows are not used");
  if (list.count) px_log_line(self->log, "%s", list.line.text);
}

static void list_columns(const px_import *self, const px_schema *schema) {
  const px_column *end = PX_END(schema->columns, schema->n_columns);
  listing list = titled(self, "  not scaled, as they are labels or codes");
  for (const px_column *column = schema->columns; column < end; column++)
    if (column->unscaled) list_column(&list, schema, column);
  if (list.count) px_log_line(self->log, "%s", list.line.text);
  list = titled(self, "  padded, also by an empty cell");
  for (const px_column *column = schema->columns; column < end; column++) {
    const size_t before = list.count;
    if (column->padding[0] && column->role != PX_LIST) list_column(&list, schema, column);
    if (list.count > before) px_error_append(&list.line, " with %s", column->padding);
  }
  if (list.count) px_log_line(self->log, "%s", list.line.text);
  for (const px_column *column = schema->columns; column < end; column++) {
    if (column->role != PX_LIST) continue;
    px_error name = {PX_OK, ""};
    px_schema_name_column(schema, (uint32_t)(column - schema->columns), &name);
    px_log_line(self->log, "  input \"%s\": the last %u ids of %s, %s, padded at the start with %s",
                schema->signature.inputs[column->input - 1].name, column->max_length, name.text,
                column->hashed ? "hashed" : "as numbers",
                column->padding[0] ? column->padding : "0");
  }
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    if (schema->columns[i].shares != i + 1) continue;
    list = titled(self, "  the same text is the same id in");
    for (const px_column *column = schema->columns; column < end; column++)
      if (column->shares == i + 1) list_column(&list, schema, column);
    px_log_line(self->log, "%s", list.line.text);
  }
}

/* Columns that read a table with one offset may hold one kind of id, or may be different fields. */
static void warn_of_columns_apart(const px_import *self, const px_schema *schema,
                                  const px_lookup *lookups, uint32_t count,
                                  px_column *const *by_item) {
  for (const px_lookup *first = lookups; first + 1 < PX_END(lookups, count); first++) {
    listing list = titled(self, "warning");
    bool apart = false;
    for (const px_lookup *other = first + 1; other < PX_END(lookups, count); other++)
      apart |= other->offset == first->offset &&
               !px_ids_alike(by_item[first->item], by_item[other->item]);
    if (!apart) continue;
    const px_column *last = NULL; /* a list has many lookups */
    for (const px_lookup *other = first; other < PX_END(lookups, count); other++)
      if (other->offset == first->offset && by_item[other->item] != last)
        list_column(&list, schema, last = by_item[other->item]);
    px_log_line(
        self->log,
        "%s: these columns read one table, but the same text is not the same id in all of them\n"
        "  Join those that hold one kind of id with --share A+B. If all are different fields, give "
        "--share none.",
        list.line.text);
    return;
  }
}

static void warn_of_ids(const px_import *self, const px_schema *schema) {
  if (self->misread_ids.text[0]) px_log_warn(self->log, "%s", self->misread_ids.text);
  px_column **by_item = calloc(schema->signature.n_integers + 1, sizeof *by_item);
  if (!by_item) return;
  px_binding_list_columns(schema, true, by_item);
  for (uint32_t i = 0, first = 0; i < schema->signature.n_tables;
       first += schema->signature.tables[i++].n_lookups)
    if (schema->signature.tables[i].grows && !schema->shares_given)
      warn_of_columns_apart(self, schema, PX_END(schema->signature.lookups, first),
                            schema->signature.tables[i].n_lookups, by_item);
  free(by_item);
}

static void warn_of(const px_import *self, bool (*shows)(const px_import *, size_t),
                    const char *trap) {
  listing list = titled(self, "warning");
  for (size_t i = 0; i < self->model->graph->n_initializer; i++)
    if (shows(self, i)) list_tensor(&list, self->model->graph->initializer[i]);
  if (list.count) px_log_line(self->log, "%s: %s", list.line.text, trap);
}

static bool is_merged(const px_import *self, size_t i) {
  return self->roles[i].kind == PX_ROLE_WEIGHT && self->roles[i].may_be_merged;
}
static bool is_idle(const px_import *self, size_t i) {
  return self->roles[i].kind == PX_ROLE_IDLE_STATISTIC;
}

static bool is_renamed(const px_import *self, size_t i) {
  return self->roles[i].kind == PX_ROLE_WEIGHT && !self->roles[i].is_marked &&
         px_is_made_up_name(self->model->graph->initializer[i]->name);
}

static bool has_operator(const px_onnx_graph *graph, const char *name) {
  for (size_t i = 0; i < graph->n_node; i++)
    if (strcmp(graph->node[i]->op_type, name) == 0) return true;
  return false;
}

/* The dynamo exporter drops a detach, and only names it in its notes on the nodes that read it. */
static bool lost_a_detach(const px_onnx_graph *graph) {
  for (size_t i = 0; i < graph->n_node; i++) {
    const px_span call = px_onnx_metadata(&graph->node[i]->base, "pkg.torch.onnx.fx_node");
    if (memmem(call.at, call.size, "%detach", strlen("%detach"))) return true;
  }
  return false;
}

/* It drops label smoothing too. That is the sixth argument of the call in its notes, which leave
 * out the last arguments if they are the defaults. */
static bool lost_label_smoothing(const px_onnx_graph *graph) {
  enum { SMOOTHING_ARGUMENT = 5 };
  for (size_t i = 0; i < graph->n_node; i++) {
    if (strcmp(graph->node[i]->op_type, "SoftmaxCrossEntropyLoss") != 0) continue;
    const px_span call = px_onnx_metadata(&graph->node[i]->base, "pkg.torch.onnx.fx_node");
    size_t n_commas = 0;
    for (size_t at = 0; at < call.size && call.at[at] != ')'; at++) n_commas += call.at[at] == ',';
    if (n_commas == SMOOTHING_ARGUMENT) return true;
  }
  return false;
}

static void warn_of_guesses(const px_import *self) {
  const px_onnx_graph *graph = self->model->graph;
  bool guessed = false;
  for (size_t i = 0; i < graph->n_initializer; i++)
    guessed |= self->roles[i].kind == PX_ROLE_WEIGHT && !self->roles[i].is_marked;
  if (!guessed) return;
  px_log_warn(
      self->log,
      "the file does not say which tensors were frozen, buffers, or behind detach() or "
      "no_grad(), so check what is listed as trained\n"
      "  Write it with paramux.torch.export, which says so, or name such tensors in --freeze.");
  if (lost_a_detach(graph))
    px_log_warn(self->log, "the model calls detach(), which the exporter dropped, so "
                           "gradients flow through it");
  if (lost_label_smoothing(graph))
    px_log_warn(self->log, "the loss has label_smoothing, which the exporter dropped");
  if (self->model->producer_name && strcmp(self->model->producer_name, "pytorch") == 0 &&
      has_operator(graph, "Conv") && !has_operator(graph, "BatchNormalization"))
    px_log_warn(self->log, "if a BatchNorm followed a Conv, the exporter has folded it in");
}

void px_import_describe(const px_import *self, const px_schema *schema) {
  px_log_line(self->log, "imported %s: %zu nodes, opset %" PRId64, self->path,
              self->model->graph->n_node, px_onnx_opset(self->model));
  for (uint32_t number = 0; number <= schema->signature.n_tables; number++)
    list_table(self, number ? &schema->signature.tables[number - 1] : NULL, number);
  list_role(self, PX_ROLE_FROZEN, "  frozen");
  list_role(self, PX_ROLE_BUFFER, "  buffers");
  list_role(self, PX_ROLE_DETACHED, "  constant, as no gradient reaches them");
  list_role(self, PX_ROLE_UNUSED, "  constant, as the loss does not use them");
  list_role(self, PX_ROLE_PLAIN, "  constant");
  list_columns(self, schema);
  if (schema->format == PX_FORMAT_LIBSVM)
    px_log_line(self->log, "  input \"%s\": the values of indices %u to %u",
                schema->signature.inputs->name, schema->first_index,
                schema->first_index + schema->signature.n_numbers - 1);
  warn_of_ids(self, schema);
  warn_of(self, is_merged,
          "each may stand for several parameters that the exporter merged for being equal, and "
          "trains as one");
  warn_of(self, is_renamed,
          "the exporter renamed these, and may have transposed them or folded others in");
  warn_of(self, is_idle,
          "their BatchNormalization was exported in evaluation mode, so they stay as they are "
          "unless --train names them");
  warn_of_guesses(self);
  if (self->hides_probability && schema->signature.head.task != PX_REGRESSION)
    px_log_warn(self->log, "the output is made from a Sigmoid or Softmax, so it may be a "
                           "probability, but it is taken for a logit\n  Return logits, end in that "
                           "operator itself, or give the model its own --loss.");
}
