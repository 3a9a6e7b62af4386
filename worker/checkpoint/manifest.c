/* The manifest file: a fixed prefix, then one msgpack record. */
#include "worker/checkpoint/manifest.h"

#include "actors/base/file.h"
#include "actors/base/hash.h"
#include "actors/base/memory.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/stat.h>

enum { MAX_BYTES = INT32_MAX }; /* an imported model's constants are in it */

typedef struct {
  char magic[8];
  uint32_t version, body_bytes;
  uint64_t checksum; /* of the body */
} prefix;

static const char magic[8] = "paramux";

static const px_field table_fields[] = {
    PX_RECORD_FIELD("spec", px_saved_table, spec, px_table_spec_fields),
    PX_FIELD("rows", px_saved_table, rows, U64),
    PX_FIELD("steps", px_saved_table, steps, U64),
    PX_FIELD("since", px_saved_table, since, U64),
    {0}};

static const px_field weight_fields[] = {
    PX_FIELD("name", px_dense_weight, name, TEXT),
    PX_FIELD("offset", px_dense_weight, offset, U64),
    PX_FIELD("rows", px_dense_weight, rows, U64),
    PX_FIELD("columns", px_dense_weight, columns, U64),
    {0},
};

static const px_field file_fields[] = {PX_FIELD("name", px_saved_file, name, TEXT),
                                       PX_FIELD("bytes", px_saved_file, bytes, U64),
                                       PX_FIELD("checksum", px_saved_file, checksum, U64),
                                       {0}};

static const px_field base_fields[] = {PX_FIELD("steps", px_saved_base, steps, U64),
                                       PX_FIELD("checksum", px_saved_base, checksum, U64),
                                       {0}};

static const px_field setting_fields[] = {PX_FIELD("name", px_saved_setting, name, TEXT),
                                          PX_FIELD("value", px_saved_setting, value, TEXT),
                                          {0}};

static const px_field best_fields[] = {PX_FIELD("steps", px_best, steps, U64),
                                       PX_FIELD("n_worse", px_best, n_worse, U64),
                                       PX_RECORD_FIELD("eval", px_best, eval, px_metrics_fields),
                                       {0}};

static const px_field lowest_fields[] = {PX_FIELD("known", px_lowest, known, BOOL),
                                         PX_FIELD("steps", px_lowest, steps, U64),
                                         PX_FIELD("loss", px_lowest, loss, F64_OR_NAN),
                                         {0}};

static const px_field stream_fields[] = {PX_FIELD("rows", px_stream_place, rows, U64),
                                         PX_FIELD("skipped", px_stream_place, n_skipped, U64),
                                         PX_FIELD("lines", px_stream_place, lines, U64),
                                         PX_FIELD("folder", px_stream_place, folder, U64),
                                         PX_FIELD("late_files", px_stream_place, n_late_files, U64),
                                         PX_FIELD("file_done", px_stream_place, file_done, BOOL),
                                         PX_FIELD("file", px_stream_place, file, TEXT),
                                         PX_FIELD("file_rows", px_stream_place, file_rows, U64),
                                         PX_FIELD("fingerprint", px_stream_place, fingerprint, U64),
                                         PX_FIELD("changed_ns", px_stream_place, changed_ns, U64),
                                         {0}};

