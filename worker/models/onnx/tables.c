/* A matrix is a table if nothing but gathers read it, by indices that are an input's items, moved
 * about and perhaps with constants added. Which items those are shows when the same moves are
 * applied to their numbers. Matrices that the same items look up share the rows of one table. */
#include "worker/models/onnx/tables.h"

#include "actors/base/memory.h"
#include "comm/wire/table_spec.h"
#include "worker/graph/dense_layout.h"
#include "worker/models/onnx/tensor.h"

#include <math.h>
#include <string.h>

enum { UNSEEN = -1 };

static bool note_lookups(px_assembly *built, px_value indices, int64_t n_rows, int64_t *offsets) {
  const px_tags tags = px_tags_of(built, indices);
  for (int64_t i = 0; i < tags.count; i++) {
    const int64_t item = px_tag_item(tags, i), offset = px_tag_offset(tags, i);
    if (offset >= PX_MIN(n_rows, INT32_MAX) || (offsets[item] != UNSEEN && offsets[item] != offset))
      return false;
    offsets[item] = offset;
  }
  return tags.count > 0;
}

/* Leaves in `offsets` what is added to each item that looks the weight up. */
static bool is_table(px_assembly *built, px_value weight, int64_t *offsets) {
  const px_shape shape = built->graph->nodes[weight].shape;
  for (uint32_t i = 0, count = built->signature->n_integers; i < count; i++) offsets[i] = UNSEEN;
  if (shape.rank != 2 || !shape.dims[1] || shape.dims[1] > PX_MAX_ROW_WIDTH) return false;
  for (size_t i = 0; i < built->onnx->graph->n_output; i++)
    if (built->outputs[i].value == weight) return false;
  for (px_value value = weight + 1; value < built->graph->n_nodes; value++) {
    const px_graph_node *node = &built->graph->nodes[value];
    uint32_t slot = 0;
    while (slot < node->n_inputs && node->inputs[slot] != weight) slot++;
    if (slot < node->n_inputs &&
        !(px_is_lookup(node) && note_lookups(built, node->inputs[1], shape.dims[0], offsets)))
      return false;
  }
  return true;
}

static bool is_looked_up(const px_graph *graph, px_value weight) {
  for (px_value value = weight + 1; value < graph->n_nodes; value++)
    if (px_is_lookup(&graph->nodes[value]) && graph->nodes[value].inputs[0] == weight) return true;
  return false;
}

typedef struct {
  px_signature *signature;
  px_model_config *config;
  size_t lookup_capacity;
} layout;

/* The table that has just these lookups and room for more columns, which may be a new one; or 0. */
static px_status table_for(layout *self, const int64_t *offsets, const px_shape *shape,
                           uint32_t *number, px_error *err) {
  px_signature *signature = self->signature;
  const uint32_t n_items = signature->n_integers;
  PX_RESERVE(signature->lookups, self->lookup_capacity, signature->n_lookups + n_items, err);
  px_lookup *mine = signature->lookups + signature->n_lookups;
  px_keyed_table wanted = {.rows = (uint64_t)shape->dims[0]};
  for (uint32_t i = 0; i < n_items; i++)
    if (offsets[i] != UNSEEN) mine[wanted.n_lookups++] = (px_lookup){i, (uint32_t)offsets[i]};
  const px_lookup *theirs = signature->lookups;
  for (*number = 1; *number <= signature->n_tables;
       theirs += signature->tables[(*number)++ - 1].n_lookups) {
    const px_keyed_table *table = &signature->tables[*number - 1];
    if (!table->averaged && table->rows == wanted.rows && table->n_lookups == wanted.n_lookups &&
        table->width + shape->dims[1] <= PX_MAX_ROW_WIDTH &&
        memcmp(mine, theirs, wanted.n_lookups * sizeof *mine) == 0)
      return PX_OK;
  }
  if (signature->n_tables == PX_MAX_KEYED_TABLES) return *number = 0, PX_OK;
  signature->tables[signature->n_tables++] = wanted;
  signature->n_lookups += wanted.n_lookups;
  return PX_OK;
}

