/* A worker that runs the predict command's scorer on the caller's bytes. */
#include "actors/base/memory.h"
#include "worker/api/boundary.h"
#include "worker/data/arrow/row_stream.h"
#include "worker/infer/scorer.h"

#include <unistd.h>

struct px_predictor {
  pid_t owner;
  px_options options;
  px_data_options reading;
  px_worker worker;
  px_scorer scorer;
  px_side side; /* whose vectors it gives */
  double *values;
  size_t n_values, capacity;
};

#define AT(member) offsetof(px_predictor, member)

static const px_option table[] = {
    {"separator", PX_OPTION_TEXT, AT(reading.separator), .commands = 1},
    {"header", PX_OPTION_SWITCH, AT(reading.header), .commands = 1},
    {"decimal", PX_OPTION_CHOICE, AT(reading.decimal), 1, .choices = px_decimal_names},
    {"quote", PX_OPTION_CHOICE, AT(reading.quote), 1, .choices = px_quote_names},
    {"escape", PX_OPTION_CHOICE, AT(reading.escape), 1, .choices = px_escape_names},
    {"servers", PX_OPTION_TEXT, AT(worker.cluster.servers), .commands = 1},
    {"threads", PX_OPTION_COUNT, AT(worker.cluster.process.threads), 1, .min = 1, .max = 1024},
    {"timeout", PX_OPTION_REAL, AT(worker.cluster.timeout_s), 1, .fallback = "30", .min = 0.5,
     .max = 86400},
    {"key-file", PX_OPTION_TEXT, AT(worker.cluster.process.key_file), .commands = 1},
    {"encrypt", PX_OPTION_SWITCH, AT(worker.cluster.process.encrypt), .commands = 1},
};

static px_status start(const char *run, const char *words, px_predictor **out, px_error *err) {
  if (!run || !*run) return PX_FAIL(err, PX_INVALID, "the run's name is empty");
  PX_ALLOC(*out, 1, err);
  px_predictor *self = *out;
  px_process_options *process = &self->worker.cluster.process;
  self->owner = getpid();
  self->worker.launch = px_launch_alone();
  self->options = px_options_for(table, PX_COUNT(table), 1, self);
  PX_TRY(px_options_read_words(&self->options, words, err));
  self->reading.header_given = px_options_given(&self->options, &self->reading.header);
  self->reading.decimal_given = px_options_given(&self->options, &self->reading.decimal);
  self->reading.quote_given = px_options_given(&self->options, &self->reading.quote);
  self->reading.escape_given = px_options_given(&self->options, &self->reading.escape);
  process->encrypt_given = px_options_given(&self->options, &process->encrypt);
  PX_TRY(px_scorer_open(&self->scorer, &self->worker, run, &self->reading, err));
  return px_scorer_load(&self->scorer, err);
}

px_code px_predictor_open(const char *run, const char *options, px_predictor **out) {
  px_error err;
  *out = NULL;
  const px_status status = start(run, options, out, &err);
  if (status != PX_OK) px_predictor_close(out);
  return px_publish(status, &err);
}

void px_predictor_close(px_predictor **predictor) {
  px_predictor *self = *predictor;
  *predictor = NULL;
  if (!self || self->owner != getpid()) return;
  px_process *process = &self->worker.process;
  px_client_leave(process->client, NULL);
  px_process_stop(process);
  px_scorer_free(&self->scorer);
  px_process_free(process);
  px_options_free(&self->options);
  free(self->values);
  free(self);
}

static const px_head *head_of(const px_predictor *self) {
  return &self->scorer.model.manifest.schema.signature.head;
}

uint32_t px_predictor_outputs(const px_predictor *predictor) {
  return predictor->side ? predictor->scorer.model.manifest.model.dim
                         : px_head_outputs(head_of(predictor));
}

/* Leaves the output's place among those of its head. NULL if there is no such output. */
static const px_head *head_with(const px_predictor *self, uint32_t *output) {
  for (uint32_t i = 0; i < px_label_heads(head_of(self)); i++) {
    const px_head *head = px_label_head(head_of(self), i);
    if (*output < px_head_outputs(head)) return head;
    *output -= px_head_outputs(head);
  }
  return NULL;
}

