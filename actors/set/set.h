/* An actor set is a dataflow graph: its nodes are actors, and its edges are called arrows.
 *
 * A step actor fires once a step, when all its data and control arrows have delivered. A service
 * actor instead handles whatever messages are posted to it. A set is built on one thread, compiled
 * (compile.h), run (run.h), and freed after its pool has stopped and before that is freed. */
#pragma once

#include "actors/base/system.h"
#include "actors/base/tensor.h"
#include "actors/runtime/device.h"
#include "actors/runtime/pool.h"
#include "actors/runtime/store.h"

typedef struct px_set px_set;
typedef struct px_node px_node;

/* An actor's end of a channel. Validation pairs them. */
typedef enum { PX_NO_LINK, PX_SENDS, PX_RECEIVES } px_link_role;

/* What a step is waiting for while an actor is at work, for the recorder. */
typedef enum { PX_FOR_COMPUTE, PX_FOR_INPUT, PX_FOR_NETWORK } px_wait_reason;

/* What one kind of actor does. Every function may be NULL. */
typedef struct {
  const char *name;
  /* Does a step's work. PX_PENDING promises exactly one later px_node_wake. */
  px_status (*fire)(px_node *node, px_error *err);
  /* Goes on after px_node_wake; may return PX_PENDING again. */
  px_status (*resume)(px_node *node, px_error *err);
  /* Makes this a service actor. Returns what a px_handler does. */
  px_actor *(*receive)(px_node *node, px_message *message);
  /* Frees what the state points to. */
  void (*clean_up)(px_node *node);
  /* Its own part of validation. */
  px_status (*check)(const px_node *node, px_error *err);
  bool pure; /* it has no effect but its outputs, so it can be dropped */
  px_link_role link;
  px_wait_reason waits;
} px_kind;

typedef struct {
  px_shape max_shape;    /* what the actor expects */
  const char *store_key; /* set: the tensor comes from the store, not over an arrow */
  bool on_host;          /* it is wanted there, though the actor is on a device */
  bool unread;           /* the actor never looks at it, so the arrow may be a control arrow */
} px_input;

typedef struct px_output {
  const char *name; /* NULL: as its actor */
  px_shape max_shape;
  bool borrowed;                  /* the actor points tensor.data at memory of its own */
  const struct px_output *origin; /* of a borrowed view: the output whose bytes it shows */
  px_device *uploaded_to;         /* unless NULL, where it lives, though its actor is on the host */
  px_tensor tensor;               /* this step's */
  size_t arena_offset;            /* for outputs that px_output_in_arena accepts */
  size_t region;                  /* the memory actor's */
} px_output;

typedef struct {
  px_node *node;
  uint32_t output;
} px_port;

typedef enum {
  PX_ARROW_DATA,    /* an output to an input slot */
  PX_ARROW_CONTROL, /* order alone */
  PX_ARROW_RESULT,  /* an output to a position of the loop's results */
  PX_ARROW_POST,    /* messages between service actors */
  PX_ARROW_PARTIAL  /* a body with the values that it captures, from a gather to a switch */
} px_arrow_type;

typedef struct {
  px_arrow_type type;
  uint32_t from, output, to, slot; /* actors by id; a result's slot is its position */
  bool silent;                     /* the order that it asks for holds without a message */
} px_arrow;

/* Where a result arrow points until there is an output actor. */
#define PX_NO_NODE UINT32_MAX

/* The message that stands for arrows into one actor. */
typedef struct {
  px_message message;
  px_node *to;
} px_signal;

enum { PX_NAME_BYTES = 96, PX_MAX_BODIES = 2 };

struct px_node {
  uint32_t id;
  char name[PX_NAME_BYTES];
  const px_kind *kind;
  void *state;
  px_set *set;
  px_node *older; /* see px_set.newest */
  uint32_t n_inputs, n_outputs;
  px_input *inputs;
  px_output *outputs;
  const px_tensor **in; /* by slot, once compiled */

  px_device *device;   /* where its outputs live, and its inputs must */
  const void *channel; /* shared by a send and its recv */
  px_device *stream_device;
  px_stream *stream;
  bool shares_stream, owns_stream;

  px_set *bodies[PX_MAX_BODIES]; /* a switch's, which it owns (control.h) */
  const px_node *read_by; /* of a gather: its switch, which is the real reader of its inputs */

  /* Its fusion actor: members in the order they fire, with one mailbox, which is the head's. An
   * actor on its own is its own head. */
  px_node *head, *next_member;

  /* The rest belongs to run.c. */
  px_actor actor;
  px_node *due; /* in a head: the member that fires next */
  bool pending;
  px_notice notice;
  px_status stream_status;
  px_signal wake, *signals;
  uint32_t n_signals, n_expected, n_arrived;
  atomic_uint n_steps_done; /* read without order, for the stall report alone */
};

typedef struct {
  uint64_t number;
  bool first;       /* of its loop */
  uint64_t n_after; /* the steps that follow in its loop */
  int64_t start_ns; /* only with a recorder */
} px_step;

