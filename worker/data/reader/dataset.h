/* Several files of one format as one run of numbered rows, cut into blocks by row number.
 *
 * Open it (formats.h) and index it (index.h); after that any thread may read it. */
#pragma once

#include "actors/base/hash.h"
#include "actors/base/numbers.h"
#include "actors/base/options.h"
#include "worker/data/reader/reader.h"

/* Which of the stored rows count; selection.h fills it in. */
typedef struct {
  uint64_t *bad; /* their numbers, rising */
  size_t n_bad;
  bool bad_in_place; /* they keep their places among the rows, and batches leave them out */
  uint64_t
      held_below;  /* a good row is held out if the hash of its number among those is below this */
  uint64_t *held;  /* unless NULL, a bit for each stored row says that instead */
  bool takes_held; /* the data set is those rows, and borrows all but `block_starts` */
  /* Likewise, among the rows that are not held out: those by which a job finds its length. */
  uint64_t validation_below;
  bool takes_validation;
  uint64_t *dropped;     /* unless NULL, a bit for each negative that is left out */
  float negative_weight; /* of the others then */
  /* Unless NULL, each stored row's group, from 0. It stands for the row's number above, so that a
   * group is held out whole. */
  uint32_t *groups;
  uint32_t n_groups;
  uint64_t *block_starts; /* each block's first stored row; NULL if all rows count */
} px_selection;

static inline bool px_selection_is_bad(const px_selection *selection, uint64_t row) {
  const size_t below = px_count_below(selection->bad, selection->n_bad, row);
  return below < selection->n_bad && selection->bad[below] == row;
}

static inline bool px_bit_is_set(const uint64_t *bits, uint64_t number) {
  return bits[number / 64] >> number % 64 & 1;
}

/* `n_bad_before` is moved up to the row, so for rising rows it can be kept. */
static inline bool px_selection_takes(const px_selection *selection, uint64_t row,
                                      size_t *n_bad_before) {
  if (selection->dropped && px_bit_is_set(selection->dropped, row)) return false;
  uint64_t number = row;
  if (!selection->bad_in_place) {
    while (*n_bad_before < selection->n_bad && selection->bad[*n_bad_before] < row) ++*n_bad_before;
    if (*n_bad_before < selection->n_bad && selection->bad[*n_bad_before] == row) return false;
    number -= *n_bad_before;
  }
  if (selection->groups) number = selection->groups[row];
  const bool is_held = selection->held ? px_bit_is_set(selection->held, row)
                                       : px_random(0, number) < selection->held_below;
  return is_held == selection->takes_held &&
         (px_random(2, number) < selection->validation_below) == selection->takes_validation;
}

typedef struct {
  uint64_t position;
  uint64_t fingerprint; /* of all stored rows before it */
} px_block_start;

/* A data set's fingerprint is the sum of these, so it can be taken in parts. `label` is that of an
 * IDX image, and otherwise 0. */
static inline uint64_t px_row_fingerprint(const px_data_file *file, px_span row, uint32_t label,
                                          uint64_t number) {
  return px_random(px_hash_bytes(row.at, row.size, 0) + file->layout_hash + label, number);
}

typedef struct {
  uint32_t format;
  const px_reader *reader;
  bool grouped; /* its rows have groups */
  px_files paths;
  px_data_file *files;
  size_t n_files;
  uint64_t size; /* the data bytes of all files */
  uint64_t n_rows, n_stored_rows;
  px_selection selection;
  /* Of every row with its number. How they are split into files, or compressed, does not count. */
  uint64_t fingerprint;
  uint32_t n_threads;                   /* that indexing may use; 0 for one */
  px_source spool;                      /* of a reader that keeps the rows of all files in one */
  char *records;                        /* in its place, for a source in memory */
  const struct px_parsed *parsed;       /* unless NULL, batches are made from it; borrowed */
  const struct px_catalogue *catalogue; /* unless NULL, it numbers the rows' items; borrowed */
  px_extent *extents;
  px_block_start *blocks; /* one for each block of stored rows, and one for the end */
} px_dataset;

/* Fails unless every file has labels; or the weights, if the model has a column of those. */
PX_MUST_CHECK px_status px_dataset_need_labels(const px_dataset *data, px_error *err);
PX_MUST_CHECK px_status px_dataset_need_weights(const px_dataset *data, px_error *err);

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
