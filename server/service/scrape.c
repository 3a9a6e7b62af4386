/* A job's and a table's metrics are those members of its status, labelled with its id or name. */
#include "server/service/scrape.h"

#include "actors/base/memory.h"
#include "server/service/server.h"

#include <inttypes.h>

typedef struct {
  const char *name;
  px_metric_type type;
  const char *help;
} family;

/* The label is not called "job", which Prometheus sets itself. */
static void add_jobs(const px_server_status *state, px_scrape *scrape) {
  static const family families[] = {
      {"paramux_server_job_workers", PX_METRIC_GAUGE, "Workers that the job has."},
      {"paramux_server_job_connected_workers", PX_METRIC_GAUGE, "Workers that are connected."},
      {"paramux_server_job_late_workers", PX_METRIC_GAUGE, "Workers that a step is waiting for."},
      {"paramux_server_job_waited_seconds", PX_METRIC_GAUGE, "How long that step has waited."},
      {"paramux_server_job_steps_total", PX_METRIC_COUNTER, "Steps applied."},
      {"paramux_server_job_rows", PX_METRIC_GAUGE, "Rows in the job's tables."},
      {"paramux_server_job_bytes", PX_METRIC_GAUGE, "Memory of the job's tables."},
      {"paramux_server_job_evicted_rows_total", PX_METRIC_COUNTER, "Rows evicted from them."},
      {"paramux_server_job_latency_median_seconds", PX_METRIC_GAUGE, "Of recent requests."},
      {"paramux_server_job_latency_p99_seconds", PX_METRIC_GAUGE, "Of recent requests."}};
  for (size_t i = 0; state->n_jobs && i < PX_COUNT(families); i++) {
    px_scrape_family(scrape, families[i].name, families[i].type, families[i].help);
    for (const px_job_status *job = state->jobs; job < state->jobs + state->n_jobs; job++) {
      const double values[PX_COUNT(families)] = {
          job->workers,         job->connected,    job->n_late,        (double)job->waited_ms / 1e3,
          (double)job->steps,   (double)job->rows, (double)job->bytes, (double)job->evicted,
          job->median_ms / 1e3, job->p99_ms / 1e3};
      char id[17];
      snprintf(id, sizeof id, "%016" PRIx64, job->job);
      px_scrape_sample(scrape, PX_LABELS("job_id", id), values[i]);
    }
  }
}

static void add_tables(const px_server_status *state, px_scrape *scrape) {
  static const family families[] = {
      {"paramux_server_table_steps_total", PX_METRIC_COUNTER, "Steps applied to a named table."},
      {"paramux_server_table_rows", PX_METRIC_GAUGE, "Rows in a named table."},
      {"paramux_server_table_bytes", PX_METRIC_GAUGE, "Memory of a named table."},
      {"paramux_server_table_evicted_rows_total", PX_METRIC_COUNTER, "Rows evicted from it."}};
  for (size_t i = 0; state->n_tables && i < PX_COUNT(families); i++) {
    px_scrape_family(scrape, families[i].name, families[i].type, families[i].help);
    for (const px_table_status *it = state->tables; it < state->tables + state->n_tables; it++) {
      const uint64_t values[PX_COUNT(families)] = {it->steps, it->rows, it->bytes, it->evicted};
      px_scrape_sample(scrape, PX_LABELS("table", it->name), (double)values[i]);
    }
  }
}

void px_server_scrape(void *server, px_scrape *scrape) {
  px_server_status state = {0};
  const bool answered = px_server_read_status(server, &state, &(px_error){0}) == PX_OK;
  px_scrape_gauge(scrape, "paramux_server_responsive", "1 if the server gave its status in time.",
                  answered);
  px_scrape_gauge(scrape, "paramux_server_sessions", "Clients that are connected.",
                  px_server_clients(server));
  if (answered) {
    px_scrape_counter(scrape, "paramux_server_requests_total", "Messages from clients, but pings.",
                      (double)state.requests);
    px_scrape_counter(scrape, "paramux_server_refused_total", "Messages that were refused.",
                      (double)state.refused);
    px_scrape_gauge(scrape, "paramux_server_memory_bytes", "Memory that counts toward the cap.",
                    (double)state.bytes);
    if (state.max_bytes)
      px_scrape_gauge(scrape, "paramux_server_memory_limit_bytes", "The cap of --max-memory.",
                      (double)state.max_bytes);
    px_scrape_gauge(scrape, "paramux_server_jobs", "Jobs that are running.", state.n_jobs);
    add_jobs(&state, scrape);
    add_tables(&state, scrape);
  }
  px_server_status_free(&state);
}