static px_status add_statistics(layout *self, const px_onnx_graph *file,
                                const px_initializer_role *roles, px_error *err) {
  px_signature *signature = self->signature;
  for (uint32_t i = 0; i < file->n_initializer; i++) {
    if (roles[i].kind != PX_ROLE_STATISTIC) continue;
    px_shape shape;
    PX_TRY(px_onnx_tensor_shape(file->initializer[i], &shape, err));
    const int64_t room = px_weight_room(&shape);
    if (shape.rank != 1 || room > PX_MAX_ROW_WIDTH || signature->n_tables == PX_MAX_KEYED_TABLES)
      return PX_FAIL(err, PX_INVALID, "the running statistic \"%.100s\" is too large to keep",
                     file->initializer[i]->name);
    if (!signature->n_tables ||
        signature->tables[signature->n_tables - 1].width + room > PX_MAX_ROW_WIDTH)
      signature->tables[signature->n_tables++] = (px_keyed_table){.rows = 1, .averaged = true};
    self->config->trained[self->config->n_trained++] = (px_trained){
        i, signature->n_tables, .column = signature->tables[signature->n_tables - 1].width};
    signature->tables[signature->n_tables - 1].width += (uint32_t)room;
  }
  return PX_OK;
}

static double deviation_of(const px_graph_node *weight) {
  const int64_t count = PX_MIN(px_shape_items(&weight->shape), 1 << 20);
  double squares = 0;
  for (int64_t i = 0; i < count; i++)
    squares += (double)weight->start.values[i] * weight->start.values[i];
  return sqrt(squares / (double)count);
}

/* New rows of a growing table are as spread out as the file's. Parts that are zero there come last,
 * and stay so. */
static px_status add_weights(layout *self, px_assembly *built, const px_initializer_role *roles,
                             bool zeros, px_error *err) {
  int64_t *offsets = NULL;
  PX_TAKE(&built->graph->heap, offsets, self->signature->n_integers, err);
  for (uint32_t i = 0; i < built->config->n_trained; i++) {
    const px_graph_node weight = built->graph->nodes[built->trained[i]];
    px_trained part = built->config->trained[i];
    const double deviation = px_shape_items(&weight.shape) ? deviation_of(&weight) : 0;
    if (roles[part.initializer].kind != PX_ROLE_WEIGHT || (deviation == 0) != zeros) continue;
    if (is_looked_up(built->graph, built->trained[i]))
      part.padding = roles[part.initializer].padding;
    if (is_table(built, built->trained[i], offsets))
      PX_TRY(table_for(self, offsets, &weight.shape, &part.table, err));
    px_keyed_table *table = part.table ? &self->signature->tables[part.table - 1] : NULL;
    if (table) part.column = table->width, table->width += (uint32_t)weight.shape.dims[1];
    if (table && !zeros) {
      table->random_limit =
          fminf(table->random_width ? table->random_limit : INFINITY, (float)(deviation * sqrt(3)));
      table->random_width = table->width;
    }
    self->config->trained[self->config->n_trained++] = part;
  }
  return px_graph_check(built->graph, err);
}

static int by_place(const void *a, const void *b) {
  const px_trained *x = a, *y = b;
  const uint32_t mine[] = {x->table, x->column, x->initializer},
                 theirs[] = {y->table, y->column, y->initializer};
  size_t i = 0;
  while (i < 2 && mine[i] == theirs[i]) i++;
  return (mine[i] > theirs[i]) - (mine[i] < theirs[i]);
}

px_status px_tables_find(px_assembly *built, const px_initializer_role *roles,
                         px_signature *signature, px_model_config *config, px_error *err) {
  layout self = {signature, config, 0};
  PX_ALLOC(signature->tables, PX_MAX_KEYED_TABLES, err);
  PX_ALLOC(config->trained, built->config->start->n_initializer, err);
  PX_TRY(add_statistics(&self, built->config->start, roles, err));
  PX_TRY(add_weights(&self, built, roles, false, err));
  PX_TRY(add_weights(&self, built, roles, true, err));
  qsort(config->trained, config->n_trained, sizeof *config->trained, by_place);
  return PX_OK;
}
