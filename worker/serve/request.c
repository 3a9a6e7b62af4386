/* yajl calls back for each token. Keys may come in any order, so an entry is checked only once all
 * the JSON is read. Unknown keys are passed over, as the protocol's clients add their own. */
#include "worker/serve/request.h"

#include "worker/data/arrow/record.h"
#include "worker/spec/schema.h"

#include <inttypes.h>
#include <yajl/yajl_parse.h>

enum { MAX_ENTRIES = 2 * PX_MAX_COLUMNS, MAX_ID_BYTES = 1024, MAX_DEPTH = 32 };

static const px_datatype datatypes[] = {
    {"BYTES", PX_BYTES, 0},     {"FP32", PX_FLOATING, 4},      {"FP64", PX_FLOATING, 8},
    {"INT64", PX_SIGNED, 8},    {"INT32", PX_SIGNED, 4},       {"INT16", PX_SIGNED, 2},
    {"INT8", PX_SIGNED, 1},     {"UINT64", PX_UNSIGNED, 8},    {"UINT32", PX_UNSIGNED, 4},
    {"UINT16", PX_UNSIGNED, 2}, {"UINT8", PX_UNSIGNED, 1},     {"BOOL", PX_BOOL, 1},
    {"FP16", PX_FLOATING, 2},   {"BF16", PX_BRAIN_FLOATING, 2}};

/* What a value is, by where it stands. Each comes after the one that it stands in. */
typedef enum {
  UNKNOWN,
  REQUEST,
  ID,
  REQUEST_PARAMETERS,
  ALL_BINARY,
  INPUTS,
  INPUT,
  INPUT_NAME,
  DATATYPE,
  SHAPE,
  AXIS,
  DATA,
  ITEM,
  INPUT_PARAMETERS,
  BINARY_SIZE,
  OUTPUTS,
  OUTPUT,
  OUTPUT_NAME,
  OUTPUT_PARAMETERS,
  BINARY
} role;

typedef enum { OBJECT, ARRAY, STRING, NUMBER, BOOLEAN, NOTHING } token;

/* A role's key in the role around it. One with no key is that of an array's items. */
static const struct {
  role within;
  const char *key;
  token type;
} grammar[] = {[REQUEST] = {UNKNOWN, NULL, OBJECT},
               [ID] = {REQUEST, "id", STRING},
               [REQUEST_PARAMETERS] = {REQUEST, "parameters", OBJECT},
               [ALL_BINARY] = {REQUEST_PARAMETERS, "binary_data_output", BOOLEAN},
               [INPUTS] = {REQUEST, "inputs", ARRAY},
               [INPUT] = {INPUTS, NULL, OBJECT},
               [INPUT_NAME] = {INPUT, "name", STRING},
               [DATATYPE] = {INPUT, "datatype", STRING},
               [SHAPE] = {INPUT, "shape", ARRAY},
               [AXIS] = {SHAPE, NULL, NUMBER},
               [DATA] = {INPUT, "data", ARRAY},
               [ITEM] = {DATA, NULL, STRING},
               [INPUT_PARAMETERS] = {INPUT, "parameters", OBJECT},
               [BINARY_SIZE] = {INPUT_PARAMETERS, "binary_data_size", NUMBER},
               [OUTPUTS] = {REQUEST, "outputs", ARRAY},
               [OUTPUT] = {OUTPUTS, NULL, OBJECT},
               [OUTPUT_NAME] = {OUTPUT, "name", STRING},
               [OUTPUT_PARAMETERS] = {OUTPUT, "parameters", OBJECT},
               [BINARY] = {OUTPUT_PARAMETERS, "binary_data", BOOLEAN}};

typedef struct {
  px_infer_request *request;
  px_error *err;
  role next, open[MAX_DEPTH];
  uint32_t depth;
  uint32_t seen;          /* a bit for each role that the open objects have had */
  px_named_tensor *entry; /* the open one, or NULL */
  uint64_t nested_from;   /* the items of "data" before its open inner array */
  bool has_id, has_outer_items;
  size_t id_at;
} parser;

/* A request for one row is mostly keys, so most comparisons end at the first letter. */
static inline bool is_word(px_span text, const char *word) {
  size_t i = 0;
  while (i < text.size && word[i] && text.at[i] == word[i]) i++;
  return i == text.size && !word[i];
}

static role role_in(role within, const px_span *key) {
  for (role it = within + 1; within != UNKNOWN && it < PX_COUNT(grammar); it++)
    if (grammar[it].within == within && (!key || is_word(*key, grammar[it].key))) return it;
  return UNKNOWN;
}

