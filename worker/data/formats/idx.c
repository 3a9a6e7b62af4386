/* An IDX header is two zero bytes, a type, a rank, and a big-endian size for each dimension. */
#include "worker/data/formats/idx.h"

#include "actors/base/memory.h"
#include "worker/data/reader/spool.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <unistd.h>

enum { UNSIGNED_BYTE = 8, LAST_TYPE = 14 };

bool px_idx_recognise(const char *head, size_t size) {
  return size >= 4 && !head[0] && !head[1] && head[2] >= UNSIGNED_BYTE && head[2] <= LAST_TYPE &&
         head[3] >= 1 && head[3] <= 4;
}

static uint32_t dimension(const char *head, size_t index) {
  uint32_t big_endian;
  memcpy(&big_endian, head + 4 + 4 * index, sizeof big_endian);
  return ntohl(big_endian);
}

/* Overwrites the last `old` in the file's name with a word of the same length. */
static bool rename_part(char *path, const char *old, const char *replacement) {
  char *slash = strrchr(path, '/'), *last = NULL;
  for (char *at = slash ? slash : path; (at = strstr(at, old)); at++) last = at;
  for (size_t i = 0; last && replacement[i]; i++) last[i] = replacement[i];
  return last;
}

static px_status open_labels(px_data_file *file, uint32_t n_images, px_error *err) {
  const size_t size = strlen(file->source.path);
  PX_ALLOC(file->labels_path, size + sizeof ".gz", err);
  char *path = memcpy(file->labels_path, file->source.path, size);
  file->has_label = rename_part(path, "images", "labels");
  rename_part(path, "idx3", "idx1");
  if (access(path, F_OK) != 0) { /* only one of the two may be compressed */
    if (size > 3 && strcmp(path + size - 3, ".gz") == 0)
      path[size - 3] = '\0';
    else
      memcpy(path + size, ".gz", sizeof ".gz");
  }
  file->has_label = file->has_label && access(path, F_OK) == 0;
  if (!file->has_label) return PX_OK;
  PX_TRY(px_spool_open(&file->labels, path, err));
  char head[PX_IDX_LABELS_BEGIN] = {0};
  PX_TRY(px_source_read(&file->labels, 0, head, PX_MIN(sizeof head, file->labels.size), err));
  if (memcmp(head, "\0\0\x08\x01", 4) != 0 || dimension(head, 0) != n_images ||
      file->labels.size != sizeof head + n_images)
    return PX_FAIL(err, PX_INVALID,
                   "%s is not an IDX file of %u byte labels, one for each image in %s", path,
                   n_images, file->source.path);
  return PX_OK;
}

px_status px_idx_open(px_data_file *file, const char *head, size_t size, px_error *err) {
  const char *path = file->source.path;
  if (!px_idx_recognise(head, size) || size < 4 + 4 * (size_t)head[3])
    return PX_FAIL(err, PX_INVALID, "%s is not an IDX file", path);
  if (head[2] != UNSIGNED_BYTE)
    return PX_FAIL(err, PX_INVALID,
                   "%s: only IDX files of unsigned bytes are read, and this has type %d", path,
                   head[2]);
  if (head[3] == 1)
    return PX_FAIL(err, PX_INVALID,
                   "%s holds labels\n  Name the images file; its labels are found beside it.",
                   path);
  uint64_t image_bytes = 1;
  for (size_t i = 1; i < (size_t)head[3] && image_bytes <= PX_MAX_ROW_BYTES; i++)
    image_bytes *= dimension(head, i);
  if (image_bytes < 1 || image_bytes > PX_MAX_ROW_BYTES)
    return PX_FAIL(err, PX_INVALID, "%s: an image must have from 1 to %d pixels", path,
                   PX_MAX_ROW_BYTES);
  file->row_bytes = (uint32_t)image_bytes;
  file->begin = 4 + 4 * (uint64_t)head[3];
  const uint64_t promised = file->begin + dimension(head, 0) * image_bytes;
  if (file->source.size != promised)
    return PX_FAIL(err, PX_INVALID, "%s has %" PRIu64 " bytes, but its header promises %" PRIu64,
                   path, file->source.size, promised);
  return open_labels(file, dimension(head, 0), err);
}
