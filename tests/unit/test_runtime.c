#include "actors/base/system.h"
#include "actors/runtime/pool.h"
#include "tests/support/check.h"

SUITE(runtime);

enum { SENDERS = 4, LETTERS = 20000 };

typedef struct {
  px_message message;
  uint32_t sender, number;
} letter;

typedef struct {
  px_actor actor;
  uint32_t expected[SENDERS], n_received,
      n_out_of_order; /* not atomic: handlers must not overlap */
  px_monitor monitor;
  bool done;
} collector;

static px_actor *collect(px_actor *actor, px_message *message) {
  collector *self = PX_CONTAINER(actor, collector, actor);
  const letter *mail = PX_CONTAINER(message, letter, message);
  self->n_out_of_order += mail->number != self->expected[mail->sender]++;
  if (++self->n_received < SENDERS * LETTERS) return NULL;
  px_lock(&self->monitor);
  self->done = true;
  px_notify(&self->monitor);
  px_unlock(&self->monitor);
  return NULL;
}

typedef struct {
  px_thread thread;
  px_actor *to;
  letter letters[LETTERS];
} sender;

static void *send_all(void *argument) {
  sender *self = argument;
  for (size_t i = 0; i < LETTERS; i++) px_actor_send(self->to, &self->letters[i].message);
  return NULL;
}

Test(runtime, an_actor_gets_every_message_once_and_in_each_senders_order) {
  px_error err;
  px_pool *pool = NULL;
  OK(px_pool_new(3, 0, &pool, &err));
  collector sink = {.actor = {.pool = pool, .handle = collect}};
  px_monitor_init(&sink.monitor);
  sender *senders = must_alloc(SENDERS, sizeof *senders);
  for (uint32_t s = 0; s < SENDERS; s++) {
    senders[s].to = &sink.actor;
    for (uint32_t i = 0; i < LETTERS; i++)
      senders[s].letters[i] = (letter){.sender = s, .number = i};
    OK(px_thread_start(&senders[s].thread, "sender", send_all, &senders[s], &err));
  }
  px_lock(&sink.monitor);
  while (!sink.done) px_wait(&sink.monitor);
  px_unlock(&sink.monitor);
  for (size_t s = 0; s < SENDERS; s++) px_thread_join(&senders[s].thread);
  px_pool_free(&pool);
  cr_assert_eq(sink.n_received, SENDERS * LETTERS);
  cr_assert_eq(sink.n_out_of_order, 0);
  free(senders);
}
