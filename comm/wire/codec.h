/* Encodes C structs as msgpack maps, from tables of fields. For messages and saved models.
 *
 * A field that is zero or empty is left out, and one that is absent reads as zero. Unknown fields
 * are skipped, so a format can gain fields without a new version. */
#pragma once

#include "actors/base/status.h"

#include <msgpack.h>

typedef enum {
  PX_FIELD_BOOL,
  PX_FIELD_U32,
  PX_FIELD_U64,
  PX_FIELD_F32, /* floats must be finite */
  PX_FIELD_F64,
  PX_FIELD_F64_OR_NAN,
  PX_FIELD_NAME,   /* uint32_t, written as its entry in `names` */
  PX_FIELD_TEXT,   /* char[size] */
  PX_FIELD_RECORD, /* a nested struct */
  PX_FIELD_ARRAY,  /* structs stored in place */
  PX_FIELD_LIST,   /* structs on the heap: decoding allocates them and the caller frees them */
  PX_FIELD_BYTES   /* as a list, but of plain bytes */
} px_field_type;

typedef struct px_field {
  const char *name; /* NULL ends a table */
  px_field_type type;
  size_t offset, size;
  const char *const *names; /* ends with NULL */
  const struct px_field *fields;
  size_t item_bytes, count_offset; /* the count is a uint32_t */
} px_field;

/* `stored` is the field's name in messages and files. It must never change; the member's may. */
#define PX_FIELD_AT(stored, record, member, kind)                                                  \
  .name = (stored), .type = PX_FIELD_##kind, .offset = offsetof(record, member),                   \
  .size = sizeof(__typeof__(((record *)0)->member))
#define PX_FIELD(stored, record, member, kind)                                                     \
  { PX_FIELD_AT(stored, record, member, kind) }
#define PX_NAME_FIELD(stored, record, member, list)                                                \
  { PX_FIELD_AT(stored, record, member, NAME), .names = (list) }
#define PX_RECORD_FIELD(stored, record, member, table)                                             \
  { PX_FIELD_AT(stored, record, member, RECORD), .fields = (table) }
#define PX_ITEMS_FIELD(stored, record, member, count, kind, table)                                 \
  {                                                                                                \
    PX_FIELD_AT(stored, record, member, kind), .fields = (table),                                  \
                                               .item_bytes = sizeof(((record *)0)->member[0]),     \
                                               .count_offset = offsetof(record, count)             \
  }

/* Returns false if `write` failed. */
bool px_codec_write(const px_field *fields, const void *record, msgpack_packer_write write,
                    void *to);

/* Decodes untrusted bytes into a zeroed struct. `scratch` is cleared for reuse. Fails with
 * PX_PROTOCOL. */
PX_MUST_CHECK px_status px_codec_read(const px_field *fields, const void *bytes, size_t size,
                                      msgpack_zone *scratch, void *record, px_error *err);

/* The same with scratch memory of its own. */
PX_MUST_CHECK px_status px_codec_read_once(const px_field *fields, const void *bytes, size_t size,
                                           void *record, px_error *err);
