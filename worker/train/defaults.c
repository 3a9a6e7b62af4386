/* A rate means something only beside its optimizer and accumulator. So a job that names one of them
 * gets the plain defaults for the others, and only one that names none gets the fitted ones. */
#include "worker/train/defaults.h"

#include "actors/base/memory.h"
#include "worker/data/features/id_counts.h"

#include <math.h>

enum { LARGE_DATA_ROWS = 1000000, FULL_PENALTY_ROWS = 20000, LOW_RANK = 64, TOWERS_PENALTY = 400 };

static double plain_rate(uint32_t optimizer, uint32_t model) {
  static const double rates[][2] = {/* others, lr */
                                    [PX_SGD] = {0.1, 0.1},
                                    [PX_MOMENTUM] = {0.02, 0.02},
                                    [PX_ADAGRAD] = {0.02, 0.1},
                                    [PX_ADAM] = {0.001, 0.003},
                                    [PX_FTRL] = {0.02, 0.1}};
  return rates[optimizer][model == PX_MODEL_LR];
}

/* Small data gets smaller batches and then more epochs, to reach enough steps to learn from. A warm
 * start has learnt already: that would only make it overfit, at rates that suit its old batches. */
static void settle_length(px_training_job *job, bool has_ids, bool fitted) {
  enum { MIN_BATCH = 16, STEPS_AN_EPOCH = 64, MIN_STEPS = 128, MAX_EPOCHS = 50, MOST_FOUND = 100 };
  px_settings *s = job->settings;
  const uint64_t n_rows = px_training_job_rows(job);
  const char *old_batch =
      s->init_from ? px_manifest_setting(&job->checkpoint.manifest, "batch-size") : NULL;
  if (px_options_settle(job->options, &s->batch_size)) {
    s->batch_size = !has_ids                   ? 128
                    : !fitted || job->stream   ? 256
                    : n_rows < LARGE_DATA_ROWS ? 512
                                               : 1024;
    while (s->batch_size > MIN_BATCH && n_rows / s->batch_size < STEPS_AN_EPOCH) s->batch_size /= 2;
    if (old_batch) s->batch_size = PX_MAX(s->batch_size, strtoull(old_batch, NULL, 10));
  }
  const uint64_t epoch_steps = PX_CEIL_DIV(n_rows, s->batch_size);
  if (job->stream || job->progress.finds_length)
    s->epochs = job->stream ? 1 : MOST_FOUND;
  else if (!px_options_settle(job->options, &s->epochs))
    return;
  else if (job->resumed)
    s->epochs = PX_MAX(job->checkpoint.manifest.progress.planned_steps / epoch_steps, 1);
  else if (s->init_from)
    s->epochs = 1;
  else
    for (s->epochs = has_ids ? 2 : 10;
         s->epochs < MAX_EPOCHS && s->epochs * epoch_steps < MIN_STEPS;)
      s->epochs++;
}

static void settle_real(px_options *options, double *setting, double value) {
  if (px_options_settle(options, setting)) *setting = px_two_digits(value);
}

static double clamped(double value, double least, double most) {
  return fmin(fmax(value, least), most);
}

/* Every pair of a row's ids adds noise to its score, so with more of them the rate is lower and the
 * penalty higher. Ids that recur hundreds of times have the steps to average that noise out. With
 * thousands, Adagrad carries them far at any rate, and it is the penalty that has to keep up. */
