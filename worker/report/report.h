/* RUN/report.html: one page with no script and no link to anything else. */
#pragma once

#include "actors/set/recorder.h"
#include "worker/checkpoint/manifest.h"

typedef struct {
  const px_manifest *saved; /* the model that was kept */
  const px_metrics *eval;   /* NULL if there was none */
  px_time_split time;       /* of the last attempt; zero if that trained nothing */
} px_report;

/* The curves come from the run's metrics.jsonl, so they cover every attempt. */
PX_MUST_CHECK px_status px_report_write(const px_report *report, const char *run, px_error *err);
