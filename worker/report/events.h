/* A run's curves as a file of TensorBoard events. It follows metrics.jsonl, and is made anew from
 * that by each attempt, so it needs no care of its own after a crash. */
#pragma once

#include "actors/base/file.h"

#define PX_EVENTS_FILE "events.out.tfevents.paramux"

/* Start it zeroed. */
typedef struct {
  px_path path;
  FILE *file, *metrics;
  double start_time; /* since 1970; an event is its `train_seconds` later */
} px_events;

/* Adds the lines that the run's metrics have gained. The last of them has these `train_seconds`. */
PX_MUST_CHECK px_status px_events_catch_up(px_events *self, const char *run, double train_seconds,
                                           px_error *err);
void px_events_close(px_events *self);
