/* Walks the registry. Each case applies one operator. Its output is held to the plain definition in
 * tests/support/reference_ops.c, and its gradients to that definition's finite differences, which
 * also checks the backward operators. */
#include "tests/support/check.h"
#include "tests/support/evaluate.h"
#include "tests/support/reference_ops.h"
#include "worker/data/features/id_batch.h"
#include "worker/ops/tensors.h"

#include <math.h>

SERIAL_SUITE(operators);

static px_error err;

/* A tensor is a letter, its sizes and perhaps its items, as in "i2=0,-1". Others are random.
 *
 *   f  floats that require a gradient    p  the same, above 0     c  floats above 0 that do not
 *   n  integers, not 0 if random         i  constant integers     S  batch statistics of input 0
 *   T  a table of that width             R, I, K, U  row spans, ids, key spans and uses
 *   r  a random seed                     t  a loop's tape
 *   g  groups
 */
typedef struct {
  px_op_id op;
  const char *inputs, *output;
  px_attributes attributes;
  enum { CHECKED, ZERO, UNCHECKED } gradient;
} example;

#define ONES                                                                                       \
  { 1, 1, 1 }
#define IMAGES "f3,4,5,6"

/* clang-format off */
static const example examples[] = {
    {PX_OP_TO_FLOAT, "n3,4", "f3,4", .attributes.unary = PX_TO_FLOAT},
    {PX_OP_TO_INTEGER, "f3,4", "n3,4", .attributes.unary = PX_TO_INTEGER},
    {PX_OP_UNARY, "n3=5,4294967303,2147483648", "n3", .attributes.unary = PX_WRAP_32},
    {PX_OP_COMPARE, "c3=1,2,3 c=2", "n3", .attributes.binary = PX_EQUAL},
    {PX_OP_COMPARE, "c3=1,2,3 c=2", "n3", .attributes.binary = PX_LESS},
    {PX_OP_COMPARE, "c3=1,2,3 c=2", "n3", .attributes.binary = PX_LESS_EQUAL},
    {PX_OP_WHERE, "f2,3 f3 n2,1=0,1", .output = "f2,3"},
    {PX_OP_WHERE, "n2,3 n n3=1,0,1", .output = "n2,3"},
    {PX_OP_ARGMAX, "f3,4,2", "n3,1,2", .attributes.argmax.axis = 1},
    {PX_OP_ARGMAX, "n2,3=1,0,0,2,2,2", "n2,1", .attributes.argmax = {-1, true, true}},
    {PX_OP_REDUCE, "f3,2,4 i2=2,1", "f1,2,1", .attributes.reduce = {PX_SUM, true}},
    {PX_OP_REDUCE, "f20,1 i1=0", "f1,1", .attributes.reduce.function = PX_SUM},
    {PX_OP_REDUCE, "f2,3=0,2,3,0,0,4 i1=1", "f2,1", .attributes.reduce.function = PX_PRODUCT},
    {PX_OP_MATMUL, "f7,5 f5,19 f1,19", "f7,19", .attributes.matmul.relu = true},
    {PX_OP_MATMUL, "f2,3,4 f5,4", "f2,3,5", .attributes.matmul = {.transpose_b = true, .relu = true}},
    {PX_OP_MATMUL, "f4,3 f5,4 f5", "f3,5", .attributes.matmul = {.transpose_a = true, .transpose_b = true}},
    {PX_OP_MATMUL, "f2,1,4,3 f3,4,2", "f2,3,3,2", .attributes.matmul.transpose_a = true},
    {PX_OP_MATMUL, "f3,0 f0,2 f1,2", .output = "f3,2"},
    {PX_OP_SOFTMAX, "f3,19", "f3,19", .attributes.softmax.axis = -1},
    {PX_OP_SOFTMAX, "f3,4", "f3,4", .attributes.softmax = {0, false, true}},
    {PX_OP_SOFTMAX, "f2,3,4", "f2,3,4", .attributes.softmax.axis = 1},
    {PX_OP_SOFTMAX, "f2,3,4", "f2,3,4", .attributes.softmax = {1, true, true}},
    {PX_OP_SOFTMAX, "f1,3=200,201,-5", "f1,3", .attributes.softmax.axis = 1},
    {PX_OP_SHAPE, "f2,3,4", .output = "n3"},
    {PX_OP_SIZES, "c5,1 i2,2=3,0,1,7", .output = "n2"},
    {PX_OP_RANGE, "n=7 n=-2 n=-3", .output = "n3"},
    {PX_OP_RANGE, "f=1 f=2.2 f=0.5", "f3", .gradient = ZERO},
    {PX_OP_RESHAPE, "f2,3,4 i3=0,-1,2", "f2,6,2", .attributes.zero_keeps = true},
    {PX_OP_FLATTEN, "f2,3,4", "f6,4", .attributes.axis = -1},
    {PX_OP_SQUEEZE, "f2,1,3,1 i1=1", .output = "f2,3,1"},
    {PX_OP_UNSQUEEZE, "f2,3 i2=0,-1", .output = "f1,2,3,1"},
    {PX_OP_VIEW_AS, "f6,1 c2,3", .output = "f2,3"},
    {PX_OP_IDENTITY, "f2,3", .output = "f2,3"},
    {PX_OP_DETACH, "f2,3", "f2,3", .gradient = ZERO},
    {PX_OP_ASSERT_ZERO, "f2,3 n=0", .output = "f2,3"},
    {PX_OP_PRESENT, "c2,3", .output = "f2,3"},
    {PX_OP_SCORES, "f3 c3,1", "f3,1", .attributes.scores.width = 1},
    {PX_OP_UNSTACK, "t n=1", .output = "f2"},
    {PX_OP_EXPAND, "f3,1 i3=2,1,4", .output = "f2,3,4"},
    {PX_OP_TRANSPOSE, "f2,3,4 i3=2,0,1", .output = "f4,2,3"},
    {PX_OP_CONCAT, "c2,1 f2,16 c2,2 f2,3 f2,1", "f2,23", .attributes.axis = -1},
    {PX_OP_CONCAT, "f2,3 f1,3", "f3,3", .attributes.axis = 0},
    {PX_OP_SLICE, "f4,6 i1=2 i1=99 i1=1 i1=1", .output = "f4,4"},
    {PX_OP_SLICE, "f4,6 i2=-1,1 i2=0,6 i2=0,-1 i2=-1,2", .output = "f3,3"},
    {PX_OP_GATHER, "f4,16 n2,2=3,-4,3,1", .output = "f2,2,16"},
    {PX_OP_GATHER, "f2,4,3 n3=1,1,-1", "f2,3,3", .attributes.gather.axis = 1},
    {PX_OP_GATHER, "n4,3 n=2", .output = "n3"},
    {PX_OP_GATHER, "f4,6 n3=2,0,2", "f3,2", .attributes.gather = {0, 3, 2}},
    {PX_OP_BAG, "f4,6 n5=1,3,1,0,1 n3=0,3,3 n3=3,3,5", "f3,4", .attributes.gather = {0, 1, 4}},
    {PX_OP_CONV, IMAGES " f4,2,3,2 f4", "f3,4,3,4",
     .attributes.window = {2, ONES, {1, 2, 1}, {1, 1, 2}, {0, 1, 0}, {0, 1, 0}, .n_groups = 2}},
    {PX_OP_CONV, "f9,1,3,11 f2,1,2,2", "f9,2,2,5",
     .attributes.window = {2, ONES, {1, 1, 2}, ONES, .n_groups = 1}},
    {PX_OP_CONV, "f1,2,2,12 f1,2,2,3", "f1,1,1,10",
     .attributes.window = {2, ONES, ONES, ONES, .n_groups = 1}},
    {PX_OP_POOL, IMAGES, "f3,4,2,3",
     .attributes.window = {2, {1, 2, 2}, {1, 2, 2}, ONES, .pool = PX_POOL_MAX}},
    {PX_OP_BATCH_STATISTICS, IMAGES, .output = "f4,2"},
    {PX_OP_BATCH_NORM, "f3,2,18 S f2 f2", "f3,2,18", .attributes.batch_norm = {0.01F, true}},
    {PX_OP_BATCH_NORM, "f4,3 c3,2 f3 f3", "f4,3", .attributes.batch_norm = {0.01F, false}},
    {PX_OP_LAYER_NORM, "f3,2,19 f19 f19", "f3,2,19", .attributes.layer_norm = {-1, 0.01F}},
    {PX_OP_LAYER_NORM, "f3,2,4 f2,4", "f3,2,4", .attributes.layer_norm = {1, 0.01F}},
    {PX_OP_LAYER_NORM, "f3,4", "f3,4", .attributes.layer_norm = {0, 0.01F}},
    {PX_OP_DROPOUT, "f5,9 r", "f5,9", .attributes.dropout = {0.25F, 3}},
    {PX_OP_EMBED, "T20 R I K U f5,2", "f5,59", .attributes.factors = {19, 3, 0}},
    {PX_OP_MOMENTS, "T22 R I K U", "f5,41", .attributes.factors.dim = 19},
    {PX_OP_MOMENTS, "T2 R I K U", "f5,2", .attributes.factors.dim = 0},
    {PX_OP_PAIRS, "f3,39", "f3,19", .attributes.factors.dim = 19},
    {PX_OP_DOTS, "f2,76", "f2,25", .attributes.dots = {19, 19}},
    /* More vectors and factors than one pass holds. */
    {PX_OP_DOTS, "c1,2450", "f1,595", .attributes.dots.dim = 70},
    {PX_OP_PLACES, "R I i3=1,0,1", .output = "n5,3"},
    {PX_OP_LOSS, "f3,1 c3,1=1,0,1 c3,1", "f1,1", .attributes.task = PX_BINARY},
    {PX_OP_LOSS, "f3,4 c3,1=3,0,2 c3,1", "f1,1", .attributes.task = PX_MULTICLASS},
    {PX_OP_LOSS, "f3,1 c3,1 c3,1", "f1,1", .attributes.task = PX_REGRESSION},
    {PX_OP_PACK, "f3,7 f2 f4,4", "f8,9", .attributes.pack = {8, 9}},
    {PX_OP_CLIP_FACTOR, "c3,1 f5,7 f3", "f1,1", .attributes.max_norm = 0.5F},
    {PX_OP_CLIP_FACTOR, "c3,1 f5,7", "f1,1", .attributes.max_norm = 100},
    {PX_OP_ATTEND, "T4 R I f5,3 f9,32 f1,32 f32,1 f1,1", "f5,3", .attributes.sequence = {1, 2, 0}},
    /* More factors than one pass holds. */
    {PX_OP_ATTEND, "T20 R I f5,19 c57,32 c1,32 c32,1 f1,1", "f5,19", .attributes.sequence = {2, 2, 0}},
    {PX_OP_LIST_LOSS, "f7,1 c7,1=2,0,1.5,0,0,3,1 c7,1 g", .output = "f1,1"},
    {PX_OP_IN_BATCH, "f19,19 c19,1=0,1,2,3,1,0,4,4,4,2,5,6,7,8,9,9,8,1,3 c10", "f19,1", .attributes.retrieval.scale = 7},
    {PX_OP_SEARCH, "c3,2=1,0,-1,1,0,2 c4,2=1,2,3,2,1,0,-9,40", "f3,9", .attributes.retrieval = {3, 4}},
    /* More items than one pass holds. */
    {PX_OP_SEARCH, "c2,1=-4,2 c1100,1", "f2,7", .attributes.retrieval = {5, 3}},
    {PX_OP_OCCURRENCES, "T3 K", .output = "f6,4"},
};
/* clang-format on */

