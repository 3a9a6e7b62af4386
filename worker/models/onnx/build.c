/* A table's pulled rows are gathered by their places among this step's keys. Those places go
 * through the same moves as the indices that they stand for. */
#include "worker/models/onnx/build.h"

#include "actors/base/memory.h"
#include "worker/models/onnx/operators.h"
#include "worker/models/onnx/tensor.h"

#include <string.h>

enum { MAX_MOVES = 256 };

typedef px_value input_stand_in(px_assembly *self, uint32_t input, const void *context);

/* Applies the moves that made `value` from inputs once more, to what `stand_in` gives for each of
 * those. Returns PX_NO_VALUE if it was made in any other way.
 *
 * With `exact`, sizes are those of the largest batch and the sum of integers with a constant counts
 * as made. Without, such a sum is left out. */
static px_value retrace(px_assembly *self, px_value value, bool exact, input_stand_in *stand_in,
                        const void *context, size_t *n_moves) {
  px_graph *graph = self->graph;
  for (uint32_t i = 0; i < self->signature->n_inputs; i++)
    if (self->inputs[i] == value) return stand_in(self, i, context);
  const px_graph_node node = *px_graph_at(graph, value);
  const bool adds =
      node.op == PX_OP_BINARY && node.attributes.binary == PX_ADD && node.shape.dtype != PX_F32;
  if (!node.op || !(px_op_of(node.op)->moves || adds) || !px_graph_knows_shape(graph, value) ||
      ++*n_moves > MAX_MOVES)
    return PX_NO_VALUE;
  const uint32_t moved = adds && graph->nodes[node.inputs[0]].kind == PX_VALUE_CONSTANT;
  if (adds && (graph->nodes[node.inputs[!moved]].kind != PX_VALUE_CONSTANT ||
               !px_graph_same_shape(graph, value, node.inputs[moved])))
    return PX_NO_VALUE;
  if (adds && !exact) return retrace(self, node.inputs[moved], exact, stand_in, context, n_moves);
  px_value *inputs = px_graph_take(graph, node.n_inputs, sizeof *inputs);
  for (uint32_t i = 0; inputs && i < node.n_inputs; i++) {
    const px_graph_node *input = &graph->nodes[inputs[i] = node.inputs[i]];
    if (i == moved || (px_op_of(node.op)->joins && !adds))
      inputs[i] = retrace(self, inputs[i], exact, stand_in, context, n_moves);
    else if (!input->known[0])
      return PX_NO_VALUE;
    else if (exact)
      inputs[i] = px_graph_tensor(graph, input->probes[PX_PROBES - 1], input->known[PX_PROBES - 1]);
    if (inputs[i] == PX_NO_VALUE) return PX_NO_VALUE;
  }
  return px_graph_apply(graph, node.op, node.attributes, inputs, node.n_inputs);
}

static px_value tags_for(px_assembly *self, uint32_t number, const void *context) {
  (void)context;
  const px_model_input *input = &self->signature->inputs[number];
  px_shape shape =
      px_input_shape(input, px_graph_at(self->graph, self->graph->rows)->shape.dims[0]);
  shape.dtype = PX_I64;
  int64_t *tags = px_graph_take(self->graph, (size_t)px_shape_items(&shape), sizeof *tags);
  for (int64_t i = 0; tags && i < px_shape_items(&shape); i++)
    tags[i] = (input->first + i % px_input_items(input) + 1) << PX_TAG_SHIFT;
  return px_graph_tensor(self->graph, shape, tags);
}

px_tags px_tags_of(px_assembly *self, px_value value) {
  const size_t n_nodes = self->graph->n_nodes;
  const int64_t n_items = px_graph_is_float(self->graph, value) ? self->signature->n_numbers
                                                                : self->signature->n_integers;
  const px_graph_node *made =
      px_graph_at(self->graph, retrace(self, value, true, tags_for, NULL, &(size_t){0}));
  const px_tags tags = {made->known[0],
                        made->kind == PX_VALUE_CONSTANT ? px_shape_items(&made->shape) : 0};
  self->graph->n_nodes = n_nodes;
  for (int64_t i = 0; i < tags.count; i++)
    if (px_tag_item(tags, i) < 0 || px_tag_item(tags, i) >= n_items) return (px_tags){0};
  return tags;
}

