/* Format 1.0: a magic string, the header's length, a padded Python dict, then the data. */
#include "actors/base/npy.h"

#include <inttypes.h>

void px_npy_write_header(FILE *to, const char *type, const px_shape *shape) {
  enum { PREFIX_BYTES = 10, HEADER_BYTES = 256 - PREFIX_BYTES };
  fprintf(to, "\x93NUMPY%c%c%c%c", 1, 0, HEADER_BYTES, 0);
  int size = fprintf(to, "{'descr': '%s', 'fortran_order': False, 'shape': (", type);
  for (uint32_t i = 0; i < shape->rank; i++) size += fprintf(to, "%" PRId64 ",", shape->dims[i]);
  fprintf(to, "%-*s\n", HEADER_BYTES - size - 1, ")}");
}

px_status px_npy_write(const char *path, const px_tensor *tensor, px_error *err) {
  static const char *const types[] = {
      [PX_F32] = "<f4", [PX_U32] = "<u4", [PX_U64] = "<u8", [PX_I64] = "<i8"};
  FILE *file = fopen(path, "we");
  if (!file) return px_file_error("create", path, err);
  px_npy_write_header(file, types[tensor->shape.dtype],
                      px_is_absent(&tensor->shape) ? &(px_shape){.rank = 1} : &tensor->shape);
  if (px_shape_bytes(&tensor->shape)) fwrite(tensor->data, 1, px_shape_bytes(&tensor->shape), file);
  return px_file_close_synced(&file, path, err);
}
