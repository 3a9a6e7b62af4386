/* Walks field tables over msgpack-c's packer and objects. Recursion follows the tables, never the
 * input, so its depth is fixed. */
#include "comm/wire/codec.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <float.h>
#include <math.h>

static uint32_t count_of(const px_field *field, const char *record) {
  return *(const uint32_t *)(const void *)(record + field->count_offset);
}

static bool is_written(const px_field *field, const char *record) {
  const char *value = record + field->offset;
  if (field->type == PX_FIELD_NAME) return true;
  if (field->type == PX_FIELD_TEXT) return value[0];
  if (field->item_bytes) return count_of(field, record) > 0;
  for (size_t i = 0; i < field->size; i++)
    if (value[i]) return true;
  return false;
}

static int pack_text(msgpack_packer *packer, const char *text) {
  return msgpack_pack_str_with_body(packer, text, strlen(text));
}

static int pack_record(msgpack_packer *packer, const px_field *fields, const char *record);

static int pack_value(msgpack_packer *packer, const px_field *field, const char *record) {
  const void *value = record + field->offset;
  switch (field->type) {
  case PX_FIELD_BOOL: return msgpack_pack_true(packer);
  case PX_FIELD_U32: return msgpack_pack_uint32(packer, *(const uint32_t *)value);
  case PX_FIELD_U64: return msgpack_pack_uint64(packer, *(const uint64_t *)value);
  case PX_FIELD_F32: return msgpack_pack_float(packer, *(const float *)value);
  case PX_FIELD_F64:
  case PX_FIELD_F64_OR_NAN: return msgpack_pack_double(packer, *(const double *)value);
  case PX_FIELD_NAME: return pack_text(packer, field->names[*(const uint32_t *)value]);
  case PX_FIELD_TEXT: return pack_text(packer, value);
  case PX_FIELD_RECORD: return pack_record(packer, field->fields, value);
  case PX_FIELD_BYTES:
    return msgpack_pack_bin_with_body(packer, *(const char *const *)value, count_of(field, record));
  default: break;
  }
  const char *items = field->type == PX_FIELD_LIST ? *(const char *const *)value : value;
  int failed = msgpack_pack_array(packer, count_of(field, record));
  for (uint32_t i = 0; i < count_of(field, record); i++)
    failed |= pack_record(packer, field->fields, items + i * field->item_bytes);
  return failed;
}

static int pack_record(msgpack_packer *packer, const px_field *fields, const char *record) {
  size_t n_written = 0;
  for (const px_field *field = fields; field->name; field++) n_written += is_written(field, record);
  int failed = msgpack_pack_map(packer, n_written);
  for (const px_field *field = fields; field->name && !failed; field++)
    if (is_written(field, record))
      failed = pack_text(packer, field->name) || pack_value(packer, field, record);
  return failed;
}

bool px_codec_write(const px_field *fields, const void *record, msgpack_packer_write write,
                    void *to) {
  msgpack_packer packer;
  msgpack_packer_init(&packer, to, write);
  return pack_record(&packer, fields, record) == 0;
}

/* msgpack-c allocates whatever an array or map claims to hold, up to 128 GB from five bytes. This
 * confirms first that every claimed item is really there. */
static bool claims_are_true(const uint8_t *at, size_t size) {
  /* For the tags 0xc0 to 0xdf: the bytes of the length that follows, and of a fixed body. */
  static const uint8_t length_bytes[32] = {0, 0,        0, 0, 1, 2, 4, 1, 2,
                                           4, [25] = 1, 2, 4, 2, 4, 2, 4};
  static const uint8_t fixed_bytes[32] = {[7] = 1, 1, 1, 4, 8, 1, 2, 4, 8,
                                          1,       2, 4, 8, 2, 3, 5, 9, 17};
  const uint8_t *end = at + size;
  for (uint64_t n_owed = 1; n_owed; n_owed--) {
    if (n_owed > (uint64_t)(end - at)) return false;
    const uint8_t tag = *at++;
    uint64_t body_bytes = 0;
    if (tag >= 0xc0 && tag <= 0xdf) {
      uint64_t length = 0;
      if (length_bytes[tag - 0xc0] > end - at) return false;
      for (int i = 0; i < length_bytes[tag - 0xc0]; i++) length = length << 8 | *at++;
      if (tag >= 0xdc)
        n_owed += tag >= 0xde ? 2 * length : length;
      else
        body_bytes = length + fixed_bytes[tag - 0xc0];
    } else if (tag >= 0xa0 && tag <= 0xbf) {
      body_bytes = tag & 0x1fU;
    } else if (tag >= 0x80 && tag <= 0x9f) {
      n_owed += (uint64_t)(tag & 0xfU) * (tag < 0x90 ? 2 : 1);
    }
    if (body_bytes > (uint64_t)(end - at)) return false;
    at += body_bytes;
  }
  return at == end;
}

static px_span text_of(const msgpack_object *object) {
  return (px_span){object->via.str.ptr, object->via.str.size};
}

static bool read_float(const px_field *field, const msgpack_object *from, void *value) {
  double number = NAN;
  if (from->type == MSGPACK_OBJECT_POSITIVE_INTEGER) number = (double)from->via.u64;
  if (from->type == MSGPACK_OBJECT_NEGATIVE_INTEGER) number = (double)from->via.i64;
  if (from->type == MSGPACK_OBJECT_FLOAT32 || from->type == MSGPACK_OBJECT_FLOAT64)
    number = from->via.f64;
  if (field->type != PX_FIELD_F64_OR_NAN &&
      !(fabs(number) <= (field->type == PX_FIELD_F32 ? FLT_MAX : DBL_MAX)))
    return false;
  if (field->type == PX_FIELD_F32)
    *(float *)value = (float)number;
  else
    *(double *)value = number;
  return true;
}

