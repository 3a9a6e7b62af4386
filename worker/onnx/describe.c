/* What the user is told about an imported model. */
#include "actors/base/memory.h"
#include "worker/onnx/survey.h"
#include "worker/onnx/tensor.h"

#include <inttypes.h>
#include <string.h>

enum { LINE_BYTES = 88 };

/* Names with their shapes, over as many lines as it takes. */
typedef struct {
  px_log *log;
  px_error line;
  size_t count;
} listing;

static int64_t list_tensor(listing *self, const px_onnx_tensor *tensor) {
  px_shape shape;
  px_error unread;
  char text[PX_SHAPE_TEXT_BYTES];
  if (px_onnx_tensor_shape(tensor, &shape, &unread) != PX_OK) return 0;
  if (self->count++) px_error_append(&self->line, ",");
  if (strlen(self->line.text) + strlen(tensor->name) > LINE_BYTES && self->count > 1) {
    px_log_line(self->log, "%s", self->line.text);
    px_error_set(&self->line, PX_OK, "   ");
  }
  px_error_append(&self->line, " %.200s%s", tensor->name, strchr(px_shape_text(&shape, text), '['));
  return px_shape_items(&shape);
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
       part < PX_END(self->config->trained, self->config->n_trained); part++)
    if (part->table == number)
      count += list_tensor(&list, self->model->graph->initializer[part->initializer]);
  if (!table) px_error_append(&list.line, "; %" PRId64 " weights", count);
  if (table && table->grows)
    px_error_append(&list.line, "; keyed by text, so the file's rows are not used");
  if (list.count) px_log_line(self->log, "%s", list.line.text);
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
  return self->roles[i].kind == PX_ROLE_WEIGHT &&
         px_is_made_up_name(self->model->graph->initializer[i]->name);
}

static bool has_operator(const px_onnx_graph *graph, const char *name) {
  for (size_t i = 0; i < graph->n_node; i++)
    if (strcmp(graph->node[i]->op_type, name) == 0) return true;
  return false;
}

void px_import_describe(const px_import *self, const px_schema *schema) {
  px_log_line(self->log, "imported %s: %zu nodes, opset %" PRId64, self->path,
              self->model->graph->n_node, px_onnx_opset(self->model));
  for (uint32_t number = 0; number <= schema->n_tables; number++)
    list_table(self, number ? &schema->tables[number - 1] : NULL, number);
  list_role(self, PX_ROLE_FROZEN, "  frozen");
  list_role(self, PX_ROLE_UNUSED, "  constant, as the loss does not use them");
  list_role(self, PX_ROLE_PLAIN, "  constant");
  warn_of(self, is_merged,
          "each may stand for several parameters that the exporter merged for being equal, and "
          "trains as one");
  warn_of(self, is_renamed,
          "the exporter renamed these, and may have transposed them or folded others in");
  warn_of(self, is_idle,
          "their BatchNormalization was exported in evaluation mode, so they stay as they are "
          "unless --train names them");
  if (self->model->producer_name && strcmp(self->model->producer_name, "pytorch") == 0 &&
      has_operator(self->model->graph, "Conv") &&
      !has_operator(self->model->graph, "BatchNormalization"))
    px_log_line(self->log, "warning: if a BatchNorm followed a Conv, the exporter has folded it "
                           "in; to keep it, export with dynamo=False, "
                           "training=TrainingMode.TRAINING and do_constant_folding=False");
}
