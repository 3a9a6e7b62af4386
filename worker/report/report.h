/* RUN/report.html: one page with no script and no link to anything else. */
#pragma once

#include "actors/set/recorder.h"
#include "worker/checkpoint/manifest.h"
#include "worker/report/review.h"

#define PX_TRIALS_FILE "trials.tsv"

/* What a finished job has to tell. */
typedef struct {
  const px_manifest *saved;            /* the model that was kept */
  const px_metrics *eval, *validation; /* NULL if there were no such rows */
  const px_review *review;
  const px_time_split *time; /* of this process's steps */
  const char *warnings;
} px_report;

/* The curves come from the run's metrics.jsonl, so they go back past a resume. A table of trials
 * comes from its file too. */
PX_MUST_CHECK px_status px_report_write(const char *run, const px_report *report, px_error *err);
