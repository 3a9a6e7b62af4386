/* Each request of a batch is a file of the lane's data set, so that the parser's messages count the
 * rows of that request alone. */
#include "worker/serve/lanes.h"

#include "actors/base/memory.h"

#include <string.h>

enum { MAX_LANES = 16, MAX_BATCHED = 256 };

typedef struct job {
  struct job *next;
  px_request_rows *rows;
  px_scores *scores;
  px_error *err;
  px_status status;
  bool done;
  pthread_cond_t woken; /* when it is done, or first in the queue beside a free lane */
} job;

typedef struct lane {
  struct lane *next_free;
  px_program program;
  px_parser *parser;
  px_data_file files[MAX_BATCHED];
  job *jobs[MAX_BATCHED];
  px_row rows[PX_SCORING_BATCH_ROWS];
} lane;

struct px_lanes {
  const px_worker *worker;
  lane *all;
  uint32_t count, most_batched;
  px_monitor monitor; /* for the rest; notified as a lane comes free in a pause */
  lane *free;
  uint32_t n_running;
  job *first, *last;
  bool paused;
  px_saved_base version;
};

px_status px_lanes_new(const px_worker *worker, px_program_spec spec, px_lanes **out,
                       px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_lanes *self = *out;
  /* An imported model may look across its batch, and one request must not change another's scores.
   */
  *self =
      (px_lanes){worker, .most_batched = px_is_imported(&spec.schema->signature) ? 1 : MAX_BATCHED,
                 .paused = true};
  px_monitor_init(&self->monitor);
  const uint32_t count = PX_MIN(px_worker_threads(worker), MAX_LANES);
  PX_ALLOC(self->all, count, err);
  while (self->count < count) {
    lane *it = &self->all[self->count++];
    PX_TRY(px_parser_new(spec.schema, true, &it->parser, err));
    px_parser_group_keys(it->parser, px_client_servers(worker->process.client));
    PX_TRY(px_program_build(&it->program, worker, spec, err));
    it->next_free = self->free;
    self->free = it;
  }
  return PX_OK;
}

/* Scores the lane's first rows, and hands each to its request. */
static px_status score_rows(const px_lanes *self, lane *in, size_t n_rows, px_error *err) {
  char no_text[PX_TEXT_PADDING] = "";
  const px_dataset data = {.reader = &px_request_reader, .files = in->files};
  const px_row_buffer buffer = {.data = &data, .bytes = no_text};
  PX_TRY(px_program_score(&in->program, self->worker, in->parser, &buffer, in->rows, n_rows, err));
  const px_tensor *scores = &in->program.results.tensors[PX_RESULT_SCORES];
  const size_t width = (size_t)px_width(scores);
  if (px_rows(scores) != (int64_t)n_rows)
    return PX_FAIL(err, PX_INVALID, "the model gives %s for %zu rows",
                   PX_SHAPE_TEXT(&scores->shape), n_rows);
  for (size_t i = 0; i < n_rows; i++) {
    const job *owner = in->jobs[in->rows[i].file];
    px_scores *to = owner->scores;
    if (!in->rows[i].number) to->width = width;
    if (to->width != width)
      return PX_FAIL(err, PX_INVALID, "the model's output differs in width from row to row");
    PX_RESERVE(to->values, to->capacity, owner->rows->n_rows * width, err);
    memcpy(to->values + in->rows[i].number * width, (const float *)scores->data + i * width,
           width * sizeof(float));
  }
  return PX_OK;
}

static px_status score_jobs(const px_lanes *self, lane *in, uint32_t first, uint32_t end,
                            px_error *err) {
  size_t n_rows = 0;
  for (uint32_t i = first; i < end; i++) {
    in->files[i] = (px_data_file){.source.path = "the request", .layout = in->jobs[i]->rows};
    for (size_t row = 0; row < in->jobs[i]->rows->n_rows; row++) {
      in->rows[n_rows++] = (px_row){.number = row, .file = i & 0xffffffU};
      if (n_rows == PX_SCORING_BATCH_ROWS) PX_TRY(score_rows(self, in, n_rows, err));
      n_rows %= PX_SCORING_BATCH_ROWS;
    }
  }
  return n_rows ? score_rows(self, in, n_rows, err) : PX_OK;
}

