/* The output of paramux-server status. */
#include "server/service/status.h"

#include "actors/base/json.h"

#include <inttypes.h>

void px_server_status_print(const px_server_status *state, FILE *to) {
  fprintf(to, "up %" PRIu64 " s, %u shards, %" PRIu64 " requests, %" PRIu64 " refused, %.1f MB",
          state->uptime_ms / 1000, state->shards, state->requests, state->refused,
          (double)state->bytes / 1e6);
  if (state->max_bytes) fprintf(to, " of %.1f MB", (double)state->max_bytes / 1e6);
  if (!state->n_jobs)
    fputs("\nno jobs\n", to);
  else
    fprintf(to, "\n%-16s %9s %10s %6s %12s %10s %10s %9s %9s  %s\n", "job", "workers", "steps",
            "tables", "rows", "memory", "requests/s", "median", "p99", "waiting for");
  for (uint32_t i = 0; i < state->n_jobs; i++) {
    const px_job_status *job = &state->jobs[i];
    char workers[32];
    snprintf(workers, sizeof workers, "%u/%u", job->connected, job->workers);
    fprintf(to,
            "%016" PRIx64 " %9s %10" PRIu64 " %6u %12" PRIu64
            " %7.1f MB %10.0f %6.2f ms %6.2f ms  %s",
            job->job, workers, job->steps, job->tables, job->rows, (double)job->bytes / 1e6,
            job->requests_per_second, job->median_ms, job->p99_ms,
            job->n_awaited ? "worker " : "nobody");
    for (uint32_t j = 0; j < job->n_awaited; j++)
      fprintf(to, "%s%u", j ? "," : "", job->awaited[j].rank);
    if (job->n_late > job->n_awaited) fprintf(to, " and %u more", job->n_late - job->n_awaited);
    if (job->n_awaited) fprintf(to, " (%.1f s)", (double)job->waited_ms / 1000);
    fputc('\n', to);
  }
  if (state->n_tables)
    fprintf(to, "%-26s %10s %6s %12s %10s\n", "table", "steps", "dim", "rows", "memory");
  for (const px_table_status *it = state->tables; it < state->tables + state->n_tables; it++)
    fprintf(to, "%-26s %10" PRIu64 " %6u %12" PRIu64 " %7.1f MB\n", it->name, it->steps, it->width,
            it->rows, (double)it->bytes / 1e6);
}

static void print_json_job(const px_job_status *job, px_json *json) {
  char id[17];
  snprintf(id, sizeof id, "%016" PRIx64, job->job);
  px_json_object(json, NULL);
  px_json_string(json, "job", id);
  px_json_u64(json, "workers", job->workers);
  px_json_u64(json, "connected", job->connected);
  px_json_u64(json, "steps", job->steps);
  px_json_u64(json, "tables", job->tables);
  px_json_u64(json, "rows", job->rows);
  px_json_u64(json, "bytes", job->bytes);
  px_json_u64(json, "evicted", job->evicted);
  px_json_fixed(json, "requests_per_second", job->requests_per_second, 1);
  px_json_fixed(json, "median_ms", job->median_ms, 3);
  px_json_fixed(json, "p99_ms", job->p99_ms, 3);
  px_json_fixed(json, "waited_seconds", (double)job->waited_ms / 1000, 3);
  px_json_u64(json, "late", job->n_late);
  px_json_array(json, "waiting_for");
  for (uint32_t i = 0; i < job->n_awaited; i++) px_json_u64(json, NULL, job->awaited[i].rank);
  px_json_end(json);
  px_json_end(json);
}

px_status px_server_status_print_json(const px_server_status *state, FILE *to, px_error *err) {
  px_json json;
  px_json_start(&json, to, PX_JSON_SPACED);
  px_json_object(&json, NULL);
  px_json_fixed(&json, "uptime_seconds", (double)state->uptime_ms / 1000, 3);
  px_json_u64(&json, "shards", state->shards);
  px_json_u64(&json, "requests", state->requests);
  px_json_u64(&json, "refused", state->refused);
  px_json_u64(&json, "bytes", state->bytes);
  px_json_u64(&json, "max_bytes", state->max_bytes);
  px_json_array(&json, "jobs");
  for (uint32_t i = 0; i < state->n_jobs; i++) print_json_job(&state->jobs[i], &json);
  px_json_end(&json);
  px_json_array(&json, "tables");
  for (uint32_t i = 0; i < state->n_tables; i++) {
    const px_table_status *table = &state->tables[i];
    px_json_object(&json, NULL);
    px_json_string(&json, "name", table->name);
    px_json_u64(&json, "dim", table->width);
    px_json_u64(&json, "steps", table->steps);
    px_json_u64(&json, "rows", table->rows);
    px_json_u64(&json, "bytes", table->bytes);
    px_json_u64(&json, "evicted", table->evicted);
    px_json_end(&json);
  }
  px_json_end(&json);
  px_json_end(&json);
  fputc('\n', to);
  return px_json_finish(&json, err);
}