enum { ROWS = 5, FIELDS = 3, KEYS = 6, MAX_VALUES = 512 };

typedef struct {
  px_graph graph;
  px_tensor values[MAX_VALUES];
  px_value in[MAX_OPERANDS], y, gradients[MAX_VALUES];
  operation call;
  const float *dy;
  dice d;
  px_id_batch ids;
} trial;

static bool has_case[PX_OP_IDS], gave_gradient[PX_OP_IDS];

/* A row has two, one or no ids in a field, and keys repeat within rows and across them. */
static void make_ids(trial *t) {
  OK(px_id_batch_begin(&t->ids, ROWS, &err));
  for (uint32_t row = 0, at = 0; row < ROWS; row++) {
    OK(px_id_batch_add_row(&t->ids, row, FIELDS, &err));
    for (uint32_t field = 0; field < FIELDS; field++)
      for (uint32_t n = (row + field) % 3; n; n--)
        px_id_batch_put(&t->ids, at++, (row + n * field) % KEYS, field, 1 + roll_float(&t->d) / 2);
  }
  OK(px_id_batch_finish(&t->ids, &err));
  cr_assert_eq(t->ids.n_keys, KEYS);
}

static px_shape read_shape(const char **text) {
  const char letter = *(*text)++;
  px_shape shape = px_scalar(letter == 'n' || letter == 'i' ? PX_I64 : PX_F32);
  if (letter == 'T') shape.dims[shape.rank++] = KEYS;
  for (; **text && !strchr(" =", **text); *text += **text == ',')
    shape.dims[shape.rank++] = strtol(*text, (char **)text, 10);
  return shape;
}

