/* Writes metrics in Prometheus's text format, as the reply to a scrape.
 *
 * A family is a name with a type and a help text. Its samples follow it directly, and differ in
 * their labels. No function returns a status: a lack of memory makes the reply a 503. */
#pragma once

#include "actors/base/log.h"
#include "comm/net/http.h"

#include <stdatomic.h>

typedef struct {
  FILE *stream;
  char *text;
  size_t size;
  const char *family;
} px_scrape;

/* The writer must not move until it is finished. */
void px_scrape_start(px_scrape *scrape);

/* Adds the standard process_* metrics, and fills a zeroed reply. */
void px_scrape_finish(px_scrape *scrape, px_http_reply *reply);

typedef enum { PX_METRIC_COUNTER, PX_METRIC_GAUGE, PX_METRIC_HISTOGRAM } px_metric_type;

/* A counter's name ends in _total. `help` is one line, with no backslash. */
void px_scrape_family(px_scrape *scrape, const char *name, px_metric_type type, const char *help);

/* Names and values in turn. A value may hold any bytes. NULL stands for no labels. */
#define PX_LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

void px_scrape_sample(px_scrape *scrape, const char *const *labels, double value);

/* A family of one sample. */
void px_scrape_counter(px_scrape *scrape, const char *name, const char *help, double value);
void px_scrape_gauge(px_scrape *scrape, const char *name, const char *help, double value);

enum { PX_HISTOGRAM_MAX_BOUNDS = 23 };

/* Any thread may observe while another one writes it out. No counter orders any other memory, so a
 * scrape's sum may be a few observations ahead of its counts, or behind them. */
typedef struct {
  const double *bounds; /* ascending, without infinity */
  size_t n_bounds;
  _Atomic uint64_t counts[PX_HISTOGRAM_MAX_BOUNDS + 1];
  _Atomic double sum;
} px_histogram;

/* `bounds` must outlive it. */
void px_histogram_init(px_histogram *histogram, const double *bounds, size_t n_bounds);

/* Takes no lock. */
void px_histogram_observe(px_histogram *histogram, double value);

/* The samples of one histogram, in a family of that type. */
void px_scrape_histogram(px_scrape *scrape, const char *const *labels,
                         const px_histogram *histogram);

/* Adds a program's own metrics to a scrape. Called on any thread, and on several at once. */
typedef void px_scrape_source(void *context, px_scrape *scrape);

/* A server of GET /metrics alone. It must not move while it runs. */
typedef struct {
  px_scrape_source *source;
  void *context;
  px_http *http; /* for px_http_url and px_http_stop */
} px_scrape_server;

/* The values of --metrics and --token-file. */
typedef struct {
  const char *listen, *token_file;
} px_scrape_options;

#define PX_METRICS_HELP                                                                            \
  "Serve Prometheus metrics at http://HOST:PORT/metrics. Port 0 picks a free one."
#define PX_TOKEN_FILE_HELP                                                                         \
  "The bearer token that HTTP clients must send. Any address but loopback needs one."

/* Logs its URL. Without an address it starts nothing, and only refuses a token file. */
PX_MUST_CHECK px_status px_scrape_server_start(px_scrape_server *server, px_scrape_options options,
                                               px_scrape_source *source, void *context, px_log *log,
                                               px_error *err);
