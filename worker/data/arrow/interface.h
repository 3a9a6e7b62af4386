/* Arrow's C data interface, and the module that opens files for it and writes Parquet.
 *
 * The three structs have the layout that Arrow's specification fixes for ArrowSchema, ArrowArray
 * and ArrowArrayStream. One whose `release` is NULL is empty; whoever receives another must call
 * that. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct px_arrow_schema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  struct px_arrow_schema **children, *dictionary;
  void (*release)(struct px_arrow_schema *self);
  void *owner;
} px_arrow_schema;

typedef struct px_arrow_array {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void **buffers;
  struct px_arrow_array **children, *dictionary;
  void (*release)(struct px_arrow_array *self);
  void *owner;
} px_arrow_array;

/* Its functions return 0 or an errno. After the last batch comes an empty one. */
typedef struct px_arrow_stream {
  int (*get_schema)(struct px_arrow_stream *self, px_arrow_schema *out);
  int (*get_next)(struct px_arrow_stream *self, px_arrow_array *out);
  const char *(*get_last_error)(struct px_arrow_stream *self);
  void (*release)(struct px_arrow_stream *self);
  void *owner;
} px_arrow_stream;

typedef enum { PX_PARQUET, PX_ARROW_FILE, PX_ARROW_STREAM, PX_ORC, PX_FRAME } px_arrow_format;

typedef struct {
  px_arrow_format format;
  bool (*read)(const void *context, int64_t offset, void *to, int64_t size);
  const void *context;
  int64_t size;
  int64_t max_memory_bytes; /* past it, reading fails with ENOMEM */
  int n_threads;            /* above 1, Arrow's own threads share a row group's columns */
} px_arrow_input;

/* A piece is a row group, a stripe, or a whole Arrow file. */
typedef struct {
  px_arrow_schema schema;
  int64_t n_pieces;
  int64_t n_rows; /* 0 if only reading would tell */
} px_arrow_contents;

/* For one thread at a time. It must outlive its streams and their batches. */
typedef struct px_arrow_file px_arrow_file;

typedef enum { PX_INTEGER_VALUES, PX_TEXT_VALUES, PX_BYTE_VALUES, PX_VECTOR_VALUES } px_value_type;

/* A column to write, with no nulls. */
typedef struct {
  const char *name;
  px_value_type kind;
  const void *values;     /* int64, the bytes of all texts, or `width` floats for each row */
  const int64_t *offsets; /* of each text, and of their end */
  int32_t width;
} px_arrow_column;

/* `open` and `read` return NULL, or a message that lasts until the file's next call. */
typedef struct {
  const char *version;
  /* Leaves a file to close even when it fails. */
  const char *(*open)(const px_arrow_input *input, px_arrow_file **file, px_arrow_contents *out);
  /* The batches of one piece, with those of the schema's children that are `wanted`. */
  const char *(*read)(px_arrow_file *file, int64_t piece, const bool *wanted, px_arrow_stream *out);
  void (*close)(px_arrow_file *file);
  /* Writes into an empty file, and leaves it open. Returns false with a message. */
  bool (*write_parquet)(int descriptor, const px_arrow_column *columns, size_t n_columns,
                        int64_t n_rows, char *message, size_t message_bytes);
} px_arrow_functions;
