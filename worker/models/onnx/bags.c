/* The loops of both exporters are matched against patterns of how a value is made:
 *
 * - Op[attribute=N](A,B): by that operator, from inputs that match, past Casts and Identities;
 * - #N: a constant whose items are all N;
 * - a to z: any name, but the same wherever that letter stands;
 * - _: anything. */
#include "worker/models/onnx/bags.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <ctype.h>
#include <string.h>

enum { OUTER, BODY, BRANCH, SCOPES, MAX_ALIASES = 8 };

typedef struct {
  px_heap *heap;
  const px_onnx_graph *scopes[SCOPES];
  char *letters['z' - 'a' + 1];
} matcher;

#define LETTER(self, letter) (self)->letters[(letter) - 'a']

static px_onnx_node *maker_of(const matcher *self, const char *name) {
  px_onnx_node *node = NULL;
  for (size_t scope = SCOPES; !node && scope--;)
    if (self->scopes[scope]) node = px_onnx_producer(self->scopes[scope], name);
  return node;
}

static const char *behind_aliases(const matcher *self, const char *name) {
  for (size_t i = 0; i < MAX_ALIASES; i++) {
    const px_onnx_node *node = maker_of(self, name);
    if (!node || !node->n_input ||
        (strncmp(node->op_type, "Cast", 4) != 0 && strcmp(node->op_type, "Identity") != 0))
      break;
    name = node->input[0];
  }
  return name;
}

static bool is_constant(const matcher *self, const char *name, long number) {
  const px_onnx_node *node = maker_of(self, name);
  const px_onnx_attribute *value =
      node && strcmp(node->op_type, "Constant") == 0 && node->n_attribute ? node->attribute[0]
                                                                          : NULL;
  if (value && !value->t)
    return value->n_ints ? value->n_ints == 1 && value->ints[0] == number
                         : value->has_i && value->i == number;
  const px_onnx_tensor *tensor = value ? value->t : NULL;
  for (size_t scope = SCOPES; !tensor && scope--;)
    if (self->scopes[scope]) tensor = px_onnx_initializer(self->scopes[scope], name);
  px_tensor read;
  px_error unread;
  if (!tensor || px_onnx_tensor_read(self->heap, tensor, &read, &unread) != PX_OK) return false;
  for (int64_t i = 0; i < px_items(&read); i++)
    if (read.shape.dtype == PX_F32 ? ((const float *)read.data)[i] != (float)number
                                   : ((const int64_t *)read.data)[i] != number)
      return false;
  return px_items(&read) > 0;
}

/* Attributes that a pattern does not name must be 0. */
static bool match_attributes(const px_onnx_node *node, const char **pattern) {
  char name[32] = "";
  if (**pattern == '[') {
    const size_t size = strcspn(++*pattern, "=");
    px_text_copy(name, sizeof name, (px_span){*pattern, size});
    if (px_onnx_integer(node, name, 1) != (*pattern)[size + 1] - '0') return false;
    *pattern += size + 3;
  }
  for (size_t i = 0; i < node->n_attribute; i++) {
    const px_onnx_attribute *other = node->attribute[i];
    if (strcmp(other->name, name) != 0 &&
        (other->i || other->n_ints > 1 || (other->n_ints && other->ints[0])))
      return false;
  }
  return true;
}

static bool match_from(matcher *self, char *name, const char **pattern) {
  const char first = **pattern;
  if (first == '_') return ++*pattern;
  if (islower(first)) {
    char **letter = &LETTER(self, *(*pattern)++);
    return *letter ? strcmp(*letter, name) == 0 : (*letter = name) != NULL;
  }
  if (first == '#')
    return is_constant(self, behind_aliases(self, name),
                       strtol(*pattern + 1, (char **)pattern, 10));
  const px_onnx_node *node = maker_of(self, behind_aliases(self, name));
  const size_t size = strcspn(*pattern, "[(");
  if (!node || !px_span_is((px_span){*pattern, size}, node->op_type)) return false;
  *pattern += size;
  if (!match_attributes(node, pattern)) return false;
  size_t input = 0;
  while (*(*pattern)++ != ')')
    if (input == node->n_input || !match_from(self, node->input[input++], pattern)) return false;
  return input == node->n_input;
}

/* Letters are kept only if it matches. */
static bool match(matcher *self, char *name, const char *pattern) {
  matcher trial = *self;
  if (!match_from(&trial, name, &pattern)) return false;
  *self = trial;
  return true;
}