static px_tensor read_tensor(trial *t, const char **text) {
  static const uint64_t seed = 77, groups[] = {9, 9, 9, 4, 4, 6, 9};
  static const struct {
    struct {
      px_shape shape;
      float items[2];
    } entries[2];
    uint64_t offsets[2], count;
  } tape = {
      {{{PX_F32, 1, {2}}, {0, 1}}, {{PX_F32, 1, {2}}, {10, 11}}}, {0, sizeof *tape.entries}, 2};
  const char letter = **text, *id_tensors = "RI_KU";
  px_tensor x = {.shape = read_shape(text)}, ids[PX_ID_TENSORS];
  px_id_batch_show(&t->ids, ids);
  if (strchr(id_tensors, letter)) return ids[strchr(id_tensors, letter) - id_tensors];
  if (letter == 'r') return (px_tensor){px_matrix(PX_U64, 1, 1), (void *)&seed};
  if (letter == 'g') return (px_tensor){px_matrix(PX_U64, PX_COUNT(groups), 1), (void *)groups};
  if (letter == 't') return (px_tensor){px_vector(PX_U64, sizeof tape / 8), (void *)&tape};
  x.data = px_graph_take(&t->graph, px_shape_bytes(&x.shape), 1);
  for (int64_t i = 0, given = **text == '='; i < px_items(&x); i++) {
    const double random = roll_float(&t->d),
                 number = given                  ? strtod(*text + 1, (char **)text)
                          : letter == 'n'        ? copysign(1 + floor(fabs(random) * 4), random)
                          : strchr("pc", letter) ? 1.5 + random
                                                 : random + copysign(0.25, random);
    if (x.shape.dtype == PX_F32)
      ((float *)x.data)[i] = (float)number;
    else
      ((int64_t *)x.data)[i] = (int64_t)number;
  }
  return x;
}

