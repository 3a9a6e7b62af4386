/* Everything that would make a run hang or read the wrong bytes is refused before it starts. */
#include "actors/schedule/passes.h"

#include "actors/base/memory.h"

static const char *name_of(const px_set *set, uint32_t id) { return set->nodes[id]->name; }

static px_status check_arrow(const px_set *set, const px_arrow *arrow, px_error *err) {
  const px_node *from = set->nodes[arrow->from],
                *to = arrow->to == PX_NO_NODE ? NULL : set->nodes[arrow->to];
  const bool posts = arrow->type == PX_ARROW_POST;
  if (px_node_is_service(from) != posts || (to && px_node_is_service(to) != posts))
    return PX_FAIL(err, PX_INVALID,
                   "the arrow from \"%s\" to \"%s\" can never deliver: service actors take posts, "
                   "and step actors all other arrows",
                   from->name, to ? to->name : "output");
  if (arrow->type == PX_ARROW_PARTIAL && to && !to->bodies[0])
    return PX_FAIL(err, PX_INVALID, "\"%s\" hands a body to \"%s\", which is not a switch",
                   from->name, to->name);
  if (!px_arrow_carries(arrow)) return PX_OK;
  if (arrow->output >= from->n_outputs)
    return PX_FAIL(err, PX_INVALID, "\"%s\" has no output %u", from->name, arrow->output);
  if (!to) return PX_OK;
  if (arrow->slot >= to->n_inputs)
    return PX_FAIL(err, PX_INVALID, "\"%s\" feeds input %u of \"%s\", which has no such input",
                   from->name, arrow->slot, to->name);
  if (px_shape_equal(&from->outputs[arrow->output].max_shape, &to->inputs[arrow->slot].max_shape))
    return PX_OK;
  return PX_FAIL(err, PX_INVALID, "\"%s\" gives %s, but input %u of \"%s\" takes %s", from->name,
                 PX_SHAPE_TEXT(&from->outputs[arrow->output].max_shape), arrow->slot, to->name,
                 PX_SHAPE_TEXT(&to->inputs[arrow->slot].max_shape));
}

static px_status check_slot(const px_set *set, const px_node *node, uint32_t slot, px_error *err) {
  const px_input *input = &node->inputs[slot];
  const char *feeder = input->store_key;
  if (feeder) {
    const px_tensor *stored = px_store_find(set->store, feeder, NULL).tensor;
    if (!stored || !px_shape_equal(&stored->shape, &input->max_shape))
      return PX_FAIL(err, PX_INVALID,
                     "\"%s\" reads \"%s\", which the store lacks or holds in another shape",
                     node->name, feeder);
  }
  PX_EACH_ARROW (arrow, set) {
    if (!px_arrow_carries(arrow) || arrow->to != node->id || arrow->slot != slot) continue;
    if (feeder)
      return PX_FAIL(err, PX_INVALID, "input %u of \"%s\" is fed twice, by \"%s\" and \"%s\"", slot,
                     node->name, feeder, name_of(set, arrow->from));
    feeder = name_of(set, arrow->from);
  }
  return feeder || input->unread
             ? PX_OK
             : PX_FAIL(err, PX_INVALID, "input %u of \"%s\" is never fed", slot, node->name);
}

static px_status check_position(const px_set *set, const px_arrow *result, px_error *err) {
  bool follows_another = result->slot == 0;
  PX_EACH_ARROW (other, set) {
    if (other->type != PX_ARROW_RESULT || other == result) continue;
    if (other->slot == result->slot)
      return PX_FAIL(err, PX_INVALID, "\"%s\" and \"%s\" both give result %u",
                     name_of(set, result->from), name_of(set, other->from), result->slot);
    follows_another |= other->slot + 1 == result->slot;
  }
  if (follows_another) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "\"%s\" gives result %u, but nothing gives result %u",
                 name_of(set, result->from), result->slot, result->slot - 1);
}

