/* Rows are parsed on the caller's thread and handed to a scoring program, a batch a loop. */
#include "worker/report/review.h"

#include "worker/data/features/parser.h"
#include "worker/data/formats/carrier.h"
#include "worker/data/formats/table_file.h"
#include "worker/data/reader/sample.h"
#include "worker/eval/metric_text.h"

#include <math.h>

/* Each column takes a pass over the sample, so wide data gets fewer rows. */
enum { MOST_COLUMNS = 256, MOST_ROWS = 8192, FEWEST_ROWS = 256, SCORED_CELLS = 6000000 };
enum { SAMPLED_BLOCKS = 32, MOST_VALUES = 10000, SHOWN_VALUES = 50 };

typedef struct {
  uint64_t hash, n_rows; /* they are sorted as their first member */
  char text[sizeof(((px_review_slice *)0)->value)];
  px_metric_tally tally;
} value_tally;

/* The values of one column, by rising hash. */
typedef struct {
  value_tally *values;
  size_t count, capacity;
  px_metric_tally rest;
} column_values;

typedef struct {
  px_review *review;
  px_worker *worker;
  const px_schema *schema;
  px_metric_spec metrics;
  const px_dataset *data;
  px_parser *parser;
  px_row_buffer buffer;
  px_metric_tally tally;
  px_carrier carrier;
  column_values *columns;
  uint32_t n_columns;
} reviewer;

static px_status score(reviewer *self, const px_row *rows, size_t n_rows, px_error *err) {
  PX_TRY(px_program_score(&self->review->program, self->worker, self->parser, &self->buffer, rows,
                          n_rows, err));
  return px_group_at_work(px_worker_group(self->worker), err);
}

static px_status score_sample(reviewer *self, double *loss, px_error *err) {
  const px_row_buffer *sample = &self->buffer;
  for (size_t first = 0; first < sample->n_rows; first += PX_SCORING_BATCH_ROWS) {
    PX_TRY(score(self, sample->rows + first, PX_MIN(sample->n_rows - first, PX_SCORING_BATCH_ROWS),
                 err));
    PX_TRY(
        px_metrics_add(&self->tally, &self->metrics, self->review->program.results.tensors, err));
  }
  px_group alone = px_group_single();
  px_metrics metrics;
  PX_TRY(px_metrics_finish(&self->tally, &self->metrics, &alone, &metrics, err));
  *loss = metrics.loss;
  return PX_OK;
}

/* In a random order, so that a row's neighbour is any other row. */
static px_status read_sample(reviewer *self, size_t n_rows, px_error *err) {
  px_row_buffer *sample = &self->buffer;
  const uint64_t n_blocks = px_sample_blocks(self->data, SAMPLED_BLOCKS);
  sample->size = sample->n_rows = 0;
  for (uint64_t i = 0; i < n_blocks; i++)
    PX_TRY(px_row_buffer_add(sample, self->data, px_sample_block(self->data, i, n_blocks), 0,
                             PX_BLOCK_ROWS, err));
  sample->n_rows = px_rows_drop_bad(self->data, sample->rows, sample->n_rows);
  px_row_buffer_shuffle(sample, 0, 0);
  self->review->n_sampled_rows = sample->n_rows = PX_MIN(sample->n_rows, n_rows);
  return PX_OK;
}

/* In retrieval an item is the label of its row. */
static bool is_feature(const px_schema *schema, const px_column *column) {
  return column->role != PX_IGNORED && column->role != PX_WEIGHT && !column->of_item &&
         column->presence == PX_PRESENT && !px_column_is_target(schema, column);
}

static int by_falling_rise(const void *a, const void *b) {
  const px_importance *x = a, *y = b;
  return x->loss_rise != y->loss_rise ? (x->loss_rise < y->loss_rise ? 1 : -1)
                                      : (int)x->column - (int)y->column;
}

