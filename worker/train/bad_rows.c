/* Finding a row's line means reading its file, so a worker names only its first bad row, and the
 * one that ends the job. */
#include "worker/train/bad_rows.h"

#include "actors/base/memory.h"
#include "worker/data/feed/selection.h"

#include <inttypes.h>

/* The count of a step with a row that no limit allows to be skipped. */
static const uint64_t UNSKIPPABLE = 1ULL << 40;

/* Counts this worker's bad rows of a step. Unless `why` is NULL, it describes the one that cannot
 * be skipped, or else the first. */
static px_status count_step(px_bad_rows *self, const px_training_job *job,
                            const px_row_buffer *dealt, uint64_t step, uint64_t *count,
                            px_error *why, px_error *err) {
  const bool skips = job->settings->reading.skip_bad_rows > 0;
  size_t n_rows = 0;
  const px_row *rows = px_order_batch(&job->training.order, dealt, step, &n_rows);
  *count = 0;
  for (size_t i = 0, n_good = 0; i < n_rows; i++) {
    const px_status status = (skips ? px_rows_find_bad : px_parser_check)(
        self->parser, dealt, rows + i, n_rows - i, &n_good, err);
    if (status != PX_OK && status != PX_INVALID) return status;
    if ((i += n_good) == n_rows) break;
    const bool is_located = skips && status == PX_INVALID;
    if (why && (!*count || is_located)) *why = *err;
    if (why && !*count && !is_located) px_row_locate(dealt, rows + i, why);
    if (status == PX_INVALID) return *count = UNSKIPPABLE, PX_OK;
    ++*count;
  }
  return PX_OK;
}

static px_status explain(px_bad_rows *self, const px_training_job *job, const px_row_buffer *dealt,
                         uint64_t step, px_error *failure, px_error *err) {
  uint64_t mine = 0;
  PX_TRY(count_step(self, job, dealt, step, &mine, failure, err));
  if (!mine || (mine < UNSKIPPABLE && self->counts[step] >= UNSKIPPABLE))
    px_error_set(failure, PX_ABORTED, "another worker failed");
  else if (mine < UNSKIPPABLE)
    px_error_append(failure,
                    "\n  The stream has had more bad rows than --skip-bad-rows %" PRIu64 " allows.",
                    job->settings->reading.skip_bad_rows);
  return PX_OK;
}

px_status px_bad_rows_screen(px_bad_rows *self, const px_training_job *job,
                             const px_row_buffer *dealt, uint64_t *n_steps, uint64_t *n_skipped,
                             px_error *failure, px_error *err) {
  if (!self->parser) PX_TRY(px_parser_new(&job->schema, false, &self->parser, err));
  PX_RESERVE(self->counts, self->capacity, *n_steps, err);
  uint64_t *counts = self->counts, first_mine = UINT64_MAX, n_good_steps = 0;
  for (uint64_t step = 0; step < *n_steps; step++) {
    PX_TRY(count_step(self, job, dealt, step, &counts[step], NULL, err));
    if (counts[step]) first_mine = PX_MIN(first_mine, step);
  }
  PX_TRY(px_group_sum_counts(job->group, counts, *n_steps, err));
  const uint64_t limit = PX_MIN(job->settings->reading.skip_bad_rows, UNSKIPPABLE - 1),
                 n_allowed = limit - PX_MIN(limit, job->progress.stream.n_skipped);
  for (*n_skipped = 0; n_good_steps < *n_steps && *n_skipped + counts[n_good_steps] <= n_allowed;)
    *n_skipped += counts[n_good_steps++];
  /* With --staleness, a shorter loop would change the model. */
  if (!n_good_steps || (n_good_steps < *n_steps && job->settings->staleness))
    return *n_steps = 0, explain(self, job, dealt, n_good_steps, failure, err);
  *n_steps = n_good_steps;
  if (first_mine >= n_good_steps || self->has_named_one) return PX_OK;
  px_error why = {0};
  PX_TRY(count_step(self, job, dealt, first_mine, &(uint64_t){0}, &why, err));
  px_log_line(&job->worker->log, "skipping bad rows; the first is %.*s",
              (int)strcspn(why.text, "\n"), why.text);
  self->has_named_one = true;
  return PX_OK;
}

void px_bad_rows_free(px_bad_rows *self) {
  px_parser_free(&self->parser);
  free(self->counts);
}