static const px_field fields[] = {
    PX_FIELD("steps", px_manifest, steps, U64),
    PX_FIELD("rows_trained", px_manifest, progress.rows_trained, U64),
    PX_FIELD("finished", px_manifest, progress.finished, BOOL),
    PX_FIELD("lone_table", px_manifest, lone_table, BOOL),
    PX_FIELD("planned_steps", px_manifest, progress.planned_steps, U64),
    PX_RECORD_FIELD("best", px_manifest, progress.best, best_fields),
    PX_FIELD("finds_length", px_manifest, progress.finds_length, BOOL),
    PX_FIELD("cuts", px_manifest, progress.n_cuts, U32),
    PX_RECORD_FIELD("lowest", px_manifest, progress.lowest, lowest_fields),
    PX_FIELD("penalty_rows", px_manifest, data.penalty_rows, U64),
    PX_FIELD("frozen_fingerprint", px_manifest, data.frozen_fingerprint, U64),
    PX_FIELD("eval_rows", px_manifest, data.eval_rows, U64),
    PX_FIELD("mixed", px_manifest, data.mixed, BOOL),
    PX_FIELD("validation_below", px_manifest, data.validation_below, U64),
    PX_FIELD("init_checksum", px_manifest, init_checksum, U64),
    PX_FIELD("settings_complete", px_manifest, settings_complete, BOOL),
    PX_RECORD_FIELD("base", px_manifest, base, base_fields),
    PX_FIELD("digest", px_manifest, digest, TEXT),
    PX_FIELD("data_rows", px_manifest, data.n_rows, U64),
    PX_FIELD("data_fingerprint", px_manifest, data.fingerprint, U64),
    PX_FIELD("trained_fingerprint", px_manifest, data.trained_fingerprint, U64),
    PX_FIELD("numbers_bad_rows", px_manifest, data.numbers_bad_rows, BOOL),
    PX_FIELD("plan_step", px_manifest, plan_step, U64),
    PX_FIELD("lanes", px_manifest, lanes, U32),
    PX_RECORD_FIELD("stream", px_manifest, progress.stream, stream_fields),
    PX_FIELD("train_seconds", px_manifest, progress.train_seconds, F64),
    PX_FIELD("epoch_loss_sum", px_manifest, progress.epoch_loss_sum, F64),
    PX_FIELD("epoch_weight", px_manifest, progress.epoch_weight, F64),
    PX_FIELD("eval_fingerprint", px_manifest, data.eval_fingerprint, U64),
    PX_RECORD_FIELD("schema", px_manifest, schema, px_schema_fields),
    PX_RECORD_FIELD("model", px_manifest, model, px_model_config_fields),
    PX_ITEMS_FIELD("tables", px_manifest, tables, n_tables, LIST, table_fields),
    PX_ITEMS_FIELD("weights", px_manifest, weights, n_weights, LIST, weight_fields),
    PX_ITEMS_FIELD("files", px_manifest, files, n_files, LIST, file_fields),
    PX_ITEMS_FIELD("settings", px_manifest, settings, n_settings, LIST, setting_fields),
    {0},
};

uint32_t px_manifest_model_tables(const px_manifest *manifest) {
  uint32_t count = 0;
  while (count < manifest->n_tables && !manifest->tables[count].spec.counts) count++;
  return count;
}

px_status px_manifest_check_graph(const px_manifest *manifest, const px_graph *graph,
                                  px_error *err) {
  px_manifest built = {0};
  PX_TRY(px_dense_weights_list(graph, &built.weights, &built.n_weights, err));
  bool same = built.n_weights == manifest->n_weights &&
              px_manifest_model_tables(manifest) == graph->n_tables + 1 &&
              manifest->tables[PX_DENSE_TABLE].spec.width == PX_DENSE_BLOCK;
  for (uint32_t i = 0; same && i < built.n_weights; i++) {
    const px_dense_weight *a = &built.weights[i], *b = &manifest->weights[i];
    same = strcmp(a->name, b->name) == 0 && a->offset == b->offset && a->rows == b->rows &&
           a->columns == b->columns;
  }
  for (const px_graph_node *node = graph->nodes;
       same && node < PX_END(graph->nodes, graph->n_nodes); node++)
    same = node->kind != PX_VALUE_TABLE ||
           manifest->tables[node->index].spec.width == px_shape_width(&node->shape);
  px_manifest_free(&built);
  return same ? PX_OK
              : PX_FAIL(err, PX_INVALID,
                        "the saved weights do not match the %s model that the checkpoint names",
                        px_model_names[manifest->model.kind]);
}

uint64_t px_manifest_bytes(const px_manifest *manifest) {
  uint64_t sum = 0;
  for (uint32_t i = 0; i < manifest->n_files; i++) sum += manifest->files[i].bytes;
  return sum;
}

uint32_t px_manifest_first_id_table(const px_manifest *manifest) {
  return manifest->lone_table ? 0 : PX_DENSE_TABLE + 1;
}

uint32_t px_manifest_optimizer(const px_manifest *manifest, bool sparse) {
  const uint32_t table = sparse ? px_manifest_model_tables(manifest) - 1 : PX_DENSE_TABLE;
  return manifest->tables[table].spec.optimizer;
}

uint64_t px_manifest_id_rows(const px_manifest *manifest) {
  uint64_t sum = 0;
  for (uint32_t i = px_manifest_first_id_table(manifest); i < manifest->n_tables; i++)
    if (!manifest->tables[i].spec.counts && !(i - 1 < manifest->schema.signature.n_tables &&
                                              manifest->schema.signature.tables[i - 1].averaged))
      sum += manifest->tables[i].rows;
  return sum;
}

