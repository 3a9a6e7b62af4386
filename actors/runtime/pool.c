/* Two run queues under one lock. Most hops skip them: a handler hands its successor to its own
 * thread. An idle thread polls before it sleeps, as a wake-up costs more than most gaps between two
 * operators or two requests. */
#include "actors/runtime/pool.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "actors/base/system.h"

#include <sched.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { MAX_HANDOVERS = 256 };

/* A thread polls for long while its work keeps coming, so that its core is not put to sleep inside
 * a step. After a lull it polls briefly, so that an idle server's ticks cost next to nothing. */
enum { BRIEF_POLL_NS = 100000, LONG_POLL_NS = 3000000, LULL_NS = 20000000 };

typedef struct {
  px_actor *first, *last;
  uint32_t count;
} run_queue;

struct px_pool {
  px_monitor monitor;
  run_queue queues[2]; /* foreground, background */
  uint32_t n_sleeping;
  uint64_t shuffle_seed, n_picks;
  /* Hints for polling threads; whatever they promise is checked again under the lock. */
  atomic_uint n_ready;
  atomic_bool stopping;
  atomic_uint n_numbered;
  _Atomic(px_trace *) trace;
  uint32_t n_threads;
  px_thread *threads;
};

static _Thread_local uint32_t thread_index;

/* While this thread is in px_actor_run_here: the actors that it has claimed and not yet run. */
static _Thread_local run_queue *own_queue;

/* Denormals slow the optimizers badly. Every thread treats them alike, so the bits of a result do
 * not depend on which one ran it. */
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 };
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 };
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { FLUSH_DENORMALS = 0 };
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
#endif

static void enqueue(run_queue *queue, px_actor *actor) {
  actor->next_ready = NULL;
  *(queue->first ? &queue->last->next_ready : &queue->first) = actor;
  queue->last = actor;
  queue->count++;
}

void px_actor_schedule(px_actor *actor) {
  if (actor && own_queue)
    enqueue(own_queue, actor);
  else
    px_actor_share(actor);
}

void px_actor_share(px_actor *actor) {
  if (!actor) return;
  px_pool *pool = actor->pool;
  px_lock(&pool->monitor);
  enqueue(&pool->queues[actor->background], actor);
  atomic_fetch_add_explicit(&pool->n_ready, 1, memory_order_relaxed);
  const bool wake = pool->n_sleeping > 0;
  px_unlock(&pool->monitor);
  if (wake) pthread_cond_signal(&pool->monitor.changed);
}

static px_actor *dequeue(px_pool *pool) {
  run_queue *queue = &pool->queues[pool->queues[0].count == 0];
  if (!queue->count) return NULL;
  px_actor *before = NULL, *actor = queue->first;
  if (pool->shuffle_seed)
    for (uint32_t skip =
             px_random_below(px_random(pool->shuffle_seed, pool->n_picks++), queue->count);
         skip; skip--)
      before = actor, actor = actor->next_ready;
  *(before ? &before->next_ready : &queue->first) = actor->next_ready;
  if (queue->last == actor) queue->last = before;
  queue->count--;
  atomic_fetch_sub_explicit(&pool->n_ready, 1, memory_order_relaxed);
  return actor;
}

static bool is_stopping(const px_pool *pool) {
  return atomic_load_explicit(&pool->stopping, memory_order_relaxed);
}

/* NULL once the pool stops. */
static px_actor *await_actor(px_pool *pool, int64_t *poll_ns) {
  int64_t sleep_at_ns = 0;
  while (!is_stopping(pool)) {
    const bool ready = atomic_load_explicit(&pool->n_ready, memory_order_relaxed) > 0;
    if (!ready && !sleep_at_ns) sleep_at_ns = px_now_ns() + *poll_ns;
    if (!ready && px_now_ns() < sleep_at_ns) {
      sched_yield(); /* the I/O threads may want this core */
      continue;
    }
    px_lock(&pool->monitor);
    px_actor *actor = dequeue(pool);
    if (!actor && !ready && !is_stopping(pool)) {
      pool->n_sleeping++;
      px_wait(&pool->monitor);
      pool->n_sleeping--;
      *poll_ns = px_now_ns() - sleep_at_ns < LULL_NS ? LONG_POLL_NS : BRIEF_POLL_NS;
      sleep_at_ns = 0;
    }
    px_unlock(&pool->monitor);
    if (actor) return actor;
  }
  return NULL;
}