/* Items that the table never sees get the place of its first field. */
static px_value places_for(px_assembly *self, uint32_t number, const void *context) {
  const px_signature *signature = self->signature;
  const uint32_t table = *(const uint32_t *)context;
  const px_model_input *input = &signature->inputs[number];
  int64_t *fields = px_graph_take(self->graph, px_input_items(input), sizeof *fields);
  if (!fields) return PX_NO_VALUE;
  const px_lookup *lookups = signature->lookups;
  for (uint32_t i = 0; i + 1 < table; i++) lookups += signature->tables[i].n_lookups;
  for (uint32_t i = 0; i < signature->tables[table - 1].n_lookups; i++)
    if (lookups[i].item - input->first < px_input_items(input))
      fields[lookups[i].item - input->first] = i;
  const px_shape whole = px_input_shape(input, 1);
  px_shape shape = {PX_I64, input->n_axes, {1}};
  memcpy(shape.dims, whole.dims + 1, shape.rank * sizeof(int64_t));
  const px_value *in = self->model->in, spans = in[px_id_tensor(table, PX_BATCH_ROW_SPANS)],
                 wanted = px_graph_tensor(self->graph, shape, fields);
  px_graph_vary(self->graph, spans, 1);
  const px_value places =
      PX_APPLY(self->graph, PX_OP_PLACES, spans, in[px_id_tensor(table, PX_BATCH_IDS)], wanted);
  return PX_APPLY(self->graph, PX_OP_PRESENT, places);
}

/* The padding row gets no gradient. A table that grows has none of the file's rows, so there it
 * reads as zeros. */
static px_value hold_padding(px_assembly *self, const px_trained *part, px_value rows,
                             px_value indices) {
  px_graph *graph = self->graph;
  const bool grows = part->table && self->signature->tables[part->table - 1].grows;
  if (!part->padding || !(grows || self->config->training)) return rows;
  const px_value padding =
                     px_binary(graph, PX_EQUAL, indices, px_integer(graph, part->padding - 1)),
                 held = grows ? px_float(graph, 0) : px_detach(graph, rows);
  return px_where(graph, px_unsqueeze(graph, padding, PX_LIST_OF(graph, -1)), held, rows);
}

static px_value look_up(void *context, px_value matrix, px_value indices) {
  px_assembly *self = context;
  for (uint32_t i = 0; i < self->config->n_trained; i++) {
    const px_trained *part = &self->config->trained[i];
    if (self->trained[i] != matrix || px_graph_at(self->graph, matrix)->shape.rank != 2) continue;
    if (!part->table)
      return hold_padding(self, part, px_gather(self->graph, matrix, indices, 0), indices);
    const px_attributes columns = {
        .gather = {0, part->column, px_graph_width(self->graph, matrix)}};
    const px_value places = retrace(self, indices, false, places_for, &part->table, &(size_t){0});
    return hold_padding(
        self, part,
        PX_APPLY_WITH(self->graph, PX_OP_GATHER, columns, self->tables[part->table], places),
        indices);
  }
  return PX_NO_VALUE;
}

static px_value present(px_assembly *self, px_value input) {
  px_graph_vary(self->graph, input, 1);
  return PX_APPLY(self->graph, PX_OP_PRESENT, input);
}

static px_value cut_columns(px_graph *graph, px_value matrix, int64_t first,
                            const px_shape *shape) {
  const px_value start = PX_LIST_OF(graph, first),
                 end = PX_LIST_OF(graph, first + px_shape_width(shape)),
                 columns = px_cut(graph, matrix, start, end, 1);
  return px_reshape(graph, columns, px_integers(graph, shape->dims, shape->rank), false);
}

static void add_inputs(px_assembly *self) {
  px_graph *graph = self->graph;
  const px_value *in = self->model->in;
  px_graph_vary(graph, in[PX_BATCH_LABELS], 1);
  px_graph_vary(graph, in[PX_BATCH_GROUPS], 1);
  graph->rows = present(self, in[PX_BATCH_WEIGHTS]);
  self->numbers = present(self, in[PX_BATCH_NUMBERS]);
  self->integers = present(self, in[PX_BATCH_INTEGERS]);
  for (uint32_t i = 0; i < self->signature->n_inputs; i++) {
    const px_model_input *input = &self->signature->inputs[i];
    const px_shape shape = px_input_shape(input, -1);
    self->inputs[i] =
        cut_columns(graph, input->integers ? self->integers : self->numbers, input->first, &shape);
    px_translator_bind(&self->translator, input->name,
                       (px_typed){self->inputs[i], (int32_t)input->type});
  }
}

