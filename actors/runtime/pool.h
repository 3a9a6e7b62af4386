/* The fixed thread pool that runs every actor of a process.
 *
 * An actor handles one message at a time, is on the run queue at most once, and never blocks.
 * Actors and their messages must outlive the pool's threads: stop the pool, then free them. */
#pragma once

#include "actors/base/status.h"
#include "actors/runtime/mailbox.h"
#include "actors/runtime/trace.h"

typedef struct px_pool px_pool;
typedef struct px_actor px_actor;

/* May return an actor claimed by px_actor_deliver, which then runs next on the same thread. */
typedef px_actor *px_handler(px_actor *actor, px_message *message);

struct px_actor {
  px_pool *pool;
  px_handler *handle;
  bool background; /* runs only when no other actor is ready */
  px_mailbox mailbox;
  px_actor *next_ready;
};

/* A `shuffle_seed` other than 0 runs ready actors in a random order, for tests. With one thread the
 * same seed replays the same schedule. */
PX_MUST_CHECK px_status px_pool_new(uint32_t n_threads, uint64_t shuffle_seed, px_pool **out,
                                    px_error *err);

/* Waits for the handlers that are running and starts no more. Later sends are harmless. */
void px_pool_stop(px_pool *pool);
void px_pool_free(px_pool **pool);

uint32_t px_pool_threads(const px_pool *pool);

/* From now on, actors on this pool note their work in a trace that the pool owns. */
PX_MUST_CHECK px_status px_pool_start_trace(px_pool *pool, px_error *err);

/* NULL unless one was started. */
px_trace *px_pool_trace(const px_pool *pool);

/* The calling thread's number in its pool, from 0. Only for handlers. */
uint32_t px_pool_thread_index(void);

/* Puts a claimed actor on the run queue. Accepts NULL. */
void px_actor_schedule(px_actor *actor);

/* Runs a claimed actor on the calling thread, which is not the pool's, and then those that it
 * schedules, since waking a thread costs more than scoring a row. It returns when none is left, and
 * leaves any to the pool once `done` is set. */
void px_actor_run_here(px_actor *actor, const atomic_bool *done);

/* As px_actor_schedule, for work that another thread should take even during px_actor_run_here. */
void px_actor_share(px_actor *actor);

/* Returns the actor if it was idle: the caller has then claimed it, and must schedule it or return
 * it from a handler. Otherwise NULL. */
PX_MUST_CHECK static inline px_actor *px_actor_deliver(px_actor *actor, px_message *message) {
  return px_mailbox_put(&actor->mailbox, message) ? actor : NULL;
}

/* From any thread. */
static inline void px_actor_send(px_actor *actor, px_message *message) {
  px_actor_schedule(px_actor_deliver(actor, message));
}
