/* Several files as one run of numbered rows, cut into blocks by row number.
 *
 * Open it, bind its columns to a schema, index it; after that any thread may read it. */
#pragma once

#include "actors/base/hash.h"
#include "actors/base/numbers.h"
#include "actors/base/options.h"
#include "comm/group/group.h"
#include "worker/data/formats/csv.h"
#include "worker/data/reader/source.h"
#include "worker/spec/schema.h"

#include <string.h>

enum { PX_BLOCK_ROWS = 512, PX_NO_COLUMN = UINT32_MAX >> 1 };

/* What the user said about the data; the rest is inferred. */
typedef struct {
  uint32_t format, task, decimal, pooling;
  bool header;
  bool format_given, task_given, header_given, decimal_given;
  bool label_optional; /* the data is only to be looked at */
  bool scoring;        /* every record is to get a prediction, so none may be left out */
  const char *separator, *label, *positive, *classes, *categorical, *numeric, *ignore;
  const char *list, *list_separator, *share, *cross, *weight, *group, *carry;
  uint64_t buckets, fields, skip_bad_rows;
  px_files inputs; /* NAME=COLS */
  /* For an imported model: called once the columns' types are inferred, and before the task is. */
  px_status (*fit)(void *context, px_schema *schema, px_error *err);
  void *fit_context;
} px_data_options;

/* Knows a header's names again, in any order and letter case. */
typedef struct {
  uint64_t size, hash;
} px_header_print;

typedef struct {
  px_source source;
  uint64_t begin;    /* the offset of its first row */
  uint64_t position; /* of that row among the data bytes of all files */
  bool has_label, lacks_weight;

  char separator; /* 0 unless the format has columns */
  px_text_style spelling;
  px_decimal_signs *signs; /* for each field, from its first rows */
  bool has_header;
  px_header_print header; /* zero if rows are not compared with it */
  bool keeps_empty;       /* a record whose fields are all empty is a row */
  uint32_t n_titles;      /* lines skipped above the table */
  uint32_t n_fields;
  uint32_t *field_of; /* for each column of the schema; PX_NO_COLUMN if this file lacks it */
  uint64_t layout;    /* a hash of `field_of`, once the data is indexed */
  uint32_t group_field;
  uint32_t n_carried, *carried; /* fields that predict prints */

  uint32_t row_bytes; /* of a binary format */
  px_source labels;
  char *labels_path;
} px_data_file;

/* Whether a line counts as a row. In a table of one column, an empty record is an empty line. */
static inline bool px_file_takes(const px_data_file *file, px_span line) {
  return !px_row_is_blank(line, file->separator) ||
         (file->keeps_empty &&
          (file->n_fields == 1 || memchr(line.at, file->separator, line.size)));
}

/* Which of the stored rows count; selection.h fills it in. */
typedef struct {
  uint64_t *bad; /* their numbers, rising */
  size_t n_bad;
  bool bad_in_place; /* they keep their places among the rows, and batches leave them out */
  uint64_t
      held_below;  /* a good row is held out if the hash of its number among those is below this */
  bool takes_held; /* the data set is those rows, and borrows all but `block_starts` */
  uint64_t *block_starts; /* each block's first stored row; NULL if all rows count */
} px_selection;

static inline bool px_selection_is_bad(const px_selection *selection, uint64_t row) {
  const size_t below = px_count_below(selection->bad, selection->n_bad, row);
  return below < selection->n_bad && selection->bad[below] == row;
}

/* `n_bad_before` is moved up to the row, so for rising rows it can be kept. */
static inline bool px_selection_takes(const px_selection *selection, uint64_t row,
                                      size_t *n_bad_before) {
  if (selection->bad_in_place)
    return (px_random(0, row) < selection->held_below) == selection->takes_held;
  while (*n_bad_before < selection->n_bad && selection->bad[*n_bad_before] < row) ++*n_bad_before;
  if (*n_bad_before < selection->n_bad && selection->bad[*n_bad_before] == row) return false;
  return (px_random(0, row - *n_bad_before) < selection->held_below) == selection->takes_held;
}

typedef struct {
  uint64_t position;
  uint64_t fingerprint; /* of all stored rows before it */
} px_block_start;

/* A data set's fingerprint is the sum of these, so it can be taken in parts. `label` is that of an
 * IDX image, and otherwise 0. */
static inline uint64_t px_row_fingerprint(const px_data_file *file, px_span row, uint32_t label,
                                          uint64_t number) {
  return px_random(px_hash_bytes(row.at, row.size, 0) + file->layout + label, number);
}

typedef struct {
  uint32_t format, n_columns;
  bool grouped; /* its rows have groups, for evaluation */
  px_files paths;
  px_data_file *files;
  size_t n_files;
  uint64_t size; /* the data bytes of all files */
  uint64_t n_rows, n_stored_rows;
  px_selection selection;
  /* Of every row with its number. How they are split into files, or compressed, does not count. */
  uint64_t fingerprint;
  px_block_start *blocks; /* one for each block of stored rows, and one for the end */
} px_dataset;

/* Opens the files that a model is trained on. The first one's columns go into `schema`, with the
 * roles that the options or the format fix. */
PX_MUST_CHECK px_status px_dataset_open_first(px_dataset *data, const px_files *paths,
                                              const px_data_options *options, px_schema *schema,
                                              px_error *err);

/* Opens files that must fit a known schema. */
PX_MUST_CHECK px_status px_dataset_open(px_dataset *data, const px_files *paths,
                                        const px_data_options *options, const px_schema *schema,
                                        px_error *err);

/* Fails unless every file has labels. */
PX_MUST_CHECK px_status px_dataset_need_labels(const px_dataset *data, px_error *err);

/* Counts the rows, finds the blocks and takes the fingerprint. A collective: each member reads its
 * share. */
PX_MUST_CHECK px_status px_dataset_index(px_dataset *data, px_group *group, px_error *err);

void px_dataset_close(px_dataset *data);

/* Tells the user what was found. */
void px_dataset_describe(const px_dataset *data, const char *purpose, px_log *log);

static inline uint64_t px_file_end(const px_data_file *file) {
  return file->position + file->source.size - file->begin;
}

static inline uint64_t px_dataset_blocks(const px_dataset *data) {
  return (data->n_rows + PX_BLOCK_ROWS - 1) / PX_BLOCK_ROWS;
}

/* The file that holds a position below data->size. */
const px_data_file *px_dataset_file_at(const px_dataset *data, uint64_t position);
