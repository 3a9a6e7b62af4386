/* Thin wrappers over POSIX and Linux. */
#include "actors/base/system.h"

#include "actors/base/memory.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

int64_t px_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void px_descriptors_allow_many(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = PX_MAX(limit.rlim_cur, PX_MIN(limit.rlim_max, 1U << 16));
  setrlimit(RLIMIT_NOFILE, &limit);
}

px_status px_descriptors_check(size_t count, px_error *err) {
  int *opened = NULL;
  PX_ALLOC(opened, count, err);
  size_t n_opened = 0;
  while (n_opened < count && (opened[n_opened] = eventfd(0, EFD_CLOEXEC)) >= 0) n_opened++;
  const int code = errno;
  for (size_t i = 0; i < n_opened; i++) close(opened[i]);
  free(opened);
  if (n_opened == count) return PX_OK;
  struct rlimit limit = {0};
  getrlimit(RLIMIT_NOFILE, &limit);
  return PX_FAIL(err, PX_IO,
                 "%s; this process may have %llu\n  Raise the limit with ulimit -n, or with "
                 "LimitNOFILE under systemd.",
                 strerror(code), (unsigned long long)limit.rlim_cur);
}

size_t px_resident_bytes(void) {
  char line[128] = "";
  FILE *file = fopen("/proc/self/statm", "re");
  const char *pages = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
  if (file) fclose(file);
  return pages ? strtoull(pages, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

double px_cpu_time_s(void) {
  struct timespec used;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

/* The number that follows the last `mark` of a line by this many spaces, in the first such line. */
static uint64_t read_proc_number(const char *path, const char *mark, int n_spaces) {
  FILE *file = fopen(path, "re");
  char *line = NULL;
  const char *at = NULL;
  for (size_t capacity = 0; file && !at && getline(&line, &capacity, file) > 0;)
    for (const char *found = line; (found = strstr(found, mark)); found++) at = found;
  for (int i = 0; at && i < n_spaces; i++) at = strchr(at + 1, ' ');
  const uint64_t number = at ? strtoull(at, NULL, 10) : 0;
  free(line);
  if (file) fclose(file);
  return number;
}

double px_start_time_s(void) {
  const uint64_t boot_s = read_proc_number("/proc/stat", "btime", 1);
  const uint64_t ticks = read_proc_number("/proc/self/stat", ")", 20); /* field 22; 2 is (NAME) */
  return boot_s ? (double)boot_s + (double)ticks / (double)sysconf(_SC_CLK_TCK) : 0;
}

bool px_cpu_has_avx2(void) {
#ifdef __x86_64__
  const char *portable = getenv("PARAMUX_PORTABLE");
  if (portable && strcmp(portable, "1") == 0) return false;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

px_status px_random_id(uint64_t *out, px_error *err) {
  if (getentropy(out, sizeof *out) == 0) return PX_OK;
  return PX_FAIL(err, PX_IO, "cannot get random bytes: %s", strerror(errno));
}

px_status px_thread_start(px_thread *thread, const char *name, void *(*run)(void *), void *argument,
                          px_error *err) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const int code = pthread_create(&thread->handle, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (code) return PX_FAIL(err, PX_NO_MEMORY, "cannot start a thread: %s", strerror(code));
  thread->started = true;
  pthread_setname_np(thread->handle, name);
  return PX_OK;
}

void px_thread_join(px_thread *thread) {
  if (thread->started) pthread_join(thread->handle, NULL);
  thread->started = false;
}

void px_monitor_init(px_monitor *monitor) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&monitor->changed, &attributes);
  pthread_condattr_destroy(&attributes);
  pthread_mutex_init(&monitor->mutex, NULL);
}

void px_monitor_destroy(px_monitor *monitor) {
  pthread_cond_destroy(&monitor->changed);
  pthread_mutex_destroy(&monitor->mutex);
}

bool px_wait_until(px_monitor *monitor, int64_t deadline_ms) {
  const struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};
  return pthread_cond_timedwait(&monitor->changed, &monitor->mutex, &deadline) != ETIMEDOUT;
}