struct px_set {
  px_pool *pool;
  const px_store *store;
  px_node **nodes;
  px_arrow *arrows;
  size_t n_nodes, n_arrows, node_capacity, arrow_capacity;
  px_node *newest; /* of all that it owns; one that a pass drops stays, for those who point at it */
  px_step step;    /* the one being run */

  /* Its loops answer requests; see run.h. Set it before the first. */
  bool is_call;

  /* Of a body: the switch that calls it, and whether that is a loop. */
  px_node *caller;
  bool repeats;

  /* Added by px_set_compile; NULL in a set of service actors alone. A body has its entrance as
   * `prepare`, and its exit as `output`. */
  px_node *prepare, *memory, *output, *recorder, *loop_count;

  /* For the recorder: the time that reader actors have worked, and that servers report for this
   * loop. */
  _Atomic int64_t reading_ns;
  int64_t serving_ns;

  /* Work outside the set on which its steps wait counts here, so that it is taken for no stall. */
  atomic_uint n_outside_advances;

  /* The rest belongs to run.c. The monitor guards the errors, and the writes of the flags. */
  px_monitor monitor;
  atomic_bool loop_over, rejected;
  px_error failure, rejection;
  px_step next_step;
  px_signal start, *signals;
};

#define PX_EACH_ARROW(arrow, set)                                                                  \
  for (px_arrow * (arrow) = (set)->arrows; (arrow) && (arrow) < (set)->arrows + (set)->n_arrows;   \
       (arrow)++)

PX_MUST_CHECK px_status px_set_new(px_pool *pool, const px_store *store, px_set **out,
                                   px_error *err);
void px_set_free(px_set **set);

typedef struct {
  const px_kind *kind;
  const char *name;
  uint32_t n_inputs, n_outputs;
  size_t state_bytes; /* zeroed, and freed with the set */
} px_node_spec;

/* The caller then fills in the max shapes of the inputs and outputs. */
PX_MUST_CHECK px_status px_set_add(px_set *set, px_node_spec spec, px_node **out, px_error *err);

/* Each adds one arrow: in turn a data, control, result, post and partial one. */
PX_MUST_CHECK px_status px_set_connect(px_port from, const px_node *to, uint32_t slot,
                                       px_error *err);
PX_MUST_CHECK px_status px_set_order(const px_node *before, const px_node *after, px_error *err);
PX_MUST_CHECK px_status px_set_result(px_port from, uint32_t position, px_error *err);
PX_MUST_CHECK px_status px_set_post_arrow(const px_node *from, const px_node *to, px_error *err);
PX_MUST_CHECK px_status px_set_bind(px_node *gather, const px_node *to, px_error *err);

/* A data arrow into an input that expects whatever the output gives. */
PX_MUST_CHECK px_status px_set_feed(px_port from, px_node *to, uint32_t slot, px_error *err);

/* Makes input 0 of `node` read the same stored tensor as `reader`, after the same actors. */
PX_MUST_CHECK px_status px_set_read_store_like(px_node *node, const px_node *reader, uint32_t slot,
                                               px_error *err);

/* Drops the other actors with their arrows, and renumbers. `keep` is by id. */
void px_set_keep_only(px_set *set, const bool *keep);

/* Gives the actor a stream: the one that the set's steps share on that device, or one of its own.
 * It closes before the set frees anything. */
PX_MUST_CHECK px_status px_node_open_stream(px_node *node, px_device *device, bool shared,
                                            px_error *err);

static inline px_device *px_input_device(const px_node *node, uint32_t slot) {
  return node->inputs[slot].on_host ? NULL : node->device;
}

static inline px_device *px_port_device(px_port port) {
  px_device *uploaded_to = port.node->outputs[port.output].uploaded_to;
  return uploaded_to ? uploaded_to : port.node->device;
}

static inline const char *px_output_name(const px_node *node, uint32_t output) {
  return node->outputs[output].name ? node->outputs[output].name : node->name;
}

static inline bool px_node_is_service(const px_node *node) { return node->kind->receive != NULL; }

static inline bool px_output_in_arena(const px_output *output) {
  return !output->borrowed && output->max_shape.dims[0] != PX_UNBOUNDED;
}

/* Whether the arrow makes one step actor wait for another. */
static inline bool px_arrow_orders(const px_arrow *arrow) {
  return arrow->type != PX_ARROW_POST && arrow->to != PX_NO_NODE;
}

/* Whether the arrow hands over a tensor. */
static inline bool px_arrow_carries(const px_arrow *arrow) {
  return arrow->type == PX_ARROW_DATA || arrow->type == PX_ARROW_RESULT;
}

/* The output whose bytes such an arrow hands over, behind any views. */
static inline const px_output *px_arrow_bytes(const px_set *set, const px_arrow *arrow) {
  const px_output *output = &set->nodes[arrow->from]->outputs[arrow->output];
  return output->origin ? output->origin : output;
}

/* The actor that has to finish before those bytes are free. */
static inline uint32_t px_arrow_reader(const px_set *set, const px_arrow *arrow) {
  const px_node *to = set->nodes[arrow->to];
  return (to->read_by ? to->read_by : to)->id;
}
