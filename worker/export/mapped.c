/* The disk space is taken first, since a full disk would otherwise be a SIGBUS. */
#include "worker/export/mapped.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

px_status px_mapped_create(px_mapped *self, const char *path, size_t size, px_error *err) {
  PX_TRY(px_path_format(&self->path, err, "%s", path));
  PX_TRY(px_path_format(&self->partial, err, "%s.partial-%d", path, (int)getpid()));
  const int descriptor = open(self->partial.text, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0) return px_file_error("create", path, err);
  void *bytes = (errno = posix_fallocate(descriptor, 0, (off_t)size))
                    ? MAP_FAILED
                    : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  const px_status status = bytes == MAP_FAILED ? px_file_error("write", path, err) : PX_OK;
  close(descriptor);
  if (status == PX_OK) self->bytes = bytes, self->size = size;
  return status;
}

px_status px_mapped_close(px_mapped *self, px_status status, px_error *err) {
  if (self->bytes && status == PX_OK)
    status = msync(self->bytes, self->size, MS_SYNC) != 0
                 ? px_file_error("write", self->path.text, err)
                 : px_rename_synced(self->partial.text, self->path.text, err);
  if (self->bytes) munmap(self->bytes, self->size);
  if (status != PX_OK && self->partial.text[0]) unlink(self->partial.text);
  return status;
}
