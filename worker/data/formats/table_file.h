/* The layout of one file of a text table. */
#pragma once

#include "worker/data/formats/sniff.h"

enum { PX_NO_COLUMN = UINT32_MAX >> 1 };

/* Knows a header's names again, in any order and letter case. */
typedef struct {
  uint64_t size, hash;
} px_header_print;

typedef struct {
  px_data_file *file;
  char separator;
  uint32_t n_fields;
  bool keeps_empty; /* a record whose fields are all empty is a row */
  px_dialect dialect;
  px_decimal_signs *signs; /* for each field, from its first rows */
  bool has_header;
  px_header_print header; /* zero if rows are not compared with it */
  uint32_t n_titles;      /* lines skipped above the table */
  uint32_t *field_of;     /* for each column of the schema; PX_NO_COLUMN if this file lacks it */
  uint32_t label_field, weight_field, group_field;
  uint32_t n_carried, *carried; /* fields that predict prints */
} px_table_file;
