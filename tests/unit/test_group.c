/* Collectives over a transport whose second member can come late. */
#include "comm/group/group.h"
#include "tests/support/check.h"

SUITE(group);

static px_error err;

/* The collective that was started last, as a transport remembers it. */
typedef struct {
  unsigned n_finishing; /* how many more collectives the other member takes part in */
  const unsigned char *mine;
  unsigned char *result;
  size_t mine_bytes, result_bytes, n_broadcast;
} pending;

static void gather(px_group *group, const void *mine, size_t size, void *all) {
  pending *it = group->state;
  *it = (pending){it->n_finishing, mine, all, size, 2 * size, 0};
  memcpy(all, mine, size);
  memset(it->result + size, 0, size);
}

/* The other member is the root, and its byte number i is i % 251. */
static void broadcast(px_group *group, void *bytes, size_t size, uint32_t root) {
  pending *it = group->state;
  cr_assert(root == 1);
  *it = (pending){it->n_finishing, NULL, bytes, 0, size, it->n_broadcast};
  for (size_t i = 0; it->n_finishing && i < size; i++)
    it->result[i] = (unsigned char)(it->n_broadcast++ % 251);
}

static bool finished(px_group *group) {
  pending *it = group->state;
  return it->n_finishing && it->n_finishing--;
}

static px_group group_of_two(pending *state) {
  static const px_transport transport = {gather, broadcast, .finished = finished};
  return (px_group){0, 2, &transport, state, .timeout_ms = 1, .wait_ms = 1};
}

/* The other member arrives after all, and the transport does its work. */
static void arrive_late(px_group *group) {
  const pending *it = group->state;
  cr_assert(group->broken);
  memset(it->result, 0xff, it->result_bytes);
}

Test(group, a_gather_that_was_given_up_leaves_the_callers_memory_alone) {
  pending state = {.n_finishing = 1};
  px_group group = group_of_two(&state);
  unsigned char mine = 7, all[2] = {0};
  FAILS(px_group_gather(&group, &mine, 1, all, &err), PX_TIMEOUT, "waited");
  mine = 8;
  memset(all, 0, sizeof all);
  arrive_late(&group);
  cr_assert(*state.mine == 7 && all[0] == 0 && all[1] == 0);
  free(group.unfinished);
}

Test(group, a_broadcast_that_was_given_up_leaves_the_callers_memory_alone) {
  pending state = {.n_finishing = 1};
  px_group group = group_of_two(&state);
  unsigned char byte = 0;
  FAILS(px_group_broadcast(&group, &byte, 1, 1, &err), PX_TIMEOUT, "waited");
  arrive_late(&group);
  cr_assert(byte == 0);
  free(group.unfinished);
}

Test(group, an_agreement_that_was_given_up_keeps_its_memory) {
  pending state = {0};
  px_group group = group_of_two(&state);
  FAILS(px_group_agree(&group, PX_OK, &err), PX_TIMEOUT, "waited");
  arrive_late(&group); /* AddressSanitizer sees a write to freed memory */
  cr_assert(same_bits(state.mine, &(px_status){PX_OK}, state.mine_bytes));
  free(group.unfinished);
}

Test(group, a_long_broadcast_arrives_whole) {
  enum { SIZE = 9000001 };
  pending state = {.n_finishing = 100};
  px_group group = group_of_two(&state);
  unsigned char *bytes = must_alloc(SIZE, 1);
  OK(px_group_broadcast(&group, bytes, SIZE, 1, &err));
  size_t n_right = 0;
  while (n_right < SIZE && bytes[n_right] == n_right % 251) n_right++;
  cr_assert(n_right == SIZE);
  free(bytes);
}
