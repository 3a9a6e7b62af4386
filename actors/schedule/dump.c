/* Text for people, JSON for programs, and Graphviz. */
#include "actors/schedule/dump.h"

#include "actors/base/text.h"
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

static px_status measure(const px_set *set, const px_ancestry *ancestry, px_set_costs *costs,
                         px_error *err) {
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

px_status px_set_measure(const px_set *set, px_set_costs *costs, px_error *err) {
  px_ancestry ancestry = {0};
  px_status status = px_ancestry_find(&ancestry, set, err);
  if (status == PX_OK) status = measure(set, &ancestry, costs, err);
  px_ancestry_free(&ancestry);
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
    char shape[PX_SHAPE_TEXT_BYTES];
    fprintf(to, "%s    out%s%s: %s, %s", indent, output->name ? " " : "",
            output->name ? output->name : "", px_shape_text(&output->max_shape, shape),
            storage_name(output));
    if (px_output_in_arena(output)) fprintf(to, " at %zu", output->arena_offset);
    fputc('\n', to);
  }
}

/* What the dumps say about one set, and then about each of its bodies. */
typedef struct {
  const px_set *set;
  px_ancestry ancestry;
  px_set_costs costs;
  uint32_t number; /* 0 for the step, then the bodies in the order of printing */
} summary;

typedef struct {
  px_dump_format format;
  FILE *to;
  uint32_t n_sets;
} printer;

static px_status print_set(printer *self, const px_set *set, uint32_t outer, px_error *err);

static px_status print_bodies(printer *self, const summary *outer, px_error *err) {
  const char *comma = "";
  for (size_t i = 0; i < outer->set->n_nodes; i++)
    for (size_t j = 0; j < PX_MAX_BODIES && outer->set->nodes[i]->bodies[j]; j++, comma = ",\n") {
      if (self->format == PX_DUMP_JSON) fputs(comma, self->to);
      PX_TRY(print_set(self, outer->set->nodes[i]->bodies[j], outer->number, err));
    }
  return PX_OK;
}

static unsigned branch_of(const px_set *body) { return body->caller->bodies[0] != body; }

static void print_text(const px_set *set, const px_ancestry *ancestry, const px_set_costs *costs,
                       FILE *to) {
  if (set->caller)
    fprintf(to, "\nbody %u of %s: branch-id arrows to its entrance and from its exit%s\n",
            branch_of(set), set->caller->name,
            set->repeats ? ", and a loop-body arrow between them" : "");
  for (size_t i = 0; i < set->n_nodes; i++) {
    const px_node *head = set->nodes[ancestry->order[i]];
    if (head->head != head) continue;
    if (head->next_member) fputs("fusion\n", to);
    for (const px_node *node = head; node; node = node->next_member)
      print_member(node, head->next_member ? "  " : "", to);
  }
  fprintf(to, "\n%zu actors in %zu mailboxes", set->n_nodes, costs->n_mailboxes);
  if (set->prepare)
    fprintf(to, ", %zu arrows, %zu messages a step\narena: %zu bytes; lower bound: %zu",
            set->n_arrows, costs->n_messages, costs->arena_bytes, costs->lower_bound_bytes);
  fputc('\n', to);
}

static void print_json_actor(const px_node *node, FILE *to) {
  fprintf(to, "{\"id\": %u, \"name\": ", node->id);
  px_json_string(to, node->name);
  fprintf(to, ", \"kind\": \"%s\", \"device\": \"%s\", \"mailbox\": %u, \"stored\": [",
          node->kind->name, device_name(node), node->head->id);
  const char *comma = "";
  for (uint32_t slot = 0; slot < node->n_inputs; slot++) {
    if (!node->inputs[slot].store_key) continue;
    fputs(comma, to);
    px_json_string(to, node->inputs[slot].store_key);
    comma = ", ";
  }
  fputs("], \"outputs\": [", to);
  for (uint32_t i = 0; i < node->n_outputs; i++) {
    const px_output *output = &node->outputs[i];
    char shape[PX_SHAPE_TEXT_BYTES];
    fprintf(to, "%s{\"name\": ", i ? ", " : "");
    px_json_string(to, px_output_name(node, i));
    fprintf(to, ", \"shape\": \"%s\", \"storage\": \"%s\"",
            px_shape_text(&output->max_shape, shape), storage_name(output));
    if (px_output_in_arena(output))
      fprintf(to, ", \"offset\": %zu, \"bytes\": %zu", output->arena_offset,
              px_shape_bytes(&output->max_shape));
    fputc('}', to);
  }
  fputs("]}", to);
}

