/* Whole built-in models; test_operators.c has their operators one by one. */
#include "tests/support/check.h"
#include "tests/support/evaluate.h"
#include "worker/data/features/id_batch.h"
#include "worker/engine/lower.h"
#include "worker/models/models.h"
#include "worker/spec/model_config.h"

#include <math.h>

SERIAL_SUITE(gradients);

enum { ROWS = 5, CLASSES = 3, NUMBERS = 2, FIELDS = 3, MAX_VALUES = 256 };

static px_error err;

/* A model on one small batch, with every value in memory of its own. */
typedef struct {
  float labels[ROWS], numbers[ROWS * NUMBERS], weights[ROWS];
  uint64_t groups[ROWS], rng_seed;
  px_id_batch ids;
} examples;

typedef struct {
  px_graph graph;
  examples batch;
  px_tensor values[MAX_VALUES];
  px_value scores, loss;
  px_gradients gradients;
} bench;

static float *floats(const bench *b, px_value value) { return b->values[value].data; }
static size_t count_of(const bench *b, px_value value) {
  return px_shape_bytes(&b->values[value].shape) / sizeof(float);
}

static float run_through(bench *b, px_value last) {
  for (px_value value = 0; value <= last; value++)
    if (b->graph.nodes[value].op) evaluate(&b->graph, value, b->values);
  return *floats(b, b->loss);
}

/* Fields have from no to two ids, with values other than 1, and keys repeat within and across rows.
 */
static void show(examples *batch, px_tensor *tensors) {
  px_shape shapes[PX_BATCH_ROW_SPANS];
  px_batch_shapes(&(px_signature){.n_numbers = NUMBERS}, ROWS, shapes);
  void *const data[] = {batch->labels,  batch->numbers, NULL,
                        batch->weights, batch->groups,  &batch->rng_seed};
  for (size_t i = 0; i < PX_COUNT(data); i++) tensors[i] = (px_tensor){shapes[i], data[i]};
  OK(px_id_batch_finish(&batch->ids, &err));
  px_id_batch_show(&batch->ids, tensors + PX_BATCH_ROW_SPANS);
}

static void make_batch(examples *batch, uint32_t task, dice *d, px_tensor *tensors) {
  OK(px_id_batch_begin(&batch->ids, ROWS, &err));
  for (size_t row = 0; row < ROWS; row++) {
    batch->labels[row] =
        task == PX_REGRESSION ? roll_float(d) : (float)roll(d, task == PX_BINARY ? 2 : CLASSES);
    for (size_t i = 0; i < NUMBERS; i++) batch->numbers[row * NUMBERS + i] = roll_float(d);
    batch->weights[row] = 1 - (float)(row % 3) / 4;
    size_t at = batch->ids.n_ids, counts[FIELDS], total = 0;
    for (uint32_t field = 0; field < FIELDS; field++) total += counts[field] = roll(d, 3);
    OK(px_id_batch_add_row(&batch->ids, row, total, &err));
    for (uint32_t field = 0; field < FIELDS; field++)
      for (size_t n = counts[field]; n; n--) {
        const uint64_t key = roll(d, 6);
        px_id_batch_put(&batch->ids, at++, key, field, 1 + roll_float(d) / 2);
      }
  }
  show(batch, tensors);
}

/* As in tests/reference/models.py. */
static void make_reference_batch(examples *batch, uint32_t task, dice *d, px_tensor *tensors) {
  (void)task, (void)d;
  OK(px_id_batch_begin(&batch->ids, ROWS, &err));
  for (uint32_t row = 0; row < ROWS; row++) {
    batch->labels[row] = (float)(row % 2);
    batch->weights[row] = 1;
    for (size_t i = 0; i < NUMBERS; i++)
      batch->numbers[row * NUMBERS + i] = ((float)row - 2) / 4 + (float)i / 2;
    OK(px_id_batch_add_row(&batch->ids, row, FIELDS, &err));
    for (uint32_t field = 0; field < FIELDS; field++)
      px_id_batch_put(&batch->ids, row * FIELDS + field,
                      3 * field + (row * (field + 1) + field) % 3, field,
                      1 + (float)((row + field) % 3) / 4);
  }
  show(batch, tensors);
}

