/* Every decision follows from losses that all workers have summed alike, so a resumed job takes the
 * same ones. */
#include "worker/train/length.h"

#include "actors/base/memory.h"
#include "worker/data/feed/selection.h"

#include <math.h>

enum { FEWEST_ROWS = 1000, VALIDATION_ROWS = 30000, RARE_ROWS = 300, FEWEST_RARE_ROWS = 10 };
enum { FEWEST_STEPS_A_CHECK = 50, MOST_CUTS = 3, MOST_WORSE = 2 };

static const double least_gain = 1e-3, largest_share = 0.15, clear_loss = 1e-2;

/* About how many training rows the rarer of two classes has, or in ranking have a gain. */
static double rare_rows(const px_training_job *job) {
  const px_head *head = &job->schema.signature.head;
  if (head->task == PX_RANK) return (double)job->data.n_rows * fmin(head->label_mean, 1);
  const bool may_be_rare = head->task == PX_BINARY && !job->data.selection.dropped;
  return (double)job->data.n_rows *
         (may_be_rare ? fmin(head->label_mean, 1 - head->label_mean) : 1);
}

static bool is_open(const px_training_job *job) {
  const px_settings *settings = job->settings;
  return !px_options_given(job->options, &settings->epochs) && !settings->decay && !job->stream &&
         (settings->patience ||
          (job->data.n_rows >= FEWEST_ROWS && rare_rows(job) * largest_share >= FEWEST_RARE_ROWS));
}

/* A rare class needs more rows than the share, for enough of its own. */
static uint64_t validation_below(const px_training_job *job, double share) {
  return (uint64_t)(0x1p64 * fmax(fmin(VALIDATION_ROWS / (double)job->data.n_rows, share),
                                  fmin(RARE_ROWS / rare_rows(job), largest_share)));
}

px_status px_length_prepare(px_training_job *job, double share, px_error *err) {
  const px_settings *settings = job->settings;
  const px_manifest *saved = &job->checkpoint.manifest;
  uint64_t *below = &job->data_record.validation_below;
  job->progress.finds_length = job->resumed ? saved->progress.finds_length &&
                                                  !px_options_given(job->options, &settings->epochs)
                                            : is_open(job);
  if (job->resumed)
    *below = saved->data.validation_below;
  else if (share > 0)
    *below = validation_below(job, share);
  else if (job->progress.finds_length && !settings->patience)
    *below = validation_below(job, fmin(fmax(2000 / (double)job->data.n_rows, 0.03), 0.1));
  return *below ? px_dataset_take_validation(&job->data, *below, &job->validation_data, err)
                : PX_OK;
}

px_status px_length_undo(px_training_job *job, px_error *err) {
  if (!job->data_record.validation_below) return PX_OK;
  px_dataset_close(&job->validation_data);
  job->data_record.validation_below = job->data.selection.validation_below = 0;
  return px_dataset_number_rows(&job->data, err);
}

uint64_t px_length_check_steps(const px_training_job *job, const px_order *order) {
  return PX_ROUND_UP(job->settings->init_from ? 1U : FEWEST_STEPS_A_CHECK, px_order_steps(order));
}

uint64_t px_length_next_check(const px_training_job *job, uint64_t step) {
  const uint64_t period = px_length_check_steps(job, &job->training.order);
  return PX_MIN(step - step % period + period, job->progress.planned_steps);
}

bool px_length_steer(px_training_job *job, const px_metrics *metrics) {
  px_progress *progress = &job->progress;
  px_best *best = &progress->best;
  /* A loss that falls towards 0 would gain the same share of itself for ever. */
  const double scale = fmax(fabs(best->eval.loss), metrics->baseline_loss / 10);
  const bool is_best = !best->steps || metrics->loss < best->eval.loss,
             gains = !best->steps || best->eval.loss - metrics->loss > least_gain * scale;
  /* On so many rows that is no chance, and another epoch would be costly. */
  const bool overfits = !is_best && metrics->rows >= VALIDATION_ROWS * 2 / 3 &&
                        metrics->loss - best->eval.loss > clear_loss * scale;
  if (is_best)
    *best = (px_best){job->position.step, 0, *metrics};
  else
    best->n_worse++;
  if (progress->finds_length && !gains && progress->n_cuts <= MOST_CUTS) progress->n_cuts++;
  job->params.optimizer.schedule.n_cuts = progress->n_cuts;
  progress->finished |= job->settings->patience ? best->n_worse >= job->settings->patience
                                                : best->n_worse >= MOST_WORSE || overfits ||
                                                      progress->n_cuts > MOST_CUTS;
  return is_best;
}