static void add_table(px_assembly *self, uint32_t number, const char *first_part) {
  const px_keyed_table *table = &self->signature->tables[number - 1];
  px_graph *graph = self->graph;
  char name[PX_NAME_BYTES];
  snprintf(name, sizeof name, table->averaged ? "running statistics" : "table of %s", first_part);
  const px_value keys = self->model->in[px_id_tensor(number, PX_BATCH_KEYS)];
  const px_shape shape = px_matrix(PX_F32, px_graph_at(graph, keys)->shape.dims[0], table->width);
  const px_value rows = self->tables[number] = px_graph_table(
      graph, name, keys, shape, (px_start){table->random_limit, .width = table->random_width});
  if (rows == PX_NO_VALUE) return;
  graph->nodes[rows].averaged = table->averaged;
  graph->nodes[rows].requires_grad = !table->averaged;
  graph->nodes[rows].bounded = !table->grows;
}

static px_status add_trained(px_assembly *self, uint32_t index, px_error *err) {
  px_graph *graph = self->graph;
  const px_trained *part = &self->config->trained[index];
  const px_onnx_tensor *tensor = self->onnx->graph->initializer[part->initializer];
  px_tensor start = {0};
  PX_TRY(self->config->start
             ? px_onnx_tensor_read(&graph->heap,
                                   self->config->start->initializer[part->initializer], &start, err)
             : px_onnx_tensor_shape(tensor, &start.shape, err));
  if (part->table > graph->n_tables) add_table(self, part->table, tensor->name);
  char name[PX_NAME_BYTES];
  snprintf(name, sizeof name, strlen(tensor->name) < sizeof name ? "%s" : "%.80s...%u",
           tensor->name, index);
  px_value value = !part->table
                       ? px_graph_weight(graph, name, start.shape, (px_start){.values = start.data})
                       : px_graph_tensor(graph, start.shape, NULL);
  if (part->table && self->signature->tables[part->table - 1].averaged) {
    const px_shape row = px_matrix(PX_F32, 1, px_items(&start));
    value = px_squeeze(graph, cut_columns(graph, self->tables[part->table], part->column, &row),
                       PX_LIST_OF(graph, 0));
    self->translator.statistics[self->translator.n_statistics++] = (px_statistic){value, value};
  }
  px_translator_bind(&self->translator, tensor->name,
                     (px_typed){self->trained[index] = value, PX_ONNX_FLOAT});
  return PX_OK;
}

px_status px_assemble(px_assembly *self, px_error *err) {
  px_graph *graph = self->graph;
  self->translator =
      px_translator_for(graph, self->onnx, self->config->training ? PX_TO_TRAIN : PX_TO_SCORE);
  self->translator.rng_seed = self->model->in[PX_BATCH_RNG_SEED];
  self->translator.look_up = look_up;
  self->translator.context = self;
  PX_TAKE(&graph->heap, self->translator.statistics, self->config->n_trained, err);
  PX_TAKE(&graph->heap, self->trained, self->config->n_trained, err);
  PX_TAKE(&graph->heap, self->inputs, self->signature->n_inputs, err);
  add_inputs(self);
  for (uint32_t i = 0; i < self->config->n_trained; i++) PX_TRY(add_trained(self, i, err));
  self->outputs = px_translator_add(&self->translator, self->onnx->graph, self->translator.n_names);
  return px_graph_check(graph, err);
}

