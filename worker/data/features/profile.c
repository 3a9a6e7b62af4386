/* Reads every row, both as it is written and as a model would get it. */
#include "worker/data/features/profile.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/features/parser.h"
#include "worker/data/features/sketch.h"
#include "worker/data/formats/table_file.h"

#include <inttypes.h>
#include <math.h>

enum { EXAMPLE_BYTES = 40, SHOWN_CLASSES = 50 };

typedef struct {
  uint64_t n_missing;
  px_sketch sketch;
  char example[EXAMPLE_BYTES];
} value_tally;

typedef struct {
  const px_dataset *data;
  const px_schema *schema;
  px_row_buffer buffer;
  px_parser *parser;
  px_column_block block;
  value_tally *values; /* for each column, and then for the keys */
  uint64_t *class_rows, n_ids;
} profiler;

static px_status count_bytes(value_tally *tally, const void *bytes, size_t size, px_error *err) {
  return px_sketch_add(&tally->sketch, px_hash_bytes(bytes, size, 0), 0, err);
}

static px_status count_id(const profiler *self, value_tally *tally, px_span text, px_error *err) {
  text = px_id_text(self->schema->typed, text);
  tally->n_missing += !text.size;
  if (!tally->example[0]) px_text_copy(tally->example, sizeof tally->example, text);
  return text.size ? count_bytes(tally, text.at, text.size, err) : PX_OK;
}

static px_status tally_cell(profiler *self, uint32_t column, px_error *err) {
  const px_column_block *block = &self->block;
  const px_cell cell = *px_cells(block, column);
  const uint32_t role = self->schema->columns[column].role;
  value_tally *tally = &self->values[column];
  char spare[PX_NUMBER_TEXT_BYTES];
  if (role != PX_LIST && role != PX_VECTOR) {
    if (px_raw_is_number(cell) && !tally->example[0])
      px_text_copy(tally->example, sizeof tally->example, px_raw_text(cell, spare));
    if (px_raw_is_number(cell)) return count_bytes(tally, &cell.real, sizeof cell.real, err);
    const bool is_missing = (role == PX_NUMERIC_COLUMN || role == PX_TIME) &&
                            px_number_is_missing(self->schema->typed, cell.text);
    return count_id(self, tally, is_missing ? (px_span){"", 0} : cell.text, err);
  }
  tally->n_missing += !cell.run.count;
  for (size_t i = 0; role == PX_LIST && i < cell.run.count; i++)
    PX_TRY(count_id(self, tally, block->items[cell.run.first + i], err));
  if (role == PX_LIST || !cell.run.count) return PX_OK;
  const float *floats = block->floats + cell.run.first;
  if (!tally->example[0])
    snprintf(tally->example, sizeof tally->example, "%g, of %zu", *floats, cell.run.count);
  return count_bytes(tally, floats, cell.run.count * sizeof *floats, err);
}

static px_status tally_row(profiler *self, const px_row *row, px_error *err) {
  PX_TRY(px_column_block_decode(&self->block, &self->buffer, row, 1, err));
  for (uint32_t column = 0; column < self->schema->n_columns; column++)
    PX_TRY(tally_cell(self, column, err));
  return PX_OK;
}

static px_status tally_block(profiler *self, uint64_t block, px_error *err) {
  px_row_buffer *buffer = &self->buffer;
  PX_TRY(px_row_buffer_read(buffer, self->data, block, err));
  px_tensor batch[PX_MAX_BATCH_TENSORS];
  PX_TRY(px_parser_run(self->parser, buffer, buffer->rows, buffer->n_rows, batch, err));
  for (uint32_t table = 1; table <= px_id_inputs(&self->schema->signature); table++) {
    const px_tensor *keys = &batch[px_id_tensor(table, PX_BATCH_KEYS)];
    self->n_ids += (uint64_t)px_rows(&batch[px_id_tensor(table, PX_BATCH_IDS)]);
    for (int64_t i = 0; i < px_rows(keys); i++)
      PX_TRY(px_sketch_add(&self->values[self->schema->n_columns].sketch,
                           px_random(0, ((const uint64_t *)keys->data)[i]), 0, err));
  }
  for (size_t i = 0; i < buffer->n_rows; i++) {
    const float label = ((const float *)batch[PX_BATCH_LABELS].data)[i];
    if (self->schema->signature.head.task <= PX_MULTICLASS && !isnan(label))
      self->class_rows[(size_t)label]++;
    if (self->schema->n_columns) PX_TRY(tally_row(self, &buffer->rows[i], err));
  }
  return PX_OK;
}

