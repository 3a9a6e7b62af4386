/* The columns of an Arrow schema. A struct's members are columns of their own, named a.b. */
#pragma once

#include "actors/base/status.h"
#include "worker/data/arrow/interface.h"

enum { PX_MAX_STRUCT_DEPTH = 16 };

typedef enum {
  PX_ARROW_UNREAD,
  PX_ARROW_NULL,
  PX_ARROW_BOOL,
  PX_ARROW_SIGNED,
  PX_ARROW_UNSIGNED,
  PX_ARROW_FLOAT,
  PX_ARROW_DECIMAL,
  PX_ARROW_TEXT, /* with offsets */
  PX_ARROW_TEXT_VIEW,
  PX_ARROW_FIXED_TEXT,
  PX_ARROW_DATE,
  PX_ARROW_CLOCK,
  PX_ARROW_TIMESTAMP,
  PX_ARROW_DURATION,
  PX_ARROW_LIST,
  PX_ARROW_FIXED_LIST
} px_arrow_kind;

typedef struct {
  px_arrow_kind kind;
  uint32_t bytes; /* of a value or an offset; of a fixed list, its length */
  int64_t scale;  /* a decimal's; a time's units in a second, or 0 for days */
  /* Unless 0, the array holds indices of this size into a dictionary of such values. */
  uint32_t index_bytes;
  bool signed_indices;
} px_arrow_type;

typedef struct {
  char name[256];
  char type_name[64]; /* of a type that is not read, for the message */
  px_arrow_type type, item;
  uint32_t depth, path[PX_MAX_STRUCT_DEPTH]; /* the child to take at each level */
} px_arrow_leaf;

/* Start it zeroed; the caller frees `items`. */
typedef struct {
  px_arrow_leaf *items;
  size_t count, capacity;
} px_arrow_leaves;

/* Replaces the list. */
PX_MUST_CHECK px_status px_arrow_leaves_list(px_arrow_leaves *leaves, const px_arrow_schema *table,
                                             px_error *err);

static inline bool px_arrow_is_list(px_arrow_type type) {
  return type.kind == PX_ARROW_LIST || type.kind == PX_ARROW_FIXED_LIST;
}
