/* Some blocks of rows in memory, still as text. */
#pragma once

#include "worker/data/reader/dataset.h"

typedef struct {
  size_t at;         /* in the buffer's bytes */
  uint64_t position; /* in the data set, for messages */
  uint64_t number;   /* among the stored rows */
  uint32_t size;
  uint32_t file : 24;
  uint32_t label : 8; /* an IDX image's */
} px_row;

/* Start it zeroed; to reuse it, set `size` and `n_rows` to 0. */
typedef struct {
  char *bytes;
  size_t size, capacity;
  px_row *rows;
  size_t n_rows, row_capacity;
  px_row *dealt; /* for order.c: those of the rows that are to be used, in their order */
  size_t n_dealt, dealt_capacity;
} px_row_buffer;

/* Reads a block and appends its rows [first, end). An `end` past the block's last row is fine.
 * Fails if the rows are no longer those that were indexed. */
PX_MUST_CHECK px_status px_row_buffer_add(px_row_buffer *buffer, const px_dataset *data,
                                          uint64_t block, size_t first, size_t end, px_error *err);

/* What these rows of the buffer add to the data set's fingerprint. */
uint64_t px_row_buffer_fingerprint(const px_row_buffer *buffer, const px_dataset *data,
                                   const px_row *rows, size_t n_rows);

void px_row_buffer_free(px_row_buffer *buffer);

static inline px_span px_row_buffer_text(const px_row_buffer *buffer, const px_row *row) {
  return (px_span){buffer->bytes + row->at, row->size};
}

/* Puts the row's file and line before a message, and returns the message's status. */
px_status px_row_locate(const px_dataset *data, const px_row *row, px_error *err);
