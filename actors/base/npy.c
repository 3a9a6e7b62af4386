/* Format 1.0: a magic string, the header's length, a Python dict padded to 64 bytes, then the data.
 */
#include "actors/base/npy.h"

#include <inttypes.h>

px_status px_npy_write(const char *path, const px_tensor *tensor, px_error *err) {
  enum { PREFIX_BYTES = 10, HEADER_BYTES = 256 - PREFIX_BYTES };
  static const char *const types[] = {[PX_F32] = "<f4", [PX_U32] = "<u4", [PX_U64] = "<u8"};
  FILE *file = fopen(path, "we");
  if (!file) return px_file_error("create", path, err);
  fprintf(file, "\x93NUMPY%c%c%c%c", 1, 0, HEADER_BYTES, 0);
  int size = fprintf(file, "{'descr': '%s', 'fortran_order': False, 'shape': (",
                     types[tensor->shape.dtype]);
  for (uint32_t i = 0; i < tensor->shape.rank; i++)
    size += fprintf(file, "%" PRId64 ",", tensor->shape.dims[i]);
  fprintf(file, "%-*s\n", HEADER_BYTES - size - 1, ")}");
  if (px_shape_bytes(&tensor->shape)) fwrite(tensor->data, 1, px_shape_bytes(&tensor->shape), file);
  return px_file_close_synced(&file, path, err);
}
