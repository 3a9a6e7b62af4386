/* A column is cleared as soon as its rows show that nothing is wrong with it, and the sample ends
 * when all are. So clean data costs a few blocks. */
#include "worker/data/features/checks.h"

#include "worker/data/features/cell_hash.h"
#include "worker/data/features/labels.h"
#include "worker/data/features/parser.h"
#include "worker/data/features/shared_ids.h"
#include "worker/data/features/sketch.h"
#include "worker/data/reader/sample.h"

#include <inttypes.h>

enum { FEWEST_ROWS = 20, FEWEST_FOR_UNIQUE = 100, MOST_WARNINGS = 8, COMPARED_BYTES = 1 << 15 };

/* A class is very rare below this much of an even share: 0.1% of the rows in a binary task. */
static const double rare_share = 0.002;

typedef struct {
  bool cleared, has_several;    /* ids in one list */
  px_sketch values;             /* a missing one has the hash 0 */
  px_sketch filled;             /* whether they are anything but missing or 0 */
  px_moments own, labels, sums; /* of a number, of a regression's label, and of their sum */
} column_tally;

typedef struct {
  const px_dataset *data;
  const px_schema *schema;
  px_log *log;
  uint32_t number; /* of the label; what does not depend on it is said with the first */
  px_row_buffer buffer;
  px_parser *parser;
  column_tally *columns;
  uint64_t n_rows, *class_rows;
  uint32_t n_classes; /* 0 unless the labels are classes */
  px_moments labels;
} checker;

static px_status tally_cell(checker *self, uint32_t column, px_cell cell, float label,
                            px_error *err) {
  const px_column_block *block = px_parser_block(self->parser);
  column_tally *tally = &self->columns[column];
  const uint64_t hash = px_cell_hash(block, column, cell);
  const bool is_number = hash && block->types[column] == PX_CELL_REAL;
  if (is_number) {
    px_moments_add(&tally->own, cell.real);
    px_moments_add(&tally->labels, label);
    px_moments_add(&tally->sums, cell.real + label);
  }
  tally->has_several |= block->types[column] != PX_CELL_LIST || cell.run.count > 1;
  PX_TRY(px_sketch_add(&tally->filled, is_number ? cell.real != 0 : hash != 0, label, err));
  return px_sketch_add(&tally->values, hash, label, err);
}

/* Such as the time of a click, which is there only in the rows that had one. */
static bool copies_label(const checker *self, const column_tally *tally) {
  if (!(self->labels.squares > 0)) return false;
  if (self->n_classes == 2 && tally->filled.count == 2 && !tally->filled.mixes_labels) return true;
  if (tally->values.mixes_labels || tally->values.count < 2) return false;
  if (self->n_classes) return tally->values.count <= self->n_classes + 1;
  const double covariance = (tally->sums.squares - tally->own.squares - tally->labels.squares) / 2;
  return tally->own.count >= FEWEST_ROWS &&
         fabs(covariance) > 0.9999 * sqrt(tally->own.squares * tally->labels.squares);
}

/* The share of the rows with a value that repeat an earlier one. NaN if there are too few. */
static double repeats_of(const px_sketch *values) {
  const bool has_missing = values->count && !*values->hashes;
  const uint64_t n_rows = values->n_occurrences - (has_missing ? values->seen->occurrences : 0);
  return n_rows < FEWEST_FOR_UNIQUE ? NAN
                                    : 1 - (double)(values->count - has_missing) / (double)n_rows;
}

/* Two rows of a value are seldom both in a small sample, so its repeats are scaled up. */
static bool is_nearly_unique(const checker *self, uint32_t column) {
  const double repeats = repeats_of(&self->columns[column].values);
  return self->schema->columns[column].role == PX_CATEGORICAL &&
         repeats * (double)self->data->n_rows / (double)self->n_rows < 0.05;
}

/* Returns whether nothing is left to find. */
static bool clear_columns(checker *self) {
  bool all = true;
  for (uint32_t i = 0; i < self->schema->n_columns; i++) {
    column_tally *tally = &self->columns[i];
    const px_sketch *values = &tally->values;
    tally->cleared =
        tally->cleared ||
        (values->count > 1 && tally->has_several && !copies_label(self, tally) &&
         (self->labels.squares > 0 || !px_schema_has_label(self->schema)) &&
         (self->schema->columns[i].role != PX_CATEGORICAL || repeats_of(values) > 0.2));
    all &= tally->cleared;
  }
  for (uint32_t i = 0; i < self->n_classes; i++)
    all &= (double)(self->class_rows[i] * self->n_classes) >=
           rare_share * PX_SAMPLE_BLOCKS * PX_BLOCK_ROWS;
  return all;
}

