/* Swaps, and the actor that polls for their end. */
#include "comm/group/all_to_all.h"

#include "actors/base/memory.h"
#include "actors/set/run.h"

px_status px_group_swap(px_group *group, uint32_t rank, uint32_t tag, px_parcel parcel,
                        px_error *err) {
  const px_transport *transport = group->transport;
  return (!parcel.n_received ||
          transport->receive(group, parcel.received, parcel.n_received, rank, tag)) &&
                 (!parcel.n_sent || transport->send(group, parcel.sent, parcel.n_sent, rank, tag))
             ? PX_OK
             : PX_OUT_OF_MEMORY(err);
}

static px_status look(px_group_wait *self, px_error *err) {
  px_group *group = self->group;
  const uint32_t late = group->transport->awaited(group);
  if (late == group->size) return PX_OK;
  const int64_t waited_ns = px_now_ns() - self->start_ns;
  if (group->check) PX_TRY(group->check(group->check_context, err));
  if (group->wait_ms && waited_ns / 1000000 >= group->wait_ms)
    return PX_FAIL(err, PX_TIMEOUT,
                   "worker %u waited %g s for worker %u in a step\n  That one is stuck; --timeout "
                   "sets the limit.",
                   group->rank, (double)group->wait_ms / 1000, late);
  return PX_PENDING;
}

/* Its naps are short, since this process's server may need the thread. */
static px_actor *poll_again(px_actor *actor, px_message *message) {
  enum { BUSY_NS = 3000000, MAX_NAP_US = 500 };
  px_group_wait *self = PX_CONTAINER(actor, px_group_wait, poller);
  self->outcome.status = look(self, &self->outcome);
  if (self->outcome.status != PX_PENDING) return px_node_wake_here(self->node);
  px_group_pause(px_now_ns() - self->start_ns, BUSY_NS, MAX_NAP_US);
  px_actor_send(actor, message);
  return NULL;
}

px_status px_group_await(px_group_wait *self, px_group *group, px_node *node, px_error *err) {
  if (!group->transport) return group->check ? group->check(group->check_context, err) : PX_OK;
  if (self->start_ns) {
    self->start_ns = 0;
    if (self->outcome.status != PX_OK) *err = self->outcome;
    return self->outcome.status;
  }
  if (!self->node) {
    self->poller = (px_actor){.pool = node->set->pool, .handle = poll_again, .background = true};
    self->group = group;
    self->node = node;
  }
  self->start_ns = px_now_ns();
  const px_status status = look(self, err);
  if (status == PX_PENDING)
    px_actor_send(&self->poller, &self->poll);
  else
    self->start_ns = 0;
  return status;
}
