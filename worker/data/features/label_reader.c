/* Classes are found by the hashes of their names. */
#include "worker/data/features/label_reader.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/features/labels.h"

px_status px_label_reader_open(px_label_reader *self, const px_schema *schema, px_error *err) {
  self->schema = schema;
  const px_head *head = &schema->signature.head;
  PX_ALLOC(self->class_hashes, head->n_classes, err);
  for (uint32_t i = 0; i < head->n_classes; i++)
    self->class_hashes[i] = px_hash_bytes(head->classes[i].name, strlen(head->classes[i].name), 0);
  return PX_OK;
}

static px_status unknown_label(const px_head *head, px_span text, px_error *err) {
  px_error_set(err, PX_INVALID, "the label \"%.*s\" is none of", PX_SPAN_ARGS(text));
  for (uint32_t i = 0; i < PX_MIN(head->n_classes, 12); i++)
    px_error_append(err, "%s \"%.40s\"", i ? "," : "", head->classes[i].name);
  px_error_append(
      err, "%s\n  Fix the row, %s, or choose another --task.", head->n_classes > 12 ? " ..." : "",
      head->task == PX_BINARY ? "name the positive labels in --positive or every class in --classes"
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
static uint32_t find_class(const px_label_reader *self, px_span name) {
  const uint64_t hash = px_hash_bytes(name.at, name.size, 0);
  uint32_t found = 0;
  while (found < self->schema->signature.head.n_classes && self->class_hashes[found] != hash)
    found++;
  return found;
}

px_status px_label_read(const px_label_reader *self, px_span text, float *label, px_error *err) {
  const px_head *head = &self->schema->signature.head;
  const px_span name = px_label_canonical(text);
  if (!name.size)
    return PX_FAIL(err, PX_INVALID,
                   "the label is missing\n  Fix the row, or allow it with --skip-bad-rows.");
  double value = 0;
  if (head->task == PX_REGRESSION && px_parse_double(text, &value))
    return *label = (float)((value - head->label_mean) / head->label_deviation), PX_OK;
  const uint32_t found = find_class(self, name);
  if (found == head->n_classes && px_label_is_missing(self->schema, name))
    return PX_FAIL(err, PX_INVALID,
                   "the label is missing: it reads \"%.*s\"\n  Fix the row, allow it with "
                   "--skip-bad-rows, or list every class in --classes.",
                   PX_SPAN_ARGS(text));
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

px_status px_label_check_lone(const px_label_reader *self, px_span label, bool optional,
                              px_error *err) {
  double number = 0;
  bool splits = false;
  for (const char *mark = "\t;,|"; *mark; mark++)
    splits |= memchr(label.at, *mark, label.size) != NULL;
  if (!(optional || (splits && self->schema->signature.head.others_negative)) ||
      px_parse_double(label, &number) || px_field_is_missing(label) ||
      find_class(self, px_label_canonical(label)) < self->schema->signature.head.n_classes)
    return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "\"%.*s\" is not a row of %s data, which the model was trained on",
                 PX_SPAN_ARGS(label), px_format_names[self->schema->format]);
}
