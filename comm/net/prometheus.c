/* Version 0.0.4 of the format. Only the programs use this, so the locale is C. */
#include "comm/net/prometheus.h"

#include "actors/base/system.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void px_scrape_start(px_scrape *scrape) {
  *scrape = (px_scrape){0};
  scrape->stream = open_memstream(&scrape->text, &scrape->size);
}

void px_scrape_family(px_scrape *scrape, const char *name, px_metric_type type, const char *help) {
  static const char *const types[] = {"counter", "gauge", "histogram"};
  scrape->family = name;
  if (scrape->stream)
    fprintf(scrape->stream, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, types[type]);
}

enum { NUMBER_BYTES = 32 };

/* With 15 digits if they read back the same, so that a bound of 0.1 is written so. */
static const char *format_number(double value, char text[NUMBER_BYTES]) {
  if (!isfinite(value)) return isnan(value) ? "NaN" : value > 0 ? "+Inf" : "-Inf";
  snprintf(text, NUMBER_BYTES, "%.15g", value);
  if (strtod(text, NULL) != value) snprintf(text, NUMBER_BYTES, "%.17g", value);
  return text;
}

/* Prometheus refuses a whole scrape for one byte that is not UTF-8, so that becomes U+FFFD. */
static void write_label(FILE *to, char before, const char *name, const char *value) {
  fprintf(to, "%c%s=\"", before, name);
  while (*value) {
    const size_t size = px_utf8_size(value);
    if (!size)
      fputs("\xef\xbf\xbd", to);
    else if (strchr("\\\"\n", *value))
      fprintf(to, "\\%c", *value == '\n' ? 'n' : *value);
    else
      fwrite(value, 1, size, to);
    value += size ? size : 1;
  }
  fputc('"', to);
}

/* `bound` is that of a histogram's bucket, or NULL. */
static void write_sample(px_scrape *scrape, const char *suffix, const char *const *labels,
                         const char *bound, double value) {
  FILE *to = scrape->stream;
  if (!to) return;
  fprintf(to, "%s%s", scrape->family, suffix);
  size_t i = 0;
  for (; labels && labels[i]; i += 2) write_label(to, i ? ',' : '{', labels[i], labels[i + 1]);
  if (bound) write_label(to, i ? ',' : '{', "le", bound);
  fprintf(to, "%s %s\n", i || bound ? "}" : "", format_number(value, (char[NUMBER_BYTES]){0}));
}

void px_scrape_sample(px_scrape *scrape, const char *const *labels, double value) {
  write_sample(scrape, "", labels, NULL, value);
}

void px_scrape_counter(px_scrape *scrape, const char *name, const char *help, double value) {
  px_scrape_family(scrape, name, PX_METRIC_COUNTER, help);
  px_scrape_sample(scrape, NULL, value);
}

void px_scrape_gauge(px_scrape *scrape, const char *name, const char *help, double value) {
  px_scrape_family(scrape, name, PX_METRIC_GAUGE, help);
  px_scrape_sample(scrape, NULL, value);
}

void px_histogram_init(px_histogram *histogram, const double *bounds, size_t n_bounds) {
  assert(n_bounds <= PX_HISTOGRAM_MAX_BOUNDS);
  *histogram = (px_histogram){.bounds = bounds, .n_bounds = n_bounds};
}

void px_histogram_observe(px_histogram *histogram, double value) {
  size_t bucket = 0;
  while (bucket < histogram->n_bounds && value > histogram->bounds[bucket]) bucket++;
  atomic_fetch_add_explicit(&histogram->counts[bucket], 1, memory_order_relaxed);
  double sum = histogram->sum;
  while (!atomic_compare_exchange_weak(&histogram->sum, &sum, sum + value)) {
  }
}

void px_scrape_histogram(px_scrape *scrape, const char *const *labels,
                         const px_histogram *histogram) {
  uint64_t count = 0;
  for (size_t i = 0; i <= histogram->n_bounds; i++) {
    const double bound = i < histogram->n_bounds ? histogram->bounds[i] : (double)INFINITY;
    count += histogram->counts[i];
    write_sample(scrape, "_bucket", labels, format_number(bound, (char[NUMBER_BYTES]){0}),
                 (double)count);
  }
  write_sample(scrape, "_sum", labels, NULL, histogram->sum);
  write_sample(scrape, "_count", labels, NULL, (double)count);
}

void px_scrape_finish(px_scrape *scrape, px_http_reply *reply) {
  px_scrape_gauge(scrape, "process_resident_memory_bytes", "Resident memory size in bytes.",
                  (double)px_resident_bytes());
  px_scrape_counter(scrape, "process_cpu_seconds_total",
                    "Total user and system CPU time spent in seconds.", px_cpu_time_s());
  px_scrape_gauge(scrape, "process_start_time_seconds",
                  "Start time of the process since the Unix epoch in seconds.", px_start_time_s());
  bool whole = scrape->stream && !ferror(scrape->stream);
  if (scrape->stream && fclose(scrape->stream) != 0) whole = false;
  *reply = (px_http_reply){.status = 200,
                           .content_type = "text/plain; version=0.0.4; charset=utf-8",
                           .body = scrape->text,
                           .size = scrape->size};
  if (!whole) px_http_refuse(reply, 503, "out of memory");
}

static void answer_scrape(void *context, const px_http_request *request, px_http_reply *reply) {
  const px_scrape_server *server = context;
  if (strcmp(request->path, "/metrics") != 0) {
    px_http_refuse(reply, 404, "only /metrics is served here");
  } else if (strcmp(request->method, "GET") != 0 && strcmp(request->method, "HEAD") != 0) {
    px_http_refuse(reply, 405, "/metrics takes GET");
    reply->header_name = "Allow";
    px_text_copy(reply->header_value, sizeof reply->header_value, px_span_of("GET, HEAD"));
  } else {
    px_scrape scrape;
    px_scrape_start(&scrape);
    server->source(server->context, &scrape);
    px_scrape_finish(&scrape, reply);
  }
}

px_status px_scrape_server_start(px_scrape_server *server, px_scrape_options options,
                                 px_scrape_source *source, void *context, px_log *log,
                                 px_error *err) {
  *server = (px_scrape_server){.source = source, .context = context};
  if (!options.listen)
    return options.token_file ? PX_FAIL(err, PX_INVALID, "--token-file needs --metrics") : PX_OK;
  const px_http_options limited = {.listen = options.listen,
                                   .token_file = options.token_file,
                                   .max_connections = 16,
                                   .idle_timeout_s = 10};
  const px_http_handler handler = {.handle = answer_scrape, .context = server};
  if (px_http_start(&limited, handler, &server->http, err) != PX_OK)
    return px_error_prefix(err, "--metrics: ");
  px_log_line(log, "metrics at %s/metrics", px_http_url(server->http));
  return PX_OK;
}