/* Handles what is in the mailbox now, and returns the actor that the last handler handed over. */
static px_actor *run_actor(px_actor *actor) {
  px_actor *successor = NULL;
  for (px_message *message = px_mailbox_take(&actor->mailbox), *next; message; message = next) {
    next = message->next;
    px_actor_schedule(successor);
    successor = actor->handle(actor, message);
  }
  if (!px_mailbox_rest(&actor->mailbox)) px_actor_schedule(actor);
  return successor;
}

static void *run_thread(void *argument) {
  px_pool *pool = argument;
  thread_index = atomic_fetch_add(&pool->n_numbered, 1);
  set_float_mode(float_mode() | FLUSH_DENORMALS);
  /* Bounded, so that a chain of hand-overs cannot starve the queue. */
  const int max_handovers = pool->shuffle_seed ? 1 : MAX_HANDOVERS;
  int64_t poll_ns = BRIEF_POLL_NS;
  for (px_actor *actor; (actor = await_actor(pool, &poll_ns));) {
    for (int i = 0; actor && i < max_handovers; i++) actor = run_actor(actor);
    px_actor_schedule(actor);
  }
  return NULL;
}

void px_actor_run_here(px_actor *actor, const atomic_bool *done) {
  const uint64_t mode = float_mode();
  set_float_mode(mode | FLUSH_DENORMALS);
  run_queue queue = {0};
  own_queue = &queue;
  while (actor || queue.first) {
    if (!actor) actor = queue.first, queue.first = actor->next_ready;
    const bool stays = !atomic_load_explicit(done, memory_order_relaxed);
    actor = stays ? run_actor(actor) : (px_actor_share(actor), NULL);
  }
  own_queue = NULL;
  set_float_mode(mode);
}

px_status px_pool_new(uint32_t n_threads, uint64_t shuffle_seed, px_pool **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_pool *pool = *out;
  px_monitor_init(&pool->monitor);
  pool->shuffle_seed = shuffle_seed;
  PX_ALLOC(pool->threads, n_threads, err);
  pool->n_threads = n_threads;
  for (uint32_t i = 0; i < n_threads; i++)
    PX_TRY(px_thread_start(&pool->threads[i], "px-pool", run_thread, pool, err));
  return PX_OK;
}

void px_pool_stop(px_pool *pool) {
  if (!pool) return;
  px_lock(&pool->monitor);
  atomic_store_explicit(&pool->stopping, true, memory_order_relaxed);
  px_notify(&pool->monitor);
  px_unlock(&pool->monitor);
  for (uint32_t i = 0; i < pool->n_threads; i++) px_thread_join(&pool->threads[i]);
}

void px_pool_free(px_pool **pool) {
  if (!*pool) return;
  px_pool_stop(*pool);
  px_monitor_destroy(&(*pool)->monitor);
  free(px_pool_trace(*pool));
  free((*pool)->threads);
  free(*pool);
  *pool = NULL;
}

uint32_t px_pool_threads(const px_pool *pool) { return pool->n_threads; }

px_status px_pool_start_trace(px_pool *pool, px_error *err) {
  px_trace *trace = px_trace_new();
  if (!trace) return PX_OUT_OF_MEMORY(err);
  atomic_store_explicit(&pool->trace, trace, memory_order_release); /* pairs with px_pool_trace */
  return PX_OK;
}

px_trace *px_pool_trace(const px_pool *pool) {
  return atomic_load_explicit(&pool->trace, memory_order_acquire);
}

uint32_t px_pool_thread_index(void) { return thread_index; }
