/* Opens and reads files. */
#include "worker/data/reader/source.h"

#include "actors/base/file.h"
#include "actors/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BUFFER_BYTES = 1 << 16 };

px_status px_source_open(px_source *source, const char *path, px_error *err) {
  *source = (px_source){.path = path,
                        .descriptor = strcmp(path, "-") == 0 ? dup(STDIN_FILENO)
                                                             : open(path, O_RDONLY | O_CLOEXEC)};
  source->is_open = source->descriptor >= 0;
  struct stat info;
  if (!source->is_open || fstat(source->descriptor, &info) != 0)
    return PX_FAIL(err, PX_INVALID, "cannot open %s: %s", path, strerror(errno));
  if (S_ISDIR(info.st_mode)) return PX_FAIL(err, PX_INVALID, "%s is a folder", path);
  source->is_stream = !S_ISREG(info.st_mode);
  source->size = (uint64_t)info.st_size;
  source->changed_at = info.st_ctim;
  source->written_at = info.st_mtim;
  return PX_OK;
}

void px_source_close(px_source *source) {
  if (source->is_open) close(source->descriptor);
  if (source->owns_bytes) free((char *)source->bytes);
  source->is_open = source->owns_bytes = false;
}

/* Moves an offset to its place in the descriptor or the bytes, and cuts a size to what follows
 * there. */
static uint64_t find_bytes(const px_source *source, uint64_t offset, size_t *size) {
  if (!source->extents) return offset;
  size_t low = 0;
  for (size_t count = source->n_extents; count > 1; count -= count / 2)
    if (source->extents[low + count / 2].position <= offset) low += count / 2;
  const px_extent *extent = &source->extents[low];
  *size = PX_MIN(*size, extent->position + extent->size - offset);
  return extent->offset + offset - extent->position;
}

px_status px_source_read(const px_source *source, uint64_t offset, void *to, size_t size,
                         px_error *err) {
  for (size_t done = 0; done < size;) {
    size_t wanted = size - done;
    const uint64_t at = find_bytes(source, offset + done, &wanted);
    if (source->bytes) {
      memcpy((char *)to + done, source->bytes + at, wanted);
      done += wanted;
      continue;
    }
    const ssize_t got = pread(source->descriptor, (char *)to + done, wanted, (off_t)at);
    if (got == 0)
      return PX_FAIL(err, PX_IO, "%s became shorter while it was being read", source->path);
    if (got < 0 && errno != EINTR) return px_file_error("read", source->path, err);
    if (got > 0) done += (size_t)got;
  }
  return PX_OK;
}

bool px_source_was_touched(const px_source *source) {
  struct stat info;
  return source->changed_at.tv_sec && (fstat(source->descriptor, &info) != 0 ||
                                       info.st_ctim.tv_sec != source->changed_at.tv_sec ||
                                       info.st_ctim.tv_nsec != source->changed_at.tv_nsec);
}

px_status px_source_changed(const char *path, px_error *err) {
  return PX_FAIL(err, PX_IO,
                 "%s changed while it was being read\n  Write new data to another file, and rename "
                 "that into place.",
                 path);
}

px_status px_source_check_unwritten(const px_source *source, px_error *err) {
  struct stat info;
  if (!px_source_was_touched(source) ||
      (fstat(source->descriptor, &info) == 0 && info.st_mtim.tv_sec == source->written_at.tv_sec &&
       info.st_mtim.tv_nsec == source->written_at.tv_nsec))
    return PX_OK;
  return px_source_changed(source->path, err);
}

void px_source_locate(const px_source *source, uint64_t offset, px_error *err) {
  char buffer[BUFFER_BYTES];
  px_error unread;
  uint64_t line = source->lines_before + 1;
  for (uint64_t at = 0; at < offset; at += sizeof buffer) {
    const size_t size = PX_MIN(offset - at, sizeof buffer);
    if (px_source_read(source, at, buffer, size, &unread) != PX_OK) break;
    for (size_t i = 0; i < size; i++) line += buffer[i] == '\n';
  }
  px_error_prefix(err, "%s:%" PRIu64 ": ", source->path, line);
}
