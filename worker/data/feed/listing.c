/* Lists a folder, and judges its files by their names and times. */
#include "worker/data/feed/listing.h"

#include "actors/base/file.h"
#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/reader/paths.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Writers give these endings to a file or a folder until it is whole. */
static bool is_unfinished(const char *name) {
  static const char *const endings[] = {".tmp",       ".temp",       ".part", ".partial",
                                        "._COPYING_", ".inprogress", "~"};
  for (size_t i = 0; i < PX_COUNT(endings); i++)
    for (const char *at = name; (at = strcasestr(at, endings[i])); at++) {
      const char after = at[strlen(endings[i])];
      if (!after || after == '/') return true;
    }
  return false;
}

static uint64_t nanoseconds(struct timespec time) {
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* The size of a path without its compression suffix. */
static size_t stem_bytes(const char *path) {
  static const char *const suffixes[] = {".gz", ".gzip", ".zst", ".zstd"};
  const char *dot = strrchr(path, '.');
  for (size_t i = 0; dot && i < PX_COUNT(suffixes); i++)
    if (strcasecmp(dot, suffixes[i]) == 0) return (size_t)(dot - path);
  return strlen(path);
}

int px_stream_order(const char *path, const char *other) {
  const size_t size = stem_bytes(path), other_size = stem_bytes(other);
  const int order = memcmp(path, other, PX_MIN(size, other_size));
  return order ? order : (size > other_size) - (size < other_size);
}

typedef struct {
  px_listing *listing;
  size_t base_bytes;
} lister;

static px_status add_file(void *context, const char *path, const struct stat *info, px_error *err) {
  const lister *self = context;
  px_listing *to = self->listing;
  if ((!info && errno == ENOENT) || is_unfinished(path + self->base_bytes)) return PX_OK;
  if (!info) return px_file_error("look at", path, err);
  if (!S_ISREG(info->st_mode))
    return PX_FAIL(err, PX_INVALID, "%s is no regular file\n  Move it out of the folder.", path);
  PX_RESERVE(to->files, to->capacity, to->count + 1, err);
  const uint64_t signs[] = {info->st_ino, (uint64_t)info->st_size, nanoseconds(info->st_mtim)};
  struct stat entry; /* a link may be newer than its target */
  const uint64_t linked_ns = lstat(path, &entry) == 0 ? nanoseconds(entry.st_ctim) : 0;
  to->files[to->count] =
      (px_listed_file){strdup(path), px_hash_bytes(signs, sizeof signs, 0),
                       PX_MAX(nanoseconds(info->st_ctim), linked_ns), .is_empty = !info->st_size};
  return to->files[to->count++].path ? PX_OK : PX_OUT_OF_MEMORY(err);
}

/* Of twins, the plain one comes first unless it is empty: the other may still be being packed. */
static int by_turn(const void *a, const void *b) {
  const px_listed_file *file = a, *other = b;
  const int order = px_stream_order(file->path, other->path);
  if (order) return order;
  return file->is_empty != other->is_empty ? file->is_empty - other->is_empty
                                           : strcmp(file->path, other->path);
}

px_status px_listing_read(px_listing *self, const char *folder, size_t base_bytes, px_error *err) {
  if (px_paths_walk(folder, add_file, &(lister){self, base_bytes}, err) != PX_OK)
    return px_listing_free(self), err->status;
  if (!self->count) return PX_OK;
  qsort(self->files, self->count, sizeof *self->files, by_turn);
  px_listed_file *last = self->files;
  for (size_t i = 1; i < self->count; i++) {
    if (px_stream_order(last->path, self->files[i].path)) {
      *++last = self->files[i];
      continue;
    }
    last->has_twin = true;
    free(self->files[i].path);
  }
  self->count = (size_t)(last - self->files) + 1;
  return PX_OK;
}

void px_listing_free(px_listing *self) {
  for (size_t i = 0; i < self->count; i++) free(self->files[i].path);
  free(self->files);
  *self = (px_listing){0};
}

size_t px_listing_count_up_to(const px_listing *self, const char *path) {
  size_t low = 0;
  for (size_t high = self->count; low < high;) {
    const size_t middle = low + (high - low) / 2;
    if (px_stream_order(self->files[middle].path, path) <= 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

px_listed_file *px_listing_find(const px_listing *self, const char *path) {
  const size_t count = px_listing_count_up_to(self, path);
  return count && !px_stream_order(self->files[count - 1].path, path) ? &self->files[count - 1]
                                                                      : NULL;
}

const px_listed_file *px_listing_find_unpadded(const px_listing *self) {
  for (size_t i = 1; i < self->count; i++) {
    const char *a = self->files[i - 1].path, *b = self->files[i].path;
    size_t at = 0;
    while (a[at] && a[at] == b[at]) at++;
    while (at && isdigit((unsigned char)a[at - 1])) at--;
    const size_t n_a = strspn(a + at, "0123456789"), n_b = strspn(b + at, "0123456789");
    if (n_a && n_b && n_a != n_b && !px_stream_order(a + at + n_a, b + at + n_b))
      return &self->files[i - 1];
  }
  return NULL;
}

/* Renaming a file moves its change time past its modification time. Binary formats have a zero
 * byte near their end. */
bool px_is_half_written(const char *path) {
  enum { QUIET_S = 10, TAIL_BYTES = 256 };
  struct stat info;
  if (path[stem_bytes(path)] || stat(path, &info) != 0 ||
      nanoseconds(info.st_ctim) != nanoseconds(info.st_mtim) ||
      llabs(time(NULL) - info.st_mtim.tv_sec) > QUIET_S)
    return false;
  char tail[TAIL_BYTES];
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const ssize_t size = pread(descriptor, tail, sizeof tail, PX_MAX(info.st_size - TAIL_BYTES, 0));
  close(descriptor);
  return size > 0 && tail[size - 1] != '\n' && !memchr(tail, '\0', (size_t)size);
}
