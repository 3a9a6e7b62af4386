/* A block of typed columns: what every reader yields, before anything is hashed or scaled. */
#pragma once

#include "worker/data/reader/cell_text.h"
#include "worker/graph/heap.h"
#include "worker/spec/schema.h"

enum { PX_MAX_ROW_IDS = 1000000, PX_MAX_DECODED_ROWS = 32 };

typedef enum {
  PX_NO_CELL,
  PX_CELL_TEXT,
  PX_CELL_REAL, /* NaN if it is missing */
  PX_CELL_INTEGER,
  PX_CELL_TIME,   /* a real: see cell_time.h */
  PX_CELL_VECTOR, /* a run of the block's `floats`; empty if it is missing */
  PX_CELL_LIST,   /* a run of the block's `items`, in their order */
  PX_CELL_PAIRS,  /* a run of its `pairs` */
  /* Arrays, as unaligned `bytes`. The last two are the model's named input of the same number. */
  PX_CELL_PIXELS,
  PX_CELL_FLOATS,
  PX_CELL_INTEGERS
} px_cell_type;

typedef union {
  px_span text, bytes;
  double real;
  int64_t integer;
  struct {
    size_t first, count;
  } run;
} px_cell;

/* In a raw block, a reader may leave a number as it is stored, in the place of its text. */
static inline px_cell px_raw_number(double value) {
  px_cell cell = {.text.size = SIZE_MAX};
  cell.real = value;
  return cell;
}

static inline bool px_raw_is_number(px_cell cell) { return cell.text.size == SIZE_MAX; }

static inline px_span px_raw_text(px_cell cell, char spare[PX_NUMBER_TEXT_BYTES]) {
  return px_raw_is_number(cell) ? px_number_text(cell.real, spare) : cell.text;
}

/* One entry of a sparse row. Its index is its key. */
typedef struct {
  uint64_t field, index;
  double value;
} px_pair;

/* Every block has these before its columns from 0 on, which in a table are the schema's. The label
 * and the weight are text or reals, and the group is text. */
enum { PX_LABEL_COLUMN = -3, PX_WEIGHT_COLUMN, PX_GROUP_COLUMN };

/* A few rows, so that they stay in the L1 cache. Cells point into the rows or into the block. */
typedef struct {
  const px_schema *schema;
  const struct px_reader *reader;
  bool raw; /* to infer types from: a table's single values stay text, and bad pairs are passed over
             */
  size_t n_rows, capacity;
  uint32_t n_columns;
  px_cell_type label_type, *types;
  px_cell *cells;
  px_span *items;
  px_pair *pairs;
  float *floats;
  size_t n_items, item_capacity, n_pairs, pair_capacity, n_floats, float_capacity;
  px_heap unescaped;      /* the items that were written with escapes */
  char *scratch;          /* the reader's, for each row */
  bool has_moved_columns; /* decoding failed at a header, behind which the columns differ */
} px_column_block;

/* A cell for each row. */
static inline px_cell *px_cells(const px_column_block *block, int64_t column) {
  return block->cells + (size_t)(column - PX_LABEL_COLUMN) * block->capacity;
}

static inline px_status px_too_many_ids(px_error *err) {
  return PX_FAIL(err, PX_INVALID, "the row has more than %d ids", PX_MAX_ROW_IDS);
}
