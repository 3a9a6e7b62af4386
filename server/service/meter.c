/* Two histograms take turns, so a reading covers from one to two periods. */
#include "server/service/meter.h"

#include "actors/base/memory.h"
#include "comm/net/io.h"

#include <math.h>

enum { PERIOD_TICKS = 5000 / PX_TICK_MS, BINS_A_DOUBLING = 4 };

void px_meter_add(px_meter *meter, int64_t latency_ns) {
  const double bin = BINS_A_DOUBLING * log2(fmax((double)latency_ns / 1000, 1));
  meter->counts[0][(size_t)fmin(bin, PX_METER_BINS - 1)]++;
}

void px_meter_tick(px_meter *meter) {
  if (++meter->ticks[0] < PERIOD_TICKS) return;
  memcpy(meter->counts[1], meter->counts[0], sizeof meter->counts[0]);
  memset(meter->counts[0], 0, sizeof meter->counts[0]);
  meter->ticks[1] = meter->ticks[0];
  meter->ticks[0] = 0;
}

/* In milliseconds: the middle of the bin that holds this many of the fastest. */
static double quantile(const px_meter *meter, double count) {
  for (size_t bin = 0; count > 0 && bin < PX_METER_BINS; bin++)
    if ((count -= meter->counts[0][bin] + meter->counts[1][bin]) <= 0)
      return exp2(((double)bin + 0.5) / BINS_A_DOUBLING) / 1000;
  return 0;
}

void px_meter_read(const px_meter *meter, px_job_status *out) {
  double total = 0;
  for (size_t bin = 0; bin < PX_METER_BINS; bin++)
    total += meter->counts[0][bin] + meter->counts[1][bin];
  out->requests_per_second =
      total * 1000 / PX_TICK_MS / PX_MAX(meter->ticks[0] + meter->ticks[1], 1);
  out->median_ms = quantile(meter, total / 2);
  out->p99_ms = quantile(meter, total * 0.99);
}
