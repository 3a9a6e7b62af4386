/* The interface that each data format implements.
 *
 * A reader numbers its rows and gives every 512th a cursor. From a cursor it loads rows into a
 * buffer, in any form that it likes, where they can be shuffled by their handles. Then it decodes
 * them into typed columns (cells.h). Nothing after that knows the format. */
#pragma once

#include "comm/group/group.h"
#include "worker/data/reader/cells.h"
#include "worker/data/reader/source.h"

enum { PX_BLOCK_ROWS = 512, PX_TEXT_PADDING = 64 };

/* Cursors count through all files of a data set. Today's readers have one for each stored byte. */
typedef struct {
  px_source source;
  uint64_t begin;     /* the offset of its first row */
  uint64_t position;  /* the cursor of that row */
  uint64_t first_row; /* its number in the data set, if the reader has a `row_name` */
  bool has_label, lacks_weight;
  uint32_t row_bytes;   /* unless 0, the size of every row */
  uint64_t layout_hash; /* joins its rows' fingerprints, so that moved columns show */
  void *layout;         /* the reader's own */
  bool borrows_layout;
  px_source labels; /* if they are in a file of their own */
} px_data_file;

/* The handle of a loaded row. */
typedef struct {
  size_t at;         /* in the buffer's bytes */
  uint64_t position; /* its cursor, for messages */
  uint64_t number;   /* among the stored rows */
  uint32_t size;
  uint32_t file : 24;
  uint32_t label : 8; /* from a file of labels */
} px_row;

struct px_file_opening;
struct px_indexer;
struct px_row_buffer;

typedef struct px_reader {
  /* Reads a file's layout, and checks it against the schema or defines that. */
  px_status (*open)(px_data_file *file, const struct px_file_opening *with, px_error *err);
  /* A collective in which each member notes its share of the rows (index.h). */
  px_status (*index)(struct px_indexer *indexer, px_group *group, px_error *err);
  /* Cuts the buffer's bytes from `first.at` on, which came from one file, into rows. */
  px_status (*cut)(struct px_row_buffer *buffer, const px_data_file *file, px_row first,
                   px_error *err);
  /* PX_NO_CELL past the last column. */
  px_cell_type (*type_of)(const px_column_block *block, int64_t column);
  /* Fills the cells of row `block->n_rows`. An error names the column, but not yet the row. */
  px_status (*decode)(px_column_block *block, const px_data_file *file, const px_row *row,
                      px_span bytes, px_error *err);

  /* The rest may be NULL. */
  const char *row_name; /* messages count such rows; without it, they count lines */
  void (*name_column)(const px_column_block *block, const px_data_file *file, int64_t column,
                      px_error *err); /* before a message */
  void (*describe)(const px_data_file *file,
                   px_error *text); /* adds to the format's name, or replaces it */
  /* The texts of a row's fields for --carry, as the file has them. They lie in the block. */
  px_status (*carry)(px_column_block *block, const px_data_file *file, px_span bytes,
                     px_span *texts, px_error *err);
  void (*free_layout)(void *layout);
  void (*free_scratch)(void *scratch);
  size_t scratch_bytes; /* for each row of a block; zeroed at first */
} px_reader;