/* The mean over the workers of how far each statistic moved, by their rows' weight. */
static px_status add_updates(px_assembly *self, px_error *err) {
  px_graph *graph = self->graph;
  const px_statistic *statistic = self->translator.statistics;
  px_value *moves = NULL;
  PX_TAKE(&graph->heap, moves, self->translator.n_statistics, err);
  const px_value weight = px_sum_like(graph, graph->rows, px_float(graph, 0));
  for (uint32_t table = 1;
       table <= self->signature->n_tables && self->signature->tables[table - 1].averaged; table++) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < self->config->n_trained; i++)
      if (self->config->trained[i].table == table)
        moves[count++] =
            px_multiply(graph, px_subtract(graph, statistic->stored, statistic->current), weight),
        statistic++;
    const px_attributes row = {.pack = {1, self->signature->tables[table - 1].width}};
    self->model->updates[table] = px_graph_apply(graph, PX_OP_PACK, row, moves, count);
  }
  return PX_OK;
}

static px_value as_scores(const px_assembly *self, px_value output, uint32_t width,
                          const char *what) {
  return PX_APPLY_WITH(self->graph, PX_OP_SCORES, ((px_attributes){.scores = {width, what}}),
                       output, self->model->in[PX_BATCH_WEIGHTS]);
}

const px_link *px_final_link(const px_assembly *self, px_value output) {
  const px_graph_node *nodes = self->graph->nodes;
  for (px_value value = output;; value = nodes[value].inputs[0]) {
    for (size_t i = 0; i < self->translator.n_links; i++)
      if (self->translator.links[i].result == value) return &self->translator.links[i];
    if (!nodes[value].op || px_op_of(nodes[value].op)->run) return NULL;
  }
}

/* What that operator was applied to, where the loss applies its own. */
static px_value before_link(const px_assembly *self, px_value output) {
  const uint32_t task = self->signature->head.task;
  const px_link *link =
      task == PX_BINARY || task == PX_MULTICLASS ? px_final_link(self, output) : NULL;
  if (!link) return output;
  if (link->over_classes == (task == PX_MULTICLASS)) return link->scores;
  return px_graph_fail(self->graph,
                       "the model ends in a %s, which does not fit a %s task\n  Let it work "
                       "out its loss, and name that with --loss.",
                       link->over_classes ? "Softmax" : "Sigmoid", px_task_names[task]);
}

void px_mark_sources(const px_graph *graph, px_value value, bool for_gradient, bool *marks) {
  marks[value] = true;
  for (value++; value--;) {
    const px_graph_node *node = &graph->nodes[value];
    if (!marks[value] || (for_gradient && node->op && !node->requires_grad)) continue;
    for (uint32_t i = 0; i < node->n_inputs; i++) marks[node->inputs[i]] = true;
  }
}

px_status px_find_output(const px_onnx_graph *graph, px_span name, uint32_t *output,
                         px_error *err) {
  for (*output = 0; *output < graph->n_output; ++*output)
    if (px_span_is(name, graph->output[*output]->name)) return PX_OK;
  px_error_set(err, PX_INVALID, "there is no output \"%.*s\"; the outputs are", PX_SPAN_ARGS(name));
  for (uint32_t i = 0; i < graph->n_output; i++)
    px_error_append(err, "%s \"%.40s\"", i ? "," : "", graph->output[i]->name);
  return PX_INVALID;
}

/* Whether its first axis alone is the batch's. A shape that the data decides is checked later. */
static bool may_have_rows(const px_graph *graph, px_value value) {
  const px_shape *mine = graph->nodes[value].probes, *rows = graph->nodes[graph->rows].probes;
  for (size_t i = 0; px_graph_knows_shape(graph, value) && i < PX_PROBES; i++)
    if (!mine[i].rank || mine[i].dims[0] != rows[i].dims[0] ||
        px_shape_width(&mine[i]) != px_shape_width(mine))
      return false;
  return true;
}

static px_status name_outputs(const px_assembly *self, px_error *err) {
  px_named_outputs *named = &self->model->named;
  const char *list = self->config->outputs;
  bool *is_read = NULL;
  PX_TAKE(&self->graph->heap, is_read, self->graph->n_nodes, err);
  for (px_span name; px_list_next(&list, &name);) {
    uint32_t output = 0;
    PX_TRY(px_find_output(self->onnx->graph, name, &output, err));
    const px_value value = self->outputs[output].value;
    if (named->count == PX_MAX_NAMED_OUTPUTS)
      return PX_FAIL(err, PX_INVALID, "it takes at most %d names", PX_MAX_NAMED_OUTPUTS);
    if (!may_have_rows(self->graph, value))
      return PX_FAIL(err, PX_INVALID,
                     "\"%.*s\" does not have the same number of items for each row",
                     PX_SPAN_ARGS(name));
    px_mark_sources(self->graph, named->values[named->count++] = value, false, is_read);
  }
  for (uint32_t i = 0; i < self->signature->n_inputs; i++)
    named->need_targets |= self->signature->inputs[i].for_loss && is_read[self->inputs[i]];
  return named->count ? PX_OK : PX_FAIL(err, PX_INVALID, "it names no output");
}

