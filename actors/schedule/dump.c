/* Text for people, JSON for programs, and Graphviz. */
#include "actors/schedule/dump.h"

#include "actors/base/json.h"
#include "actors/kinds/memory.h"
#include "actors/schedule/plan.h"

const char *const px_dump_names[] = {"text", "json", "dot", NULL};

static const char *const arrow_names[] = {[PX_ARROW_DATA] = "data",
                                          [PX_ARROW_CONTROL] = "control",
                                          [PX_ARROW_RESULT] = "result",
                                          [PX_ARROW_POST] = "post",
                                          [PX_ARROW_PARTIAL] = "partial"};

static const char *device_name(const px_node *node) {
  return node->device ? node->device->name : "host";
}

static const char *storage_name(const px_output *output) {
  return output->origin               ? "view"
         : output->borrowed           ? "borrowed"
         : px_output_in_arena(output) ? "arena"
                                      : "pool";
}

px_status px_set_measure(const px_set *set, px_ancestry *ancestry, px_set_costs *costs,
                         px_error *err) {
  PX_TRY(px_ancestry_find(ancestry, set, err));
  *costs = (px_set_costs){.arena_bytes = px_memory_arena_bytes(set)};
  for (size_t i = 0; i < set->n_nodes; i++)
    costs->n_mailboxes += set->nodes[i]->head == set->nodes[i];
  PX_EACH_ARROW (arrow, set) {
    costs->n_messages += px_arrow_orders(arrow) && !arrow->silent;
  }
  px_lifetimes lifetimes = {0};
  px_status status = px_lifetimes_find(&lifetimes, set, ancestry, err);
  if (status == PX_OK) status = px_plan_lower_bound(&lifetimes, &costs->lower_bound_bytes, err);
  px_lifetimes_free(&lifetimes);
  return status;
}

static void print_member(const px_node *node, const char *indent, FILE *to) {
  const px_set *set = node->set;
  fprintf(to, "%s%s (%s%s%s)\n", indent, node->name, node->kind->name, node->device ? " on " : "",
          node->device ? node->device->name : "");
  PX_EACH_ARROW (arrow, set) {
    if (arrow->to != node->id) continue;
    const px_node *from = set->nodes[arrow->from];
    if (px_arrow_carries(arrow))
      fprintf(to, "%s    in %u: %s", indent, arrow->slot, px_output_name(from, arrow->output));
    else
      fprintf(to, "%s    %s %s", indent,
              arrow->type == PX_ARROW_POST      ? "posts from"
              : arrow->type == PX_ARROW_PARTIAL ? "partial from"
                                                : "after",
              from->name);
    fputs(arrow->silent || arrow->type == PX_ARROW_POST ? "\n" : " (message)\n", to);
  }
  for (uint32_t slot = 0; slot < node->n_inputs; slot++)
    if (node->inputs[slot].store_key)
      fprintf(to, "%s    in %u: %s (store)\n", indent, slot, node->inputs[slot].store_key);
  for (uint32_t i = 0; i < node->n_outputs; i++) {
    const px_output *output = &node->outputs[i];
    fprintf(to, "%s    out%s%s: %s, %s", indent, output->name ? " " : "",
            output->name ? output->name : "", PX_SHAPE_TEXT(&output->max_shape),
            storage_name(output));
    if (px_output_in_arena(output)) fprintf(to, " at %zu", output->arena_offset);
    fputc('\n', to);
  }
}

/* What the dumps say about one set. */
typedef struct {
  const px_set *set;
  px_ancestry ancestry;
  px_set_costs costs;
  uint32_t number; /* 0 for the step, then the bodies in the order of printing */
} summary;

static unsigned branch_of(const px_set *body) { return body->caller->bodies[0] != body; }