static px_status replace(matcher *self, px_onnx_node *loop, bool mean, px_error *err) {
  static char type[] = PX_BAG, domain[] = PX_OWN_DOMAIN, attribute[] = "mean", none[] = "";
  PX_TAKE(self->heap, loop->input, PX_BAG_INPUTS, err);
  for (size_t i = 0; i < PX_BAG_INPUTS; i++)
    loop->input[i] = LETTER(self, "wsnex"[i]) ? LETTER(self, "wsnex"[i]) : none;
  loop->n_input = PX_BAG_INPUTS;
  loop->n_output = loop->n_attribute = 1;
  loop->op_type = type;
  loop->domain = domain;
  *loop->attribute[0] = (px_onnx_attribute){.name = attribute, .i = mean};
  return PX_OK;
}

/* Axes are inputs from opset 13 on, or from 18 for a mean. */
#define SLICED(axes)                                                                               \
  "Gather(w,Slice(x,Unsqueeze(Gather(s,i)" axes "),Unsqueeze(Gather(e,i)" axes "),#0))"

static px_status try_legacy(matcher *self, px_onnx_node *loop, const px_onnx_graph *body,
                            px_error *err) {
  static const char *const patterns[] = {
      "ReduceSum[keepdims=0](" SLICED(",#0") ",#0)", "ReduceMean[keepdims=0](" SLICED(",#0") ",#0)",
      "ReduceSum[keepdims=0](" SLICED("") ")", "ReduceMean[keepdims=0](" SLICED(",#0") ")",
      "ReduceMean[keepdims=0](" SLICED("") ")"};
  if (loop->n_input != 2 || body->n_output != 2 || !match(self, loop->input[1], "#1") ||
      !match(self, body->output[0]->name, "#1"))
    return PX_OK;
  LETTER(self, 'i') = body->input[0]->name;
  LETTER(self, 'n') = loop->input[0];
  for (size_t i = 0; i < PX_COUNT(patterns); i++) {
    if (!match(self, body->output[1]->name, patterns[i])) continue;
    const px_onnx_node *reduction = maker_of(self, behind_aliases(self, body->output[1]->name));
    if (reduction->n_input == 2 || px_onnx_attribute_of(reduction, "axes"))
      return replace(self, loop, patterns[i][6] == 'M', err);
  }
  return PX_OK;
}

static bool match_branch(matcher *self, const px_onnx_node *choice, const char *side,
                         const char *pattern) {
  const px_onnx_attribute *found = px_onnx_attribute_of(choice, side);
  self->scopes[BRANCH] = found ? found->g : NULL;
  return self->scopes[BRANCH] && found->g->n_output == 1 &&
         match(self, found->g->output[0]->name, pattern);
}

static px_onnx_node *joiner_of(const px_onnx_graph *graph, const char *sequence) {
  for (size_t i = 0; i < graph->n_node; i++) {
    px_onnx_node *node = graph->node[i];
    if (strcmp(node->op_type, "ConcatFromSequence") == 0 && node->n_input == 1 &&
        strcmp(node->input[0], sequence) == 0 && !px_onnx_integer(node, "axis", 0) &&
        !px_onnx_integer(node, "new_axis", 0))
      return node;
  }
  return NULL;
}

/* It appends each bag's sum to a sequence, which is then joined. */
static px_status try_dynamo(matcher *self, px_onnx_node *loop, const px_onnx_graph *body,
                            px_error *err) {
  static char identity[] = "Identity";
  if (loop->n_input != 4 || body->n_output != 3 || *loop->input[0]) return PX_OK;
  /* It carries the sequence and a counter, in either order. */
  const size_t sums = match(self, loop->input[2], "#0"), counter = !sums;
  LETTER(self, 'q') = body->input[2 + sums]->name;
  LETTER(self, 'i') = body->input[2 + counter]->name;
  if (!match(self, loop->input[2 + counter], "#0") || !match(self, loop->input[1], "Less(#0,n)") ||
      !match(self, body->output[1 + counter]->name, "Add(i,#1)") ||
      !match(self, body->output[0]->name, "Less(Add(i,#1),_)") ||
      !match(self, body->output[1 + sums]->name, "SequenceInsert(q,r)"))
    return PX_OK;
  px_onnx_node *empty = maker_of(self, loop->input[2 + sums]),
               *joiner = joiner_of(self->scopes[OUTER], loop->output[sums]);
  const px_onnx_node *choice = maker_of(self, LETTER(self, 'r'));
  /* Several loops may start from one empty sequence. */
  if (!empty || (empty->op_type != identity && strcmp(empty->op_type, "SequenceEmpty") != 0) ||
      !joiner || !choice || choice->n_input != 1 || !match(self, choice->input[0], "Equal(a,b)") ||
      !match(self, LETTER(self, 'a'), "Slice(s,Reshape(i,_),Add(Reshape(i,_),#1))") ||
      !match(self, LETTER(self, 'b'), "Slice(s,Add(Reshape(i,_),#1),Add(Reshape(i,_),#2))") ||
      !match_branch(self, choice, "then_branch", "#0") ||
      !match_branch(self, choice, "else_branch", "ReduceSum[keepdims=1](Slice(w,a,b),#0)"))
    return PX_OK;
  joiner->op_type = empty->op_type = identity;
  joiner->n_attribute = empty->n_attribute = 0;
  empty->input = &loop->input[2 + counter]; /* any value will do: nothing reads it now */
  empty->n_input = 1;
  loop->output[0] = loop->output[sums];
  return replace(self, loop, false, err);
}