/* A bad row is passed over here, and reported when it is trained on. */
static px_status tally_block(checker *self, px_error *err) {
  const px_column_block *block = px_parser_block(self->parser);
  const size_t n_targets = px_head_targets(&self->schema->signature.head);
  for (size_t first = 0, count = 0, n_good = 0; first < self->buffer.n_rows; first += count) {
    count = PX_MIN(self->buffer.n_rows - first, block->capacity);
    const px_status status = px_parser_check(self->parser, &self->buffer, self->buffer.rows + first,
                                             count, &n_good, err);
    if (status != PX_OK && status != PX_INVALID) return status;
    for (size_t row = 0; status == PX_OK && row < count; row++) {
      const float *targets =
                      px_parser_labels(self->parser) + row * n_targets + 2 * (size_t)self->number,
                  label = *targets;
      if (n_targets > 1 && targets[1] == 0) continue;
      self->n_rows++;
      px_moments_add(&self->labels, label);
      if (self->n_classes) self->class_rows[(size_t)label]++;
      for (uint32_t i = 0; i < self->schema->n_columns; i++)
        if (!self->columns[i].cleared)
          PX_TRY(tally_cell(self, i, px_cells(block, i)[row], label, err));
    }
  }
  return PX_OK;
}

static void warn_of_columns(const checker *self, const char *rows) {
  unsigned n_given = 0;
  for (uint32_t i = 0; self->n_rows >= FEWEST_ROWS && i < self->schema->n_columns; i++) {
    const column_tally *tally = &self->columns[i];
    px_error text = {PX_OK, ""};
    if (tally->cleared || (self->number && !copies_label(self, tally))) continue;
    px_schema_name_column(self->schema, i, &text);
    if (tally->values.count == 1 && !*tally->values.hashes)
      px_error_append(&text, " is empty in all %s\n  Name it in --ignore.", rows);
    else if (tally->values.count == 1)
      px_error_append(&text, " is constant in all %s%s\n  Name it in --ignore.", rows,
                      self->schema->columns[i].role == PX_TIME ? ", as an hour and a weekday" : "");
    else if (!tally->has_several)
      px_error_append(
          &text,
          " has no list of more than one id in %s\n  Check --list-separator, or name it "
          "in --categorical.",
          rows);
    else if (copies_label(self, tally))
      px_error_append(&text,
                      " is a copy of the label in all %s\n  Unless it is known before the label "
                      "is, name it in --ignore.",
                      rows);
    else if (is_nearly_unique(self, i))
      px_error_append(&text,
                      " is nearly unique in %s, so its ids are learnt by heart\n  Name it in "
                      "--ignore, or give it another type.",
                      rows);
    else
      continue;
    if (n_given++ < MOST_WARNINGS) px_log_warn(self->log, "%s", text.text);
  }
  if (n_given > MOST_WARNINGS)
    px_log_warn(self->log,
                "%u more columns are empty, constant, nearly unique or copies of the label",
                n_given - MOST_WARNINGS);
}

/* A class of a few rows is rare in small data too, where its share cannot be tiny. */
static void warn_of_labels(const checker *self, const char *rows) {
  const px_head *head = px_label_head(&self->schema->signature.head, self->number);
  if (!px_schema_has_label(self->schema) || self->n_rows < 2) return;
  if (!(self->labels.squares > 0)) {
    px_log_warn(self->log,
                "there is only one %s in all %s, so there is nothing to learn\n  Check --label%s.",
                self->n_classes ? "class" : "label", rows,
                head->task == PX_BINARY ? " and --positive" : "");
    return;
  }
  for (uint32_t i = 0, n_given = 0; i < self->n_classes && n_given < 3; i++) {
    const double share = (double)(self->class_rows[i] * self->n_classes) / (double)self->n_rows;
    if (share >= (self->class_rows[i] < 5 ? 20 * rare_share : rare_share)) continue;
    n_given++;
    px_log_warn(self->log,
                "the class \"%.60s\" is very rare: %" PRIu64 " of %s\n  Check its labels.",
                head->task == PX_MULTICLASS ? head->classes[i].name
                : i                         ? "positive"
                                            : "negative",
                self->class_rows[i], rows);
  }
}