static px_value add_input(trial *t, const char **text) {
  const char letter = **text;
  const px_tensor x = read_tensor(t, text);
  const px_value value = letter == 'S'   ? PX_APPLY(&t->graph, PX_OP_BATCH_STATISTICS, t->in[0])
                         : letter == 'i' ? px_graph_tensor(&t->graph, x.shape, x.data)
                         : strchr("fpT", letter)
                             ? px_graph_weight(&t->graph, "x", x.shape, (px_start){0})
                             : px_graph_input(&t->graph, "x", 0, x.shape);
  if (letter != 'S') t->values[value] = x;
  return value;
}

static double item_of(const px_tensor *x, int64_t i) {
  return x->shape.dtype == PX_F32 ? ((const float *)x->data)[i]
                                  : (double)((const int64_t *)x->data)[i];
}

static void run_all(trial *t) {
  OK(px_graph_check(&t->graph, &err));
  cr_assert_leq(t->graph.n_nodes, MAX_VALUES);
  for (px_value value = 0; value < t->graph.n_nodes; value++) {
    const px_graph_node *node = &t->graph.nodes[value];
    if (node->kind == PX_VALUE_CONSTANT)
      t->values[value] = (px_tensor){node->shape, (void *)node->known[0]};
    if (node->op) evaluate(&t->graph, value, t->values);
  }
}

