/* The disk space is taken first, since a full disk would otherwise be a SIGBUS. */
#include "worker/export/mapped.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

px_status px_mapped_create(px_mapped *self, const char *path, size_t size, px_error *err) {
  PX_TRY(px_new_file_open(&self->file, path, err));
  const int descriptor = fileno(self->file.stream);
  void *bytes = (errno = posix_fallocate(descriptor, 0, (off_t)size))
                    ? MAP_FAILED
                    : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (bytes == MAP_FAILED) return px_file_error("write", path, err);
  self->bytes = bytes;
  self->size = size;
  return PX_OK;
}

px_status px_mapped_close(px_mapped *self, px_status status, px_error *err) {
  if (self->bytes && status == PX_OK && msync(self->bytes, self->size, MS_SYNC) != 0)
    status = px_file_error("write", self->file.path.text, err);
  if (self->bytes) munmap(self->bytes, self->size);
  return px_new_file_close(&self->file, status, err);
}
