/* The summary comes last, so a run that has one has everything. */
#include "worker/train/summary.h"

#include "worker/report/report.h"

#include <inttypes.h>

px_status px_summary_write(px_training_job *job, const px_manifest *saved, const px_metrics *eval,
                           px_error *err) {
  const char *run = job->folder.path.text;
  const px_progress totals = {.steps = saved->steps,
                              .rows_trained = saved->rows_trained,
                              .table_rows = px_manifest_id_rows(saved),
                              .train_seconds = saved->train_seconds,
                              .eval = eval};
  const uint64_t n_skipped =
      job->data.selection.n_bad +
      (job->eval_data.selection.takes_held ? 0 : job->eval_data.selection.n_bad);
  PX_TRY(px_report_write(&(px_report){&job->manifest, saved, eval, job->training.time_split}, run,
                         err));
  PX_TRY(px_run_folder_summarise(&job->folder, &totals, saved->digest, n_skipped, err));
  printf("trained on %" PRIu64 " rows in %.2f s (%.0f rows/s)\n", totals.rows_trained,
         totals.train_seconds, (double)totals.rows_trained / totals.train_seconds);
  px_error text;
  if (eval) px_metrics_describe(eval, &text), printf("eval: %s\n", text.text);
  printf("saved in %s: %" PRIu64 " id rows, digest %s\n", run, totals.table_rows, saved->digest);
  fflush(stdout);
  return PX_OK;
}