/* The loss is the sum of dy y. It has that twice, so that gradients are also summed. */
static void start(trial *t, const example *it) {
  *t = (trial){.call = {it->op, it->attributes, .out = read_shape(&(const char *){it->output})},
               .d.seed = it->op};
  px_graph *graph = &t->graph;
  make_ids(t);
  for (const char *text = it->inputs; *text; text += *text == ' ')
    t->in[t->call.n_in++] = add_input(t, &text);
  t->y = px_graph_apply(graph, it->op, it->attributes, t->in, t->call.n_in);
  const px_op *op = px_op_of(it->op);
  if (px_graph_at(graph, t->y)->requires_grad && (op->gradient || op->backward) &&
      it->gradient != UNCHECKED) {
    const px_tensor dy = read_tensor(t, &(const char *){it->output});
    const px_value again = px_graph_apply(graph, it->op, it->attributes, t->in, t->call.n_in),
                   weights = px_graph_input(graph, "dy", 0, dy.shape),
                   terms = px_multiply(
                       graph, px_shaped_like(graph, px_add(graph, t->y, again), weights), weights);
    t->values[weights] = dy;
    t->dy = dy.data;
    OK(px_graph_differentiate(graph, px_flatten(graph, terms, 0), t->gradients, &err));
  }
  run_all(t);
  for (uint32_t i = 0; i < t->call.n_in; i++) {
    const px_tensor *x = &t->values[t->in[i]];
    double *items = px_graph_take(graph, (size_t)px_items(x), sizeof *items);
    for (int64_t at = 0; (x->shape.dtype == PX_F32 || x->shape.dtype == PX_I64) && at < px_items(x);
         at++)
      items[at] = item_of(x, at);
    t->call.in[i] = (operand){x->shape, items, x->data};
  }
}

static void finish(trial *t) {
  for (px_value value = 0; value < t->graph.n_nodes; value++)
    if (t->graph.nodes[value].op) free(t->values[value].data);
  px_graph_free(&t->graph);
  px_id_batch_free(&t->ids);
}

static void check_close(const example *it, const char *what, int64_t at, double found,
                        double wanted) {
  if (!(fabs(found - wanted) <= 2e-5 * (1 + fabs(wanted))))
    cr_assert_fail("%s(%s), first attribute %u: %s[%d] is %g, not %g", px_op_of(it->op)->name,
                   it->inputs, it->attributes.task, what, (int)at, found, wanted);
}

static void check_output(const trial *t, const example *it) {
  const px_tensor *y = &t->values[t->y];
  cr_assert(px_shape_equal(&y->shape, &t->call.out), "%s(%s) is not %s", px_op_of(it->op)->name,
            it->inputs, it->output);
  for (int64_t at = 0; at < px_items(y); at++) {
    const double wanted = reference_item(&t->call, at), found = item_of(y, at);
    check_close(it, "y", at, y->shape.dtype == PX_F32 ? found : found - trunc(wanted),
                y->shape.dtype == PX_F32 ? wanted : 0);
  }
}

