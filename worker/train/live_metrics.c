/* A figure that is not known, or does not apply to the task, is left out of a scrape. */
#include "worker/train/live_metrics.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "comm/net/prometheus.h"

#include <math.h>
#include <sys/stat.h>

enum { EVAL, VALIDATION, PROGRESSIVE, N_SETS };
static const char *const set_names[N_SETS] = {"eval", "validation", "progressive"};

typedef struct {
  bool prepared, follows;
  uint64_t n_skipped, n_late_files; /* of a stream */
  uint64_t steps, planned_steps, rows_trained;
  double train_seconds;
  px_loop_record loop; /* without its pointers; `steps` is 0 before this attempt's first loop */
  uint64_t checkpoint_step;
  double checkpoint_time_s;
  px_metrics scores[N_SETS]; /* the newest of each; `rows` is 0 if there is none */
} figures;

struct px_live_metrics {
  px_scrape_server server;
  px_monitor monitor;
  figures shown; /* under the monitor */
};

enum { ROWS, LOSS, BASELINE, AUC, GROUP_AUC, CALIBRATION, ACCURACY, RMSE, NDCG, RECALL, N_SCORES };

static double label_score(const px_label_metrics *it, size_t score) {
  const bool binary = it->task == PX_BINARY;
  switch (score) {
  case ROWS: return (double)it->rows;
  case LOSS: return it->loss;
  case BASELINE: return it->baseline_loss;
  case AUC: return binary ? it->auc : NAN;
  case GROUP_AUC: return binary && it->n_groups ? it->group_auc : NAN;
  case CALIBRATION: return binary ? it->calibration : NAN;
  case ACCURACY: return it->task <= PX_MULTICLASS ? it->accuracy : NAN;
  case RMSE: return it->task == PX_REGRESSION ? it->rmse : NAN;
  default: return NAN;
  }
}

static double whole_score(const px_metrics *it, size_t score) {
  if (score == NDCG && it->task == PX_RANK) return it->ndcg;
  if (score == RECALL && it->task == PX_RETRIEVAL) return it->recall;
  const px_label_metrics whole = px_label_metrics_of(it, "");
  return label_score(&whole, score);
}

static void add_score(const figures *now, size_t score, px_scrape *scrape) {
  static const struct {
    const char *name, *help;
  } families[N_SCORES] = {
      [ROWS] = {"paramux_model_scored_rows", "Rows that the model's metrics are of."},
      [LOSS] = {"paramux_model_loss", "Mean loss."},
      [BASELINE] = {"paramux_model_baseline_loss", "Mean loss of the best constant prediction."},
      [AUC] = {"paramux_model_auc", "Area under the ROC curve."},
      [GROUP_AUC] = {"paramux_model_group_auc", "Mean AUC within groups."},
      [CALIBRATION] = {"paramux_model_calibration", "Mean prediction over the share of positives."},
      [ACCURACY] = {"paramux_model_accuracy", "Share of rows classified correctly."},
      [RMSE] = {"paramux_model_rmse", "Root mean squared error."},
      [NDCG] = {"paramux_model_ndcg", "NDCG at --top."},
      [RECALL] = {"paramux_model_recall", "Recall at --top."}};
  bool begun = false;
  for (size_t set = 0; set < N_SETS; set++) {
    const px_metrics *scores = &now->scores[set];
    for (uint32_t i = 0; scores->rows && i <= scores->n_labels; i++) {
      const px_label_metrics *label = i ? &scores->labels[i - 1] : NULL;
      const double value = label ? label_score(label, score) : whole_score(scores, score);
      if (isnan(value)) continue;
      if (!begun)
        px_scrape_family(scrape, families[score].name, PX_METRIC_GAUGE, families[score].help);
      begun = true;
      px_scrape_sample(scrape,
                       label ? PX_LABELS("set", set_names[set], "label", label->name)
                             : PX_LABELS("set", set_names[set]),
                       value);
    }
  }
}