const char *px_manifest_setting(const px_manifest *manifest, const char *name) {
  for (uint32_t i = 0; i < manifest->n_settings; i++)
    if (strcmp(manifest->settings[i].name, name) == 0) return manifest->settings[i].value;
  return NULL;
}

/* It depends on the version, so that a damaged version is not taken for a newer one. */
static uint64_t checksum_of(const prefix *head, const char *body) {
  return px_hash_bytes(body, head->body_bytes, head->version - UINT64_C(1));
}

px_status px_manifest_encode(px_manifest *manifest, char **bytes, size_t *size, px_error *err) {
  prefix head = {.version = manifest->version ? manifest->version : PX_FORMAT_VERSION};
  msgpack_sbuffer buffer = {0};
  const bool written = msgpack_sbuffer_write(&buffer, (const char *)&head, sizeof head) == 0 &&
                       px_codec_write(fields, manifest, msgpack_sbuffer_write, &buffer);
  *bytes = buffer.data;
  *size = buffer.size;
  if (!written) return PX_OUT_OF_MEMORY(err);
  memcpy(head.magic, magic, sizeof magic);
  head.body_bytes = (uint32_t)(buffer.size - sizeof head);
  head.checksum = manifest->checksum = checksum_of(&head, buffer.data + sizeof head);
  memcpy(buffer.data, &head, sizeof head);
  return PX_OK;
}

px_status px_manifest_write(px_manifest *manifest, const char *folder, px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/manifest", folder));
  char *bytes = NULL;
  size_t size = 0;
  px_status status = px_manifest_encode(manifest, &bytes, &size, err);
  if (status == PX_OK) status = px_file_replace(path.text, bytes, size, err);
  free(bytes);
  return status;
}

PX_PRINTF(3)
static void add_setting(px_manifest *manifest, const char *name, const char *format, ...) {
  px_saved_setting *setting = &manifest->settings[manifest->n_settings++];
  px_text_copy(setting->name, sizeof setting->name, px_span_of(name));
  va_list args;
  va_start(args, format);
  vsnprintf(setting->value, sizeof setting->value, format, args);
  va_end(args);
}

/* Format 1 has finished models alone, and no settings but those that its other fields imply. */
static px_status upgrade_from_1(px_manifest *manifest, px_error *err) {
  enum { MOST_SETTINGS = 8 };
  const px_model_config *model = &manifest->model;
  manifest->progress.finished = true;
  for (uint32_t i = 0; i < manifest->n_tables; i++) manifest->tables[i].steps = manifest->steps;
  free(manifest->settings);
  manifest->n_settings = 0;
  PX_ALLOC(manifest->settings, MOST_SETTINGS, err);
  px_error hidden = {PX_OK, ""};
  for (uint32_t i = 0; i < model->n_hidden; i++)
    px_error_append(&hidden, "%s%u", i ? "," : "", model->hidden[i].units);
  add_setting(manifest, "model", "%s", px_model_names[model->kind]);
  add_setting(manifest, "task", "%s", px_task_names[manifest->schema.signature.head.task]);
  add_setting(manifest, "dim", "%u", model->dim);
  add_setting(manifest, "hidden", "%s", hidden.text);
  if (manifest->schema.n_columns) add_setting(manifest, "buckets", "%u", manifest->schema.buckets);
  add_setting(manifest, "optimizer", "%s",
              px_optimizer_names[px_manifest_optimizer(manifest, false)]);
  add_setting(manifest, "sparse-optimizer", "%s",
              px_optimizer_names[px_manifest_optimizer(manifest, true)]);
  return PX_OK;
}

static px_status decode_body(px_manifest *manifest, const char *body, size_t size, px_error *err) {
  PX_TRY(px_codec_read_once(fields, body, size, manifest, err));
  if (!manifest->lone_table) PX_TRY(px_schema_complete(&manifest->schema, err));
  if (!px_manifest_model_tables(manifest)) return PX_FAIL(err, PX_INVALID, "it has no tables");
  for (uint32_t i = 0; i < manifest->n_tables; i++) {
    PX_TRY(px_table_spec_check(&manifest->tables[i].spec, err));
    if (manifest->tables[i].spec.id != i)
      return PX_FAIL(err, PX_INVALID, "its tables are out of order");
  }
  for (uint32_t i = 0; i < manifest->n_files; i++)
    if (strchr(manifest->files[i].name, '/'))
      return PX_FAIL(err, PX_INVALID, "it names a file outside its folder");
  if (manifest->base.steps && manifest->base.steps >= manifest->steps)
    return PX_FAIL(err, PX_INVALID, "it builds on a later checkpoint");
  return manifest->version == 1 ? upgrade_from_1(manifest, err) : PX_OK;
}