static void set_up_on(bench *b, uint32_t kind, uint32_t task, uint32_t dim,
                      void (*make)(examples *, uint32_t, dice *, px_tensor *)) {
  const px_signature signature = {
      .n_numbers = NUMBERS, .n_fields = FIELDS, .head = {.task = task, .n_classes = CLASSES}};
  dice d = {.seed = (kind * 3 + task) * 100 + dim};
  px_tensor inputs[PX_BATCH_USES + 1];
  px_shape max_shapes[PX_BATCH_USES + 1];
  *b = (bench){0};
  make(&b->batch, task, &d, inputs);
  for (size_t i = 0; i < PX_BATCH_USES + 1; i++) max_shapes[i] = inputs[i].shape;
  px_model model;
  OK(px_model_build(
      &b->graph,
      &(px_model_config){kind,
                         dim,
                         2,
                         {{7}, {5}},
                         2,
                         make == make_reference_batch || task != PX_BINARY || dim != 3 ? 0 : 2,
                         1,
                         {{4}},
                         .dropout = dim == 16 ? 0.25F : 0},
      &signature, max_shapes, &model, &err));
  b->scores = model.scores;
  b->loss = PX_APPLY_WITH(&b->graph, PX_OP_LOSS, (px_attributes){.task = task}, model.scores,
                          model.in[PX_BATCH_LABELS], model.in[PX_BATCH_WEIGHTS]);
  OK(px_graph_add_gradients(&b->graph, b->loss, &b->gradients, &err));
  cr_assert_leq(b->graph.n_nodes, MAX_VALUES);
  for (px_value value = 0; value < b->graph.n_nodes; value++) {
    const px_graph_node *node = &b->graph.nodes[value];
    if (node->kind == PX_VALUE_INPUT) {
      b->values[value] = inputs[node->index];
      continue;
    }
    b->values[value] = (px_tensor){node->shape, must_alloc(px_shape_bytes(&node->shape), 1)};
    for (size_t i = 0; i < count_of(b, value); i++)
      floats(b, value)[i] = node->kind == PX_VALUE_OP ? NAN
                            : node->kind == PX_VALUE_CONSTANT
                                ? ((const float *)node->known[0])[i]
                                : (kind >= PX_MODEL_DCN ? 0.2F : 0.4F) * roll_float(&d);
  }
  run_through(b, (px_value)b->graph.n_nodes - 1);
}

static void set_up(bench *b, uint32_t kind, uint32_t task, uint32_t dim) {
  set_up_on(b, kind, task, dim, make_batch);
}

static void tear_down(bench *b) {
  for (px_value value = PX_BATCH_USES + 1; value < b->graph.n_nodes; value++)
    free(b->values[value].data);
  px_graph_free(&b->graph);
  px_id_batch_free(&b->batch.ids);
}

/* A hash of which ReLUs are on. */
static uint64_t relu_pattern(const bench *b) {
  uint64_t pattern = 0;
  for (px_value value = 0; value < b->loss; value++)
    for (size_t i = 0; b->graph.nodes[value].op == PX_OP_MATMUL &&
                       b->graph.nodes[value].attributes.matmul.relu && i < count_of(b, value);
         i++)
      pattern = px_random(pattern, floats(b, value)[i] > 0);
  return pattern;
}

/* Counts the weights whose step crosses a ReLU's kink, where there is no slope to compare with. */
static size_t check_slopes(bench *b, px_value value, const float *analytic) {
  const float step = 0x1p-8F;
  size_t n_kinks = 0;
  for (size_t i = 0; i < count_of(b, value); i++) {
    float *weight = &floats(b, value)[i], kept = *weight;
    *weight = kept + step;
    const double above = run_through(b, b->loss);
    const uint64_t pattern = relu_pattern(b);
    *weight = kept - step;
    const double slope = (above - run_through(b, b->loss)) / (2 * step);
    *weight = kept;
    if (relu_pattern(b) != pattern)
      n_kinks++;
    else if (!(fabs(analytic[i] - slope) <= 5e-4 + 1e-3 * fabs(slope)))
      cr_assert_fail("%s[%zu]: %g, but the slope is %g", b->graph.nodes[value].name, i, analytic[i],
                     slope);
  }
  return n_kinks;
}

Test(gradients, every_weight_of_every_model_agrees_with_finite_differences) {
  size_t n_checked = 0, n_kinks = 0;
  for (uint32_t kind = PX_MODEL_LR; kind <= PX_MODEL_DLRM; kind++)
    for (uint32_t task = PX_BINARY; task <= PX_REGRESSION; task++)
      for (uint32_t dim = 3; dim < (kind == PX_MODEL_DCN ? 17 : 30); dim += 13) {
        bench b;
        set_up(&b, kind, task, dim);
        const float *packed = floats(&b, b.gradients.dense);
        cr_assert(px_floats_finite(packed, count_of(&b, b.gradients.dense)));
        for (px_value value = 0; value < b.loss; value++) {
          const px_graph_node *node = &b.graph.nodes[value];
          if (node->kind != PX_VALUE_WEIGHT && node->kind != PX_VALUE_TABLE) continue;
          n_kinks += check_slopes(
              &b, value,
              node->kind == PX_VALUE_TABLE ? floats(&b, b.gradients.tables[node->index]) : packed);
          n_checked += count_of(&b, value);
          if (node->kind == PX_VALUE_WEIGHT) packed += px_weight_room(&node->shape);
        }
        tear_down(&b);
      }
  cr_assert(n_checked > 10000 && n_kinks < n_checked / 100, "%zu kinks in %zu", n_kinks, n_checked);
}

