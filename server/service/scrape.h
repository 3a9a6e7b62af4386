/* A server's status as Prometheus metrics, for --metrics. docs/monitoring.md lists them. */
#pragma once

#include "comm/net/prometheus.h"

/* A px_scrape_source whose context is a px_server. */
void px_server_scrape(void *server, px_scrape *scrape);
