/* Wrappers over the operating system: the clock, file descriptors, CPU features and threads. */
#pragma once

#include "actors/base/status.h"

#include <pthread.h>

/* Monotonic time. */
int64_t px_now_ns(void);
static inline int64_t px_now_ms(void) { return px_now_ns() / 1000000; }

/* Raises the soft limit on open files as far as it may. That is the program's to decide, so this is
 * for main(). */
void px_descriptors_allow_many(void);

/* Fails with PX_IO unless the process could open `count` more files now. */
PX_MUST_CHECK px_status px_descriptors_check(size_t count, px_error *err);

/* The memory that this process occupies; 0 if the system does not say. */
size_t px_resident_bytes(void);

/* The time that all threads of this process have run. */
double px_cpu_time_s(void);

/* When this process started, in Unix time; 0 if the system does not say. */
double px_start_time_s(void);

/* Whether the AVX2 builds of the kernels can run. PARAMUX_PORTABLE=1 in the environment says no. */
bool px_cpu_has_avx2(void);

/* An unpredictable number, for ids. Never an input to training. */
PX_MUST_CHECK px_status px_random_id(uint64_t *out, px_error *err);

typedef struct {
  pthread_t handle;
  bool started;
} px_thread;

/* Starts a thread with all signals blocked: they belong to the main thread. */
PX_MUST_CHECK px_status px_thread_start(px_thread *thread, const char *name, void *(*run)(void *),
                                        void *argument, px_error *err);

/* Does nothing if the thread was never started or is already joined. */
void px_thread_join(px_thread *thread);

/* A mutex and a condition variable that times out on the monotonic clock. */
typedef struct {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
} px_monitor;

void px_monitor_init(px_monitor *monitor);
void px_monitor_destroy(px_monitor *monitor);
static inline void px_lock(px_monitor *monitor) { pthread_mutex_lock(&monitor->mutex); }
static inline void px_unlock(px_monitor *monitor) { pthread_mutex_unlock(&monitor->mutex); }
static inline void px_notify(px_monitor *monitor) { pthread_cond_broadcast(&monitor->changed); }
static inline void px_wait(px_monitor *monitor) {
  pthread_cond_wait(&monitor->changed, &monitor->mutex);
}

/* As px_wait; returns false once px_now_ms() has passed the deadline. */
bool px_wait_until(px_monitor *monitor, int64_t deadline_ms);
