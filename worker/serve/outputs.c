/* A reply is written in one pass, as JSON and as the binary tensors that go behind it. */
#include "worker/serve/outputs.h"

#include "actors/base/memory.h"
#include "worker/data/formats/carrier.h"

#include <math.h>
#include <stdio_ext.h>
#include <string.h>

typedef enum { VALUES, BEST_CLASS, ITEM_COLUMN, ITEM_SCORES } output_kind;

typedef struct px_served_output {
  char name[PX_LABEL_BYTES + sizeof ".class"];
  output_kind kind;
  const px_head *head;
  uint32_t first; /* of the head's scores; or the column's place among those that an item carries */
} output;

static const output *find(const px_served_outputs *self, px_span name) {
  for (const output *it = self->items; it < self->items + self->count; it++)
    if (px_span_is(name, it->name)) return it;
  return NULL;
}

/* A column with no name of its own goes by its number. */
static void add(px_served_outputs *self, output added, const char *name, uint32_t column,
                const char *suffix) {
  snprintf(added.name, sizeof added.name, "%s%s", name, suffix);
  if (!*name || find(self, px_span_of(added.name)))
    snprintf(added.name, sizeof added.name, "%u%s", column + 1, suffix);
  self->items[self->count++] = added;
}

px_status px_served_outputs_list(px_served_outputs *self, const px_scorer *scorer, uint32_t top,
                                 px_error *err) {
  const px_schema *schema = &scorer->model.manifest.schema;
  const px_head *all = &schema->signature.head;
  *self = (px_served_outputs){scorer, .top = PX_MIN(top, scorer->catalogue.n_items)};
  PX_ALLOC(self->items, 2 * PX_MAX_HEADS + (self->top ? schema->n_columns : 0), err);
  if (self->top) add(self, (output){.kind = ITEM_SCORES}, "prediction", 0, "");
  for (uint32_t i = 0, place = 0; self->top && i < schema->n_columns; i++)
    if (schema->columns[i].of_item)
      add(self, (output){.kind = ITEM_COLUMN, .first = place++}, schema->columns[i].name, i, "");
  for (uint32_t i = 0, first = 0; !self->top && i < px_label_heads(all); i++) {
    const px_head *head = px_label_head(all, i);
    const bool alone = head == all;
    add(self, (output){"", VALUES, head, first}, alone ? "prediction" : head->name, head->column,
        "");
    if (head->task == PX_MULTICLASS)
      add(self, (output){"", BEST_CLASS, head, first}, alone ? "class" : head->name, head->column,
          alone ? "" : ".class");
    first += px_head_outputs(head);
  }
  return PX_OK;
}

static void open_tensor(const px_served_outputs *self, const output *it, int64_t n_rows,
                        px_json *json) {
  const int64_t width = self->top            ? (int64_t)self->top
                        : it->kind == VALUES ? px_head_outputs(it->head)
                                             : 1;
  const px_shape shape =
      width == 1 && !self->top ? px_vector(PX_F32, n_rows) : px_matrix(PX_F32, n_rows, width);
  px_json_tensor(json, it->name, it->kind == VALUES || it->kind == ITEM_SCORES ? "FP64" : "BYTES",
                 &shape);
}

void px_served_outputs_describe(const px_served_outputs *self, px_json *json) {
  px_json_array(json, "outputs");
  for (const output *it = self->items; it < self->items + self->count; it++) {
    open_tensor(self, it, PX_UNBOUNDED, json);
    if (it->kind == VALUES && it->head->task == PX_MULTICLASS) {
      px_json_array(json, "classes");
      for (uint32_t i = 0; i < it->head->n_classes; i++)
        px_json_string(json, NULL, it->head->classes[i].name);
      px_json_end(json);
    }
    px_json_end(json);
  }
  px_json_end(json);
}

px_status px_served_outputs_check(const px_served_outputs *self, const px_infer_request *request,
                                  size_t n_rows, px_error *err) {
  const size_t width = self->top
                           ? self->top * self->count
                           : px_head_outputs(&self->scorer->model.manifest.schema.signature.head);
  if (n_rows * width > PX_MAX_REQUEST_VALUES)
    return PX_FAIL(err, PX_FULL, "the reply would pass the limit of %d values; send fewer rows",
                   PX_MAX_REQUEST_VALUES);
  if (request->outputs.count > self->count)
    return PX_FAIL(err, PX_INVALID, "the request asks for %zu outputs, but the model has %u",
                   request->outputs.count, self->count);
  for (size_t i = 0; i < request->outputs.count; i++) {
    const px_span name = request->outputs.items[i].name;
    if (find(self, name)) continue;
    px_error_set(err, PX_INVALID, "the model has no output \"%.*s\"; it has", PX_SPAN_ARGS(name));
    for (const output *it = self->items; it < self->items + self->count; it++)
      px_error_append(err, "%s \"%s\"", it > self->items ? "," : "", it->name);
    return PX_INVALID;
  }
  return PX_OK;
}

/* A stream in memory. It must not move while it is open. */
typedef struct {
  FILE *to;
  char *bytes;
  size_t size;
} part;

static px_status open_part(part *self, px_error *err) {
  if (self->to) return PX_OK;
  if (!(self->to = open_memstream(&self->bytes, &self->size))) return PX_OUT_OF_MEMORY(err);
  __fsetlocking(self->to, FSETLOCKING_BYCALLER);
  return PX_OK;
}

static px_status close_part(part *self, px_status status, px_error *err) {
  const bool failed = self->to && (ferror(self->to) | fclose(self->to));
  return failed && status == PX_OK ? PX_OUT_OF_MEMORY(err) : status;
}

typedef struct {
  const px_served_outputs *outputs;
  px_answer answer;
  px_json json;
  part text, binary;
  bool is_binary; /* the output in hand */
  px_carrier carrier;
} writer;

