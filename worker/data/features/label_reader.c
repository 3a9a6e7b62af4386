/* Classes are found by the hashes of their names. */
#include "worker/data/features/label_reader.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/features/labels.h"

px_status px_label_reader_open(px_label_reader *self, const px_schema *schema, bool optional,
                               px_error *err) {
  *self = (px_label_reader){schema, .optional = optional};
  for (uint32_t number = 0; number < px_label_heads(&schema->signature.head); number++) {
    const px_head *head = px_label_head(&schema->signature.head, number);
    PX_ALLOC(self->class_hashes[number], head->n_classes, err);
    for (uint32_t i = 0; i < head->n_classes; i++)
      self->class_hashes[number][i] =
          px_hash_bytes(head->classes[i].name, strlen(head->classes[i].name), 0);
  }
  return PX_OK;
}

void px_label_reader_close(px_label_reader *self) {
  for (size_t i = 0; i < PX_MAX_HEADS; i++) free(self->class_hashes[i]);
}

static px_status unknown_label(const px_head *head, px_span text, px_error *err) {
  px_error_set(err, PX_INVALID, "the label \"%.*s\" is none of", PX_SPAN_ARGS(text));
  for (uint32_t i = 0; i < PX_MIN(head->n_classes, 12); i++)
    px_error_append(err, "%s \"%.40s\"", i ? "," : "", head->classes[i].name);
  px_error_append(err, "%s\n  Fix the row, ", head->n_classes > 12 ? " ..." : "");
  if (*head->name)
    px_error_append(err, "or give the label's task or positive value in --labels.");
  else
    px_error_append(err, "%s, or choose another --task.",
                    head->task == PX_BINARY
                        ? "name the positive labels in --positive or every class in --classes"
                        : "list every class in --classes");
  return PX_INVALID;
}

/* Any label that is not listed is negative, unless it looks like one that is positive. */
static px_status check_unlike_positives(const px_head *head, px_span name, px_error *err) {
  for (const px_class *known = head->classes; known < PX_END(head->classes, head->n_classes);
       known++)
    if (known->positive && px_labels_alike(name, px_span_of(known->name)))
      return PX_FAIL(err, PX_INVALID,
                     "the label \"%.*s\" is new, but much like the positive \"%.60s\"\n  Fix the "
                     "row, or list both in --positive.",
                     PX_SPAN_ARGS(name), known->name);
  return PX_OK;
}

/* The number of classes if there is none of that name. */
static uint32_t find_class(const px_head *head, const uint64_t *class_hashes, px_span name) {
  const uint64_t hash = px_hash_bytes(name.at, name.size, 0);
  uint32_t found = 0;
  while (found < head->n_classes && class_hashes[found] != hash) found++;
  return found;
}

static px_status read_grade(px_span text, float *label, px_error *err) {
  double value = 0;
  if (px_parse_double(text, &value) && value >= 0 && value <= PX_MAX_GRADE)
    return *label = (float)value, PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "the label \"%.*s\" is not a grade from 0 to %d\n  Fix the row, allow it with "
                 "--skip-bad-rows, or use --task regression.",
                 PX_SPAN_ARGS(text), PX_MAX_GRADE);
}

/* PX_PENDING if the label is missing. */
static px_status read_label(const px_label_reader *self, uint32_t number, px_span text,
                            float *label, px_error *err) {
  const px_head *head = px_label_head(&self->schema->signature.head, number);
  const px_span name = px_label_canonical(text);
  if (!name.size) return PX_PENDING;
  double value = 0;
  if (head->task == PX_REGRESSION && px_parse_double(text, &value))
    return *label = (float)((value - head->label_mean) / head->label_deviation), PX_OK;
  const uint32_t found = find_class(head, self->class_hashes[number], name);
  if (found == head->n_classes && px_label_is_missing(self->schema, head, name)) return PX_PENDING;
  if (head->task == PX_RANK) return read_grade(text, label, err);
  if (head->task == PX_REGRESSION)
    return PX_FAIL(err, PX_INVALID,
                   "the label \"%.*s\" is not a number\n  Fix the row, allow it with "
                   "--skip-bad-rows, or choose another --task.",
                   PX_SPAN_ARGS(text));
  if (found == head->n_classes)
    PX_TRY(head->others_negative ? check_unlike_positives(head, name, err)
                                 : unknown_label(head, text, err));
  *label = (float)(head->task == PX_MULTICLASS
                       ? found
                       : found < head->n_classes && head->classes[found].positive);
  return PX_OK;
}

static px_status refuse_missing(px_span text, px_error *err) {
  if (!px_label_canonical(text).size)
    return PX_FAIL(err, PX_INVALID,
                   "the label is missing\n  Fix the row, or allow it with --skip-bad-rows.");
  return PX_FAIL(err, PX_INVALID,
                 "the label is missing: it reads \"%.*s\"\n  Fix the row, allow it with "
                 "--skip-bad-rows, or list every class in --classes.",
                 PX_SPAN_ARGS(text));
}

px_status px_labels_read(const px_label_reader *self, const px_column_block *block, size_t row,
                         float *targets, int64_t *column, px_error *err) {
  const px_head *head = &self->schema->signature.head;
  char spare[PX_NUMBER_TEXT_BYTES];
  if (head->task != PX_MULTITASK) {
    const px_span text = px_target_text(block, *column = PX_LABEL_COLUMN, row, spare);
    *targets = NAN;
    const px_status status = read_label(self, 0, text, targets, err);
    return self->optional ? PX_OK : status == PX_PENDING ? refuse_missing(text, err) : status;
  }
  for (uint32_t i = 0; i < head->n_heads; i++, targets += 2) {
    const px_span text = px_target_text(block, *column = head->heads[i].column, row, spare);
    targets[0] = 0;
    const px_status status = read_label(self, i, text, targets, err);
    targets[1] = status == PX_OK ? 1 : 0.F;
    if (status != PX_OK && status != PX_PENDING && !self->optional) return status;
  }
  return PX_OK;
}

px_status px_label_check_lone(const px_label_reader *self, const px_column_block *block, size_t row,
                              px_error *err) {
  const px_head *head = &self->schema->signature.head;
  char spare[PX_NUMBER_TEXT_BYTES];
  const px_span label = px_target_text(block, PX_LABEL_COLUMN, row, spare);
  double number = 0;
  bool splits = false;
  for (const char *mark = "\t;,|"; *mark; mark++)
    splits |= memchr(label.at, *mark, label.size) != NULL;
  if (!(self->optional || (splits && head->others_negative)) || px_parse_double(label, &number) ||
      px_field_is_missing(label) ||
      find_class(head, *self->class_hashes, px_label_canonical(label)) < head->n_classes)
    return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "\"%.*s\" is not a row of %s data, which the model was trained on",
                 PX_SPAN_ARGS(label), px_format_names[self->schema->format]);
}
