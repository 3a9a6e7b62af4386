/* A file is a run of pages: a page_head, the keys, then the whole rows. */
#include "worker/checkpoint/rows.h"

#include "actors/base/file.h"
#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "comm/client/operations.h"

typedef struct {
  uint16_t table, removals;
  uint32_t n_rows;
} page_head;

typedef struct {
  XXH3_state_t checksum;
  FILE *file;
  const char *path;
  uint64_t n_bytes;
  const px_table_spec *table;
  bool removals;
  px_rows_written *written;
  px_group *group;
} writer;

static px_status put(writer *self, const void *bytes, size_t size, px_error *err) {
  XXH3_64bits_update(&self->checksum, bytes, size);
  self->n_bytes += size;
  return fwrite(bytes, 1, size, self->file) == size ? PX_OK
                                                    : px_file_error("write", self->path, err);
}

/* A sum, so that it does not depend on the order of the rows. */
static px_status digest_row(const writer *self, const char *key_bytes, const char *row,
                            px_error *err) {
  const px_table_spec *spec = self->table;
  uint64_t key;
  float weights[PX_MAX_ROW_WIDTH];
  memcpy(&key, key_bytes, sizeof key);
  px_weights_unpack(spec->row_type, row, spec->width, weights);
  if (!px_floats_finite(weights, spec->width))
    return PX_FAIL(err, PX_NUMERIC,
                   "a weight has overflowed, so the model was not saved\n  Lower --lr.");
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(weights, spec->width * sizeof(float), px_random(spec->id, key));
  self->written->digest[1] += hash.low64;
  self->written->digest[0] += hash.high64;
  return PX_OK;
}

static px_status write_page(void *context, size_t n_rows, const void *keys, const void *rows,
                            px_error *err) {
  writer *self = context;
  const px_table_spec *spec = self->table;
  const size_t row_bytes = self->removals ? 0 : px_table_spec_stride(spec) * sizeof(float);
  for (size_t i = 0; i < n_rows && row_bytes && !spec->counts; i++)
    PX_TRY(digest_row(self, (const char *)keys + i * sizeof(uint64_t),
                      (const char *)rows + i * row_bytes, err));
  if (n_rows) {
    const page_head head = {(uint16_t)spec->id, self->removals, (uint32_t)n_rows};
    if (!self->removals) self->written->n_rows[spec->id] += n_rows;
    PX_TRY(put(self, &head, sizeof head, err));
    PX_TRY(put(self, keys, n_rows * sizeof(uint64_t), err));
    PX_TRY(put(self, rows, n_rows * row_bytes, err));
  }
  return px_group_at_work(self->group, err);
}

/* Removals come first, since a removed key may have got a new row. */
static px_status write_tables(writer *self, px_rows_source source, px_error *err) {
  for (int pass = 0; pass < 2 && !self->written->forgotten; pass++)
    for (uint32_t i = 0; i < source.manifest->n_tables; i++) {
      const px_saved_table *table = &source.manifest->tables[i];
      self->table = &table->spec;
      self->removals = pass == 0;
      if (self->removals && !(table->since && px_table_spec_removes(self->table))) continue;
      px_table_spec open = table->spec;
      open.id = px_handle_of(source.manifest->handle, &open);
      const px_scan scan = {&open, source.first_partition, source.end_partition, table->since,
                            self->removals ? &self->written->forgotten : NULL};
      PX_TRY(px_scan_table(source.client, scan, write_page, self, err));
    }
  return PX_OK;
}

px_status px_rows_write(px_rows_source source, const char *folder, px_saved_file *file,
                        px_rows_written *written, px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/%s", folder, file->name));
  writer self = {
      .file = fopen(path.text, "we"), .path = path.text, .written = written, .group = source.group};
  if (!self.file) return px_file_error("create", path.text, err);
  XXH3_64bits_reset(&self.checksum);
  const px_status status = write_tables(&self, source, err);
  if (status != PX_OK) return fclose(self.file), status;
  file->bytes = self.n_bytes;
  file->checksum = XXH3_64bits_digest(&self.checksum);
  return px_file_close_synced(&self.file, path.text, err);
}

typedef struct {
  XXH3_state_t checksum;
  const px_manifest *manifest;
  px_group *group;
  px_rows_visitor *visit;
  void *context;
  FILE *file;
  const char *path;
  uint64_t size, offset, *page;
} reader;

static px_status damaged(const reader *self, const char *how, px_error *err) {
  return PX_FAIL(err, PX_INVALID, "%s is damaged: %s", self->path, how);
}

static px_status get(reader *self, void *bytes, size_t size, px_error *err) {
  if (size > PX_MAX_PAYLOAD_BYTES || size > self->size - self->offset)
    return damaged(self, "a page has an impossible size", err);
  PX_TRY(px_saved_file_read(self->file, self->path, bytes, size, err));
  self->offset += size;
  XXH3_64bits_update(&self->checksum, bytes, size);
  return PX_OK;
}

static px_status read_page(reader *self, px_error *err) {
  page_head head = {0};
  PX_TRY(get(self, &head, sizeof head, err));
  if (head.table >= self->manifest->n_tables) return damaged(self, "a page names no table", err);
  const px_table_spec *spec = &self->manifest->tables[head.table].spec;
  const size_t row_bytes = head.removals ? 0 : px_table_spec_stride(spec) * sizeof(float);
  PX_TRY(get(self, self->page, head.n_rows * (sizeof(uint64_t) + row_bytes), err));
  const void *rows = head.removals ? NULL : self->page + head.n_rows;
  if (self->visit) PX_TRY(self->visit(self->context, spec, head.n_rows, self->page, rows, err));
  return px_group_at_work(self->group, err);
}

static px_status read_file(reader *self, const px_saved_file *file, px_error *err) {
  PX_TRY(px_saved_file_open(self->path, &self->file, &self->size, err));
  if (self->size != file->bytes)
    return damaged(self, self->size < file->bytes ? "it is cut off" : "it is too long", err);
  PX_ALLOC(self->page, PX_MAX_PAYLOAD_BYTES / sizeof(uint64_t), err);
  XXH3_64bits_reset(&self->checksum);
  while (self->offset < file->bytes) PX_TRY(read_page(self, err));
  return XXH3_64bits_digest(&self->checksum) == file->checksum
             ? PX_OK
             : damaged(self, "its checksum is wrong", err);
}

px_status px_rows_read(const px_checkpoint *checkpoint, px_share share, px_group *group,
                       px_rows_visitor *visit, void *context, px_error *err) {
  const px_manifest *manifest = &checkpoint->manifest;
  for (uint32_t i = share.index; i < manifest->n_files; i += share.count) {
    const px_saved_file *file = &manifest->files[i];
    px_path path;
    PX_TRY(px_path_format(&path, err, "%s/%s", checkpoint->folder.text, file->name));
    if (file->held) rewind(file->held);
    reader self = {.manifest = manifest, group, visit, context, file->held, path.text};
    const px_status status = read_file(&self, file, err);
    if (self.file && !file->held) fclose(self.file);
    free(self.page);
    PX_TRY(status);
  }
  return PX_OK;
}
