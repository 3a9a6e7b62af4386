/* A rows file is a run of pages: a page_head, the keys, then the whole rows. */
#include "worker/checkpoint/checkpoint.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "comm/request.h"
#include "worker/data/source.h"

#include <dirent.h>
#include <inttypes.h>
#include <unistd.h>

typedef struct {
  uint32_t table, n_rows;
} page_head;

typedef struct {
  XXH3_state_t checksum;
  FILE *file;
  const char *path;
  uint64_t n_bytes;
  px_saved_table *table;
  XXH128_hash_t digest;
  px_group *group;
} writer;

static px_status put(writer *self, const void *bytes, size_t size, px_error *err) {
  XXH3_64bits_update(&self->checksum, bytes, size);
  self->n_bytes += size;
  return fwrite(bytes, 1, size, self->file) == size ? PX_OK
                                                    : px_file_error("write", self->path, err);
}

static px_status write_page(void *context, size_t n_rows, const void *keys, const void *rows,
                            px_error *err) {
  writer *self = context;
  const px_table_spec *spec = &self->table->spec;
  const size_t row_bytes = px_table_spec_stride(spec) * sizeof(float);
  for (size_t i = 0; i < n_rows; i++) {
    uint64_t key;
    float weights[PX_MAX_ROW_WIDTH];
    memcpy(&key, (const char *)keys + i * sizeof key, sizeof key);
    memcpy(weights, (const char *)rows + i * row_bytes, spec->width * sizeof(float));
    if (!px_floats_finite(weights, spec->width))
      return PX_FAIL(err, PX_NUMERIC,
                     "a weight has overflowed, so the model was not saved\n  Lower --lr.");
    /* A sum, so that it does not depend on the order of the rows. */
    const XXH128_hash_t hash =
        XXH3_128bits_withSeed(weights, spec->width * sizeof(float), px_random(spec->id, key));
    self->digest.low64 += hash.low64;
    self->digest.high64 += hash.high64;
  }
  self->table->rows += n_rows;
  PX_TRY(put(self, &(page_head){spec->id, (uint32_t)n_rows}, sizeof(page_head), err));
  PX_TRY(put(self, keys, n_rows * sizeof(uint64_t), err));
  PX_TRY(put(self, rows, n_rows * row_bytes, err));
  return px_group_lead(self->group, false, err);
}

static px_status write_folder(px_manifest *manifest, const char *folder, px_client *client,
                              px_group *group, px_error *err) {
  px_path path;
  PX_ALLOC(manifest->files, 1, err);
  manifest->files[manifest->n_files++] = (px_saved_file){.name = "rows-0"};
  PX_TRY(px_path_format(&path, err, "%s/%s", folder, manifest->files->name));
  PX_TRY(px_make_parents(path.text, 0777, err));
  writer self = {.file = fopen(path.text, "we"), .path = path.text, .group = group};
  if (!self.file) return px_file_error("create", path.text, err);
  XXH3_64bits_reset(&self.checksum);
  px_status status = PX_OK;
  for (uint32_t i = 0; i < manifest->n_tables && status == PX_OK; i++) {
    self.table = &manifest->tables[i];
    status = px_scan_table(client, &self.table->spec, write_page, &self, err);
  }
  if (status != PX_OK) return fclose(self.file), status;
  PX_TRY(px_file_close_synced(&self.file, path.text, err));
  manifest->files->bytes = self.n_bytes;
  manifest->files->checksum = XXH3_64bits_digest(&self.checksum);
  snprintf(manifest->digest, sizeof manifest->digest, "%016" PRIx64 "%016" PRIx64,
           self.digest.high64, self.digest.low64);
  return px_manifest_write(manifest, folder, err);
}

px_status px_checkpoint_save(px_manifest *manifest, const char *run, px_client *client,
                             px_group *group, px_error *err) {
  px_path partial, whole;
  PX_TRY(px_path_format(&whole, err, "%s/checkpoints/step-%012" PRIu64, run, manifest->steps));
  PX_TRY(px_path_format(&partial, err, "%s.partial", whole.text));
  px_status status = write_folder(manifest, partial.text, client, group, err);
  if (status == PX_OK) status = px_rename_synced(partial.text, whole.text, err);
  px_error leftover;
  if (status != PX_OK && px_remove_tree(partial.text, &leftover) != PX_OK)
    px_error_append(err, "\n  Also: %s", leftover.text);
  return status;
}