static px_status fit_embeddings(px_training_job *job, uint32_t kind, px_error *err) {
  px_options *options = job->options;
  px_settings *s = job->settings;
  px_id_counts counts;
  PX_TRY(px_ids_count(&job->data, &job->schema, px_training_job_rows(job), &counts, err));
  const double n_ids = fmax(counts.ids_a_row, 2), recurrence = clamped(counts.uses / 10, 1, 40),
               plenty = clamped(counts.uses / 500, 1, 4),
               n_rows = (double)px_training_job_rows(job),
               batch = fmin((double)s->batch_size, n_rows);
  /* In few rows a signal is weak, and the whole penalty would hold its factors at 0. */
  const double eased = fmin(sqrt(n_rows / FULL_PENALTY_ROWS), 1);
  double rate = fmin(0.17 / pow(n_ids, 0.6) * cbrt(recurrence) / sqrt(plenty), 0.25),
         penalty = fmax(pow(n_ids, 1.4) * plenty * eased, 4);
  if (kind == PX_MODEL_TWO_TOWER) /* a softmax over many items, which a few rows can win by rote */
    penalty = fmax(penalty, TOWERS_PENALTY * eased);
  if (kind == PX_MODEL_MMOE) penalty = fmax(penalty / 8, 4); /* it has no pairs to add noise */
  if (kind == PX_MODEL_LR)
    rate = 0.8 / sqrt(n_ids), penalty = fmax(n_ids * n_ids / 10, 8);
  else /* with no pairwise term, only a wide start lets ids find each other */
    settle_real(options, &s->init_std,
                kind == PX_MODEL_FM || kind == PX_MODEL_DEEPFM || kind == PX_MODEL_DIN ? 0.02
                                                                                       : 0.1);
  settle_real(options, &s->sparse_lr, rate);
  settle_real(options, &s->initial_accumulator, 0.025 / (batch * batch)); /* gradients are means */
  if (s->l1 == 0 && s->l2 == 0 && px_worker_servers_speak(job->worker, PX_LAZY_L2_WIRE_VERSION))
    settle_real(options, &s->embedding_l2, penalty);
  return PX_OK;
}

static uint32_t default_model(const px_signature *signature) {
  return signature->head.task == PX_RETRIEVAL ? PX_MODEL_TWO_TOWER
         : px_has_candidate(signature)        ? PX_MODEL_DIN
         : signature->n_fields                ? PX_MODEL_DEEPFM
                                              : PX_MODEL_MLP;
}

px_status px_defaults_settle(px_training_job *job, px_error *err) {
  px_options *options = job->options;
  px_settings *s = job->settings;
  const px_signature *signature = &job->schema.signature;
  const bool has_ids = signature->n_fields > 0;
  if (px_options_settle(options, &s->reading.task)) s->reading.task = signature->head.task;
  if (px_options_settle(options, &s->reading.format)) s->reading.format = job->schema.format;
  if (px_options_settle(options, &s->model)) s->model = px_model_names[default_model(signature)];
  const uint32_t kind = px_settings_model(s);
  if (px_options_settle(options, &s->dim)) s->dim = kind == PX_MODEL_TWO_TOWER ? 64 : 16;
  if (kind != PX_MODEL_ONNX && px_options_settle(options, &s->hidden))
    s->hidden = kind == PX_MODEL_MMOE                         ? "64,32"
                : !has_ids                                    ? "256,128"
                : px_training_job_rows(job) < LARGE_DATA_ROWS ? "128,64"
                                                              : "64,32";
  if (kind == PX_MODEL_DCN && !job->checkpoint.found && px_options_settle(options, &s->cross_rank))
    s->cross_rank =
        signature->n_fields * s->dim + signature->n_numbers > 4 * LOW_RANK ? LOW_RANK : 0;

  const bool fitted = has_ids && kind != PX_MODEL_ONNX && !px_options_given(options, &s->lr) &&
                      !px_options_given(options, &s->optimizer);
  settle_length(job, has_ids, fitted);
  if (px_options_settle(options, &s->optimizer))
    s->optimizer = has_ids && !fitted ? PX_ADAGRAD : PX_ADAM;
  settle_real(options, &s->lr,
              fitted ? 0.005 * sqrt((double)PX_MIN(s->batch_size, 512) / 512)
                     : plain_rate(s->optimizer, kind));
  if (px_options_settle(options, &s->sparse_optimizer))
    s->sparse_optimizer = fitted ? PX_ADAGRAD : s->optimizer;
  if (fitted && s->sparse_optimizer == PX_ADAGRAD && !px_options_given(options, &s->sparse_lr))
    PX_TRY(fit_embeddings(job, kind, err));
  if (px_options_settle(options, &s->sparse_lr))
    s->sparse_lr =
        s->sparse_optimizer == s->optimizer ? s->lr : plain_rate(s->sparse_optimizer, kind);
  /* The usual 0.1 is far too large for gradients that are means over a batch. */
  settle_real(options, &s->initial_accumulator, kind == PX_MODEL_LR ? 1e-3 : 1e-5);
  return PX_OK;
}

double px_two_digits(double value) {
  char text[PX_NUMBER_TEXT_BYTES];
  snprintf(text, sizeof text, "%.2g", value);
  return strtod(text, NULL);
}
