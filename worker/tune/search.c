/* The first trial has the defaults. Then come brackets of successive halving: nine candidates near
 * the best so far train briefly, the best three of them for longer, and the best one to its end.
 * Every worker draws the same candidates, runs its share, and hears the others' results. So with
 * no --budget, the winner does not depend on their number. */
#include "worker/tune/search.h"

#include "actors/base/memory.h"
#include "worker/data/features/parsed.h"
#include "worker/data/feed/selection.h"
#include "worker/train/defaults.h"
#include "worker/train/interrupt.h"
#include "worker/train/length.h"
#include "worker/train/saved_settings.h"
#include "worker/train/train.h"
#include "worker/tune/journal.h"

#include <inttypes.h>
#include <math.h>

enum { BRACKET = 9, KEPT_ONE_IN = 3, DEFAULT_TRIALS = 28, PARSED_BYTES = 2000000000 };

typedef struct {
  px_training_job *job;
  px_space space;
  px_journal journal;
  px_parsed parsed, parsed_eval;
  px_trial best;       /* among whole trials */
  uint64_t whole_rows; /* that the defaults trained on */
  uint64_t n_drawn;
  int64_t start_ms;
  bool is_over, stopping; /* as the workers agreed */
} searcher;

static double elapsed_s(const searcher *self) {
  return (double)(px_now_ms() - self->start_ms) / 1000;
}

/* It leaves the time to train the winner. */
static int64_t deadline_ms(const searcher *self) {
  const double budget_s = self->job->settings->budget_seconds;
  return budget_s > 0
             ? self->start_ms + (int64_t)(1000 * fmin(budget_s - 1.3 * self->best.seconds, 1e12))
             : INT64_MAX;
}

static px_status record(searcher *self, const px_trial *trial, px_error *err) {
  px_error flags;
  px_candidate_describe(&trial->candidate, &flags);
  px_log_line(self->job->log, "trial %" PRIu64 ", %s: loss %.5g in %.1f s; %s", trial->number,
              trial->short_rows ? "short" : "whole", trial->loss, trial->seconds, flags.text);
  self->job->folder.has_results = true;
  return px_worker_leads(self->job->worker)
             ? px_journal_add(&self->journal, trial, elapsed_s(self), err)
             : PX_OK;
}

/* Each worker runs one of these, if there are enough. */
static px_status run_round(searcher *self, px_trial **trials, uint32_t count, px_error *err) {
  px_group *group = self->job->group;
  if (group->rank < count)
    PX_TRY(px_trial_run(trials[group->rank], self->job, deadline_ms(self), err));
  PX_TRY(px_group_done(group, err));
  double n_interrupted = px_interrupted() != 0;
  PX_TRY(px_group_sum(group, &n_interrupted, 1, err));
  self->is_over = self->stopping = n_interrupted > 0;
  for (uint32_t i = 0; i < count; i++) {
    PX_TRY(px_group_broadcast(group, trials[i], sizeof(px_trial), i, err));
    self->is_over |= !trials[i]->is_done;
    if (trials[i]->is_done) PX_TRY(record(self, trials[i], err));
  }
  return PX_OK;
}

static int by_rising_loss(const void *a, const void *b) {
  const px_trial *x = a, *y = b;
  return x->loss != y->loss ? (x->loss < y->loss ? -1 : 1) : x->number < y->number ? -1 : 1;
}

