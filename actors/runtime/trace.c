/* A fixed array that threads claim slots of. */
#include "actors/runtime/trace.h"

#include "actors/base/json.h"
#include "actors/base/system.h"

#include <stdatomic.h>
#include <stdlib.h>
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

px_trace *px_trace_new(void) { return calloc(1, sizeof(px_trace)); }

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

static void begin_event(px_json *json, const char *phase, const char *name, uint32_t process) {
  px_json_record(json);
  px_json_string(json, "ph", phase);
  px_json_string(json, "name", name);
  px_json_u64(json, "pid", process);
}

static void end_naming_event(px_json *json, const char *name) {
  px_json_object(json, "args");
  px_json_string(json, "name", name);
  px_json_end(json);
  px_json_end(json);
}

px_status px_trace_write(const px_trace *trace, uint32_t process, const char *process_name,
                         FILE *to, px_error *err) {
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  /* Within the day, as viewers keep microseconds in a double. */
  const int64_t shift_ns = (int64_t)wall.tv_sec % 86400 * 1000000000 + wall.tv_nsec - px_now_ns();
  px_json json;
  px_json_start(&json, to, PX_JSON_COMPACT);
  px_json_array(&json, NULL);
  begin_event(&json, "M", "process_name", process);
  end_naming_event(&json, process_name);
  begin_event(&json, "M", "thread_name", process);
  px_json_u64(&json, "tid", PX_WAIT_TRACK);
  end_naming_event(&json, "the step waits");
  for (const span *it = trace->spans; it < trace->spans + PX_TRACE_SPANS; it++) {
    const char *name = atomic_load_explicit(&it->name, memory_order_acquire);
    if (!name) continue;
    begin_event(&json, "X", name, process);
    px_json_string(&json, "cat", it->kind);
    px_json_u64(&json, "tid", it->track);
    px_json_fixed(&json, "ts", (double)(it->start_ns + shift_ns) / 1e3, 3);
    px_json_fixed(&json, "dur", (double)(it->end_ns - it->start_ns) / 1e3, 3);
    px_json_end(&json);
  }
  px_json_end(&json);
  return px_json_finish(&json, err);
}