static double reference_loss(const trial *t) {
  double sum = 0;
  for (int64_t at = 0; at < px_shape_items(&t->call.out); at++)
    sum += 2 * reference_item(&t->call, at) * t->dy[at];
  return sum;
}

static void note_sources(const px_graph *graph, px_value value, px_value first) {
  const px_graph_node *node = &graph->nodes[value];
  gave_gradient[node->op] = true;
  for (uint32_t i = 0; i < node->n_inputs; i++)
    if (node->inputs[i] > first) note_sources(graph, node->inputs[i], first);
}

static void check_gradient(trial *t, const example *it, uint32_t input) {
  const double step = 1e-5;
  const px_value gradient = t->gradients[t->in[input]];
  const operand *x = &t->call.in[input];
  if (it->gradient == ZERO) cr_assert_eq(gradient, PX_NO_VALUE);
  if (gradient != PX_NO_VALUE) {
    cr_assert(px_shape_equal(&t->values[gradient].shape, &x->shape));
    note_sources(&t->graph, gradient, t->y);
  }
  for (int64_t at = 0; it->gradient == CHECKED && at < px_shape_items(&x->shape); at++) {
    const double kept = x->items[at];
    x->items[at] = kept + step;
    const double above = reference_loss(t);
    x->items[at] = kept - step;
    const double slope = (above - reference_loss(t)) / (2 * step);
    x->items[at] = kept;
    check_close(it, input ? "a later gradient" : "dx", at,
                gradient == PX_NO_VALUE ? 0 : item_of(&t->values[gradient], at), slope);
  }
}

/* Both CPU builds must give the same bits, so checking one against the reference checks both. */
static void check(example it) {
  trial fastest, portable;
  unsetenv("PARAMUX_PORTABLE");
  start(&fastest, &it);
  setenv("PARAMUX_PORTABLE", "1", 1);
  start(&portable, &it);
  check_output(&portable, &it);
  for (uint32_t i = 0; portable.dy && i < portable.call.n_in; i++)
    if (portable.graph.nodes[portable.in[i]].kind == PX_VALUE_WEIGHT)
      check_gradient(&portable, &it, i);
  for (px_value value = 0; value < fastest.graph.n_nodes; value++)
    if (!same_bits(fastest.values[value].data, portable.values[value].data,
                   px_shape_bytes(&portable.values[value].shape)) &&
        fastest.graph.nodes[value].op)
      cr_assert_fail("the CPU builds differ in %s", fastest.graph.nodes[value].name);
  has_case[it.op] = true;
  finish(&fastest);
  finish(&portable);
}

static void check_unary_functions(void) {
  for (px_unary_function f = 0; f < PX_UNARY_FUNCTIONS; f++) {
    const bool positive = f == PX_LOG || f == PX_SQRT || f == PX_NORM_ROOT;
    if (f != PX_TO_FLOAT && f != PX_TO_INTEGER && f != PX_WRAP_32)
      check((example){PX_OP_UNARY, positive ? "p3,19" : "f3,19", "f3,19", .attributes.unary = f});
    if (f <= PX_RELU) check((example){PX_OP_UNARY, "n3,19", "n3,19", .attributes.unary = f});
  }
}

static void check_binary_functions(void) {
  static const char *const floats[] = {"f2,3,9 f3,9", "f2,3,9 f2,1,1", "f3,1 f2,1,9"},
                           *const integers[] = {"n2,3,9 n3,9", "n2,3,9 n2,1,1", "n3,1 n2,1,9"};
  for (px_binary_function f = 0; f < PX_BINARY_FUNCTIONS; f++)
    for (size_t way = 0; way < PX_COUNT(floats); way++) {
      const px_op_id op = f >= PX_LESS ? PX_OP_COMPARE : PX_OP_BINARY;
      const bool in_gradients = f >= PX_IF_POSITIVE && f < PX_LESS; /* never differentiated */
      if (f != PX_MODULO)
        check((example){op,
                        f == PX_POW ? "p2,3,9 f3,9" : floats[way],
                        f >= PX_LESS ? "n2,3,9" : "f2,3,9",
                        {.binary = f},
                        in_gradients ? UNCHECKED : CHECKED});
      if (!in_gradients) check((example){op, integers[way], "n2,3,9", .attributes.binary = f});
    }
}