/* If a batch fails, each of its requests is run alone, to find whose fault that was. */
static void run_batch(const px_lanes *self, lane *in, uint32_t count) {
  px_error shared;
  if (count > 1 && score_jobs(self, in, 0, count, &shared) == PX_OK) return;
  for (uint32_t i = 0; i < count; i++)
    in->jobs[i]->status = score_jobs(self, in, i, i + 1, in->jobs[i]->err);
}

/* Under the lock, like the next two. */
static void wake_first(px_lanes *self) {
  if (self->first && self->free && !self->paused) pthread_cond_signal(&self->first->woken);
}

/* The first request of the queue, and those behind it that fit into one step with it. */
static uint32_t take_batch(px_lanes *self, lane *in) {
  uint32_t count = 0;
  for (size_t n_rows = 0, n_values = 0; self->first && count < self->most_batched;
       self->first = self->first->next) {
    n_rows += self->first->rows->n_rows;
    n_values += self->first->rows->n_values;
    if (count && (n_rows > PX_SCORING_BATCH_ROWS || n_values > PX_MAX_REQUEST_VALUES)) break;
    in->jobs[count++] = self->first;
    self->first->scores->version = self->version;
  }
  return count;
}

static void lead(px_lanes *self) {
  lane *in = self->free;
  self->free = in->next_free;
  self->n_running++;
  const uint32_t count = take_batch(self, in);
  wake_first(self);
  px_unlock(&self->monitor);
  run_batch(self, in, count);
  px_lock(&self->monitor);
  for (uint32_t i = 0; i < count; i++) {
    in->jobs[i]->done = true;
    pthread_cond_signal(&in->jobs[i]->woken);
  }
  in->next_free = self->free;
  self->free = in;
  self->n_running--;
  if (self->paused) px_notify(&self->monitor);
  wake_first(self);
}

px_status px_lanes_score(px_lanes *self, px_request_rows *rows, px_scores *scores, px_error *err) {
  job mine = {.rows = rows, .scores = scores, .err = err, .woken = PTHREAD_COND_INITIALIZER};
  scores->led_batch = false;
  px_lock(&self->monitor);
  *(self->first ? &self->last->next : &self->first) = &mine;
  self->last = &mine;
  /* It waits only for batches and switches, whose own waits have deadlines. */
  while (!mine.done)
    if ((scores->led_batch = self->first == &mine && self->free && !self->paused))
      lead(self);
    else
      pthread_cond_wait(&mine.woken, &self->monitor.mutex);
  if (self->last == &mine) self->last = NULL;
  px_unlock(&self->monitor);
  pthread_cond_destroy(&mine.woken);
  return mine.status;
}

void px_lanes_pause(px_lanes *self) {
  px_lock(&self->monitor);
  self->paused = true;
  while (self->n_running) px_wait(&self->monitor);
  px_unlock(&self->monitor);
}

void px_lanes_resume(px_lanes *self, px_saved_base version) {
  px_lock(&self->monitor);
  self->paused = false;
  self->version = version;
  wake_first(self);
  px_unlock(&self->monitor);
}

bool px_lanes_have_failed(px_lanes *self) {
  bool failed = false;
  for (uint32_t i = 0; i < self->count; i++) failed |= px_set_has_failed(self->all[i].program.set);
  return failed;
}

void px_lanes_free(px_lanes **lanes) {
  px_lanes *self = *lanes;
  if (!self) return;
  for (uint32_t i = 0; i < self->count; i++) {
    px_program_free(&self->all[i].program);
    px_parser_free(&self->all[i].parser);
  }
  px_monitor_destroy(&self->monitor);
  free(self->all);
  free(self);
  *lanes = NULL;
}
