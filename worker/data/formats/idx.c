/* IDX, the format of MNIST: one file of byte images, and beside it one of byte labels. A header is
 * two zero bytes, a type, a rank, and a big-endian size for each dimension. */
#include "actors/base/memory.h"
#include "worker/data/formats/readers.h"
#include "worker/data/formats/records.h"
#include "worker/data/reader/spool.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

enum { UNSIGNED_BYTE = 8, LAST_TYPE = 14, LABELS_BEGIN = 8 };

bool px_idx_recognise(const char *header, size_t size) {
  return size >= 4 && !header[0] && !header[1] && header[2] >= UNSIGNED_BYTE &&
         header[2] <= LAST_TYPE && header[3] >= 1 && header[3] <= 4;
}

static uint32_t dimension(const char *header, size_t index) {
  uint32_t big_endian;
  memcpy(&big_endian, header + 4 + 4 * index, sizeof big_endian);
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
  char *path = NULL;
  PX_ALLOC(path, size + sizeof ".gz", err);
  file->layout = memcpy(path, file->source.path, size); /* to be freed with the file */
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
  char header[LABELS_BEGIN] = {0};
  PX_TRY(px_source_read(&file->labels, 0, header, PX_MIN(sizeof header, file->labels.size), err));
  if (memcmp(header, "\0\0\x08\x01", 4) != 0 || dimension(header, 0) != n_images ||
      file->labels.size != sizeof header + n_images)
    return PX_FAIL(err, PX_INVALID,
                   "%s is not an IDX file of %u byte labels, one for each image in %s", path,
                   n_images, file->source.path);
  return PX_OK;
}

static px_status read_header(px_data_file *file, const char *header, size_t size, px_error *err) {
  const char *path = file->source.path;
  if (!px_idx_recognise(header, size) || size < 4 + 4 * (size_t)header[3])
    return PX_FAIL(err, PX_INVALID, "%s is not an IDX file", path);
  if (header[2] != UNSIGNED_BYTE)
    return PX_FAIL(err, PX_INVALID,
                   "%s: only IDX files of unsigned bytes are read, and this has type %d", path,
                   header[2]);
  if (header[3] == 1)
    return PX_FAIL(err, PX_INVALID,
                   "%s holds labels\n  Name the images file; its labels are found beside it.",
                   path);
  uint64_t image_bytes = 1;
  for (size_t i = 1; i < (size_t)header[3] && image_bytes <= PX_MAX_ROW_BYTES; i++)
    image_bytes *= dimension(header, i);
  if (image_bytes < 1 || image_bytes > PX_MAX_ROW_BYTES)
    return PX_FAIL(err, PX_INVALID, "%s: an image must have from 1 to %d pixels", path,
                   PX_MAX_ROW_BYTES);
  file->row_bytes = (uint32_t)image_bytes;
  file->begin = 4 + 4 * (uint64_t)header[3];
  const uint64_t promised = file->begin + dimension(header, 0) * image_bytes;
  if (file->source.size != promised)
    return PX_FAIL(err, PX_INVALID, "%s has %" PRIu64 " bytes, but its header promises %" PRIu64,
                   path, file->source.size, promised);
  return open_labels(file, dimension(header, 0), err);
}

static px_status open_images(px_data_file *file, const px_file_opening *with, px_error *err) {
  PX_TRY(read_header(file, with->sniffer->bytes, with->sniffer->size, err));
  file->has_label |= with->schema->signature.head.task == PX_OWN_LOSS;
  if (with->draft) with->draft->pixels = file->row_bytes;
  if (file->row_bytes == with->schema->pixels) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "%s has images of %u pixels, but the training data has %u",
                 file->source.path, file->row_bytes, with->schema->pixels);
}

static px_status cut(px_row_buffer *buffer, const px_data_file *file, px_row first, px_error *err) {
  const size_t before = buffer->n_rows;
  PX_TRY(px_records_cut(buffer, file, first, err));
  if (!file->labels.is_open) return PX_OK;
  uint8_t labels[PX_BLOCK_ROWS];
  const uint64_t offset = LABELS_BEGIN + (first.position - file->position) / file->row_bytes;
  PX_TRY(px_source_read(&file->labels, offset, labels, buffer->n_rows - before, err));
  for (size_t i = before; i < buffer->n_rows; i++) buffer->rows[i].label = labels[i - before];
  return PX_OK;
}

static px_cell_type type_of(const px_column_block *block, int64_t column) {
  (void)block;
  return column < 0 ? PX_CELL_REAL : column ? PX_NO_CELL : PX_CELL_PIXELS;
}

static px_status decode(px_column_block *block, const px_data_file *file, const px_row *row,
                        px_span bytes, px_error *err) {
  (void)err;
  px_cells(block, PX_LABEL_COLUMN)[block->n_rows].real = file->has_label ? (double)row->label : NAN;
  px_cells(block, PX_WEIGHT_COLUMN)[block->n_rows].real = 1;
  px_cells(block, 0)[block->n_rows].bytes = bytes;
  return PX_OK;
}

const px_reader px_idx_reader = {open_images, px_records_index, cut,
                                 type_of,     decode,           .row_name = "image"};