static px_status keep_text(parser *self, px_span text, size_t *at) {
  px_infer_request *to = self->request;
  PX_RESERVE(to->texts, to->capacity, to->size + text.size + 1, self->err);
  memcpy(to->texts + (*at = to->size), text.at, text.size);
  to->size += text.size;
  to->texts[to->size++] = '\0';
  return PX_OK;
}

static px_status add_item(parser *self, px_span text) {
  px_infer_request *to = self->request;
  PX_RESERVE(to->texts, to->capacity, to->size + text.size + 1 + sizeof(uint32_t), self->err);
  to->size = (size_t)(px_put_text(to->texts + to->size, text) - to->texts);
  self->entry->n_items++;
  self->has_outer_items |= self->open[self->depth - 1] == DATA;
  return PX_OK;
}

static px_status add_entry(parser *self, px_named_tensors *list) {
  if (list->count == MAX_ENTRIES)
    return PX_FAIL(self->err, PX_INVALID, "the request has more than %d tensors", MAX_ENTRIES);
  PX_RESERVE(list->items, list->capacity, list->count + 1, self->err);
  self->entry = &list->items[list->count++];
  *self->entry = (px_named_tensor){.nested_items = UINT64_MAX};
  self->has_outer_items = false;
  self->seen &= ((1U << INPUT) - 1) | 1U << OUTPUTS;
  return PX_OK;
}

static px_status set_datatype(parser *self, px_span name) {
  for (const px_datatype *it = datatypes; it < datatypes + PX_COUNT(datatypes); it++)
    if (is_word(name, it->name)) return self->entry->type = it, PX_OK;
  return PX_FAIL(self->err, PX_INVALID,
                 "the datatype \"%.*s\" is none of the protocol's, such as BYTES, INT64 and FP64",
                 PX_SPAN_ARGS(name));
}

static px_status read_count(parser *self, const char *of, px_span text, uint64_t *count) {
  if (px_parse_u64(text, count) && *count <= INT32_MAX) return PX_OK;
  return PX_FAIL(self->err, PX_INVALID, "%s holds %.*s, which is no size", of, PX_SPAN_ARGS(text));
}

static px_status add_axis(parser *self, px_span text) {
  px_shape *shape = &self->entry->shape;
  uint64_t size = 0;
  PX_TRY(read_count(self, "the shape", text, &size));
  if (shape->rank == PX_MAX_RANK)
    return PX_FAIL(self->err, PX_INVALID, "the shape has more than %d axes", PX_MAX_RANK);
  shape->dims[shape->rank++] = (int64_t)size;
  return PX_OK;
}

static px_status check_token(parser *self, token type) {
  static const char *const names[] = {"an object", "an array", "a string", "a number",
                                      "true or false"};
  const role it = self->next;
  const char *key = grammar[it].key;
  if (it == ITEM && type == OBJECT)
    return PX_FAIL(self->err, PX_INVALID, "\"data\" holds an object");
  if (it == UNKNOWN || it == ITEM || type == grammar[it].type) return PX_OK;
  if (it == REQUEST) return PX_FAIL(self->err, PX_INVALID, "the request must be a JSON object");
  return PX_FAIL(self->err, PX_INVALID, "%s\"%s\" must be %s", key ? "" : "each item of ",
                 key ? key : grammar[grammar[it].within].key, names[grammar[it].type]);
}

static px_status take_value(parser *self, token type, px_span text) {
  px_named_tensor *entry = self->entry;
  uint64_t size = 0;
  if (self->next == ITEM) return add_item(self, text);
  if (type == NOTHING && grammar[self->next].key) return PX_OK;
  PX_TRY(check_token(self, type));
  switch (self->next) {
  case ID:
    if (text.size > MAX_ID_BYTES)
      return PX_FAIL(self->err, PX_INVALID, "\"id\" has more than %d bytes", MAX_ID_BYTES);
    return self->has_id = true, keep_text(self, text, &self->id_at);
  case INPUT_NAME:
  case OUTPUT_NAME:
    entry->has_name = true;
    entry->name.size = text.size;
    return keep_text(self, text, &entry->name_at);
  case DATATYPE: return set_datatype(self, text);
  case AXIS: return add_axis(self, text);
  case BINARY_SIZE:
    PX_TRY(read_count(self, "binary_data_size", text, &size));
    entry->is_binary = true;
    entry->data.size = size;
    return PX_OK;
  case BINARY: return entry->says_binary = true, entry->is_binary = *text.at == 't', PX_OK;
  case ALL_BINARY: return self->request->wants_binary = *text.at == 't', PX_OK;
  default: return PX_OK;
  }
}

