/* Each worker formats its own events, and they reach the first one's file one worker at a time. */
#include "worker/train/timeline.h"

#include "actors/base/file.h"
#include "actors/base/json.h"
#include "actors/base/memory.h"

px_status px_timeline_start(px_timeline *timeline, px_worker *worker, const char *path,
                            px_error *err) {
  timeline->path = path;
  timeline->wanted = path != NULL;
  if (path && px_worker_leads(worker) && !(timeline->file = fopen(path, "we"))) {
    px_file_error("create the trace", path, err);
    return err->status = PX_INVALID;
  }
  PX_TRY(px_group_broadcast(px_worker_group(worker), &timeline->wanted, sizeof timeline->wanted, 0,
                            err));
  return timeline->wanted ? px_pool_start_trace(worker->process.pool, err) : PX_OK;
}

/* Adds the events of one worker. `json` is NULL in all but the first. */
static px_status pass_on(px_worker *worker, uint32_t rank, px_json *json, char **events,
                         px_error *err) {
  px_group *group = px_worker_group(worker);
  size_t size = 0;
  if (rank == group->rank) {
    char name[32];
    snprintf(name, sizeof name, "worker %u", rank);
    FILE *to = open_memstream(events, &size);
    if (!to) return PX_OUT_OF_MEMORY(err);
    const px_status status =
        px_trace_write(px_pool_trace(worker->process.pool), rank, name, to, err);
    if (fclose(to) != 0 || status != PX_OK) return PX_OUT_OF_MEMORY(err);
  }
  PX_TRY(px_group_share(group, events, &size, rank, err));
  if (json) px_json_extend(json, (px_span){*events, size});
  return PX_OK;
}

static px_status gather_events(px_worker *worker, px_json *json, px_error *err) {
  px_status status = PX_OK;
  for (uint32_t rank = 0; status == PX_OK && rank < px_worker_group(worker)->size; rank++) {
    char *events = NULL;
    status = pass_on(worker, rank, json, &events, err);
    free(events);
  }
  return status;
}

px_status px_timeline_write(px_timeline *timeline, px_worker *worker, px_error *err) {
  if (!timeline->file) return timeline->wanted ? gather_events(worker, NULL, err) : PX_OK;
  px_json json;
  px_json_start(&json, timeline->file, PX_JSON_COMPACT);
  px_json_object(&json, NULL);
  px_json_array(&json, "traceEvents");
  const px_status gathered = gather_events(worker, &json, err);
  px_json_end(&json);
  px_json_end(&json);
  PX_TRY(px_json_finish(&json, err));
  PX_TRY(gathered);
  if (fputc('\n', timeline->file) < 0 || fflush(timeline->file) != 0 || ferror(timeline->file))
    return px_file_error("write", timeline->path, err);
  px_log_line(&worker->log, "trace written to %s%s", timeline->path,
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
  double *seconds = split->seconds;
  PX_TRY(px_group_sum(group, seconds, PX_TIME_PARTS, err));
  for (size_t i = 0; i < PX_TIME_PARTS; i++) seconds[i] /= group->size;
  const double total = px_time_split_total(split);
  px_log_line(px_worker_log(worker), "where the steps' time went%s:",
              group->size > 1 ? ", averaged over the workers" : "");
  for (size_t i = 0; i < PX_TIME_PARTS; i++)
    px_log_line(px_worker_log(worker), "  %-13s%9.3f s %4.0f%%", px_time_part_names[i], seconds[i],
                100 * seconds[i] / total);
  return PX_OK;
}