static px_status weigh_columns(reviewer *self, px_error *err) {
  const px_schema *schema = self->schema;
  px_review *review = self->review;
  size_t n_features = 0;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    n_features += is_feature(schema, &schema->columns[i]);
  const bool needs_whole_groups = schema->signature.head.task == PX_OWN_LOSS && *schema->group;
  if (!n_features || schema->n_columns > MOST_COLUMNS || needs_whole_groups) return PX_OK;
  PX_ALLOC(review->importances, n_features, err);
  PX_TRY(read_sample(
      self, PX_MAX(PX_MIN(SCORED_CELLS / n_features / n_features, MOST_ROWS), FEWEST_ROWS), err));
  double intact = 0, permuted = 0;
  PX_TRY(score_sample(self, &intact, err));
  for (uint32_t i = 0; isfinite(intact) && i < schema->n_columns; i++) {
    if (!is_feature(schema, &schema->columns[i])) continue;
    px_parser_permute(self->parser, i);
    PX_TRY(score_sample(self, &permuted, err));
    review->importances[review->n_importances++] = (px_importance){i, permuted - intact};
  }
  qsort(review->importances, review->n_importances, sizeof(px_importance), by_falling_rise);
  return PX_OK;
}

static size_t place_of(const column_values *column, uint64_t hash) {
  size_t low = 0;
  for (size_t high = column->count; low < high;) {
    const size_t middle = (low + high) / 2;
    if (column->values[middle].hash < hash)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static px_status count_value(column_values *column, px_span text, px_error *err) {
  const uint64_t hash = px_hash_bytes(text.at, text.size, 0);
  const size_t at = place_of(column, hash);
  if (at == column->count || column->values[at].hash != hash) {
    if (column->count == MOST_VALUES) return PX_OK;
    PX_RESERVE(column->values, column->capacity, column->count + 1, err);
    memmove(column->values + at + 1, column->values + at,
            (column->count++ - at) * sizeof(value_tally));
    column->values[at] = (value_tally){.hash = hash};
    px_text_copy(column->values[at].text, sizeof column->values[at].text, text);
  }
  column->values[at].n_rows++;
  return PX_OK;
}

static px_status tally_value(const reviewer *self, column_values *column, px_span text, size_t row,
                             px_error *err) {
  const uint64_t hash = px_hash_bytes(text.at, text.size, 0);
  const size_t at = place_of(column, hash);
  px_metric_tally *tally = at < column->count && column->values[at].hash == hash
                               ? &column->values[at].tally
                               : &column->rest;
  px_tensor results[PX_RESULTS];
  for (size_t i = 0; i < PX_RESULTS; i++) {
    results[i] = self->review->program.results.tensors[i];
    results[i].shape.dims[0] = 1;
    results[i].data = (char *)results[i].data + row * px_shape_bytes(&results[i].shape);
  }
  return px_metrics_add(tally, &self->metrics, results, err);
}

/* The first pass counts the values, and the second scores the rows. */
static px_status pass_over_rows(reviewer *self, bool scores, px_error *err) {
  px_row_buffer *buffer = &self->buffer;
  for (uint64_t block = 0; block < px_dataset_blocks(self->data); block++) {
    PX_TRY(px_row_buffer_read(buffer, self->data, block, err));
    const size_t n_rows = px_rows_drop_bad(self->data, buffer->rows, buffer->n_rows);
    PX_TRY(scores && n_rows ? score(self, buffer->rows, n_rows, err)
                            : px_group_at_work(px_worker_group(self->worker), err));
    for (size_t row = 0; row < n_rows; row++) {
      PX_TRY(px_carrier_read(&self->carrier, self->schema, buffer, &buffer->rows[row], err));
      for (uint32_t i = 0; i < self->n_columns; i++) {
        const px_span text = px_id_text(self->schema->typed, px_span_trim(self->carrier.texts[i]));
        PX_TRY(scores ? tally_value(self, &self->columns[i], text, row, err)
                      : count_value(&self->columns[i], text, err));
      }
    }
  }
  return PX_OK;
}

static int by_falling_rows(const void *a, const void *b) {
  const value_tally *x = a, *y = b;
  return x->n_rows != y->n_rows ? (x->n_rows < y->n_rows ? 1 : -1) : strcmp(x->text, y->text);
}

static px_status add_slices(reviewer *self, uint32_t number, px_error *err) {
  column_values *column = &self->columns[number];
  px_review *review = self->review;
  px_group alone = px_group_single();
  qsort(column->values, column->count, sizeof(value_tally), by_falling_rows);
  for (size_t i = 0; i <= column->count; i++) {
    px_metric_tally *tally = i < column->count ? &column->values[i].tally : &column->rest;
    if (tally->n_rows == 0) continue;
    PX_RESERVE(review->slices, review->slice_capacity, review->n_slices + 1, err);
    px_review_slice *slice = &review->slices[review->n_slices++];
    *slice = (px_review_slice){number, .is_rest = i == column->count};
    if (!slice->is_rest) memcpy(slice->value, column->values[i].text, sizeof slice->value);
    PX_TRY(px_metrics_finish(tally, &self->metrics, &alone, &slice->metrics, err));
  }
  return PX_OK;
}

static px_status slice_rows(reviewer *self, px_error *err) {
  const uint32_t n_columns =
      ((const px_table_file *)px_dataset_file_at(self->data, 0)->layout)->n_carried;
  PX_ALLOC(self->columns, n_columns, err);
  self->n_columns = n_columns;
  PX_TRY(pass_over_rows(self, false, err));
  for (column_values *it = self->columns; it < self->columns + n_columns; it++) {
    PX_RESERVE(it->values, it->capacity, 1, err);
    qsort(it->values, it->count, sizeof(value_tally), by_falling_rows);
    it->count = PX_MIN(it->count, SHOWN_VALUES);
    qsort(it->values, it->count, sizeof(value_tally), px_compare_u64);
  }
  PX_TRY(pass_over_rows(self, true, err));
  for (uint32_t i = 0; i < n_columns; i++) PX_TRY(add_slices(self, i, err));
  return PX_OK;
}

static px_status run(reviewer *self, px_program_spec spec, px_error *err) {
  PX_TRY(px_parser_new(self->schema, false, &self->parser, err));
  PX_TRY(px_program_build(&self->review->program, self->worker, spec, err));
  if (self->review->slice_names) PX_TRY(slice_rows(self, err));
  return weigh_columns(self, err);
}

px_status px_review_run(px_review *review, px_worker *worker, px_program_spec spec,
                        px_metric_spec metrics, const px_dataset *data, const char *slice_names,
                        px_error *err) {
  reviewer self = {review, worker, spec.schema, metrics, .data = data};
  review->slice_names = slice_names;
  const px_status status = spec.schema->n_columns && data->n_rows ? run(&self, spec, err) : PX_OK;
  for (column_values *it = self.columns; it < PX_END(self.columns, self.n_columns); it++) {
    for (size_t i = 0; i < it->count; i++) px_metric_tally_free(&it->values[i].tally);
    px_metric_tally_free(&it->rest);
    free(it->values);
  }
  free(self.columns);
  px_carrier_free(&self.carrier);
  px_metric_tally_free(&self.tally);
  px_row_buffer_free(&self.buffer);
  px_parser_free(&self.parser);
  return status;
}

const char *px_review_column_name(const px_schema *schema, uint32_t column, char spare[16]) {
  snprintf(spare, 16, "%u", column + 1);
  const char *name = schema->columns[column].name;
  for (uint32_t i = 0; i < schema->n_columns; i++)
    if (i != column && strcmp(schema->columns[i].name, name) == 0) return spare;
  return *name ? name : spare;
}

void px_review_slice_name(const px_review *review, const px_review_slice *slice, char name[256]) {
  const char *list = review->slice_names;
  px_span item = {"", 0};
  for (uint32_t i = 0; i <= slice->column; i++) px_list_next(&list, &item);
  px_text_copy(name, 256, item);
}

void px_review_write_json(const px_review *review, const px_schema *schema, px_json *json) {
  char name[256];
  if (review->n_importances) px_json_object(json, "importance");
  for (const px_importance *it = review->importances;
       it < PX_END(review->importances, review->n_importances); it++)
    px_json_double(json, px_review_column_name(schema, it->column, name), it->loss_rise);
  if (review->n_importances) px_json_end(json);
  if (review->n_slices) px_json_array(json, "slices");
  for (const px_review_slice *it = review->slices; it < PX_END(review->slices, review->n_slices);
       it++) {
    px_json_object(json, NULL);
    px_review_slice_name(review, it, name);
    px_json_string(json, "column", name);
    if (!it->is_rest) px_json_string(json, "value", it->value);
    px_metrics_write_json(&it->metrics, json, "eval");
    px_json_end(json);
  }
  if (review->n_slices) px_json_end(json);
}

void px_review_free(px_review *review) {
  px_program_free(&review->program);
  free(review->importances);
  free(review->slices);
}