/* In JSON, with the digits that predict prints. */
static void put_number(writer *self, double value, bool is_regression) {
  if (self->is_binary)
    fwrite(&value, sizeof value, 1, self->binary.to);
  else
    px_json_digits(&self->json, NULL, value, is_regression ? 12 : 9);
}

static px_status put_text(writer *self, px_span text, px_error *err) {
  if (self->is_binary) {
    fwrite(&(uint32_t){(uint32_t)text.size}, sizeof(uint32_t), 1, self->binary.to);
    if (text.size) fwrite(text.at, 1, text.size, self->binary.to);
    return PX_OK;
  }
  char *terminated = strndup(text.size ? text.at : "", text.size);
  if (!terminated) return PX_OUT_OF_MEMORY(err);
  px_json_string(&self->json, NULL, terminated);
  free(terminated);
  return PX_OK;
}

static px_status put_found(writer *self, const output *it, const float *found, px_error *err) {
  const px_scorer *scorer = self->outputs->scorer;
  const px_row_buffer *items = scorer->catalogue.parts;
  for (size_t rank = 0, top = self->outputs->top; rank < top; rank++) {
    if (it->kind == ITEM_SCORES) {
      put_number(self, found[top + rank], false);
      continue;
    }
    PX_TRY(px_carrier_read(&self->carrier, &scorer->model.manifest.schema, items,
                           &items->rows[(size_t)found[rank]], err));
    PX_TRY(put_text(self, self->carrier.texts[it->first], err));
  }
  return PX_OK;
}

static px_status put_row(writer *self, const output *it, const float *scores, px_error *err) {
  if (self->outputs->top) return put_found(self, it, scores + PX_FOUND_ITEMS, err);
  const px_head *head = it->head;
  const uint32_t count = px_head_outputs(head);
  scores += it->first;
  if (it->kind == BEST_CLASS)
    return put_text(self, px_span_of(head->classes[px_best_class(scores, count)].name), err);
  double values[PX_MAX_CLASSES];
  const bool are_scores = head->task == PX_OWN_LOSS; /* of which there may be more */
  if (!are_scores) px_scores_explain(head, scores, values);
  for (uint32_t i = 0; i < count; i++)
    put_number(self, are_scores ? scores[i] : values[i], head->task == PX_REGRESSION);
  return PX_OK;
}

static px_status put_output(writer *self, const output *it, bool is_binary, px_error *err) {
  const px_scores *scores = self->answer.scores;
  px_json *json = &self->json;
  open_tensor(self->outputs, it, (int64_t)self->answer.n_rows, json);
  if ((self->is_binary = is_binary)) PX_TRY(open_part(&self->binary, err));
  const long start = is_binary ? ftell(self->binary.to) : 0;
  if (!is_binary) px_json_array(json, "data");
  for (size_t row = 0; row < self->answer.n_rows; row++)
    PX_TRY(put_row(self, it, scores->values + row * scores->width, err));
  if (is_binary) {
    px_json_object(json, "parameters");
    px_json_u64(json, "binary_data_size", (uint64_t)(ftell(self->binary.to) - start));
  }
  px_json_end(json);
  px_json_end(json);
  return PX_OK;
}

static px_status put_all(writer *self, px_error *err) {
  const px_infer_request *request = self->answer.request;
  const px_served_outputs *outputs = self->outputs;
  px_json *json = &self->json;
  char version[PX_NUMBER_TEXT_BYTES];
  snprintf(version, sizeof version, "%" PRIu64, self->answer.scores->version.steps);
  px_json_object(json, NULL);
  px_json_string(json, "model_name", self->answer.model_name);
  px_json_string(json, "model_version", version);
  px_json_string(json, "id", request->id ? request->id : "");
  snprintf(version, sizeof version, "%016" PRIx64, self->answer.scores->version.checksum);
  px_json_object(json, "parameters");
  px_json_string(json, "checkpoint", version);
  px_json_end(json);
  px_json_array(json, "outputs");
  for (size_t i = 0; i < request->outputs.count; i++) {
    const px_named_tensor *asked = &request->outputs.items[i];
    PX_TRY(put_output(self, find(outputs, asked->name), asked->is_binary, err));
  }
  for (uint32_t i = 0; !request->outputs.count && i < outputs->count; i++)
    PX_TRY(put_output(self, &outputs->items[i], request->wants_binary, err));
  px_json_end(json);
  px_json_end(json);
  return PX_OK;
}

px_status px_served_outputs_reply(const px_served_outputs *outputs, px_answer answer,
                                  px_http_reply *reply, px_error *err) {
  writer self = {outputs, answer, .is_binary = false};
  PX_TRY(open_part(&self.text, err));
  px_json_start(&self.json, self.text.to, PX_JSON_COMPACT);
  px_status status = put_all(&self, err);
  px_error of_json;
  if (px_json_finish(&self.json, &of_json) != PX_OK) status = (*err = of_json).status;
  px_carrier_free(&self.carrier);
  const long json_bytes = ftell(self.text.to);
  status = close_part(&self.binary, status, err);
  if (self.binary.bytes) fwrite(self.binary.bytes, 1, self.binary.size, self.text.to);
  free(self.binary.bytes);
  status = close_part(&self.text, status, err);
  *reply = (px_http_reply){
      200, self.binary.to ? "application/octet-stream" : "application/json", self.text.bytes,
      self.text.size, .header_name = self.binary.to ? "Inference-Header-Content-Length" : NULL};
  snprintf(reply->header_value, sizeof reply->header_value, "%ld", json_bytes);
  return status;
}

void px_served_outputs_free(px_served_outputs *self) {
  free(self->items);
  *self = (px_served_outputs){0};
}
