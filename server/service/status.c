/* The output of paramux-server status. */
#include "server/service/status.h"

#include "actors/base/text.h"

#include <inttypes.h>

static void print_awaited(const px_job_report *job, const char *between, FILE *to) {
  for (uint32_t i = 0; i < job->n_awaited; i++)
    fprintf(to, "%s%u", i ? between : "", job->awaited[i].rank);
}

void px_report_print(const px_server_report *report, FILE *to) {
  fprintf(to, "up %" PRIu64 " s, %u shards, %" PRIu64 " requests, %" PRIu64 " refused, %.1f MB",
          report->uptime_ms / 1000, report->shards, report->requests, report->refused,
          (double)report->bytes / 1e6);
  if (report->max_bytes) fprintf(to, " of %.1f MB", (double)report->max_bytes / 1e6);
  if (!report->n_jobs)
    fputs("\nno jobs\n", to);
  else
    fprintf(to, "\n%-16s %9s %10s %6s %12s %10s %10s %9s %9s  %s\n", "job", "workers", "steps",
            "tables", "rows", "memory", "requests/s", "median", "p99", "waiting for");
  for (uint32_t i = 0; i < report->n_jobs; i++) {
    const px_job_report *job = &report->jobs[i];
    char workers[32];
    snprintf(workers, sizeof workers, "%u/%u", job->connected, job->workers);
    fprintf(to,
            "%016" PRIx64 " %9s %10" PRIu64 " %6u %12" PRIu64
            " %7.1f MB %10.0f %6.2f ms %6.2f ms  %s",
            job->job, workers, job->steps, job->tables, job->rows, (double)job->bytes / 1e6,
            job->requests_per_second, job->median_ms, job->p99_ms,
            job->n_awaited ? "worker " : "nobody");
    print_awaited(job, ",", to);
    if (job->n_late > job->n_awaited) fprintf(to, " and %u more", job->n_late - job->n_awaited);
    if (job->n_awaited) fprintf(to, " (%.1f s)", (double)job->waited_ms / 1000);
    fputc('\n', to);
  }
  if (report->n_tables)
    fprintf(to, "%-26s %10s %6s %12s %10s\n", "table", "steps", "dim", "rows", "memory");
  for (const px_table_report *it = report->tables; it < report->tables + report->n_tables; it++)
    fprintf(to, "%-26s %10" PRIu64 " %6u %12" PRIu64 " %7.1f MB\n", it->name, it->steps, it->width,
            it->rows, (double)it->bytes / 1e6);
}

void px_report_print_json(const px_server_report *report, FILE *to) {
  fprintf(to,
          "{\"uptime_seconds\": %.3f, \"shards\": %u, \"requests\": %" PRIu64
          ", \"refused\": %" PRIu64 ", \"bytes\": %" PRIu64 ", \"max_bytes\": %" PRIu64
          ", \"jobs\": [",
          (double)report->uptime_ms / 1000, report->shards, report->requests, report->refused,
          report->bytes, report->max_bytes);
  for (uint32_t i = 0; i < report->n_jobs; i++) {
    const px_job_report *job = &report->jobs[i];
    fprintf(to,
            "%s{\"job\": \"%016" PRIx64
            "\", \"workers\": %u, \"connected\": %u, \"steps\": %" PRIu64
            ", \"tables\": %u, \"rows\": %" PRIu64 ", \"bytes\": %" PRIu64
            ", \"requests_per_second\": %.1f, \"median_ms\": %.3f, \"p99_ms\": %.3f"
            ", \"waited_seconds\": %.3f, \"late\": %u, \"waiting_for\": [",
            i ? ", " : "", job->job, job->workers, job->connected, job->steps, job->tables,
            job->rows, job->bytes, job->requests_per_second, job->median_ms, job->p99_ms,
            (double)job->waited_ms / 1000, job->n_late);
    print_awaited(job, ", ", to);
    fputs("]}", to);
  }
  fputs("], \"tables\": [", to);
  for (uint32_t i = 0; i < report->n_tables; i++) {
    const px_table_report *table = &report->tables[i];
    fputs(i ? ", {\"name\": " : "{\"name\": ", to);
    px_json_string(to, table->name);
    fprintf(to,
            ", \"dim\": %u, \"steps\": %" PRIu64 ", \"rows\": %" PRIu64 ", \"bytes\": %" PRIu64 "}",
            table->width, table->steps, table->rows, table->bytes);
  }
  fputs("]}\n", to);
}