px_status px_manifest_decode(px_manifest *manifest, const char *bytes, size_t size,
                             const char *path, px_error *err) {
  prefix head = {0};
  memcpy(&head, bytes, PX_MIN(sizeof head, size));
  if (memcmp(head.magic, magic, sizeof magic) != 0)
    return PX_FAIL(err, PX_INVALID, "%s is damaged, or is not a paramux manifest", path);
  if (size != sizeof head + head.body_bytes)
    return PX_FAIL(err, PX_INVALID, "%s is damaged: it has the wrong size", path);
  if (checksum_of(&head, bytes + sizeof head) != head.checksum || !head.version)
    return PX_FAIL(err, PX_INVALID, "%s is damaged: its checksum is wrong for format version %u",
                   path, head.version);
  manifest->version = head.version;
  manifest->checksum = head.checksum;
  if (head.version > PX_FORMAT_VERSION)
    return PX_FAIL(
        err, PX_INVALID,
        "%s has format version %u, and this release reads 1 to %d\n  Use a newer paramux.", path,
        head.version, PX_FORMAT_VERSION);
  if (decode_body(manifest, bytes + sizeof head, head.body_bytes, err) == PX_OK) return PX_OK;
  px_error_prefix(err, "cannot use %s: ", path);
  return err->status == PX_NO_MEMORY ? PX_NO_MEMORY : (err->status = PX_INVALID);
}

px_status px_saved_file_open(const char *path, FILE **file, uint64_t *size, px_error *err) {
  if (!*file && !(*file = fopen(path, "re")))
    return PX_FAIL(err, errno == ENOENT || errno == ENOTDIR ? PX_INVALID : PX_IO,
                   "cannot open %s: %s", path, strerror(errno));
  struct stat info;
  if (fstat(fileno(*file), &info) != 0) return px_file_error("read", path, err);
  if (!S_ISREG(info.st_mode)) return PX_FAIL(err, PX_INVALID, "%s is no regular file", path);
  *size = (uint64_t)info.st_size;
  return fseeko(*file, 0, SEEK_SET) == 0 ? PX_OK : px_file_error("read", path, err);
}

px_status px_saved_file_read(FILE *file, const char *path, void *bytes, size_t size,
                             px_error *err) {
  if (fread(bytes, 1, size, file) == size) return PX_OK;
  return ferror(file) ? px_file_error("read", path, err)
                      : PX_FAIL(err, PX_IO, "%s became shorter while it was being read", path);
}

static px_status read_file(px_manifest *manifest, FILE **file, const char *path, char **bytes,
                           px_error *err) {
  uint64_t size = 0;
  PX_TRY(px_saved_file_open(path, file, &size, err));
  size = PX_MIN(size, MAX_BYTES);
  PX_ALLOC(*bytes, size, err);
  PX_TRY(px_saved_file_read(*file, path, *bytes, size, err));
  return px_manifest_decode(manifest, *bytes, size, path, err);
}

px_status px_manifest_read(px_manifest *manifest, const char *folder, px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/manifest", folder));
  FILE *file = NULL;
  char *bytes = NULL;
  const px_status status = read_file(manifest, &file, path.text, &bytes, err);
  free(bytes);
  if (file) fclose(file);
  return status;
}

void px_manifest_release(px_manifest *manifest) {
  for (px_saved_file *file = manifest->files; file < PX_END(manifest->files, manifest->n_files);
       file++) {
    if (file->held) fclose(file->held);
    file->held = NULL;
  }
}

void px_manifest_free(px_manifest *manifest) {
  px_manifest_release(manifest);
  px_schema_free(&manifest->schema);
  px_model_config_free(&manifest->model);
  free(manifest->tables);
  free(manifest->weights);
  free(manifest->files);
  free(manifest->settings);
  *manifest = (px_manifest){0};
}