px_status px_imported_build(px_graph *graph, const px_model_config *config,
                            const px_signature *signature, px_model *model, px_error *err) {
  px_onnx_model *onnx = NULL;
  PX_TRY(px_imported_decode(&graph->heap, config, signature, &onnx, err));
  PX_TRY(px_onnx_prepare(&graph->heap, onnx, err));
  px_assembly self = {graph, config, signature, onnx, .model = model};
  PX_TRY(px_assemble(&self, err));
  if (config->training) PX_TRY(add_updates(&self, err));
  if (config->outputs && name_outputs(&self, err) != PX_OK)
    return px_error_prefix(err, "--output: ");
  if (config->loss_output) {
    const px_value listed = px_reshape(graph, self.outputs[config->loss_output - 1].value,
                                       PX_LIST_OF(graph, -1), false);
    model->scores = model->losses = as_scores(
        &self, px_expand(graph, listed, px_size_along(graph, graph->rows, 0)), 1, "the loss");
  }
  if (config->scores_output)
    model->scores =
        as_scores(&self, before_link(&self, self.outputs[config->scores_output - 1].value),
                  px_head_outputs(&signature->head), "the model's output");
  /* Only a gather may read a table's stand-in, and the survey saw to that. */
  for (const px_graph_node *node = graph->nodes; node < PX_END(graph->nodes, graph->n_nodes);
       node++)
    for (uint32_t i = 0; i < node->n_inputs; i++)
      if (graph->nodes[node->inputs[i]].kind == PX_VALUE_CONSTANT &&
          !graph->nodes[node->inputs[i]].known[0])
        px_graph_fail(
            graph,
            "\"%s\" reads a whole table\n  Freeze that table, or look it up by an input alone.",
            node->name);
  return px_graph_check(graph, err);
}

static bool fits_table(const px_signature *signature, const px_trained *part, const px_shape *shape,
                       uint32_t *n_tables) {
  if (!part->table) return true;
  if (part->table > signature->n_tables || part->table < *n_tables || part->table > *n_tables + 1)
    return false;
  const px_keyed_table *table = &signature->tables[(*n_tables = part->table) - 1];
  if (table->averaged)
    return shape->rank == 1 && part->column + shape->dims[0] <= table->width &&
           (part->table == 1 || table[-1].averaged);
  return shape->rank == 2 && shape->dims[1] && part->column + shape->dims[1] <= table->width &&
         (uint64_t)shape->dims[0] == table->rows && table->n_lookups;
}

px_status px_imported_decode(px_heap *heap, const px_model_config *config,
                             const px_signature *signature, px_onnx_model **out, px_error *err) {
  if (px_onnx_decode(heap, config->graph, config->n_graph, out, err) != PX_OK)
    return px_error_prefix(err, "the saved graph: ");
  const px_onnx_graph *graph = (*out)->graph;
  bool fits = PX_MAX(config->scores_output, config->loss_output) <= graph->n_output &&
              (config->scores_output || config->loss_output) &&
              (signature->head.task == PX_OWN_LOSS) == (config->loss_output > 0);
  uint32_t n_tables = 0;
  for (const px_trained *part = config->trained;
       fits && part < PX_END(config->trained, config->n_trained); part++) {
    px_shape shape;
    fits = part->initializer < graph->n_initializer &&
           px_onnx_tensor_shape(graph->initializer[part->initializer], &shape, err) == PX_OK &&
           shape.dtype == PX_F32 && fits_table(signature, part, &shape, &n_tables);
  }
  return fits && n_tables == signature->n_tables
             ? PX_OK
             : PX_FAIL(err, PX_INVALID, "the saved graph does not fit the list of its weights");
}
