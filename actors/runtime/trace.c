/* A fixed array that threads claim slots of. */
#include "actors/runtime/trace.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/base/text.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <time.h>

typedef struct {
  _Atomic(const char *) name; /* storing it publishes the rest to px_trace_write */
  const char *kind;
  int64_t start_ns, end_ns;
  uint32_t track;
} span;

struct px_trace {
  atomic_size_t n_claimed;
  span spans[PX_TRACE_SPANS];
};

px_status px_trace_new(px_trace **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  return PX_OK;
}

void px_trace_free(px_trace **trace) {
  free(*trace);
  *trace = NULL;
}

void px_trace_add(px_trace *trace, const char *name, const char *kind, uint32_t track,
                  int64_t start_ns) {
  const size_t index = atomic_fetch_add_explicit(&trace->n_claimed, 1, memory_order_relaxed);
  if (index >= PX_TRACE_SPANS) return;
  span *mine = &trace->spans[index];
  mine->kind = kind;
  mine->start_ns = start_ns;
  mine->end_ns = px_now_ns();
  mine->track = track;
  atomic_store_explicit(&mine->name, name, memory_order_release);
}

bool px_trace_is_full(const px_trace *trace) {
  return atomic_load(&trace->n_claimed) > PX_TRACE_SPANS;
}

void px_trace_write(const px_trace *trace, uint32_t process, const char *process_name, FILE *to) {
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  /* Within the day, as viewers keep microseconds in a double. */
  const int64_t shift_ns = (int64_t)wall.tv_sec % 86400 * 1000000000 + wall.tv_nsec - px_now_ns();
  fprintf(to, "{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%u,\"args\":{\"name\":", process);
  px_json_string(to, process_name);
  fprintf(to,
          "}},\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%u,\"tid\":%d,\"args\":{\"name\":"
          "\"the step waits\"}}",
          process, PX_WAIT_TRACK);
  for (const span *it = trace->spans; it < trace->spans + PX_TRACE_SPANS; it++) {
    const char *name = atomic_load_explicit(&it->name, memory_order_acquire);
    if (!name) continue;
    fputs(",\n{\"ph\":\"X\",\"name\":", to);
    px_json_string(to, name);
    fprintf(to, ",\"cat\":\"%s\",\"pid\":%u,\"tid\":%u,\"ts\":%.3f,\"dur\":%.3f}", it->kind,
            process, it->track, (double)(it->start_ns + shift_ns) / 1e3,
            (double)(it->end_ns - it->start_ns) / 1e3);
  }
}
