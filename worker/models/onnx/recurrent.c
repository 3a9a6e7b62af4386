/* RNN, GRU and LSTM. A sequence is cut into blocks of steps. The steps of a block are written out,
 * and a loop runs over the blocks if there are several.
 *
 * Either alone would not do. Written out, a long sequence takes too many operators. And the
 * gradient of a loop copies that of the whole sequence in every iteration. */
#include "actors/base/memory.h"
#include "worker/graph/bodies.h"
#include "worker/models/onnx/axes.h"
#include "worker/models/onnx/translator.h"

enum { RNN = 1, GRU = 3, LSTM = 4 }; /* each is its number of gates */
enum { IN_W = 1, IN_R, IN_BIASES, IN_LENGTHS, IN_STATES, IN_PEEPHOLES = IN_STATES + 2 };
enum { HIDDEN, CELL, MOST_STATES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { BLOCK_STEPS = 16, MOST_ACTIVATIONS = 3 };

typedef struct {
  px_value matrix, bias; /* (outputs, inputs), and (outputs) or PX_NO_VALUE */
} linear;

/* One direction of a layer. */
typedef struct {
  const px_node_in *in;
  px_graph *graph;
  int64_t width; /* the hidden size */
  uint32_t n_states;
  px_unary_function activations[MOST_ACTIVATIONS];
  linear input, hidden;
  linear candidate;             /* a GRU's last gate, which `hidden` then lacks */
  px_value peepholes[3];        /* an LSTM's, or PX_NO_VALUE */
  px_value states[MOST_STATES]; /* (batch, width), after the steps so far */
} layer;

/* Both have the steps as their first axis. `running` (steps, batch, 1) is false past the end of a
 * row, or is PX_NO_VALUE if all rows have every step. */
typedef struct {
  px_value x, running;
} sequence;

static px_value apply(px_graph *graph, linear map, px_value x) {
  return px_matmul(graph, x, map.matrix, false, true, map.bias);
}

static px_value gates_of(const layer *self, px_value x, int64_t first, int64_t end, int64_t axis) {
  return x == PX_NO_VALUE
             ? x
             : px_part_along(self->graph, x, first * self->width, end * self->width, axis);
}

static px_value activate(const layer *self, size_t which, px_value x) {
  const px_onnx_attribute *clip = px_onnx_attribute_of(self->in->node, "clip");
  if (clip) {
    x = px_binary(self->graph, PX_LARGER, x, px_float(self->graph, -clip->f));
    x = px_binary(self->graph, PX_SMALLER, x, px_float(self->graph, clip->f));
  }
  return px_unary(self->graph, self->activations[which], x);
}

/* The steps take x (batch, gates * width), which has been through `input`. */
static void rnn_step(layer *self, px_value x) {
  const px_value recurrence = apply(self->graph, self->hidden, self->states[HIDDEN]);
  self->states[HIDDEN] = activate(self, 0, px_add(self->graph, x, recurrence));
}

/* The gates are update, reset and candidate. h' = candidate + update (h - candidate). */
static void gru_step(layer *self, px_value x) {
  px_graph *graph = self->graph;
  const px_value h = self->states[HIDDEN], recurrence = apply(graph, self->hidden, h),
                 both = activate(self, 0, px_add(graph, gates_of(self, x, 0, 2, 1), recurrence)),
                 update = gates_of(self, both, 0, 1, 1), reset = gates_of(self, both, 1, 2, 1),
                 recalled = px_int_attribute(self->in, "linear_before_reset", 0)
                                ? px_multiply(graph, reset, apply(graph, self->candidate, h))
                                : apply(graph, self->candidate, px_multiply(graph, reset, h)),
                 candidate = activate(self, 1, px_add(graph, gates_of(self, x, 2, 3, 1), recalled));
  self->states[HIDDEN] =
      px_add(graph, candidate, px_multiply(graph, update, px_subtract(graph, h, candidate)));
}

static px_value lstm_gate(const layer *self, px_value sums, int64_t gate) {
  px_value sum = gates_of(self, sums, gate, gate + 1, 1);
  if (self->peepholes[gate] != PX_NO_VALUE)
    sum = px_add(self->graph, sum,
                 px_multiply(self->graph, self->peepholes[gate], self->states[CELL]));
  return activate(self, 0, sum);
}

/* c' = forget c + input candidate, and h' = output tanh(c'). The output gate peeps at c'. */
static void lstm_step(layer *self, px_value x) {
  enum { INPUT, OUTPUT, FORGET, CANDIDATE };
  px_graph *graph = self->graph;
  const px_value sums = px_add(graph, x, apply(graph, self->hidden, self->states[HIDDEN])),
                 candidate = activate(self, 1, gates_of(self, sums, CANDIDATE, CANDIDATE + 1, 1)),
                 added = px_multiply(graph, lstm_gate(self, sums, INPUT), candidate),
                 left = px_multiply(graph, lstm_gate(self, sums, FORGET), self->states[CELL]);
  self->states[CELL] = px_add(graph, left, added);
  const px_value output = lstm_gate(self, sums, OUTPUT);
  self->states[HIDDEN] =
      px_multiply(graph, output, px_unary(graph, self->activations[2], self->states[CELL]));
}

/* Takes a sequence of one step, and returns its output (1, batch, width). A row that has ended
 * keeps its state and gives zeros. */
static px_value run_step(layer *self, sequence step) {
  px_graph *graph = self->graph;
  const uint32_t kind = self->in->function;
  const px_value first = PX_LIST_OF(graph, 0), x = px_squeeze(graph, step.x, first),
                 before[MOST_STATES] = {self->states[HIDDEN], self->states[CELL]};
  (kind == RNN ? rnn_step : kind == GRU ? gru_step : lstm_step)(self, x);
  px_value y = self->states[HIDDEN];
  if (step.running != PX_NO_VALUE) {
    const px_value running = px_squeeze(graph, step.running, first);
    y = px_where(graph, running, y, px_float(graph, 0));
    for (uint32_t i = 0; i < self->n_states; i++)
      self->states[i] = px_where(graph, running, self->states[i], before[i]);
  }
  return px_unsqueeze(graph, y, first);
}

static sequence steps_of(px_graph *graph, sequence whole, int64_t first, int64_t end) {
  whole.x = px_part_along(graph, whole.x, first, end, 0);
  if (whole.running != PX_NO_VALUE)
    whole.running = px_part_along(graph, whole.running, first, end, 0);
  return whole;
}

/* The gradient of a slice is as large as what it was cut from, so the steps are cut by halves. */
static void run_steps(layer *self, sequence steps, int64_t count, px_value *outputs) {
  if (count == 1) {
    *outputs = run_step(self, steps);
    return;
  }
  const int64_t half = count / 2;
  run_steps(self, steps_of(self->graph, steps, 0, half), half, outputs);
  run_steps(self, steps_of(self->graph, steps, half, count), count - half, outputs + half);
}

/* Returns the outputs (count, batch, width). One product takes the inputs of all the steps. */
static px_value run_block(layer *self, sequence block, int64_t count) {
  px_graph *graph = self->graph;
  px_value outputs[2 * BLOCK_STEPS];
  block.x = apply(graph, self->input, block.x);
  run_steps(self, block, count, outputs);
  return px_concat(graph, outputs, (uint32_t)count, 0);
}

/* Runs as many whole blocks of `count` steps as there are. */
static px_value run_loop(layer *self, sequence whole, int64_t count) {
  px_graph *graph = self->graph;
  if (self->in->translator->depth == PX_MAX_NESTING)
    return px_graph_fail(graph, "bodies are nested more than %d deep", PX_MAX_NESTING);
  const px_value size = px_integer(graph, count), going = px_integer(graph, 1),
                 trips = px_divide(graph, px_size_along(graph, whole.x, 0), size),
                 sizes[] = {px_multiply(graph, trips, size), px_size_along(graph, whole.x, 1),
                            PX_LIST_OF(graph, self->width)},
                 inputs[] = {px_squeeze(graph, trips, PX_LIST_OF(graph, 0)), going,
                             self->states[HIDDEN], self->states[CELL]},
                 entrance = px_body_enter_loop(graph, self->states, false, self->n_states),
                 start = px_multiply(graph, px_part_of(entrance, 0), size),
                 places = px_add(graph, start, px_range(graph, px_integer(graph, 0), size, going));
  sequence block = {px_gather(graph, whole.x, places, 0), PX_NO_VALUE};
  if (whole.running != PX_NO_VALUE) block.running = px_gather(graph, whole.running, places, 0);
  for (uint32_t i = 0; i < self->n_states; i++)
    self->states[i] = px_part_of(entrance, PX_LOOP_CONTROLS + i);
  px_value results[MOST_STATES + 2] = {going};
  results[1 + self->n_states] = run_block(self, block, count);
  for (uint32_t i = 0; i < self->n_states; i++) results[1 + i] = self->states[i];
  const px_value exit = px_body_leave(graph, entrance, results, self->n_states + 2),
                 loop = px_graph_loop(graph, inputs, PX_LOOP_CONTROLS + self->n_states, exit);
  for (uint32_t i = 0; i < self->n_states; i++) self->states[i] = px_part_of(loop, i);
  /* The shape of what a loop scans is not inferred, and the layers after this one need it. */
  const px_value shape = px_concat(graph, sizes, PX_COUNT(sizes), 0),
                 y = px_reshape(graph, px_part_of(loop, self->n_states + 1), shape, false);
  return px_shaped_like(graph, y, px_expand(graph, px_float(graph, 0), shape));
}

/* Returns the outputs (steps, batch, width). A length that may vary has blocks of one step. */
static px_value run_sequence(layer *self, sequence whole) {
  px_graph *graph = self->graph;
  double known = 0;
  if (!px_constant_number(graph, px_size_along(graph, whole.x, 0), &known))
    return run_loop(self, whole, 1);
  const int64_t length = (int64_t)known, left = length % BLOCK_STEPS;
  if (!length) return px_graph_fail(graph, "its sequence has no steps");
  if (length < 2 * BLOCK_STEPS) return run_block(self, whole, length);
  const px_value most = run_loop(self, whole, BLOCK_STEPS);
  if (!left) return most;
  const px_value rest = run_block(self, steps_of(graph, whole, length - left, length), left);
  return px_concat(graph, PX_VALUES(most, rest), 0);
}

static px_value reversed(px_graph *graph, px_value x) {
  if (x == PX_NO_VALUE) return x;
  const px_value back = PX_LIST_OF(graph, -1), end = PX_LIST_OF(graph, INT64_MIN);
  return px_slice(graph, x, back, end, PX_LIST_OF(graph, 0), back);
}

static void read_activations(layer *self, size_t direction, size_t n_directions) {
  const uint32_t kind = self->in->function;
  const size_t count = kind == RNN ? 1 : kind - 1;
  const px_onnx_attribute *given = px_onnx_attribute_of(self->in->node, "activations");
  for (size_t i = 0; i < count; i++) self->activations[i] = i || kind == RNN ? PX_TANH : PX_SIGMOID;
  if (given && given->n_strings < count * n_directions) {
    px_graph_fail(self->graph, "it needs %zu activations", count * n_directions);
    return;
  }
  for (size_t i = 0; given && i < count; i++) {
    const ProtobufCBinaryData *text = &given->strings[direction * count + i];
    const px_span name = {text->len ? (const char *)text->data : "", text->len};
    if (px_span_is(name, "Relu"))
      self->activations[i] = PX_RELU;
    else if (px_span_is(name, "Sigmoid"))
      self->activations[i] = PX_SIGMOID;
    else if (px_span_is(name, "Tanh"))
      self->activations[i] = PX_TANH;
    else
      px_graph_fail(self->graph, "its activation \"%.*s\" is not supported", PX_SPAN_ARGS(name));
  }
}

/* One direction's share of an input, or PX_NO_VALUE. The reshape checks its size. */
static px_value share_of(const layer *self, size_t input, int64_t direction, int64_t axis,
                         px_value shape) {
  const px_value whole = px_input_at(self->in, input);
  if (whole == PX_NO_VALUE) return whole;
  const px_value share = px_part_along(self->graph, whole, direction, direction + 1, axis);
  return px_reshape(self->graph, share, shape, false);
}

static void read_weights(layer *self, int64_t direction) {
  px_graph *graph = self->graph;
  const int64_t n_gates = self->in->function, width = self->width, n_sums = n_gates * width;
  const px_value w = share_of(self, IN_W, direction, 0, PX_LIST_OF(graph, n_sums, -1)),
                 r = share_of(self, IN_R, direction, 0, PX_LIST_OF(graph, n_sums, width)),
                 biases = share_of(self, IN_BIASES, direction, 0, PX_LIST_OF(graph, 2 * n_sums)),
                 peepholes =
                     share_of(self, IN_PEEPHOLES, direction, 0, PX_LIST_OF(graph, 3 * width));
  const int64_t n_together = n_gates == GRU ? 2 : n_gates;
  self->input = (linear){w, gates_of(self, biases, 0, n_gates, 0)};
  self->hidden.matrix = gates_of(self, r, 0, n_together, 0);
  self->hidden.bias = gates_of(self, biases, n_gates, n_gates + n_together, 0);
  if (n_gates == GRU) {
    self->candidate.matrix = gates_of(self, r, 2, 3, 0);
    self->candidate.bias = gates_of(self, biases, 5, 6, 0);
  }
  for (int64_t i = 0; i < 3; i++) self->peepholes[i] = gates_of(self, peepholes, i, i + 1, 0);
}

static void start_states(layer *self, px_value x, int64_t direction, bool batch_first) {
  px_graph *graph = self->graph;
  const px_value batch = px_size_along(graph, x, 1), width = PX_LIST_OF(graph, self->width),
                 shape = px_concat(graph, PX_VALUES(batch, width), 0);
  for (uint32_t i = 0; i < self->n_states; i++) {
    const px_value zeros = px_expand(graph, px_float(graph, 0), shape),
                   given = share_of(self, IN_STATES + i, direction, batch_first, shape);
    self->states[i] = given == PX_NO_VALUE ? zeros : px_shaped_like(graph, given, zeros);
  }
}

static sequence read_sequence(const px_node_in *in, bool batch_first) {
  px_graph *graph = in->graph;
  px_value x = px_input_at(in, 0), lengths = px_input_at(in, IN_LENGTHS);
  if (px_graph_knows_shape(graph, x) && px_graph_at(graph, x)->shape.rank != 3)
    x = px_graph_fail(graph, "its input needs 3 axes");
  if (batch_first) x = px_permute(graph, x, (const int64_t[]){1, 0, 2}, 3);
  if (lengths == PX_NO_VALUE) return (sequence){x, PX_NO_VALUE};
  const px_value rows = px_places_along(graph, x, 1), steps = px_places_along(graph, x, 0),
                 length = px_size_along(graph, x, 0), zero = px_integer(graph, 0);
  lengths =
      px_shaped_like(graph, px_reshape(graph, lengths, px_shape_of(graph, rows), false), rows);
  const px_value too_long = px_binary(graph, PX_LESS, length, lengths),
                 outside = px_add(graph, too_long, px_binary(graph, PX_LESS, lengths, zero));
  lengths = px_assert_zero(graph, lengths, outside,
                           "a row's length is negative, or more than the sequence has steps");
  const px_value last = PX_LIST_OF(graph, -1),
                 running = px_binary(graph, PX_LESS, px_unsqueeze(graph, steps, last), lengths);
  return (sequence){x, px_unsqueeze(graph, running, last)};
}

/* The hidden size, or 0 after a failure. */
static int64_t width_of(const px_node_in *in, int64_t n_directions) {
  const px_shape r = px_graph_at(in->graph, px_input_at(in, IN_R))->shape;
  const int64_t width = px_int_attribute(in, "hidden_size", r.dims[2]);
  if (px_int_attribute(in, "input_forget", 0))
    return px_graph_fail(in->graph, "input_forget=1 is not supported"), 0;
  if (r.rank == 3 && r.dims[0] == n_directions && width > 0 && r.dims[2] == width &&
      r.dims[1] == in->function * width)
    return width;
  px_graph_fail(in->graph,
                "the shape of its input R must be known, and fit its direction and hidden_size");
  return 0;
}

/* Outputs (steps, directions, batch, width), then each state (directions, batch, width). With
 * layout=1 the batch comes first in all. */
static px_value recurrent(const px_node_in *in) {
  px_graph *graph = in->graph;
  const uint32_t way = px_enum_attribute(
                     in, "direction",
                     (const char *const[]){"forward", "reverse", "bidirectional", NULL}),
                 n_directions = way == BIDIRECTIONAL ? 2 : 1,
                 n_states = in->function == LSTM ? 2 : 1;
  const bool batch_first = px_int_attribute(in, "layout", 0);
  const int64_t width = width_of(in, n_directions);
  const sequence given = read_sequence(in, batch_first);
  if (graph->failure.status != PX_OK) return PX_NO_VALUE;
  px_value parts[1 + MOST_STATES][2];
  for (uint32_t direction = 0; direction < n_directions; direction++) {
    layer self = {in, graph, width, .n_states = n_states};
    read_activations(&self, direction, n_directions);
    read_weights(&self, direction);
    start_states(&self, given.x, direction, batch_first);
    const bool backwards = way == REVERSE || direction;
    sequence steps = given;
    if (backwards)
      steps.x = reversed(graph, steps.x), steps.running = reversed(graph, steps.running);
    const px_value y = run_sequence(&self, steps), in_order = backwards ? reversed(graph, y) : y;
    parts[0][direction] = px_unsqueeze(graph, in_order, PX_LIST_OF(graph, 1));
    for (uint32_t i = 0; i < n_states; i++)
      parts[1 + i][direction] = px_unsqueeze(graph, self.states[i], PX_LIST_OF(graph, batch_first));
  }
  for (uint32_t i = 0; i <= n_states; i++)
    if (px_wants_output(in, i))
      in->outputs[i].value =
          n_directions == 1 ? parts[i][0] : px_concat(graph, parts[i], 2, !i || batch_first);
  return batch_first && px_wants_output(in, 0)
             ? px_permute(graph, in->outputs->value, (const int64_t[]){2, 0, 1, 3}, 4)
             : in->outputs->value;
}

#define SHARED "activations,clip,direction,hidden_size,layout"
#define NOTE "Activations are Relu, Sigmoid and Tanh."

const px_operator px_recurrent_operators[] = {
    {"RNN", recurrent, 3, IN_STATES + 1, SHARED, RNN, .note = NOTE},
    {"GRU", recurrent, 3, IN_STATES + 1, SHARED ",linear_before_reset", GRU, .note = NOTE},
    {"LSTM", recurrent, 3, IN_PEEPHOLES + 1, SHARED ",input_forget", LSTM,
     .note = NOTE " `input_forget` must be 0."},
    {0},
};
