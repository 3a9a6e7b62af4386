/* In PyTorch the user numbers the ids, and so decides which columns share numbers and which number
 * means "none". A hash has to learn both from the graph.
 *
 * The columns of one lookup may be a sequence, such as a history, or may be different fields in one
 * big table. Merging fields would be silent damage, so columns share only on evidence of a
 * sequence:
 * - the table has no other lookup of several columns, but has one of a single column, as a
 *   candidate beside its history;
 * - or they are padded, and their rows are neither laid side by side nor squared, as fields' are;
 * - or they are the items of one list.
 */
#include "worker/models/onnx/ids.h"

#include "actors/base/memory.h"
#include "worker/data/columns/binding.h"

#include <inttypes.h>
#include <string.h>

/* A lookup in a table that grows, by items that all have one offset. */
typedef struct {
  const px_trained *part;
  px_tags tags;
  bool several; /* columns */
  bool wide;    /* a row is more than a linear model's one weight */
} lookup;

typedef struct {
  px_assembly *built;
  const px_model_config *config;
  px_schema *schema;
  px_error *misread;
  px_column **by_item;
  bool *is_field; /* by item */
  px_tags *tags;  /* by value: those of integers */
  px_tags *rows;  /* by value: of the ids whose rows it holds, perhaps times a mask */
  lookup *lookups;
  size_t n_lookups;
} inspector;

static px_column *column_at(const inspector *self, px_tags tags, int64_t i) {
  return self->by_item[px_tag_item(tags, i)];
}

/* Only the first is kept. */
static void note_misread(inspector *self, const px_column *column, const char *how,
                         const char *where) {
  if (!px_column_is_hashed(column) || self->misread->text[0]) return;
  px_schema_name_column(self->schema, (uint32_t)(column - self->schema->columns), self->misread);
  px_error_append(self->misread,
                  " enters as a hash of its text, but the model %s%s\n  Number its values from 0 "
                  "in the data, within the rows of any "
                  "table that they read, and leave it out of --categorical and --share.",
                  how, where);
}

static void pad(inspector *self, px_column *column, const char *padding) {
  if (column->role != PX_CATEGORICAL && column->role != PX_LIST) return;
  if (!column->padding[0])
    px_text_copy(column->padding, sizeof column->padding, px_span_of(padding));
  if (strcmp(column->padding, padding) != 0)
    note_misread(self, column, "looks for more than its one padding id, such as ", padding);
}

/* `id` is what the model sees, after the offsets. */
static void pad_all(inspector *self, px_tags tags, int64_t id) {
  char padding[sizeof(*self->by_item)->padding];
  for (int64_t i = 0; i < tags.count; i++) {
    snprintf(padding, sizeof padding, "%" PRId64, id - px_tag_offset(tags, i));
    pad(self, column_at(self, tags, i), padding);
  }
}

/* Finds the id that a comparison with a constant singles out. An ordering does so only if it splits
 * 0 or -1 from the ids above. */
static bool finds_padding(const px_graph *graph, const px_graph_node *node, uint32_t slot,
                          int64_t *id) {
  double bound = 0;
  if (!px_constant_number(graph, node->inputs[!slot], &bound) ||
      !(bound > -0x1p53 && bound < 0x1p53))
    return false;
  *id = (int64_t)bound;
  if (node->attributes.binary == PX_EQUAL) return true;
  *id -= (node->attributes.binary == PX_LESS) == (slot == 0);
  return *id == 0 || *id == -1;
}

static const px_trained *part_of(const inspector *self, px_value matrix) {
  const px_model_config *dense = self->built->config;
  uint32_t i = 0;
  while (i < dense->n_trained && self->built->trained[i] != matrix) i++;
  for (const px_trained *part = self->config->trained;
       i < dense->n_trained && part < PX_END(self->config->trained, self->config->n_trained);
       part++)
    if (part->initializer == dense->trained[i].initializer) return part;
  return NULL;
}

/* Numbered ids may be compared with any number, so the padding row overrules comparisons. */
static void pad_numbered_lists(inspector *self, const px_trained *part, px_tags tags) {
  for (int64_t i = 0; i < tags.count; i++) {
    px_column *column = column_at(self, tags, i);
    if (px_column_is_hashed(column) || px_tag_offset(tags, i) >= part->padding) continue;
    column->padding[0] = '\0';
    pad_all(self, (px_tags){tags.packed + i, 1}, part->padding - 1);
  }
}