static px_status open_value(parser *self, token type) {
  const role it = self->next;
  PX_TRY(check_token(self, type));
  if (self->depth == MAX_DEPTH)
    return PX_FAIL(self->err, PX_INVALID, "the JSON is nested more than %d deep", MAX_DEPTH);
  if (it == INPUT) PX_TRY(add_entry(self, &self->request->inputs));
  if (it == OUTPUT) PX_TRY(add_entry(self, &self->request->outputs));
  if (it == SHAPE) self->entry->has_shape = true;
  if (it == DATA) self->entry->has_data = true, self->entry->data_at = self->request->size;
  if (it == ITEM && self->open[self->depth - 1] == DATA) self->nested_from = self->entry->n_items;
  self->open[self->depth++] = it;
  if (type == ARRAY && it != ITEM) self->next = role_in(it, NULL);
  return PX_OK;
}

/* Rows of different lengths might add up to the shape, and would then be cut at the wrong places.
 */
static px_status close_value(parser *self) {
  const role closed = self->next = self->open[--self->depth];
  px_named_tensor *entry = self->entry;
  if (closed == INPUT || closed == OUTPUT) self->entry = NULL;
  bool is_ragged = closed == DATA && self->has_outer_items && entry->nested_items != UINT64_MAX;
  if (closed == ITEM && self->open[self->depth - 1] == DATA) {
    const uint64_t count = entry->n_items - self->nested_from;
    is_ragged = entry->nested_items != UINT64_MAX && entry->nested_items != count;
    entry->nested_items = count;
  }
  if (!is_ragged) return PX_OK;
  return PX_FAIL(self->err, PX_INVALID,
                 "the rows of \"data\" differ in length; fill up the short ones with null");
}

static px_status take_key(parser *self, px_span key) {
  const role it = self->next = role_in(self->open[self->depth - 1], &key);
  if (it != UNKNOWN && self->seen >> it & 1)
    return PX_FAIL(self->err, PX_INVALID, "\"%s\" is given twice", grammar[it].key);
  self->seen |= 1U << it;
  return PX_OK;
}

static int on_null(void *self) { return take_value(self, NOTHING, (px_span){"", 0}) == PX_OK; }
static int on_boolean(void *self, int value) {
  return take_value(self, BOOLEAN, px_span_of(value ? "true" : "false")) == PX_OK;
}
static int on_number(void *self, const char *text, size_t size) {
  return take_value(self, NUMBER, (px_span){text, size}) == PX_OK;
}
static int on_string(void *self, const unsigned char *text, size_t size) {
  return take_value(self, STRING, (px_span){(const char *)text, size}) == PX_OK;
}
static int on_key(void *self, const unsigned char *text, size_t size) {
  return take_key(self, (px_span){(const char *)text, size}) == PX_OK;
}
static int on_object(void *self) { return open_value(self, OBJECT) == PX_OK; }
static int on_array(void *self) { return open_value(self, ARRAY) == PX_OK; }
static int on_end(void *self) { return close_value(self) == PX_OK; }

static void describe_syntax(yajl_handle handle, px_span json, px_error *err) {
  const size_t at = PX_MIN(yajl_get_bytes_consumed(handle), json.size);
  unsigned char *why = yajl_get_error(handle, 0, NULL, 0);
  const char *text = why ? (const char *)why : "";
  px_error_set(err, PX_INVALID, "the body is not JSON at byte %zu: %.*s", at,
               (int)strcspn(text, ".\n"), text);
  if (at && (json.at[at - 1] == 'N' || json.at[at - 1] == 'I'))
    px_error_append(err, "; send null for NaN and infinity");
  yajl_free_error(handle, why);
}

static px_status blame(const px_infer_request *request, const px_named_tensor *entry, bool is_input,
                       px_error *err) {
  const char *what = is_input ? "input" : "output";
  if (entry->has_name)
    return px_error_prefix(err, "%s \"%.60s\": ", what, request->texts + entry->name_at);
  return px_error_prefix(err, "%s %td: ", what,
                         entry - (is_input ? request->inputs : request->outputs).items + 1);
}

static px_status read_json(parser *self, px_span json) {
  static const yajl_callbacks callbacks = {on_null,   on_boolean, NULL,      NULL,
                                           on_number, on_string,  on_object, on_key,
                                           on_end,    on_array,   on_end};
  yajl_handle handle = yajl_alloc(&callbacks, NULL, self);
  if (!handle) return PX_OUT_OF_MEMORY(self->err);
  yajl_status status = yajl_parse(handle, (const unsigned char *)json.at, json.size);
  if (status == yajl_status_ok) status = yajl_complete_parse(handle);
  if (status == yajl_status_error) describe_syntax(handle, json, self->err);
  yajl_free(handle);
  if (status == yajl_status_ok) return PX_OK;
  return self->entry ? blame(self->request, self->entry, self->open[1] == INPUTS, self->err)
                     : self->err->status;
}

