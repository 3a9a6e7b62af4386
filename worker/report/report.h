/* RUN/report.html: one page with no script and no link to anything else. */
#pragma once

#include "actors/set/recorder.h"
#include "worker/checkpoint/manifest.h"

/* `saved` is the model that was kept, and `eval` is NULL if there was none. `time` is that of this
 * process's steps. The curves come from the run's metrics.jsonl, so they go back past a resume. */
PX_MUST_CHECK px_status px_report_write(const char *run, const px_manifest *saved,
                                        const px_metrics *eval, const px_time_split *time,
                                        const char *warnings, px_error *err);
