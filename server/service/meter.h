/* A job's request rate and latency over the last few seconds. Start it zeroed. */
#pragma once

#include "comm/wire/messages.h"

enum { PX_METER_BINS = 128 };

typedef struct {
  uint32_t counts[2][PX_METER_BINS]; /* of this period and the one before, four to each doubling */
  uint32_t ticks[2];
} px_meter;

void px_meter_add(px_meter *meter, int64_t latency_ns);

/* Once every PX_TICK_MS. */
void px_meter_tick(px_meter *meter);

void px_meter_read(const px_meter *meter, px_job_status *out);