/* Each item of BYTES is a 32-bit size and then so many bytes. */
static bool count_binary_items(px_named_tensor *input) {
  px_span rest = input->data;
  if (input->type->item_bytes)
    return input->n_items = rest.size / input->type->item_bytes,
           rest.size % input->type->item_bytes == 0;
  for (input->n_items = 0; rest.size >= sizeof(uint32_t); input->n_items++) {
    const size_t size = sizeof(uint32_t) + PX_LOAD(uint32_t, rest.at);
    if (size > rest.size) return false;
    rest = (px_span){rest.at + size, rest.size - size};
  }
  return !rest.size;
}

/* Takes the input's bytes off `binary`. */
static px_status settle_input(px_infer_request *request, px_named_tensor *input, px_span *binary,
                              px_error *err) {
  const char *lacks = !input->has_name                        ? "name"
                      : !input->type                          ? "datatype"
                      : !input->has_shape                     ? "shape"
                      : !input->has_data && !input->is_binary ? "data"
                                                              : NULL;
  if (lacks) return PX_FAIL(err, PX_INVALID, "it has no \"%s\"", lacks);
  if (input->is_binary && input->n_items)
    return PX_FAIL(err, PX_INVALID, "it has both \"data\" and a binary_data_size");
  if (input->data.size > binary->size)
    return PX_FAIL(
        err, PX_INVALID,
        "its binary_data_size is %zu, but only %zu bytes are left behind the JSON, whose "
        "size goes in the header Inference-Header-Content-Length",
        input->data.size, binary->size);
  input->data.at = input->is_binary ? binary->at : request->texts + input->data_at;
  *binary = (px_span){binary->at + input->data.size, binary->size - input->data.size};
  if (input->is_binary && !count_binary_items(input))
    return PX_FAIL(err, PX_INVALID, "its %zu bytes are not whole items of %s", input->data.size,
                   input->type->name);
  if (!input->shape.rank) input->shape.dims[input->shape.rank++] = 1;
  double width = 1;
  for (uint32_t i = 1; i < input->shape.rank; i++) width *= (double)PX_MAX(input->shape.dims[i], 1);
  if (width > INT32_MAX) return PX_FAIL(err, PX_INVALID, "its shape is too large");
  if ((uint64_t)px_shape_items(&input->shape) != input->n_items)
    return PX_FAIL(err, PX_INVALID, "its shape has %" PRId64 " items, but its data %" PRIu64,
                   px_shape_items(&input->shape), input->n_items);
  if (input->nested_items != UINT64_MAX &&
      input->nested_items != (uint64_t)px_shape_width(&input->shape))
    return PX_FAIL(err, PX_INVALID,
                   "its shape has rows of %" PRId64 " items, but its data of %" PRIu64,
                   px_shape_width(&input->shape), input->nested_items);
  return PX_OK;
}

px_status px_infer_request_parse(px_infer_request *request, px_span body, size_t json_bytes,
                                 px_error *err) {
  request->inputs.count = request->outputs.count = request->size = 0;
  request->wants_binary = false;
  if (json_bytes > body.size)
    return PX_FAIL(err, PX_INVALID,
                   "Inference-Header-Content-Length is %zu, but the body has %zu bytes", json_bytes,
                   body.size);
  parser self = {request, err, .next = REQUEST};
  PX_RESERVE(request->texts, request->capacity, 1, err);
  PX_TRY(read_json(&self, (px_span){body.at, json_bytes}));
  request->id = self.has_id ? request->texts + self.id_at : NULL;
  if (!request->inputs.count) return PX_FAIL(err, PX_INVALID, "the request has no \"inputs\"");
  px_span binary = {body.at + json_bytes, body.size - json_bytes};
  for (px_named_tensor *it = request->inputs.items;
       it < request->inputs.items + request->inputs.count; it++) {
    it->name.at = request->texts + it->name_at;
    if (settle_input(request, it, &binary, err) != PX_OK) return blame(request, it, true, err);
  }
  if (binary.size)
    return PX_FAIL(err, PX_INVALID, "the body's last %zu bytes belong to no input", binary.size);
  for (size_t i = 0; i < request->outputs.count; i++) {
    px_named_tensor *it = &request->outputs.items[i];
    if (!it->has_name) return PX_FAIL(err, PX_INVALID, "output %zu has no \"name\"", i + 1);
    it->name.at = request->texts + it->name_at;
    if (!it->says_binary) it->is_binary = request->wants_binary;
  }
  return PX_OK;
}

void px_infer_request_free(px_infer_request *request) {
  free(request->inputs.items);
  free(request->outputs.items);
  free(request->texts);
  *request = (px_infer_request){0};
}
