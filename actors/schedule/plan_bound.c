/* "Ends before" is a partial order, and tensors that can all be live at once are an antichain of
 * it. By Dilworth's theorem the heaviest antichain weighs the total less the most bytes that
 * earlier tensors can hand on to later ones, which is a maximum flow. */
#include "actors/schedule/plan.h"

#include "actors/base/memory.h"

typedef struct {
  const px_lifetimes *lifetimes;
  size_t *spare, *needed; /* by tensor: the bytes it can still give, and still take */
  size_t *handed;         /* [giver * count + taker] */
  /* One search: the giver through which each taker was reached, and the reverse. */
  size_t *giver_of, *taker_of, *queue;
} flow;

#define UNSEEN SIZE_MAX
#define START (SIZE_MAX - 1)

/* Breadth first from the givers with bytes to spare. Returns a taker that needs some, or UNSEEN. */
static size_t find_path(const flow *self) {
  const size_t count = self->lifetimes->count;
  size_t n_queued = 0;
  for (size_t i = 0; i < count; i++) {
    self->giver_of[i] = UNSEEN;
    self->taker_of[i] = self->spare[i] ? START : UNSEEN;
    if (self->spare[i]) self->queue[n_queued++] = i;
  }
  for (size_t next = 0; next < n_queued; next++)
    for (size_t taker = 0, giver = self->queue[next]; taker < count; taker++) {
      if (self->giver_of[taker] != UNSEEN || !self->lifetimes->ends_before[giver * count + taker])
        continue;
      self->giver_of[taker] = giver;
      if (self->needed[taker]) return taker;
      /* Those who give to this taker might give their bytes elsewhere instead. */
      for (size_t other = 0; other < count; other++) {
        if (self->taker_of[other] != UNSEEN || !self->handed[other * count + taker]) continue;
        self->taker_of[other] = taker;
        self->queue[n_queued++] = other;
      }
    }
  return UNSEEN;
}

static size_t hand_on(const flow *self, size_t last) {
  const size_t count = self->lifetimes->count;
  size_t amount = self->needed[last];
  for (size_t taker = last; taker != START;) {
    const size_t giver = self->giver_of[taker];
    taker = self->taker_of[giver];
    const size_t limit = taker == START ? self->spare[giver] : self->handed[giver * count + taker];
    amount = PX_MIN(amount, limit);
  }
  self->needed[last] -= amount;
  for (size_t taker = last; taker != START;) {
    const size_t giver = self->giver_of[taker];
    self->handed[giver * count + taker] += amount;
    taker = self->taker_of[giver];
    *(taker == START ? &self->spare[giver] : &self->handed[giver * count + taker]) -= amount;
  }
  return amount;
}

px_status px_plan_lower_bound(const px_lifetimes *lifetimes, size_t *bound_bytes, px_error *err) {
  const size_t count = lifetimes->count;
  size_t *memory = NULL;
  PX_ALLOC(memory, count * (count + 5), err);
  const flow self = {lifetimes,          memory,
                     memory + count,     memory + 5 * count,
                     memory + 2 * count, memory + 3 * count,
                     memory + 4 * count};
  *bound_bytes = 0;
  for (size_t i = 0; i < count; i++)
    *bound_bytes += self.spare[i] = self.needed[i] = lifetimes->tensors[i].size_bytes;
  for (size_t taker; (taker = find_path(&self)) != UNSEEN;) *bound_bytes -= hand_on(&self, taker);
  free(memory);
  return PX_OK;
}