static bool read_scalar(const px_field *field, const msgpack_object *from, void *value) {
  switch (field->type) {
  case PX_FIELD_BOOL:
    if (from->type != MSGPACK_OBJECT_BOOLEAN) return false;
    *(bool *)value = from->via.boolean;
    return true;
  case PX_FIELD_U32:
    if (from->type != MSGPACK_OBJECT_POSITIVE_INTEGER || from->via.u64 > UINT32_MAX) return false;
    *(uint32_t *)value = (uint32_t)from->via.u64;
    return true;
  case PX_FIELD_U64:
    if (from->type != MSGPACK_OBJECT_POSITIVE_INTEGER) return false;
    *(uint64_t *)value = from->via.u64;
    return true;
  case PX_FIELD_NAME:
    for (uint32_t i = 0; from->type == MSGPACK_OBJECT_STR && field->names[i]; i++) {
      if (!px_span_is(text_of(from), field->names[i])) continue;
      *(uint32_t *)value = i;
      return true;
    }
    return false;
  case PX_FIELD_TEXT:
    return from->type == MSGPACK_OBJECT_STR && px_text_copy(value, field->size, text_of(from));
  default: return read_float(field, from, value);
  }
}

static px_status read_record(const px_field *fields, const msgpack_object *map, char *record,
                             px_error *err);

static px_status read_bytes(const px_field *field, const msgpack_object_bin *from, char *record,
                            px_error *err) {
  char *bytes = NULL;
  if (!from->size) return PX_OK;
  PX_ALLOC(bytes, from->size, err);
  memcpy(bytes, from->ptr, from->size);
  memcpy(record + field->offset, &bytes, sizeof bytes);
  memcpy(record + field->count_offset, &from->size, sizeof(uint32_t));
  return PX_OK;
}

static px_status read_value(const px_field *field, const msgpack_object *from, char *record,
                            px_error *err) {
  char *value = record + field->offset;
  if (field->type == PX_FIELD_BYTES && from->type == MSGPACK_OBJECT_BIN && !count_of(field, record))
    return read_bytes(field, &from->via.bin, record, err);
  if (field->type == PX_FIELD_RECORD) return read_record(field->fields, from, value, err);
  const bool valid = !field->item_bytes
                         ? read_scalar(field, from, value)
                         : field->fields && from->type == MSGPACK_OBJECT_ARRAY &&
                               count_of(field, record) == 0 &&
                               (field->type == PX_FIELD_LIST ||
                                from->via.array.size <= field->size / field->item_bytes);
  if (!valid)
    return PX_FAIL(err, PX_PROTOCOL, "field \"%s\" has the wrong type, size or value", field->name);
  if (!field->item_bytes || !from->via.array.size) return PX_OK;
  if (field->type == PX_FIELD_LIST) {
    void *items = calloc(from->via.array.size, field->item_bytes);
    if (!items) return PX_OUT_OF_MEMORY(err);
    memcpy(value, &items, sizeof items);
    value = items;
  }
  memcpy(record + field->count_offset, &from->via.array.size, sizeof(uint32_t));
  for (uint32_t i = 0; i < from->via.array.size; i++)
    PX_TRY(read_record(field->fields, &from->via.array.ptr[i], value + i * field->item_bytes, err));
  return PX_OK;
}

static px_status read_record(const px_field *fields, const msgpack_object *map, char *record,
                             px_error *err) {
  if (map->type != MSGPACK_OBJECT_MAP) return PX_FAIL(err, PX_PROTOCOL, "expected a msgpack map");
  for (uint32_t i = 0; i < map->via.map.size; i++) {
    const msgpack_object_kv *pair = &map->via.map.ptr[i];
    if (pair->key.type != MSGPACK_OBJECT_STR)
      return PX_FAIL(err, PX_PROTOCOL, "a field's name is not a string");
    const px_field *field = fields;
    while (field->name && !px_span_is(text_of(&pair->key), field->name)) field++;
    if (field->name) PX_TRY(read_value(field, &pair->val, record, err));
  }
  return PX_OK;
}

px_status px_codec_read(const px_field *fields, const void *bytes, size_t size,
                        msgpack_zone *scratch, void *record, px_error *err) {
  msgpack_object root;
  size_t offset = 0;
  const bool parsed =
      claims_are_true(bytes, size) &&
      msgpack_unpack(bytes, size, &offset, scratch, &root) == MSGPACK_UNPACK_SUCCESS;
  const px_status status = parsed ? read_record(fields, &root, record, err)
                                  : PX_FAIL(err, PX_PROTOCOL, "not valid msgpack");
  msgpack_zone_clear(scratch);
  return status;
}

px_status px_codec_read_once(const px_field *fields, const void *bytes, size_t size, void *record,
                             px_error *err) {
  msgpack_zone scratch;
  if (!msgpack_zone_init(&scratch, MSGPACK_ZONE_CHUNK_SIZE)) return PX_OUT_OF_MEMORY(err);
  const px_status status = px_codec_read(fields, bytes, size, &scratch, record, err);
  msgpack_zone_destroy(&scratch);
  return status;
}