/* Runs the trials for this length, and sorts them. */
static px_status run_rung(searcher *self, px_trial *trials, size_t count, uint64_t short_rows,
                          px_error *err) {
  px_group *group = self->job->group;
  for (px_trial *it = trials; it < trials + count; it++) {
    *it = (px_trial){it->number, it->candidate, short_rows, .loss = INFINITY};
    px_journal_look_up(&self->journal, it);
  }
  PX_TRY(px_group_broadcast(group, trials, count * sizeof *trials, 0, err));
  px_trial *due[BRACKET];
  for (uint32_t i = 0, n_due = 0; i < count && !self->is_over; i++) {
    if (!trials[i].is_done) due[n_due++] = &trials[i];
    if (!n_due || (n_due < group->size && i + 1 < count)) continue;
    PX_TRY(run_round(self, due, n_due, err));
    n_due = 0;
  }
  qsort(trials, count, sizeof *trials, by_rising_loss);
  if (!short_rows && trials->is_done && trials->loss < self->best.loss) self->best = *trials;
  return PX_OK;
}

/* Once its length is known, a candidate may do better with rates that fall steadily. It then also
 * needs no validation rows. */
static px_status run_whole(searcher *self, px_trial trial, px_error *err) {
  PX_TRY(run_rung(self, &trial, 1, 0, err));
  if (!self->whole_rows) self->whole_rows = PX_MAX(trial.rows_trained, self->job->data.n_rows);
  const bool is_close =
      trial.is_done && trial.loss < self->best.loss + 0.01 * fabs(self->best.loss);
  return is_close && px_space_fix_length(&self->space, &trial.candidate, trial.best_epoch)
             ? run_rung(self, &trial, 1, 0, err)
             : PX_OK;
}

static px_status run_bracket(searcher *self, size_t count, px_error *err) {
  const px_settings *settings = self->job->settings;
  px_trial trials[BRACKET];
  for (size_t i = 0; i < count; i++) {
    trials[i].number = ++self->n_drawn;
    trials[i].candidate = px_space_draw(&self->space, &self->best.candidate, settings,
                                        px_random(settings->seed, self->n_drawn));
  }
  for (; count > 1; count = PX_CEIL_DIV(count, KEPT_ONE_IN))
    PX_TRY(run_rung(self, trials, count,
                    PX_CEIL_DIV(self->whole_rows, count > KEPT_ONE_IN ? 8U : 3U), err));
  return run_whole(self, *trials, err);
}

/* Of all that decides a trial's loss, but for its candidate. */
static px_status hash_job(const px_training_job *job, uint64_t *hash, px_error *err) {
  px_saved_setting settings[PX_MAX_OPTIONS];
  uint32_t count = 0;
  PX_TRY(px_settings_record(job->options, &job->checkpoint, false, settings, &count, err));
  const uint64_t rest[] = {job->data.fingerprint, job->eval_data.fingerprint,
                           job->import.hash + job->pretrained.fingerprint, job->settings->epochs,
                           job->data.n_rows};
  *hash = px_hash_bytes(rest, sizeof rest, 0);
  for (const px_saved_setting *it = settings; it < settings + count; it++)
    *hash = px_hash_bytes(it->value, strlen(it->value),
                          px_hash_bytes(it->name, strlen(it->name), *hash));
  return PX_OK;
}

/* With no held-out rows to judge by, the validation rows do that too, and so are more. Until there
 * is a winner, the run's job file is that of the search. */
static px_status prepare(searcher *self, px_error *err) {
  px_training_job *job = self->job;
  px_group *group = job->group;
  PX_TRY(px_space_open(&self->space, job->options, err));
  PX_TRY(px_group_agree(group, PX_OK, err));
  job->options->omits_defaults = true;
  if (px_worker_leads(job->worker))
    PX_TRY(px_run_folder_open(&job->folder, job->options, 0, false, err));
  PX_TRY(px_parsed_attach(&self->parsed, &job->data, &job->schema, PARSED_BYTES, group, err));
  PX_TRY(px_parsed_attach(&self->parsed_eval, &job->eval_data, &job->schema, PARSED_BYTES / 4,
                          group, err));
  PX_TRY(px_group_done(group, err));
  PX_TRY(px_length_prepare(job, job->eval_data.n_rows ? 0 : 0.2, err));
  if (!job->data.n_rows || !(job->eval_data.n_rows + job->validation_data.n_rows))
    return PX_FAIL(err, PX_INVALID, "there are too few rows to compare settings on");
  PX_TRY(px_defaults_settle(job, err));
  return px_space_settle(&self->space, job, &self->best.candidate, err);
}