static void print_text(const summary *of, FILE *to) {
  const px_set *set = of->set;
  if (set->caller)
    fprintf(to, "\nbody %u of %s%s\n", branch_of(set), set->caller->name,
            set->repeats ? ", run once for each iteration" : "");
  for (size_t i = 0; i < set->n_nodes; i++) {
    const px_node *head = set->nodes[of->ancestry.order[i]];
    if (head->head != head) continue;
    if (head->next_member) fputs("fusion\n", to);
    for (const px_node *node = head; node; node = node->next_member)
      print_member(node, head->next_member ? "  " : "", to);
  }
  fprintf(to, "\n%zu actors in %zu mailboxes", set->n_nodes, of->costs.n_mailboxes);
  if (set->prepare)
    fprintf(to, ", %zu arrows, %zu messages a step\narena: %zu bytes; lower bound: %zu",
            set->n_arrows, of->costs.n_messages, of->costs.arena_bytes,
            of->costs.lower_bound_bytes);
  fputc('\n', to);
}

static void print_json_actor(const px_node *node, px_json *json) {
  px_json_record(json);
  px_json_u64(json, "id", node->id);
  px_json_string(json, "name", node->name);
  px_json_string(json, "kind", node->kind->name);
  px_json_string(json, "device", device_name(node));
  px_json_u64(json, "mailbox", node->head->id);
  px_json_array(json, "stored");
  for (uint32_t slot = 0; slot < node->n_inputs; slot++)
    if (node->inputs[slot].store_key) px_json_string(json, NULL, node->inputs[slot].store_key);
  px_json_end(json);
  px_json_array(json, "outputs");
  for (uint32_t i = 0; i < node->n_outputs; i++) {
    const px_output *output = &node->outputs[i];
    px_json_object(json, NULL);
    px_json_string(json, "name", px_output_name(node, i));
    px_json_string(json, "shape", PX_SHAPE_TEXT(&output->max_shape));
    px_json_string(json, "storage", storage_name(output));
    if (px_output_in_arena(output)) {
      px_json_u64(json, "offset", output->arena_offset);
      px_json_u64(json, "bytes", px_shape_bytes(&output->max_shape));
    }
    px_json_end(json);
  }
  px_json_end(json);
  px_json_end(json);
}

/* A message that starts or ends a body's run. The switch's end, in the other set, is NULL. */
static void print_json_call(const char *type, const px_node *from, const px_node *to,
                            px_json *json) {
  px_json_object(json, NULL);
  px_json_string(json, "type", type);
  if (from) px_json_u64(json, "from", from->id);
  if (to) px_json_u64(json, "to", to->id);
  px_json_end(json);
}

/* Leaves the set's object open, and in it the array of its bodies. */
static void print_json(const px_set *set, const px_set_costs *costs, px_json *json) {
  set->caller ? px_json_record(json) : px_json_object(json, NULL);
  px_json_u64(json, "mailboxes", costs->n_mailboxes);
  px_json_u64(json, "messages", costs->n_messages);
  px_json_u64(json, "arena_bytes", costs->arena_bytes);
  px_json_u64(json, "lower_bound_bytes", costs->lower_bound_bytes);
  px_json_array(json, "actors");
  for (size_t i = 0; i < set->n_nodes; i++) print_json_actor(set->nodes[i], json);
  px_json_end(json);
  px_json_array(json, "arrows");
  PX_EACH_ARROW (arrow, set) {
    px_json_record(json);
    px_json_string(json, "type", arrow_names[arrow->type]);
    px_json_u64(json, "from", arrow->from);
    px_json_u64(json, "to", arrow->to);
    if (px_arrow_carries(arrow)) {
      px_json_u64(json, "output", arrow->output);
      px_json_u64(json, "slot", arrow->slot);
    }
    px_json_bool(json, "message", !arrow->silent);
    px_json_end(json);
  }
  px_json_end(json);
  if (set->caller) {
    px_json_u64(json, "switch", set->caller->id);
    px_json_u64(json, "branch", branch_of(set));
    px_json_array(json, "calls");
    print_json_call("branch-id", NULL, set->prepare, json);
    print_json_call("branch-id", set->output, NULL, json);
    if (set->repeats) print_json_call("loop-body", set->output, set->prepare, json);
    px_json_end(json);
  }
  px_json_array(json, "bodies");
}

