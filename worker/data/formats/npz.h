/* NumPy's .npz: a zip archive of arrays, read and written a piece at a time. */
#pragma once

#include "actors/base/log.h"
#include "actors/base/tensor.h"
#include "actors/base/text.h"
#include "worker/data/reader/source.h"

#include <iconv.h>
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

/* Its members, and the name of one; that is empty unless it is an array. */
size_t px_npz_count(const px_npz *npz);
px_span px_npz_name(const px_npz *npz, size_t member);

/* Fails with PX_INVALID, and lists the arrays that it does have. */
px_status px_npz_lacks(const px_npz *npz, const char *name, px_error *err);

/* Of any type of number, or of ids. Start it zeroed. */
typedef struct {
  const char *path, *name;
  px_shape shape; /* f32 if it holds any kind of float, else i64 */
  char kind;      /* NumPy's: f, i, u or b; for ids also U or S */
  size_t item_bytes;
  bool big_endian;
  struct zip_file *file;
  int64_t n_read;
  char *whole;    /* one that is stored by columns is read at once */
  char *id;       /* the last one that was read */
  iconv_t narrow; /* from the code points of U to UTF-8 */
} px_array;

PX_MUST_CHECK px_status px_array_open(px_array *array, const px_npz *npz, const char *name,
                                      px_error *err);
void px_array_close(px_array *array);

typedef enum { PX_AS_FLOATS, PX_AS_INTEGERS, PX_AS_DOUBLES } px_array_form;

/* The next items in row-major order. `to` may be unaligned. Floats must be whole to be integers. */
PX_MUST_CHECK px_status px_array_read(px_array *array, px_array_form form, int64_t count, void *to,
                                      px_error *err);

/* As px_array_open, but it may hold texts too. It is read with px_array_read_id. */
PX_MUST_CHECK px_status px_array_open_ids(px_array *array, const px_npz *npz, const char *name,
                                          px_error *err);

/* The next item as a text or a whole number would be in a CSV file. It lasts until the next call.
 */
PX_MUST_CHECK px_status px_array_read_id(px_array *array, px_span *id, px_error *err);

enum { PX_NUMPY_TYPE_BYTES = 16 };

/* An array on its way into an archive. Start it with the first three members. */
typedef struct {
  const char *name;
  const char *type; /* <f4, <i8, <i4 or |b1; or for texts <U or |S, and their length */
  px_shape shape;
  FILE *spool;
} px_array_out;

/* Appends items: f32 for the first type, texts as NumPy pads them, and else i64. */
PX_MUST_CHECK px_status px_array_write(px_array_out *array, const void *items, int64_t count,
                                       px_error *err);

/* Replaces the file in one rename and says so, if `status` is PX_OK. Either way it closes the
 * arrays. */
PX_MUST_CHECK px_status px_npz_write(const char *path, px_array_out *arrays, size_t count,
                                     px_status status, px_log *log, px_error *err);