static px_status open_journal(searcher *self, px_error *err) {
  px_training_job *job = self->job;
  px_group *group = job->group;
  uint64_t hash = 0;
  PX_TRY(hash_job(job, &hash, err));
  if (px_worker_leads(job->worker))
    PX_TRY(
        px_journal_open(&self->journal, job->folder.work.text, hash, job->settings->resume, err));
  PX_TRY(px_group_broadcast(group, &self->journal.elapsed_s, sizeof(double), 0, err));
  self->start_ms -= (int64_t)(1000 * self->journal.elapsed_s);
  if (self->journal.count)
    px_log_line(job->log, "resuming the search after %zu trials", self->journal.count);
  px_log_line(job->log, "comparing settings on %" PRIu64 " %s rows",
              job->eval_data.n_rows ? job->eval_data.n_rows : job->validation_data.n_rows,
              job->eval_data.n_rows ? "held-out" : "of the training");
  return PX_OK;
}

static px_status run(searcher *self, px_error *err) {
  px_training_job *job = self->job;
  const px_settings *settings = job->settings;
  const uint64_t n_trials = settings->trials   ? settings->trials
                            : settings->budget ? UINT64_MAX
                                               : DEFAULT_TRIALS;
  PX_TRY(prepare(self, err));
  if (!self->space.has_choices) /* the job file of a winner is resumed as it is */
    return settings->resume ? PX_OK
                            : PX_FAIL(err, PX_INVALID,
                                      "every setting that tune could choose is given\n  Leave out "
                                      "some, such as --lr or --batch-size.");
  PX_TRY(open_journal(self, err));
  px_interrupt_widen();
  PX_TRY(run_whole(self, self->best, err));
  while (!self->is_over && self->n_drawn < n_trials)
    PX_TRY(run_bracket(self, PX_MIN(n_trials - self->n_drawn, BRACKET), err));
  if (self->stopping)
    return PX_FAIL(err, PX_STOPPED,
                   "the search was stopped\n  To go on, repeat the command with --out %s --resume.",
                   job->folder.path.text);
  px_error flags;
  px_candidate_describe(&self->best.candidate, &flags);
  if (self->best.is_done)
    px_log_line(job->log, "trial %" PRIu64 " wins with a loss of %.5g: %s", self->best.number,
                self->best.loss, flags.text);
  else
    px_log_warn(job->log, "no trial ended %s, so the defaults are trained",
                self->is_over ? "within the budget" : "with a finite loss");
  if (self->best.is_done && job->eval_data.n_rows)
    px_log_line(job->log,
                "the held-out rows chose it, so its figures on them are a little optimistic");
  return px_candidate_apply(&self->best.candidate, job->options, err);
}

/* The job goes on as one of train's, with all its rows. */
static px_status search(px_training_job *job, px_error *err) {
  searcher self = {job, .best = {1, .loss = INFINITY}, .n_drawn = 1,
                   .start_ms = px_now_ms() - (int64_t)(1000 * job->progress.train_seconds)};
  if (job->resumed)
    px_log_line(job->log,
                "the run has a checkpoint, so its settings stand and nothing is searched");
  px_status status = job->resumed ? PX_OK : run(&self, err);
  job->options->command = PX_TRAIN;
  job->options->omits_defaults = false;
  job->data.parsed = job->eval_data.parsed = NULL;
  px_parsed_free(&self.parsed);
  px_parsed_free(&self.parsed_eval);
  free(self.journal.trials);
  if (status == PX_OK) status = px_length_undo(job, err);
  return status;
}

px_status px_tune(px_worker *worker, px_options *options, px_error *err) {
  return px_train_after(search, worker, options, err);
}
