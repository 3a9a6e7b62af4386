/* Each worker formats its own events, and they reach the first one's file one worker at a time. */
#include "worker/train/timeline.h"

#include "actors/base/memory.h"

px_status px_timeline_start(px_timeline *timeline, px_worker *worker, px_error *err) {
  const char *path = worker->settings.trace;
  timeline->wanted = path != NULL;
  if (path && px_worker_leads(worker) && !(timeline->file = fopen(path, "we"))) {
    px_file_error("create the trace", path, err);
    return err->status = PX_INVALID;
  }
  PX_TRY(px_group_broadcast(px_worker_group(worker), &timeline->wanted, sizeof timeline->wanted, 0,
                            err));
  return timeline->wanted ? px_pool_start_trace(worker->process.pool, err) : PX_OK;
}

static px_status pass_on(px_timeline *timeline, px_worker *worker, uint32_t rank, char **events,
                         px_error *err) {
  px_group *group = px_worker_group(worker);
  size_t size = 0;
  if (rank == group->rank) {
    char name[32];
    snprintf(name, sizeof name, "worker %u", rank);
    FILE *to = open_memstream(events, &size);
    if (to) px_trace_write(px_pool_trace(worker->process.pool), rank, name, to);
    if (!to || fclose(to) != 0) return PX_OUT_OF_MEMORY(err);
  }
  PX_TRY(px_group_share(group, events, &size, rank, err));
  if (timeline->file)
    fprintf(timeline->file, "%s%.*s", rank ? ",\n" : "{\"traceEvents\":[\n", (int)size, *events);
  return PX_OK;
}

px_status px_timeline_write(px_timeline *timeline, px_worker *worker, px_error *err) {
  for (uint32_t rank = 0; timeline->wanted && rank < px_worker_group(worker)->size; rank++) {
    char *events = NULL;
    const px_status status = pass_on(timeline, worker, rank, &events, err);
    free(events);
    PX_TRY(status);
  }
  if (!timeline->file) return PX_OK;
  if (fputs("]}\n", timeline->file) < 0 || fflush(timeline->file) != 0 || ferror(timeline->file))
    return px_file_error("write", worker->settings.trace, err);
  px_log_line(&worker->log, "trace written to %s%s", worker->settings.trace,
              px_trace_is_full(px_pool_trace(worker->process.pool))
                  ? "; it was full before the run ended"
                  : "");
  return PX_OK;
}

void px_timeline_close(px_timeline *timeline) {
  if (timeline->file) fclose(timeline->file);
  timeline->file = NULL;
}

px_status px_timeline_show_split(px_worker *worker, px_time_split *split, px_error *err) {
  px_group *group = px_worker_group(worker);
  double seconds[PX_TIME_PARTS];
  px_time_split_list(split, seconds);
  PX_TRY(px_group_sum(group, seconds, PX_TIME_PARTS, err));
  *split = (px_time_split){seconds[0] / group->size, seconds[1] / group->size,
                           seconds[2] / group->size, seconds[3] / group->size};
  const double total = px_time_split_list(split, seconds);
  px_log_line(px_worker_log(worker),
              "where the steps' time went%s:", group->size > 1 ? ", on the mean worker" : "");
  for (size_t i = 0; i < PX_TIME_PARTS; i++)
    px_log_line(px_worker_log(worker), "  %-13s%9.3f s %4.0f%%", px_time_part_names[i], seconds[i],
                100 * seconds[i] / total);
  return PX_OK;
}