static bool is_ordered(const px_ancestry *ancestry, uint32_t id) {
  for (size_t i = 0; i < ancestry->n_ordered; i++)
    if (ancestry->order[i] == id) return true;
  return false;
}

/* An actor that could not be ordered waits for another such. */
static uint32_t blocker_of(const px_set *set, const px_ancestry *ancestry, uint32_t id) {
  const px_arrow *arrow = set->arrows;
  while (!px_arrow_orders(arrow) || arrow->to != id || is_ordered(ancestry, arrow->from)) arrow++;
  return arrow->from;
}

static px_status report_cycle(const px_set *set, const px_ancestry *ancestry, px_error *err) {
  uint32_t start = 0;
  while (is_ordered(ancestry, start)) start++;
  for (size_t i = 0; i < set->n_nodes; i++)
    start = blocker_of(set, ancestry, start); /* now on the cycle */
  px_error_set(err, PX_INVALID, "there is a cycle: \"%s\"", name_of(set, start));
  uint32_t id = start;
  do px_error_append(err, " waits for \"%s\"", name_of(set, id = blocker_of(set, ancestry, id)));
  while (id != start);
  return PX_INVALID;
}

/* A step's recv must also come after a send, or it would wait for a reply to nothing. */
static px_status check_pairing(const px_set *set, const px_ancestry *ancestry, const px_node *node,
                               px_error *err) {
  const px_link_role role = node->kind->link;
  if (role == PX_NO_LINK) return PX_OK;
  for (size_t i = 0; i < set->n_nodes; i++) {
    const px_node *other = set->nodes[i];
    if (other->kind->link == PX_NO_LINK || other->kind->link == role ||
        other->channel != node->channel)
      continue;
    if (role == PX_SENDS || px_node_is_service(node) || px_precedes(ancestry, other->id, node->id))
      return PX_OK;
  }
  return PX_FAIL(err, PX_INVALID,
                 role == PX_SENDS ? "\"%s\" sends, but no actor receives on its channel"
                                  : "\"%s\" receives, but no actor before it sends on its channel",
                 node->name);
}

/* Step actors all follow from prepare. Service actors need a way from one that receives. */
static px_status check_reach(const px_set *set, px_error *err) {
  bool *reached = NULL;
  PX_ALLOC(reached, set->n_nodes, err);
  for (size_t i = 0; i < set->n_nodes; i++)
    reached[i] = !px_node_is_service(set->nodes[i]) || set->nodes[i]->kind->link == PX_RECEIVES;
  for (bool grew = true; grew;) {
    grew = false;
    PX_EACH_ARROW (arrow, set) {
      if (arrow->type == PX_ARROW_POST && reached[arrow->from] && !reached[arrow->to])
        grew = reached[arrow->to] = true;
    }
  }
  uint32_t id = 0;
  while (id < set->n_nodes && reached[id]) id++;
  free(reached);
  return id == set->n_nodes
             ? PX_OK
             : PX_FAIL(err, PX_INVALID, "\"%s\" is unreachable: no message can come to it",
                       name_of(set, id));
}

px_status px_set_validate(const px_set *set, px_ancestry *ancestry, px_error *err) {
  PX_EACH_ARROW (arrow, set) {
    PX_TRY(check_arrow(set, arrow, err));
    if (arrow->type == PX_ARROW_RESULT) PX_TRY(check_position(set, arrow, err));
  }
  PX_TRY(px_ancestry_find(ancestry, set, err));
  if (ancestry->n_ordered < set->n_nodes) return report_cycle(set, ancestry, err);
  for (size_t i = 0; i < set->n_nodes; i++) {
    for (uint32_t slot = 0; slot < set->nodes[i]->n_inputs; slot++)
      PX_TRY(check_slot(set, set->nodes[i], slot, err));
    PX_TRY(check_pairing(set, ancestry, set->nodes[i], err));
    if (set->nodes[i]->kind->check) PX_TRY(set->nodes[i]->kind->check(set->nodes[i], err));
  }
  return check_reach(set, err);
}