static void add_figures(void *context, px_scrape *scrape) {
  px_live_metrics *live = context;
  px_lock(&live->monitor);
  const figures now = live->shown;
  px_unlock(&live->monitor);
  px_scrape_gauge(scrape, "paramux_train_preparing",
                  "1 while the job reads its data, loads a checkpoint or searches settings.",
                  !now.prepared);
  if (!now.prepared) return;
  px_scrape_counter(scrape, "paramux_train_steps_total", "Steps of the run.", (double)now.steps);
  px_scrape_counter(scrape, "paramux_train_rows_total", "Rows trained on, by all workers.",
                    (double)now.rows_trained);
  px_scrape_counter(scrape, "paramux_train_seconds_total", "Time spent training.",
                    now.train_seconds);
  if (now.planned_steps)
    px_scrape_gauge(scrape, "paramux_train_planned_steps", "The step at which the run ends.",
                    (double)now.planned_steps);
  if (now.follows)
    px_scrape_counter(scrape, "paramux_train_late_files_total",
                      "Files of the stream that came or changed after their turn.",
                      (double)now.n_late_files);
  if (now.follows)
    px_scrape_counter(scrape, "paramux_train_skipped_rows_total", "Bad rows of the stream.",
                      (double)now.n_skipped);
  else if (now.loop.steps)
    px_scrape_gauge(scrape, "paramux_train_epoch", "The epoch, from 1.", (double)now.loop.epoch);
  if (now.loop.steps) {
    px_scrape_gauge(scrape, "paramux_train_loss", "Mean loss of the last loop.", now.loop.loss);
    px_scrape_gauge(scrape, "paramux_train_rows_per_second", "Speed of the last loop.",
                    now.loop.rows_per_second);
    px_scrape_gauge(scrape, "paramux_train_table_rows", "Rows in the embedding tables.",
                    (double)now.loop.table_rows);
  }
  if (now.checkpoint_step) {
    px_scrape_gauge(scrape, "paramux_train_checkpoint_step", "The step of the newest checkpoint.",
                    (double)now.checkpoint_step);
    px_scrape_gauge(scrape, "paramux_train_checkpoint_timestamp_seconds",
                    "When it was written, in Unix time.", now.checkpoint_time_s);
  }
  for (size_t score = 0; score < N_SCORES; score++) add_score(&now, score, scrape);
}

px_status px_live_metrics_start(const px_training_job *job, px_live_metrics **out, px_error *err) {
  if (!px_worker_leads(job->worker)) return PX_OK;
  PX_ALLOC(*out, 1, err);
  px_monitor_init(&(*out)->monitor);
  const px_scrape_options options = {job->settings->metrics, job->settings->token_file};
  return px_scrape_server_start(&(*out)->server, options, add_figures, *out, job->log, err);
}

/* Any checkpoint but the one that the job resumed from has just been written. */
static double checkpoint_time_s(const px_training_job *job, bool resumed_from) {
  struct stat folder;
  struct timespec when;
  if (resumed_from && stat(job->checkpoint.folder.text, &folder) == 0)
    when = folder.st_mtim;
  else
    clock_gettime(CLOCK_REALTIME, &when);
  return (double)when.tv_sec + (double)when.tv_nsec * 1e-9;
}

void px_live_metrics_update(px_live_metrics *live, const px_training_job *job,
                            const px_loop_record *loop) {
  if (!live || !live->server.http) return;
  figures next = live->shown; /* no other thread writes it */
  if (job->history.newest.steps != next.checkpoint_step)
    next.checkpoint_time_s = checkpoint_time_s(job, !next.prepared);
  next.checkpoint_step = job->history.newest.steps;
  next.prepared = true;
  next.follows = job->stream;
  next.n_skipped = job->progress.stream.n_skipped;
  next.n_late_files = job->progress.stream.n_late_files;
  next.steps = job->position.step;
  next.planned_steps = job->progress.finds_length || job->stream ? 0 : job->progress.planned_steps;
  next.rows_trained = job->progress.rows_trained;
  next.train_seconds = job->progress.train_seconds;
  next.loop = (px_loop_record){loop->epoch, loop->steps, .table_rows = loop->table_rows,
                               .loss = loop->loss, .rows_per_second = loop->rows_per_second};
  const px_metrics *const scores[N_SETS] = {
      [EVAL] = loop->eval, [VALIDATION] = loop->validation, [PROGRESSIVE] = loop->progressive};
  for (size_t set = 0; set < N_SETS; set++)
    if (scores[set]) next.scores[set] = *scores[set];
  px_lock(&live->monitor);
  live->shown = next;
  px_unlock(&live->monitor);
}

void px_live_metrics_stop(px_live_metrics **live) {
  if (!*live) return;
  px_http_stop(&(*live)->server.http);
  px_monitor_destroy(&(*live)->monitor);
  free(*live);
  *live = NULL;
}