px_status px_checkpoint_find(const char *from, px_path *folder, px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/manifest", from));
  if (access(path.text, F_OK) == 0) return px_path_format(folder, err, "%s", from);
  PX_TRY(px_path_format(&path, err, "%s/checkpoints", from));
  DIR *listing = opendir(path.text);
  char newest[NAME_MAX + 1] = "";
  uint64_t step = 0;
  for (const struct dirent *entry; listing && (entry = readdir(listing));)
    if (strncmp(entry->d_name, "step-", 5) == 0 &&
        px_parse_u64(px_span_of(entry->d_name + 5), &step) && strverscmp(entry->d_name, newest) > 0)
      px_text_copy(newest, sizeof newest, px_span_of(entry->d_name));
  if (listing) closedir(listing);
  if (*newest) return px_path_format(folder, err, "%s/%s", path.text, newest);
  return PX_FAIL(
      err, PX_INVALID,
      "%s holds no saved model\n  Give --from the --out folder of a finished training run.", from);
}

typedef struct {
  const px_manifest *manifest;
  px_client *client;
  px_group *group;
  px_source source;
  uint64_t *page;
} reader;

static px_status damaged(const reader *self, const char *how, px_error *err) {
  return PX_FAIL(err, PX_INVALID, "%s is damaged: %s", self->source.path, how);
}

static px_status load_page(reader *self, XXH3_state_t *checksum, uint64_t *offset, px_error *err) {
  page_head head = {UINT32_MAX, 0};
  if (self->source.size - *offset >= sizeof head)
    PX_TRY(px_source_read(&self->source, *offset, &head, sizeof head, err));
  if (head.table >= self->manifest->n_tables) return damaged(self, "a page names no table", err);
  const px_table_spec *spec = &self->manifest->tables[head.table].spec;
  const size_t stride = px_table_spec_stride(spec),
               size = head.n_rows * (sizeof(uint64_t) + stride * sizeof(float));
  *offset += sizeof head;
  if (size > PX_MAX_PAYLOAD_BYTES || size > self->source.size - *offset)
    return damaged(self, "a page has an impossible size", err);
  PX_TRY(px_source_read(&self->source, *offset, self->page, size, err));
  *offset += size;
  XXH3_64bits_update(checksum, &head, sizeof head);
  XXH3_64bits_update(checksum, self->page, size);
  float *rows = (void *)(self->page + head.n_rows);
  for (size_t i = 0; i < head.n_rows; i++)
    memmove(rows + i * spec->width, rows + i * stride, spec->width * sizeof(float));
  const px_transfer set = {
      {.op = PX_OP_SET, .table = spec->id}, spec->width, head.n_rows, self->page, .values = rows};
  PX_TRY(px_request_run(self->client, &(px_request){.transfers = &set, .n_transfers = 1}, err));
  return px_group_lead(self->group, false, err);
}

static px_status load_file(reader *self, const px_saved_file *file, const char *path,
                           px_error *err) {
  PX_TRY(px_source_open(&self->source, path, err));
  if (self->source.size != file->bytes)
    return damaged(self, self->source.size < file->bytes ? "it is cut off" : "it is too long", err);
  XXH3_state_t checksum;
  XXH3_64bits_reset(&checksum);
  for (uint64_t offset = 0; offset < file->bytes;) PX_TRY(load_page(self, &checksum, &offset, err));
  return XXH3_64bits_digest(&checksum) == file->checksum
             ? PX_OK
             : damaged(self, "its checksum is wrong", err);
}

px_status px_checkpoint_load_weights(const px_manifest *manifest, const char *folder,
                                     px_client *client, px_group *group, px_error *err) {
  for (uint32_t i = 0; i < manifest->n_tables;
       i++) /* SGD has no state, so rows are their weights alone */
    PX_TRY(px_open_table(
        client,
        &(px_table_spec){.id = i, .width = manifest->tables[i].spec.width, .optimizer = PX_SGD},
        err));
  reader self = {.manifest = manifest, .client = client, .group = group};
  PX_ALLOC(self.page, PX_MAX_PAYLOAD_BYTES / sizeof(uint64_t), err);
  px_status status = PX_OK;
  for (uint32_t i = 0; i < manifest->n_files && status == PX_OK; i++) {
    px_path path;
    status = px_path_format(&path, err, "%s/%s", folder, manifest->files[i].name);
    if (status == PX_OK) status = load_file(&self, &manifest->files[i], path.text, err);
    px_source_close(&self.source);
  }
  free(self.page);
  return status;
}