px_status px_bags_recognise(px_heap *heap, px_onnx_graph *graph, px_error *err) {
  for (size_t i = 0; i < graph->n_node; i++) {
    px_onnx_node *node = graph->node[i];
    const px_onnx_graph *body =
        strcmp(node->op_type, "Loop") == 0 && node->n_attribute == 1 ? node->attribute[0]->g : NULL;
    if (!body || body->n_input != node->n_input || node->n_output + 1 != body->n_output) continue;
    matcher self = {heap, {graph, body}, {0}};
    PX_TRY((node->n_input == 2 ? try_legacy : try_dynamo)(&self, node, body, err));
  }
  return PX_OK;
}

/* Past a multiplication by ones, which stand for weights that were not given. */
static px_value unweighted(const px_graph *graph, px_value rows) {
  const px_graph_node *node = px_graph_at(graph, rows);
  if (node->op != PX_OP_BINARY || node->attributes.binary != PX_MUL ||
      !px_graph_same_shape(graph, rows, node->inputs[0]))
    return rows;
  px_value factor = node->inputs[1];
  while (px_op_of(graph->nodes[factor].op)->moves && !px_op_of(graph->nodes[factor].op)->joins)
    factor = graph->nodes[factor].inputs[0];
  double number = 0;
  return px_constant_number(graph, factor, &number) && number == 1 ? node->inputs[0] : rows;
}

px_value px_bag_translate(const px_node_in *in) {
  px_graph *graph = in->graph;
  const px_value zero = px_integer(graph, 0), one = px_integer(graph, 1),
                 all = px_input_at(in, PX_BAG_STARTS),
                 bags = px_range(graph, zero, px_input_at(in, PX_BAG_COUNT), one),
                 starts = px_gather(graph, all, bags, 0),
                 ends = px_input_at(in, PX_BAG_ENDS) != PX_NO_VALUE
                            ? px_gather(graph, px_input_at(in, PX_BAG_ENDS), bags, 0)
                            : px_gather(graph, all, px_add(graph, bags, one), 0),
                 rows = px_input_at(in, PX_BAG_INDICES) == PX_NO_VALUE
                            ? unweighted(graph, px_input_at(in, PX_BAG_ROWS))
                            : px_translator_gather(in, px_input_at(in, PX_BAG_ROWS),
                                                   px_input_at(in, PX_BAG_INDICES), 0);
  const px_graph_node lookup = *px_graph_at(graph, rows);
  const bool fused = lookup.op == PX_OP_GATHER && !lookup.attributes.gather.axis &&
                     graph->nodes[lookup.inputs[1]].shape.rank == 1;
  const px_value indices = fused ? lookup.inputs[1]
                                 : px_range(graph, zero, px_size_along(graph, rows, 0), one),
                 sums =
                     PX_APPLY_WITH(graph, PX_OP_BAG, fused ? lookup.attributes : (px_attributes){0},
                                   fused ? lookup.inputs[0] : rows, indices, starts, ends);
  if (!px_int_attribute(in, "mean", 0)) return sums;
  const px_value sizes = px_binary(graph, PX_LARGER, px_subtract(graph, ends, starts), one);
  return px_divide(graph, sums,
                   px_unsqueeze(graph, px_unary(graph, PX_TO_FLOAT, sizes), PX_LIST_OF(graph, 1)));
}