static const float *named(const bench *b, const char *name) {
  px_value value = 0;
  while (strcmp(b->graph.nodes[value].name, name) != 0) value++;
  return floats(b, value);
}

Test(gradients, fm_scores_are_the_sum_over_all_pairs) {
  enum { DIM = 19 };
  bench b;
  set_up(&b, PX_MODEL_FM, PX_BINARY, DIM);
  const float(*table)[DIM + 1] = (const void *)named(&b, "id table");
  for (size_t row = 0; row < ROWS; row++) {
    double expected = *named(&b, "linear.bias");
    for (size_t i = 0; i < NUMBERS; i++)
      expected += b.batch.numbers[row * NUMBERS + i] * named(&b, "linear.weight")[i];
    const px_id *end = b.batch.ids.ids + b.batch.ids.row_spans[row].end;
    for (const px_id *x = b.batch.ids.ids + b.batch.ids.row_spans[row].begin; x < end; x++) {
      expected += x->value * table[x->index][DIM];
      for (const px_id *y = x + 1; y < end; y++)
        for (size_t i = 0; i < DIM; i++)
          expected += (double)x->value * y->value * table[x->index][i] * table[y->index][i];
    }
    cr_assert(fabs(floats(&b, b.scores)[row] - expected) < 1e-5);
  }
  tear_down(&b);
}

/* Reads a line of the stored values, and returns how many it has. */
static size_t read_reference(uint32_t kind, const char *name, const char *suffix, float *values,
                             size_t most) {
  FILE *file = fopen(PX_TESTS_FOLDER "/reference/models.txt", "r");
  cr_assert(file);
  char start[200], line[8192];
  const size_t size =
      (size_t)snprintf(start, sizeof start, "%s %s%s ", px_model_names[kind], name, suffix);
  size_t count = 0;
  while (!count && fgets(line, sizeof line, file))
    for (char *at = line + size; strncmp(line, start, size) == 0 && *at != '\n' && count < most;)
      values[count++] = strtof(at, &at);
  fclose(file);
  cr_assert(count, "nothing is stored for %s", start);
  return count;
}

/* In the order of a graph's value: a table has only the batch's keys. */
static void stored_values(const bench *b, uint32_t kind, px_value value, const char *suffix,
                          float *out) {
  const px_graph_node *node = &b->graph.nodes[value];
  float all[256] = {0};
  const size_t count = read_reference(kind, node->kind == PX_VALUE_TABLE ? "id_table" : node->name,
                                      suffix, all, PX_COUNT(all)),
               width = (size_t)px_shape_width(&node->shape);
  cr_assert_eq(count, node->kind == PX_VALUE_TABLE ? 3 * FIELDS * width : count_of(b, value));
  for (size_t i = 0; i < count_of(b, value); i++)
    out[i] =
        all[node->kind == PX_VALUE_TABLE ? b->batch.ids.keys[i / width] * width + i % width : i];
}

static void check_close(const float *found, const float *expected, size_t count, uint32_t kind,
                        const char *name) {
  for (size_t i = 0; i < count; i++)
    cr_assert(fabsf(found[i] - expected[i]) < 1e-5F, "%s, %s[%zu]: %g, not %g",
              px_model_names[kind], name, i, found[i], expected[i]);
}

static bool learns(const bench *b, px_value value) {
  return b->graph.nodes[value].kind == PX_VALUE_WEIGHT ||
         b->graph.nodes[value].kind == PX_VALUE_TABLE;
}

Test(gradients, every_model_agrees_with_its_paper_in_pytorch) {
  for (uint32_t kind = PX_MODEL_LR; kind <= PX_MODEL_DLRM; kind++) {
    bench b;
    set_up_on(&b, kind, PX_BINARY, 3, make_reference_batch);
    for (px_value value = 0; value < b.loss; value++)
      if (learns(&b, value)) stored_values(&b, kind, value, "", floats(&b, value));
    run_through(&b, (px_value)b.graph.n_nodes - 1);
    float expected[256];
    cr_assert_eq(read_reference(kind, "scores", "", expected, PX_COUNT(expected)), ROWS);
    check_close(floats(&b, b.scores), expected, ROWS, kind, "scores");
    const float *packed = floats(&b, b.gradients.dense);
    for (px_value value = 0; value < b.loss; value++) {
      if (!learns(&b, value)) continue;
      const px_graph_node *node = &b.graph.nodes[value];
      stored_values(&b, kind, value, ".gradient", expected);
      check_close(node->kind == PX_VALUE_TABLE ? floats(&b, b.gradients.tables[node->index])
                                               : packed,
                  expected, count_of(&b, value), kind, node->name);
      if (node->kind == PX_VALUE_WEIGHT) packed += px_weight_room(&node->shape);
    }
    tear_down(&b);
  }
}