static const char *distinct_text(const value_tally *tally, char text[32]) {
  snprintf(text, 32, "%s%.0f", tally->sketch.count < PX_SKETCH_VALUES ? "" : "~",
           px_sketch_distinct(&tally->sketch));
  return text;
}

static void print_labels(const profiler *self, px_log *out) {
  const px_schema *schema = self->schema;
  if (px_schema_lacks_targets(schema)) {
    px_log_line(out, "  label: none; name one with --label");
    return;
  }
  for (uint32_t i = 0; i < px_label_heads(&schema->signature.head); i++)
    px_schema_describe_head(schema, px_label_head(&schema->signature.head, i), out);
  const uint32_t n_classes = schema->signature.head.task == PX_BINARY
                                 ? 2
                                 : PX_MIN(schema->signature.head.n_classes, SHOWN_CLASSES);
  for (uint32_t i = 0; i < n_classes; i++)
    px_log_line(out, "%14" PRIu64 " %6.2f%%  %s", self->class_rows[i],
                100 * (double)self->class_rows[i] / (double)self->data->n_rows,
                schema->signature.head.task == PX_MULTICLASS
                    ? schema->signature.head.classes[i].name
                : i ? "positive"
                    : "negative");
}

static px_status profile(profiler *self, px_log *out, px_error *err) {
  const px_schema *schema = self->schema;
  PX_TRY(px_column_block_new(&self->block, self->data->reader, schema, true, err));
  PX_ALLOC(self->values, schema->n_columns + 1, err);
  PX_ALLOC(self->class_rows, schema->signature.head.n_classes + 2, err);
  PX_TRY(px_parser_new(schema, !px_schema_has_label(schema), &self->parser, err));
  for (uint64_t block = 0; block < px_dataset_blocks(self->data); block++)
    PX_TRY(tally_block(self, block, err));
  const double n_rows = (double)self->data->n_rows;
  char distinct[32];
  print_labels(self, out);
  if (schema->pixels) px_log_line(out, "  numeric (%u): pixels", schema->pixels);
  if (self->n_ids)
    px_log_line(out, "  ids: %.1f a row, %s distinct", (double)self->n_ids / n_rows,
                distinct_text(&self->values[schema->n_columns], distinct));
  if (schema->n_columns)
    px_log_line(out, "\n%6s  %-24s %-12s %8s %11s  %s", "column", "name", "type", "missing",
                "distinct", "example");
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    value_tally *tally = &self->values[i];
    tally->example[strcspn(tally->example, "\n")] = '\0';
    const px_data_file *first = px_dataset_file_at(self->data, 0);
    if (!px_table_reads(first, i)) {
      px_log_line(out, "%6u  %-24s %s", i + 1, schema->columns[i].name, px_role_names[PX_IGNORED]);
      continue;
    }
    px_log_line(out, "%6u  %-24s %-12s %7.1f%% %11s  %s", i + 1, schema->columns[i].name,
                px_column_type(&schema->columns[i]), 100 * (double)tally->n_missing / n_rows,
                distinct_text(tally, distinct), tally->example);
  }
  return PX_OK;
}

px_status px_dataset_profile(const px_dataset *data, const px_schema *schema, px_log *out,
                             px_error *err) {
  profiler self = {.data = data, .schema = schema};
  const px_status status = profile(&self, out, err);
  for (uint32_t i = 0; self.values && i <= schema->n_columns; i++)
    px_sketch_free(&self.values[i].sketch);
  free(self.values);
  free(self.class_rows);
  px_column_block_free(&self.block);
  px_parser_free(&self.parser);
  px_row_buffer_free(&self.buffer);
  return status;
}