static void note_lookup(inspector *self, const px_trained *part, px_value value, px_tags tags) {
  const px_graph *graph = self->built->graph;
  lookup found = {part, tags, .wide = px_graph_width(graph, graph->nodes[value].inputs[0]) > 1};
  bool level = true;
  for (int64_t i = 0; i < tags.count; i++) {
    found.several |= px_tag_item(tags, i) != px_tag_item(tags, 0);
    level &= px_tag_offset(tags, i) == px_tag_offset(tags, 0);
    if (px_tag_offset(tags, i) < part->padding)
      pad_all(self, (px_tags){tags.packed + i, 1}, part->padding - 1);
  }
  if (level) self->lookups[self->n_lookups++] = found;
  if (found.wide) self->rows[value] = tags;
}

/* Follows looked-up rows through masks, to see whether they are treated as different fields. */
static void follow_rows(inspector *self, px_value value, uint32_t slot) {
  const px_graph *graph = self->built->graph;
  const px_graph_node *node = &graph->nodes[value];
  const px_value from = node->inputs[slot];
  const px_tags tags = self->rows[from];
  const bool zips = node->op == PX_OP_BINARY,
             squares = zips ? node->inputs[0] == node->inputs[1]
                            : node->op == PX_OP_UNARY && node->attributes.unary == PX_SQUARE,
             flattens = node->op && !px_op_of(node->op)->run && node->shape.rank == 2 &&
                        graph->nodes[from].shape.rank > 2 &&
                        node->shape.dims[0] == graph->nodes[graph->rows].shape.dims[0];
  if (zips && px_graph_same_shape(graph, from, value)) self->rows[value] = tags;
  for (int64_t i = 0; (squares || flattens) && i < tags.count; i++)
    self->is_field[px_tag_item(tags, i)] = true;
}

static void note_use(inspector *self, px_value value, uint32_t slot) {
  const px_graph *graph = self->built->graph;
  const px_graph_node *node = &graph->nodes[value];
  const px_tags tags = self->tags[node->inputs[slot]];
  const px_trained *part = slot == 1 && px_is_lookup(node) ? part_of(self, node->inputs[0]) : NULL;
  const bool compares = node->op == PX_OP_COMPARE;
  int64_t id = 0;
  if (part) pad_numbered_lists(self, part, tags);
  if (part && part->table && self->schema->signature.tables[part->table - 1].grows)
    note_lookup(self, part, value, tags);
  else if (compares && finds_padding(graph, node, slot, &id))
    pad_all(self, tags, id);
  else if (!(compares && node->attributes.binary == PX_EQUAL &&
             self->tags[node->inputs[!slot]].count))
    for (int64_t i = 0; i < tags.count; i++)
      note_misread(self, column_at(self, tags, i), "computes with its value in ", node->name);
}

static void note_uses(inspector *self) {
  px_graph *graph = self->built->graph;
  for (px_value value = 0; value < graph->n_nodes; value++) {
    if (!px_graph_is_float(graph, value) && !graph->nodes[value].known[0])
      self->tags[value] = px_tags_of(self->built, value);
    const px_graph_node *node = &graph->nodes[value];
    if (self->tags[value].count || px_op_of(node->op)->measures) continue;
    for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
      if (self->rows[node->inputs[slot]].count) follow_rows(self, value, slot);
      if (self->tags[node->inputs[slot]].count) note_use(self, value, slot);
    }
  }
}

/* The lowest column's number names a group, whatever the order of joining. */
static void join(px_schema *schema, px_column *a, px_column *b) {
  if (px_ids_alike(a, b)) return;
  if (!a->shares) a->shares = (uint32_t)(a - schema->columns) + 1;
  if (!b->shares) b->shares = (uint32_t)(b - schema->columns) + 1;
  const uint32_t kept = PX_MIN(a->shares, b->shares), dropped = PX_MAX(a->shares, b->shares);
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (schema->columns[i].shares == dropped) schema->columns[i].shares = kept;
}

static bool read_alike(const lookup *a, const lookup *b) {
  return a->part == b->part && px_tag_offset(a->tags, 0) == px_tag_offset(b->tags, 0);
}

