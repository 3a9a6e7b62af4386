/* Some blocks of rows in memory, as their reader stores them, and the way from there to typed
 * columns. */
#pragma once

#include "worker/data/reader/dataset.h"

/* Start it zeroed; to reuse it, set `size` and `n_rows` to 0. */
typedef struct px_row_buffer {
  const px_dataset *data; /* that the rows came from */
  char *bytes;            /* PX_TEXT_PADDING more can be read behind any row */
  size_t size, capacity;
  px_row *rows;
  size_t n_rows, row_capacity;
  px_row *dealt; /* for order.c: those of the rows that are to be used, in their order */
  size_t n_dealt, dealt_capacity;
} px_row_buffer;

/* Replaces its rows with one whole block. */
PX_MUST_CHECK px_status px_row_buffer_read(px_row_buffer *buffer, const px_dataset *data,
                                           uint64_t block, px_error *err);

/* Reads a block and appends its rows [first, end). An `end` past the block's last row is fine.
 * Fails if the rows are no longer those that were indexed. */
PX_MUST_CHECK px_status px_row_buffer_add(px_row_buffer *buffer, const px_dataset *data,
                                          uint64_t block, size_t first, size_t end, px_error *err);

/* Both are for an indexed data set with no selection. The first finds where a row starts, or the
 * end if it is the number of rows. The second leaves out all after the first `n_rows`. */
PX_MUST_CHECK px_status px_dataset_find_row(const px_dataset *data, uint64_t row,
                                            px_block_start *start, px_error *err);
PX_MUST_CHECK px_status px_dataset_keep_first(px_dataset *data, uint64_t n_rows, px_error *err);

/* Puts the rows in a random order, by the numbers of the stream `seed` from `first` on. */
void px_row_buffer_shuffle(px_row_buffer *buffer, uint64_t seed, uint64_t first);

/* Leaves out the bad rows that have kept their places, and returns how many rows are left. */
size_t px_rows_drop_bad(const px_dataset *data, px_row *rows, size_t n_rows);

/* What these rows of the buffer add to the data set's fingerprint. */
uint64_t px_row_buffer_fingerprint(const px_row_buffer *buffer, const px_row *rows, size_t n_rows);

void px_row_buffer_free(px_row_buffer *buffer);

static inline px_span px_row_buffer_text(const px_row_buffer *buffer, const px_row *row) {
  return (px_span){buffer->bytes + row->at, row->size};
}

/* Puts the row's file and line before a message, and returns the message's status. */
px_status px_row_locate(const px_row_buffer *buffer, const px_row *row, px_error *err);

/* Fills a zeroed block. It has to be freed after a failure too. */
PX_MUST_CHECK px_status px_column_block_new(px_column_block *block, const px_reader *reader,
                                            const px_schema *schema, bool raw, px_error *err);
void px_column_block_free(px_column_block *block);

/* Replaces the block's rows with as many of these as it holds. They last as long as the buffer's.
 */
PX_MUST_CHECK px_status px_column_block_decode(px_column_block *block, const px_row_buffer *buffer,
                                               const px_row *rows, size_t n_rows, px_error *err);
