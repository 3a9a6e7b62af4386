/* Opens, spools and reads data files. */
#include "worker/data/source.h"

#include "actors/base/file.h"
#include "actors/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { BUFFER_BYTES = 1 << 16 };

static px_status copy_out(gzFile from, const char *path, FILE *to, const char *folder,
                          px_error *err) {
  char buffer[BUFFER_BYTES];
  gzbuffer(from, BUFFER_BYTES);
  for (int size; (size = gzread(from, buffer, sizeof buffer)) > 0;)
    if (fwrite(buffer, 1, (size_t)size, to) != (size_t)size) break;
  if (fflush(to) != 0 || ferror(to))
    return PX_FAIL(err, PX_IO,
                   "cannot spool %s to %s: %s\n  Set TMPDIR to a folder with more room.", path,
                   folder, strerror(errno));
  int code = Z_OK;
  gzerror(from, &code);
  if (code == Z_ERRNO) return px_file_error("read", path, err);
  return code == Z_OK ? PX_OK
                      : PX_FAIL(err, PX_INVALID, "%s: the gzip data is %s", path,
                                code == Z_BUF_ERROR ? "cut off" : "damaged");
}

/* zlib passes data that is not gzip through as it is. */
static px_status spool(px_source *source, px_error *err) {
  const char *folder = getenv("TMPDIR");
  if (!folder || !*folder) folder = "/tmp";
  px_path name;
  PX_TRY(px_path_format(&name, err, "%s/paramux-XXXXXX", folder));
  const int copy = mkostemp(name.text, O_CLOEXEC);
  if (copy < 0) return px_file_error("create a spool file in", folder, err);
  unlink(name.text);
  gzFile from = gzdopen(source->descriptor, "rb");
  if (!from) close(source->descriptor);
  source->descriptor = copy;
  FILE *to = fdopen(dup(copy), "w");
  const px_status status =
      from && to ? copy_out(from, source->path, to, folder, err) : PX_OUT_OF_MEMORY(err);
  if (to) fclose(to);
  if (from) gzclose(from);
  return status;
}

px_status px_source_open(px_source *source, const char *path, px_error *err) {
  *source = (px_source){.path = path,
                        .descriptor = strcmp(path, "-") == 0 ? dup(STDIN_FILENO)
                                                             : open(path, O_RDONLY | O_CLOEXEC)};
  source->is_open = source->descriptor >= 0;
  struct stat info;
  if (!source->is_open || fstat(source->descriptor, &info) != 0)
    return PX_FAIL(err, PX_INVALID, "cannot open %s: %s", path, strerror(errno));
  if (S_ISDIR(info.st_mode))
    return PX_FAIL(err, PX_INVALID, "%s is a folder\n  Name the files in it, as in %s/*.", path,
                   path);
  unsigned char magic[2] = {0};
  if (!S_ISREG(info.st_mode) ||
      (pread(source->descriptor, magic, 2, 0) == 2 && magic[0] == 0x1f && magic[1] == 0x8b)) {
    PX_TRY(spool(source, err));
    if (fstat(source->descriptor, &info) != 0) return px_file_error("read", path, err);
  }
  source->size = (uint64_t)info.st_size;
  return PX_OK;
}

void px_source_close(px_source *source) {
  if (source->is_open) close(source->descriptor);
  source->is_open = false;
}

px_status px_source_read(const px_source *source, uint64_t offset, void *to, size_t size,
                         px_error *err) {
  for (size_t done = 0; done < size;) {
    const ssize_t got =
        pread(source->descriptor, (char *)to + done, size - done, (off_t)(offset + done));
    if (got == 0)
      return PX_FAIL(err, PX_IO, "%s became shorter while it was being read", source->path);
    if (got < 0 && errno != EINTR) return px_file_error("read", source->path, err);
    if (got > 0) done += (size_t)got;
  }
  return PX_OK;
}

void px_source_locate(const px_source *source, uint64_t offset, px_error *err) {
  char buffer[BUFFER_BYTES];
  px_error unread;
  uint64_t line = 1;
  for (uint64_t at = 0; at < offset; at += sizeof buffer) {
    const size_t size = PX_MIN(offset - at, sizeof buffer);
    if (px_source_read(source, at, buffer, size, &unread) != PX_OK) break;
    for (size_t i = 0; i < size; i++) line += buffer[i] == '\n';
  }
  px_error_prefix(err, "%s:%" PRIu64 ": ", source->path, line);
}
