/* The layout of one file of a table: of text, or with typed columns. */
#pragma once

#include "worker/data/formats/sniff.h"

enum { PX_NO_COLUMN = UINT32_MAX >> 1 };

/* Knows a header again. */
typedef struct {
  uint64_t size, hash;
  uint64_t order; /* a hash that also depends on the order of the names */
} px_header_print;

typedef struct {
  px_data_file *file;
  bool has_header;
  uint32_t n_fields;
  /* The values of key=value folders. They are the fields from `n_fields` on, in every row. */
  char **constants;
  size_t n_constants, constant_capacity;
  uint32_t *field_of; /* for each column of the schema; PX_NO_COLUMN if this file lacks it */
  uint32_t label_field, weight_field, group_field;
  uint32_t n_carried, *carried; /* fields that predict prints */

  /* Of text. */
  px_syntax syntax;
  bool keeps_empty; /* a record whose fields are all empty is a row */
  px_dialect dialect;
  px_decimal_signs *signs;     /* for each field, from its first rows */
  px_header_print header;      /* of its names, in any order and letter case; such a row is bad */
  px_header_print header_line; /* of its bytes; such a line is no row. Either may be zero. */
  uint32_t n_titles;           /* lines skipped above the table */
} px_table_file;

/* A file with typed columns leaves those that are ignored unread. */
static inline bool px_table_reads(const px_data_file *file, uint32_t column) {
  return ((const px_table_file *)file->layout)->field_of[column] != PX_NO_COLUMN;
}
