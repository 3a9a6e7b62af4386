/* Goes row by row, with a cursor for each column. A batch is short enough to stay in cache. */
#include "worker/data/arrow/transpose.h"

#include "actors/base/memory.h"
#include "worker/data/arrow/record.h"
#include "worker/data/reader/cell_time.h"
#include "worker/data/reader/cells.h"

#include <math.h>

enum {
  FULL_BYTES = 1 << 20,
  MOST_NUMBER_BYTES = 192,
  VIEW_BYTES = 16,
  MOST_IN_VIEW = 12,
  QUICK_BYTES = 32
};

typedef struct px_arrow_cursor {
  const px_arrow_array *array;
  int64_t first; /* the place of the batch's first row, without the array's own offset */
  bool may_lack; /* a struct above it has nulls */
  /* Unless NULL, the first row's value in a column of integers or texts that has no dictionary
   * and no struct above it. Most columns are such, and they take the quick way. */
  const char *values;
  uint32_t bytes;
  const char *texts, *texts_end; /* NULL for integers */
} cursor;

/* `at` has the array's offset in it, here and below. */
static inline bool is_null(const px_arrow_array *array, int64_t at) {
  const uint8_t *bits = array->null_count && array->n_buffers ? array->buffers[0] : NULL;
  return bits && !(bits[at >> 3] >> (at & 7) & 1);
}

/* An unsigned value of 64 bits comes back as the same bits. */
static inline int64_t integer_at(const void *values, int64_t at, uint32_t bytes, bool is_signed) {
  const char *from = (const char *)values + at * bytes;
  switch (bytes) {
  case 8: return PX_LOAD(int64_t, from);
  case 4: return is_signed ? (int64_t)PX_LOAD(int32_t, from) : (int64_t)PX_LOAD(uint32_t, from);
  case 2: return is_signed ? (int64_t)PX_LOAD(int16_t, from) : (int64_t)PX_LOAD(uint16_t, from);
  default: return is_signed ? (int64_t)PX_LOAD(int8_t, from) : (int64_t)PX_LOAD(uint8_t, from);
  }
}

/* Divides a little-endian integer by ten, and returns the remainder. */
static char take_digit(uint32_t *words, size_t *n_words) {
  uint64_t rest = 0;
  for (size_t i = *n_words; i--;) {
    rest = rest << 32 | words[i];
    words[i] = (uint32_t)(rest / 10);
    rest %= 10;
  }
  while (*n_words && !words[*n_words - 1]) --*n_words;
  return (char)('0' + rest);
}

static char *put_decimal(char *to, const char *from, const px_arrow_type *type) {
  uint32_t words[8];
  size_t n_words = type->bytes / sizeof *words;
  memcpy(words, from, type->bytes);
  const bool negative = words[n_words - 1] >> 31;
  for (uint64_t i = 0, carry = 1; negative && i < n_words; i++, carry >>= 32)
    words[i] = (uint32_t)(carry += (uint32_t)~words[i]);
  char text[MOST_NUMBER_BYTES - 1], *end = text + sizeof text, *start = end;
  for (int64_t i = type->scale; i < 0; i++) *--start = '0';
  for (int64_t place = 0; n_words || place <= type->scale; place++) {
    if (place && place == type->scale) *--start = '.';
    *--start = take_digit(words, &n_words);
  }
  if (negative) *--start = '-';
  return px_put_text(to, (px_span){start, (size_t)(end - start)});
}

/* To the microsecond, like a time in text. */
static double seconds_of(int64_t count, int64_t per_second) {
  if (!per_second) return (double)count * PX_DAY_SECONDS;
  const int64_t rest = count % per_second, whole = count / per_second - (rest < 0),
                micros = (rest < 0 ? rest + per_second : rest) * 1000000 / per_second;
  return (double)whole + (double)micros / 1e6;
}

static char *put_time(char *to, const px_arrow_type *type, int64_t count) {
  const double seconds = seconds_of(count, type->scale);
  if (type->kind == PX_ARROW_DURATION) return px_put_real(to, PX_STORED_DOUBLE, seconds);
  if (type->kind == PX_ARROW_CLOCK)
    return px_put_tagged(to, PX_STORED_TIME, PX_NO_DATE + floor(seconds));
  return px_put_tagged(to, type->kind == PX_ARROW_DATE ? PX_STORED_DATE : PX_STORED_TIME, seconds);
}