/* Graphviz quotes text as JSON does. Arrows that cost no message are grey. */
static px_status print_dot(const summary *of, uint32_t outer, FILE *to, px_error *err) {
  const px_set *set = of->set;
  const uint32_t s = of->number;
  if (set->caller) {
    fprintf(to, "  n%u_%u -> n%u_%u [label=\"call %u\", style=bold];\n", outer, set->caller->id, s,
            set->prepare->id, branch_of(set));
    fprintf(to, "  n%u_%u -> n%u_%u [label=\"return\", style=bold];\n", s, set->output->id, outer,
            set->caller->id);
    fprintf(to, "  subgraph cluster_%u {\n", s);
  } else {
    fputs("digraph actors {\n  node [shape=box];\n", to);
  }
  if (set->repeats)
    fprintf(to, "  n%u_%u -> n%u_%u [label=\"repeat\", style=bold];\n", s, set->output->id, s,
            set->prepare->id);
  if (set->prepare)
    fprintf(to, "  label=\"arena: %zu bytes; lower bound: %zu\";\n", of->costs.arena_bytes,
            of->costs.lower_bound_bytes);
  for (size_t i = 0; i < set->n_nodes; i++) {
    const px_node *head = set->nodes[i];
    if (head->head != head) continue;
    if (head->next_member)
      fprintf(to, "  subgraph cluster_%u_%u {\n  label=\"fusion\";\n", s, head->id);
    for (const px_node *node = head; node; node = node->next_member) {
      fprintf(to, "  n%u_%u [label=", s, node->id);
      px_json label;
      px_json_start(&label, to, PX_JSON_COMPACT);
      px_json_string(&label, NULL, node->name);
      PX_TRY(px_json_finish(&label, err));
      fprintf(to, ", tooltip=\"%s on %s\"];\n", node->kind->name, device_name(node));
    }
    if (head->next_member) fputs("  }\n", to);
  }
  PX_EACH_ARROW (arrow, set) {
    char shape[PX_SHAPE_TEXT_BYTES] = "";
    if (px_arrow_carries(arrow))
      px_shape_text(&set->nodes[arrow->from]->outputs[arrow->output].max_shape, shape);
    fprintf(to, "  n%u_%u -> n%u_%u [label=\"%s\", style=%s, color=%s];\n", s, arrow->from, s,
            arrow->to, arrow->type == PX_ARROW_PARTIAL ? "partial" : shape,
            arrow->type == PX_ARROW_CONTROL ? "dashed" : "solid", arrow->silent ? "grey" : "black");
  }
  return PX_OK;
}

typedef struct {
  px_dump_format format;
  FILE *to;
  px_json json;
  uint32_t n_sets;
} printer;

/* Prints a set and then its bodies. `outer` is the number of the set that calls it. */
static px_status print_set(printer *self, const px_set *set, uint32_t outer, px_error *err) {
  summary of = {.set = set, .number = self->n_sets++};
  px_status status = px_set_measure(set, &of.ancestry, &of.costs, err);
  if (status == PX_OK && self->format == PX_DUMP_TEXT) print_text(&of, self->to);
  if (status == PX_OK && self->format == PX_DUMP_JSON) print_json(set, &of.costs, &self->json);
  if (status == PX_OK && self->format == PX_DUMP_DOT) status = print_dot(&of, outer, self->to, err);
  px_ancestry_free(&of.ancestry);
  PX_TRY(status);
  for (size_t i = 0; i < set->n_nodes; i++)
    for (size_t j = 0; j < PX_MAX_BODIES && set->nodes[i]->bodies[j]; j++)
      PX_TRY(print_set(self, set->nodes[i]->bodies[j], of.number, err));
  if (self->format == PX_DUMP_JSON) px_json_end(&self->json), px_json_end(&self->json);
  if (self->format == PX_DUMP_DOT) fputs("}\n", self->to);
  return PX_OK;
}

px_status px_set_dump(const px_set *set, px_dump_format format, FILE *to, px_error *err) {
  printer self = {.format = format, .to = to};
  px_json_start(&self.json, to, PX_JSON_SPACED);
  const px_status printed = print_set(&self, set, 0, err);
  PX_TRY(px_json_finish(&self.json, err));
  PX_TRY(printed);
  if (format == PX_DUMP_JSON) fputc('\n', to);
  return fflush(to) == 0 ? PX_OK : PX_FAIL(err, PX_IO, "cannot write the dump");
}