static void check_modes(void) {
  for (px_reduction f = 0; f < PX_REDUCTIONS; f++) {
    check((example){PX_OP_REDUCE, "f2,3,19 i1=-1", "f2,3,1", .attributes.reduce.function = f});
    check((example){PX_OP_REDUCE, "f2,3,4 i2=0,1", "f1,1,4", .attributes.reduce.function = f});
    check((example){PX_OP_REDUCE, "n2,3,4 i1=1", "n2,1,4", .attributes.reduce.function = f});
  }
  for (px_pad_mode mode = 0; mode <= PX_PAD_WRAP; mode++)
    check((example){PX_OP_PAD, "f3,4 i4=1,2,0,3 i2=0,-1 f", "f4,9", .attributes.pad_mode = mode});
  for (px_pool_kind kind = 0; kind <= PX_POOL_INDICES; kind++) {
    const px_window window = {2, {1, 3, 2}, {1, 1, 3}, ONES, {0, 1, 1}, {0, 1, 1}, .pool = kind};
    const bool indices = kind == PX_POOL_INDICES;
    check((example){indices ? PX_OP_POOL_INDICES : PX_OP_POOL, IMAGES,
                    indices ? "n3,4,5,3" : "f3,4,5,3", .attributes.window = window});
  }
}

Test(operators, every_kernel_and_gradient_agrees_with_its_definition) {
  for (size_t i = 0; i < PX_COUNT(examples); i++) check(examples[i]);
  check_unary_functions();
  check_binary_functions();
  check_modes();
  for (px_op_id id = PX_NO_OP + 1; id < PX_OP_IDS; id++) {
    const px_op *op = px_op_of(id);
    const bool backward = strstr(op->name, "_back") || id == PX_OP_BATCH_NORM_SUMS;
    cr_assert(op->id == id && px_op_kernel(id).id == id);
    cr_assert(backward ? gave_gradient[id] : has_case[id], "\"%s\" has no case", op->name);
  }
}

Test(operators, the_portable_build_is_another_one) {
  if (!px_cpu_has_avx2()) cr_skip_test("this CPU runs only the portable kernels");
  const px_kernel fastest = px_op_kernel(PX_OP_MATMUL);
  setenv("PARAMUX_PORTABLE", "1", 1);
  cr_assert_neq(fastest.run, px_op_kernel(PX_OP_MATMUL).run);
}

Test(operators, columns_cut_from_a_lookup_are_a_narrower_lookup) {
  trial t;
  start(&t,
        &(example){PX_OP_GATHER, "f4,9 n2,2=3,0,1,3", "f2,2,6", .attributes.gather = {0, 2, 6}});
  const px_value first = PX_LIST_OF(&t.graph, 1), end = PX_LIST_OF(&t.graph, 4),
                 columns = px_cut(&t.graph, t.y, first, end, -1),
                 rows = px_cut(&t.graph, t.y, first, end, 1);
  run_all(&t);
  cr_assert(t.graph.nodes[columns].op == PX_OP_GATHER && t.graph.nodes[rows].op == PX_OP_SLICE);
  cr_assert_eq(px_items(&t.values[columns]), 12);
  for (int64_t i = 0; i < 12; i++)
    cr_assert_eq(item_of(&t.values[columns], i), item_of(&t.values[t.y], i / 3 * 6 + 1 + i % 3));
  finish(&t);
}
