/* The output of paramux-server status. */
#include "server/report.h"

#include <inttypes.h>

void px_report_print(const px_server_report *report, FILE *to) {
  fprintf(to, "up %" PRIu64 " s, %u shards, %" PRIu64 " requests, %" PRIu64 " refused\n",
          report->uptime_ms / 1000, report->shards, report->requests, report->refused);
  if (!report->n_jobs)
    fputs("no jobs\n", to);
  else
    fprintf(to, "%-16s %9s %10s %6s %12s %10s\n", "job", "workers", "steps", "tables", "rows",
            "memory");
  for (uint32_t i = 0; i < report->n_jobs; i++) {
    const px_job_report *job = &report->jobs[i];
    char workers[32];
    snprintf(workers, sizeof workers, "%u/%u", job->connected, job->workers);
    fprintf(to, "%016" PRIx64 " %9s %10" PRIu64 " %6u %12" PRIu64 " %7.1f MB\n", job->job, workers,
            job->steps, job->tables, job->rows, (double)job->bytes / 1e6);
  }
}

void px_report_print_json(const px_server_report *report, FILE *to) {
  fprintf(to,
          "{\"uptime_seconds\": %.3f, \"shards\": %u, \"requests\": %" PRIu64
          ", \"refused\": %" PRIu64 ", \"jobs\": [",
          (double)report->uptime_ms / 1000, report->shards, report->requests, report->refused);
  for (uint32_t i = 0; i < report->n_jobs; i++) {
    const px_job_report *job = &report->jobs[i];
    fprintf(to,
            "%s{\"job\": \"%016" PRIx64
            "\", \"workers\": %u, \"connected\": %u, \"steps\": %" PRIu64
            ", \"tables\": %u, \"rows\": %" PRIu64 ", \"bytes\": %" PRIu64 "}",
            i ? ", " : "", job->job, job->workers, job->connected, job->steps, job->tables,
            job->rows, job->bytes);
  }
  fputs("]}\n", to);
}