static px_status check(checker *self, px_error *err) {
  const px_schema *schema = self->schema;
  const px_head *head = px_label_head(&schema->signature.head, self->number);
  const bool has_label = px_schema_has_label(schema);
  self->n_classes = !has_label || head->task == PX_REGRESSION ? 0
                    : head->task == PX_BINARY                 ? 2
                                                              : head->n_classes;
  PX_ALLOC(self->class_rows, self->n_classes, err);
  PX_ALLOC(self->columns, schema->n_columns, err);
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    const px_column *column = &schema->columns[i];
    self->columns[i].cleared = column->presence != PX_PRESENT ||
                               px_column_is_target(schema, column) || column->role == PX_IGNORED ||
                               column->role == PX_WEIGHT;
  }
  PX_TRY(px_parser_new(schema, !has_label, &self->parser, err));
  const uint64_t n_taken = px_sample_blocks(self->data, PX_SAMPLE_BLOCKS);
  for (uint64_t i = 0; i < n_taken; i++) {
    PX_TRY(px_sample_read(&self->buffer, self->data, i, n_taken, err));
    PX_TRY(tally_block(self, err));
    if (i + 1 < n_taken && clear_columns(self) && (self->labels.squares > 0 || !has_label))
      return PX_OK;
  }
  char rows[128];
  snprintf(rows, sizeof rows, "%" PRIu64 " %srows%s%.60s", self->n_rows,
           self->n_rows < self->data->n_rows ? "sampled " : "", *head->name ? " with " : "",
           head->name);
  warn_of_labels(self, rows);
  warn_of_columns(self, rows);
  return PX_OK;
}

static px_status check_with_label(const px_dataset *data, const px_schema *schema, uint32_t number,
                                  px_log *log, px_error *err) {
  checker self = {data, schema, log, .number = number};
  const px_status status = check(&self, err);
  for (uint32_t i = 0; self.columns && i < schema->n_columns; i++) {
    px_sketch_free(&self.columns[i].values);
    px_sketch_free(&self.columns[i].filled);
  }
  free(self.columns);
  free(self.class_rows);
  px_parser_free(&self.parser);
  px_row_buffer_free(&self.buffer);
  return status;
}

px_status px_check_sample(const px_dataset *data, const px_schema *schema, px_log *log,
                          px_error *err) {
  for (uint32_t i = 0; i < px_label_heads(&schema->signature.head); i++)
    PX_TRY(check_with_label(data, schema, i, log, err));
  return px_check_shared_ids(data, schema, log, err);
}

/* By their sizes, and by the bytes at both ends of their rows. */
static bool look_alike(const px_data_file *a, const px_data_file *b) {
  const uint64_t size = a->source.size - a->begin;
  if (!size || size != b->source.size - b->begin || a->layout_hash != b->layout_hash) return false;
  char ours[COMPARED_BYTES], theirs[COMPARED_BYTES];
  const size_t count = PX_MIN(size, sizeof ours);
  px_error unread;
  for (uint64_t end = 0; end < 2; end++)
    if (px_source_read(&a->source, a->begin + end * (size - count), ours, count, &unread) !=
            PX_OK ||
        px_source_read(&b->source, b->begin + end * (size - count), theirs, count, &unread) !=
            PX_OK ||
        memcmp(ours, theirs, count) != 0)
      return false;
  return true;
}

void px_check_held_out(const px_dataset *training, const px_dataset *held, px_log *log) {
  const char *shared = training->fingerprint == held->fingerprint ? *held->paths.paths : NULL;
  for (const px_data_file *its = held->files; !shared && its < held->files + held->n_files; its++)
    for (size_t i = 0; !shared && i < training->n_files; i++)
      if (look_alike(&training->files[i], its)) shared = its->source.path;
  if (shared)
    px_log_warn(log,
                "the held-out file %s is also trained on, so the metrics are too good\n  Leave it "
                "out of --data, or hold rows out with --eval-after or --eval-split.",
                shared);
}