const char *px_predictor_class(const px_predictor *predictor, uint32_t output) {
  const px_head *head = head_with(predictor, &output);
  return head && head->task == PX_MULTICLASS ? head->classes[output].name : NULL;
}

const char *px_predictor_label(const px_predictor *predictor, uint32_t output) {
  const px_head *head = head_with(predictor, &output);
  return head && head != head_of(predictor) ? head->name : NULL;
}

static px_status choose_side(px_predictor *self, const char *name, px_error *err) {
  if (!self) return PX_FAIL(err, PX_INVALID, "the predictor is NULL");
  const px_side side = !name                       ? PX_BOTH_SIDES
                       : strcmp(name, "item") == 0 ? PX_ITEM_SIDE
                                                   : PX_QUERY_SIDE;
  if (side == PX_QUERY_SIDE && strcmp(name, "query") != 0)
    return PX_FAIL(err, PX_INVALID, "the side \"%.60s\" is neither query nor item", name);
  if (side != self->side) PX_TRY(px_scorer_expect(&self->scorer, side, err));
  self->side = side;
  return PX_OK;
}

px_code px_predictor_give_vectors(px_predictor *predictor, const char *side) {
  px_error err;
  return px_publish(choose_side(predictor, side, &err), &err);
}

static px_status keep_batch(void *context, const px_row *rows, const px_tensor *results,
                            px_error *err) {
  (void)rows;
  px_predictor *self = context;
  const px_tensor *scores = &results[PX_RESULT_SCORES];
  const size_t width = px_predictor_outputs(self), n_rows = (size_t)px_rows(scores);
  PX_RESERVE(self->values, self->capacity, self->n_values + n_rows * width, err);
  for (size_t row = 0; row < n_rows; row++, self->n_values += width) {
    const float *own = (const float *)scores->data + row * (size_t)px_width(scores);
    double *values = self->values + self->n_values;
    if (!self->side) px_scores_explain(head_of(self), own, values);
    for (size_t i = 0; self->side && i < width; i++)
      values[i] = own[PX_FIRST_VECTOR + (self->side == PX_ITEM_SIDE) * width + i];
  }
  return PX_OK;
}

static px_status score(px_predictor *self, px_source source, px_error *err) {
  PX_TRY(px_check_owner(self->owner, err));
  self->n_values = 0;
  if (!source.size && !source.batches) return PX_OK;
  px_status status = px_scorer_read_source(&self->scorer, source, err);
  if (status == PX_OK) status = px_scorer_run(&self->scorer, keep_batch, self, err);
  if (status != PX_OK) px_options_trim_advice(&self->options, false, err);
  px_dataset_close(&self->scorer.data);
  return status;
}

static px_code run(px_predictor *self, px_source source, bool is_null, const double **values,
                   size_t *n_rows) {
  px_error err;
  const px_status status = !self || is_null
                               ? PX_FAIL(&err, PX_INVALID, "the predictor or the data is NULL")
                               : score(self, source, &err);
  *values = status == PX_OK ? self->values : NULL;
  *n_rows = status == PX_OK ? self->n_values / px_predictor_outputs(self) : 0;
  return px_publish(status, &err);
}

px_code px_predictor_run(px_predictor *predictor, const void *data, size_t size,
                         const double **values, size_t *n_rows) {
  return run(predictor, (px_source){"the input", data, .size = size}, size && !data, values,
             n_rows);
}

px_code px_predictor_run_arrow(px_predictor *predictor, struct ArrowArrayStream *batches,
                               const double **values, size_t *n_rows) {
  return run(predictor, (px_source){"the table", .batches = (struct px_arrow_stream *)batches},
             !batches, values, n_rows);
}

px_code px_predictor_run_row(px_predictor *predictor, size_t n_columns, const char *names,
                             const char *texts, const double *numbers, const double **values) {
  px_arrow_stream row;
  px_error err;
  size_t n_rows = 0;
  *values = NULL;
  if (!names || !texts) return px_predictor_run_arrow(predictor, NULL, values, &n_rows);
  if (px_row_stream_open((px_named_row){n_columns, names, texts, numbers}, &row, &err) != PX_OK)
    return px_publish(err.status, &err);
  const px_code code =
      px_predictor_run_arrow(predictor, (struct ArrowArrayStream *)&row, values, &n_rows);
  row.release(&row);
  return code;
}