static bool is_padded_sequence(const inspector *self, const lookup *it) {
  bool padded = false, fields = false, listed = true;
  for (int64_t i = 0; i < it->tags.count; i++) {
    listed &= column_at(self, it->tags, i)->role == PX_LIST;
    padded |= column_at(self, it->tags, i)->padding[0] != '\0';
    fields |= self->is_field[px_tag_item(it->tags, i)];
  }
  return it->wide && (listed || (padded && !fields));
}

static bool has_item(px_tags tags, int64_t item) {
  for (int64_t i = 0; i < tags.count; i++)
    if (px_tag_item(tags, i) == item) return true;
  return false;
}

static bool is_beside_a_candidate(const inspector *self, const lookup *it) {
  bool found = false;
  for (const lookup *other = self->lookups; other < PX_END(self->lookups, self->n_lookups);
       other++) {
    if (!read_alike(it, other) || has_item(it->tags, px_tag_item(other->tags, 0))) continue;
    if (other->several) return false;
    found = true;
  }
  return found && it->wide;
}

static void share_sequences(inspector *self) {
  const lookup *end = PX_END(self->lookups, self->n_lookups);
  for (const lookup *it = self->lookups; it < end; it++) {
    if (!it->several || !(is_padded_sequence(self, it) || is_beside_a_candidate(self, it)))
      continue;
    px_column *first = column_at(self, it->tags, 0);
    for (int64_t i = 0; i < it->tags.count; i++)
      join(self->schema, first, column_at(self, it->tags, i));
    for (const lookup *other = self->lookups; other < end; other++)
      if (read_alike(it, other) && (!other->several || is_padded_sequence(self, other)))
        join(self->schema, first, column_at(self, other->tags, 0));
  }
}

/* Padding changes every id of a column, so all that share ids have it or none does. */
static void spread_padding(inspector *self) {
  px_column *columns = self->schema->columns, *end = PX_END(columns, self->schema->n_columns);
  for (px_column *column = columns; column < end; column++)
    if (column->shares && column->padding[0])
      pad(self, &columns[column->shares - 1], column->padding);
  for (px_column *column = columns; column < end; column++)
    if (column->shares && columns[column->shares - 1].padding[0])
      pad(self, column, columns[column->shares - 1].padding);
}

/* The ids of two columns can be equal only if they are hashed alike. */
static void check_matches(inspector *self) {
  const px_graph *graph = self->built->graph;
  for (const px_graph_node *node = graph->nodes; node < PX_END(graph->nodes, graph->n_nodes);
       node++) {
    if (node->op != PX_OP_COMPARE) continue;
    const px_tags left = self->tags[node->inputs[0]], right = self->tags[node->inputs[1]];
    if (!left.count || !right.count) continue;
    const px_column *a = column_at(self, left, 0), *b = column_at(self, right, 0);
    if (px_ids_alike(a, b) || self->misread->text[0] ||
        (!px_column_is_hashed(a) && !px_column_is_hashed(b)))
      continue;
    px_schema_name_column(self->schema, (uint32_t)(a - self->schema->columns), self->misread);
    px_error_append(self->misread, " is compared with ");
    px_schema_name_column(self->schema, (uint32_t)(b - self->schema->columns), self->misread);
    px_error_append(self->misread,
                    ", but the same text is not the same id in them\n  Join them with --share.");
  }
}

px_status px_ids_fit(px_assembly *built, const px_model_config *config, px_schema *schema,
                     px_error *misread, px_error *err) {
  px_graph *graph = built->graph;
  if (!px_schema_count(schema, PX_CATEGORICAL) && !px_schema_count(schema, PX_LIST)) return PX_OK;
  inspector self = {built, config, schema, .misread = misread};
  PX_TAKE(&graph->heap, self.by_item, schema->signature.n_integers, err);
  PX_TAKE(&graph->heap, self.is_field, schema->signature.n_integers, err);
  PX_TAKE(&graph->heap, self.tags, graph->n_nodes, err);
  PX_TAKE(&graph->heap, self.rows, graph->n_nodes, err);
  PX_TAKE(&graph->heap, self.lookups, graph->n_nodes, err);
  px_binding_list_columns(schema, true, self.by_item);
  note_uses(&self);
  if (!schema->shares_given) share_sequences(&self);
  spread_padding(&self);
  check_matches(&self);
  return px_graph_check(graph, err);
}