static void print_json(const px_set *set, const px_set_costs *costs, FILE *to) {
  fprintf(to,
          "{\"mailboxes\": %zu, \"messages\": %zu, \"arena_bytes\": %zu, \"lower_bound_bytes\": "
          "%zu,\n \"actors\": [",
          costs->n_mailboxes, costs->n_messages, costs->arena_bytes, costs->lower_bound_bytes);
  for (size_t i = 0; i < set->n_nodes; i++) {
    fputs(i ? ",\n  " : "\n  ", to);
    print_json_actor(set->nodes[i], to);
  }
  fputs("],\n \"arrows\": [", to);
  PX_EACH_ARROW (arrow, set) {
    fprintf(to, "%s\n  {\"type\": \"%s\", \"from\": %u, \"to\": %u",
            arrow == set->arrows ? "" : ",", arrow_names[arrow->type], arrow->from, arrow->to);
    if (px_arrow_carries(arrow))
      fprintf(to, ", \"output\": %u, \"slot\": %u", arrow->output, arrow->slot);
    fprintf(to, ", \"message\": %s}", arrow->silent ? "false" : "true");
  }
  fputc(']', to);
  if (set->caller) {
    fprintf(to, ",\n \"switch\": %u, \"branch\": %u, \"calls\": [", set->caller->id,
            branch_of(set));
    fprintf(to, "{\"type\": \"branch-id\", \"to\": %u}, {\"type\": \"branch-id\", \"from\": %u}",
            set->prepare->id, set->output->id);
    if (set->repeats)
      fprintf(to, ", {\"type\": \"loop-body\", \"from\": %u, \"to\": %u}", set->output->id,
              set->prepare->id);
    fputc(']', to);
  }
  fputs(",\n \"bodies\": [", to);
}

/* Graphviz quotes text as JSON does. Arrows that cost no message are grey. */
static void print_dot(const summary *of, uint32_t outer, FILE *to) {
  const px_set *set = of->set;
  const uint32_t s = of->number;
  if (set->caller) {
    fprintf(to, "  n%u_%u -> n%u_%u [label=\"branch-id %u\", style=bold];\n", outer,
            set->caller->id, s, set->prepare->id, branch_of(set));
    fprintf(to, "  n%u_%u -> n%u_%u [label=\"branch-id\", style=bold];\n", s, set->output->id,
            outer, set->caller->id);
    fprintf(to, "  subgraph cluster_%u {\n", s);
  } else {
    fputs("digraph actors {\n  node [shape=box];\n", to);
  }
  if (set->repeats)
    fprintf(to, "  n%u_%u -> n%u_%u [label=\"loop-body\", style=bold];\n", s, set->output->id, s,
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
      px_json_string(to, node->name);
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
}

static px_status print_set(printer *self, const px_set *set, uint32_t outer, px_error *err) {
  static const char *const endings[] = {
      [PX_DUMP_TEXT] = "", [PX_DUMP_JSON] = "]}\n", [PX_DUMP_DOT] = "}\n"};
  summary of = {.set = set, .number = self->n_sets++};
  px_status status = px_ancestry_find(&of.ancestry, set, err);
  if (status == PX_OK) status = measure(set, &of.ancestry, &of.costs, err);
  if (status == PX_OK && self->format == PX_DUMP_TEXT)
    print_text(set, &of.ancestry, &of.costs, self->to);
  if (status == PX_OK && self->format == PX_DUMP_JSON) print_json(set, &of.costs, self->to);
  if (status == PX_OK && self->format == PX_DUMP_DOT) print_dot(&of, outer, self->to);
  px_ancestry_free(&of.ancestry);
  PX_TRY(status);
  PX_TRY(print_bodies(self, &of, err));
  fputs(endings[self->format], self->to);
  return PX_OK;
}

px_status px_set_dump(const px_set *set, px_dump_format format, FILE *to, px_error *err) {
  PX_TRY(print_set(&(printer){format, to, 0}, set, 0, err));
  return fflush(to) == 0 ? PX_OK : PX_FAIL(err, PX_IO, "cannot write the dump");
}
