/* NumPy's .npz: a zip archive of arrays, read and written a piece at a time. */
#pragma once

#include "actors/base/log.h"
#include "actors/base/tensor.h"
#include "worker/data/reader/source.h"

#include <stdio.h>

/* Start it zeroed. */
typedef struct {
  const char *path;
  struct zip *archive;
} px_npz;

/* It may outlive a source that is a file. */
PX_MUST_CHECK px_status px_npz_open(px_npz *npz, const px_source *source, px_error *err);
void px_npz_close(px_npz *npz);
bool px_npz_has(const px_npz *npz, const char *name);

/* Fails with PX_INVALID, and lists the arrays that it does have. */
px_status px_npz_lacks(const px_npz *npz, const char *name, px_error *err);

/* Of any type of number. Start it zeroed. */
typedef struct {
  const char *path, *name;
  px_shape shape; /* f32 if it holds any kind of float, else i64 */
  char kind;      /* NumPy's: f, i, u or b */
  size_t item_bytes;
  bool big_endian;
  struct zip_file *file;
  int64_t n_read;
  char *whole; /* one that is stored by columns is read at once */
} px_array;

PX_MUST_CHECK px_status px_array_open(px_array *array, const px_npz *npz, const char *name,
                                      px_error *err);
void px_array_close(px_array *array);

typedef enum { PX_AS_FLOATS, PX_AS_INTEGERS, PX_AS_DOUBLES } px_array_form;

/* The next items in row-major order. `to` may be unaligned. Floats must be whole to be integers. */
PX_MUST_CHECK px_status px_array_read(px_array *array, px_array_form form, int64_t count, void *to,
                                      px_error *err);

/* An array on its way into an archive. Start it with the first three members. */
typedef struct {
  const char *name;
  const char *type; /* <f4, <i8, <i4 or |b1 */
  px_shape shape;
  FILE *spool;
} px_array_out;

/* Appends items: f32 for the first type, else i64. */
PX_MUST_CHECK px_status px_array_write(px_array_out *array, const void *items, int64_t count,
                                       px_error *err);

/* Replaces the file in one rename and says so, if `status` is PX_OK. Either way it closes the
 * arrays. */
PX_MUST_CHECK px_status px_npz_write(const char *path, px_array_out *arrays, size_t count,
                                     px_status status, px_log *log, px_error *err);