static inline px_span text_at(const px_arrow_type *type, const px_arrow_array *array, int64_t at) {
  const char *values = array->buffers[1];
  if (type->kind == PX_ARROW_FIXED_TEXT)
    return (px_span){type->bytes ? values + at * type->bytes : "", type->bytes};
  if (type->kind == PX_ARROW_TEXT_VIEW) {
    const char *view = values + at * VIEW_BYTES;
    const uint32_t size = PX_LOAD(uint32_t, view);
    if (size <= MOST_IN_VIEW) return (px_span){view + 4, size};
    return (px_span){(const char *)array->buffers[2 + PX_LOAD(int32_t, view + 8)] +
                         PX_LOAD(int32_t, view + 12),
                     size};
  }
  const int64_t begin = integer_at(values, at, type->bytes, true),
                end = integer_at(values, at + 1, type->bytes, true);
  return (px_span){end > begin ? (const char *)array->buffers[2] + begin : "",
                   (size_t)(end - begin)};
}

static px_status row_is_too_long(px_error *err) {
  return PX_FAIL(err, PX_INVALID, "the row is longer than %d MB", PX_MAX_ROW_BYTES >> 20);
}

/* Blanks round a text are dropped, as round a field of CSV. */
static inline px_status add_text(px_records *self, px_span text, px_error *err) {
  if (text.size > PX_MAX_ROW_BYTES) return row_is_too_long(err);
  if (text.size && ((uint8_t)*text.at <= ' ' || (uint8_t)text.at[text.size - 1] <= ' '))
    text = px_span_trim(text);
  PX_RESERVE(self->bytes, self->capacity, self->size + text.size + MOST_NUMBER_BYTES, err);
  self->size = (size_t)(px_put_text(self->bytes + self->size, text) - self->bytes);
  return PX_OK;
}

static inline px_status add_value(px_records *self, const px_arrow_type *type,
                                  const px_arrow_array *array, int64_t at, px_error *err) {
  if (type->index_bytes && !is_null(array, at)) {
    at = integer_at(array->buffers[1], at, type->index_bytes, type->signed_indices);
    array = array->dictionary;
    if (at < 0 || at >= array->length)
      return PX_FAIL(err, PX_INVALID, "an index lies outside its dictionary");
    at += array->offset;
  }
  if (type->kind == PX_ARROW_NULL || is_null(array, at)) return add_text(self, (px_span){0}, err);
  if (type->kind >= PX_ARROW_TEXT && type->kind <= PX_ARROW_FIXED_TEXT)
    return add_text(self, text_at(type, array, at), err);
  PX_RESERVE(self->bytes, self->capacity, self->size + MOST_NUMBER_BYTES, err);
  const char *values = array->buffers[1];
  char *to = self->bytes + self->size;
  switch (type->kind) {
  case PX_ARROW_SIGNED: to = px_put_signed(to, integer_at(values, at, type->bytes, true)); break;
  case PX_ARROW_UNSIGNED:
    to = px_put_whole(to, (uint64_t)integer_at(values, at, type->bytes, false), false);
    break;
  case PX_ARROW_BOOL:
    to = px_put_text(to, px_span_of(values[at >> 3] >> (at & 7) & 1 ? "true" : "false"));
    break;
  case PX_ARROW_FLOAT: to = px_put_float(to, values + at * type->bytes, type->bytes); break;
  case PX_ARROW_DECIMAL: to = put_decimal(to, values + at * type->bytes, type); break;
  default: to = put_time(to, type, integer_at(values, at, type->bytes, true));
  }
  self->size = (size_t)(to - self->bytes);
  return PX_OK;
}

/* Leaves room for a u32 size. */
static px_status open_size(px_records *self, size_t *start, px_error *err) {
  PX_RESERVE(self->bytes, self->capacity, self->size + sizeof(uint32_t), err);
  *start = self->size += sizeof(uint32_t);
  return PX_OK;
}

static void close_size(px_records *self, size_t start) {
  memcpy(self->bytes + start - sizeof(uint32_t), &(uint32_t){(uint32_t)(self->size - start)},
         sizeof(uint32_t));
}

static px_status add_list(px_records *self, const px_arrow_leaf *leaf, const px_arrow_array *array,
                          int64_t at, px_error *err) {
  if (is_null(array, at)) return add_text(self, (px_span){0}, err);
  const uint32_t bytes = leaf->type.bytes;
  const bool is_fixed = leaf->type.kind == PX_ARROW_FIXED_LIST;
  const int64_t begin = is_fixed ? at * bytes : integer_at(array->buffers[1], at, bytes, true),
                end = is_fixed ? begin + bytes : integer_at(array->buffers[1], at + 1, bytes, true);
  if (end - begin > PX_MAX_ROW_IDS) return px_too_many_ids(err);
  const px_arrow_array *items = array->children[0];
  size_t start = 0;
  PX_TRY(add_text(self, (px_span){0}, err));
  self->bytes[self->size - 1] = (char)PX_STORED_LIST;
  PX_TRY(open_size(self, &start, err));
  for (int64_t i = begin; i < end; i++) {
    PX_TRY(add_value(self, &leaf->item, items, items->offset + i, err));
    if (self->size - start > PX_MAX_ROW_BYTES) return row_is_too_long(err);
  }
  close_size(self, start);
  return PX_OK;
}

