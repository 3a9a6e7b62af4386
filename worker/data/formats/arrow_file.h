/* The layout of one file with typed columns, and its spooling. */
#pragma once

#include "worker/data/arrow/leaves.h"
#include "worker/data/formats/table_file.h"
#include "worker/data/reader/index.h"

/* The table's fields are the leaves that are read, in their order. */
typedef struct {
  px_table_file table;
  const px_arrow_functions *module; /* NULL for a frame */
  px_arrow_input input;
  int64_t n_pieces, n_rows;
  bool *wanted; /* for each child of the schema: it has a leaf that is read */
  bool *read;   /* for each leaf of those children, or for a frame of all */
  size_t n_leaves;
  px_arrow_leaves frame_leaves; /* a frame has one stream, so its leaves are listed once */
} px_arrow_layout;

extern const char *const px_arrow_format_names[];

/* Puts the file's name and format before a message of Arrow's. */
px_status px_arrow_fail(const px_data_file *file, const char *message, px_error *err);

/* A px_reader's `index`. It decodes every file once, into records in the data set's spool. */
PX_MUST_CHECK px_status px_arrow_index(px_indexer *indexer, px_group *group, px_error *err);