static bool lacks_struct(const px_arrow_leaf *leaf, const px_arrow_array *array, int64_t at) {
  for (uint32_t level = 0; level < leaf->depth; array = array->children[leaf->path[level++]])
    if (is_null(array, at += array->offset)) return true;
  return false;
}

/* Returns NULL if the value needs more care. It may write a tag and QUICK_BYTES. */
static inline char *put_quickly(char *to, const cursor *it, int64_t row) {
  const char *from = it->values + row * it->bytes;
  __builtin_prefetch(from + (size_t)4 * PX_CACHE_LINE);
  if (is_null(it->array, it->first + it->array->offset + row)) return *to = 0, to + 1;
  const int64_t value = integer_at(from, 0, it->bytes, true);
  if (!it->texts) return px_put_signed(to, value);
  const char *text = it->texts + value;
  const size_t size = (size_t)(integer_at(from, 1, it->bytes, true) - value);
  __builtin_prefetch(text + (size_t)4 * PX_CACHE_LINE);
  if (size - 1 >= QUICK_BYTES || it->texts_end - text < QUICK_BYTES || (uint8_t)*text <= ' ' ||
      (uint8_t)text[size - 1] <= ' ')
    return NULL;
  *to = (char)size;
  return (char *)memcpy(to + 1, text, QUICK_BYTES) + size;
}

static px_status add_column(px_records *self, const px_arrow_leaf *leaf, const cursor *it,
                            const px_arrow_array *batch, int64_t row, px_error *err) {
  const int64_t at = it->first + it->array->offset + row;
  if (it->may_lack && lacks_struct(leaf, batch, row)) return add_text(self, (px_span){0}, err);
  return px_arrow_is_list(leaf->type) ? add_list(self, leaf, it->array, at, err)
                                      : add_value(self, &leaf->type, it->array, at, err);
}

static px_status add_row(px_records *self, const px_arrow_leaves *leaves,
                         const px_arrow_array *batch, int64_t row, px_error *err) {
  const cursor *cursors = self->cursors;
  const size_t count = leaves->count;
  size_t start = 0;
  PX_TRY(open_size(self, &start, err));
  for (size_t i = 0; i < count; i++) {
    PX_RESERVE(self->bytes, self->capacity, self->size + count * (1 + QUICK_BYTES), err);
    char *to = self->bytes + self->size;
    for (char *next; i < count && cursors[i].values && (next = put_quickly(to, &cursors[i], row));
         i++)
      to = next;
    self->size = (size_t)(to - self->bytes);
    if (i == count) break;
    px_status status = add_column(self, &leaves->items[i], &cursors[i], batch, row, err);
    if (status == PX_OK && self->size - start > PX_MAX_ROW_BYTES) status = row_is_too_long(err);
    if (status != PX_OK) return px_error_prefix(err, "column \"%s\": ", leaves->items[i].name);
  }
  close_size(self, start);
  return PX_OK;
}

static cursor cursor_of(const px_arrow_leaf *leaf, const px_arrow_array *batch) {
  cursor it = {.array = batch};
  for (uint32_t level = 0; level < leaf->depth; level++)
    it = (cursor){it.array->children[leaf->path[level]], it.first + it.array->offset,
                  .may_lack = it.may_lack || it.array->null_count};
  const bool is_text = leaf->type.kind == PX_ARROW_TEXT;
  if ((!is_text && leaf->type.kind != PX_ARROW_SIGNED) || leaf->type.index_bytes || it.may_lack ||
      !batch->length || (is_text && !it.array->buffers[2]))
    return it;
  it.bytes = leaf->type.bytes;
  it.values = (const char *)it.array->buffers[1] + (it.first + it.array->offset) * it.bytes;
  if (!is_text) return it;
  it.texts = it.array->buffers[2];
  it.texts_end = it.texts + integer_at(it.values, batch->length, it.bytes, true);
  return it;
}

px_status px_records_write(px_records *records, const px_arrow_leaves *leaves,
                           const px_arrow_array *batch, int64_t *row, px_error *err) {
  PX_RESERVE(records->cursors, records->cursor_capacity, leaves->count, err);
  for (size_t i = 0; i < leaves->count; i++)
    records->cursors[i] = cursor_of(&leaves->items[i], batch);
  for (records->size = 0; *row < batch->length && records->size < FULL_BYTES; ++*row)
    PX_TRY(add_row(records, leaves, batch, *row, err));
  return PX_OK;
}

void px_records_free(px_records *records) {
  free(records->bytes);
  free(records->cursors);
}
