/* Saves and loads one table with the trainer's checkpoint code, as a group of one. */
#include "actors/base/memory.h"
#include "worker/api/connection.h"
#include "worker/checkpoint/restore.h"

#include <unistd.h>

static bool has_entry(const char *folder, const char *name) {
  px_path path;
  px_error ignored;
  return px_path_format(&path, &ignored, "%s/%s", folder, name) == PX_OK &&
         access(path.text, F_OK) == 0;
}

/* Saving removes older checkpoints, so those must be a table's. The new one has to sort last. */
static px_status check_folder(const char *folder, px_shelf *shelf, uint64_t *steps, px_error *err) {
  PX_TRY(px_shelf_list(shelf, folder, err));
  bool holds_model = has_entry(folder, "job.yaml") || has_entry(folder, "manifest");
  for (size_t i = 0; i < shelf->count && !holds_model; i++) {
    px_path path;
    px_manifest saved = {0};
    PX_TRY(px_shelf_path(folder, shelf->steps[i], "", &path, err));
    const px_status status = px_manifest_read(&saved, path.text, err);
    holds_model = !saved.lone_table;
    px_manifest_free(&saved);
    PX_TRY(status);
    *steps = PX_MAX(*steps, shelf->steps[i] + 1);
  }
  if (!holds_model) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "%s is a training run or a checkpoint\n  Save the table in a folder of its own.",
                 folder);
}

static px_status save(const px_embedding *table, const char *folder, px_shelf *shelf,
                      px_manifest *manifest, px_error *err) {
  px_wire_op count = {.op = PX_OP_COUNT};
  PX_TRY(px_embedding_ask(table, &count, err));
  *manifest = (px_manifest){
      .handle = table->handle, .steps = PX_MAX(count.steps, 1), .lone_table = true, .n_tables = 1};
  PX_TRY(check_folder(folder, shelf, &manifest->steps, err));
  PX_ALLOC(manifest->tables, 1, err);
  *manifest->tables = (px_saved_table){table->spec, .steps = count.steps};
  px_group alone = px_group_single();
  return px_checkpoint_save(
      manifest, &(px_history){0},
      (px_save_target){folder, 1, table->connection->process.client, &alone, .full = true}, err);
}

static px_status check_name(const char *folder, px_error *err) {
  return folder && *folder ? PX_OK : PX_FAIL(err, PX_INVALID, "the folder's name is empty");
}

px_code px_embedding_save(px_embedding *table, const char *folder) {
  px_shelf shelf = {0};
  px_manifest manifest = {0};
  px_error err;
  px_status status = check_name(folder, &err);
  if (status == PX_OK) status = save(table, folder, &shelf, &manifest, &err);
  px_manifest_free(&manifest);
  free(shelf.steps);
  return px_publish(status, &err);
}

/* Every byte is checked before the table is touched. */
static px_status load(const px_embedding *table, const char *folder, px_restore *restore,
                      px_error *err) {
  PX_TRY(px_embedding_settle(table, err));
  if (!has_entry(folder, "checkpoints") && !has_entry(folder, "manifest"))
    return PX_FAIL(err, PX_INVALID, "%s holds no saved table", folder);
  PX_TRY(px_restore_open(restore, folder, err));
  const px_manifest *manifest = &restore->manifest;
  const uint32_t id = px_manifest_first_id_table(manifest),
                 n_tables = px_manifest_model_tables(manifest);
  if (n_tables != id + 1)
    return PX_FAIL(err, PX_INVALID, "%s has %u tables of ids, and only a single one can be loaded",
                   folder, n_tables - id);
  const px_saved_table *saved = &manifest->tables[id];
  if (saved->spec.width != table->spec.width)
    return PX_FAIL(err, PX_INVALID, "%s has rows of dim %u, and this table of dim %u", folder,
                   saved->spec.width, table->spec.width);
  PX_TRY(px_restore_verify(restore, err));
  const uint64_t steps = saved->spec.optimizer == table->spec.optimizer ? saved->steps : 0;
  PX_TRY(px_embedding_ask(table, &(px_wire_op){PX_OP_CLEAR, .steps = steps}, err));
  px_opening tables[PX_MAX_TABLES] = {0};
  tables[id] = (px_opening){table->spec, steps, .handle = table->handle};
  return px_restore_load(restore, table->connection->process.client, tables, n_tables, err);
}

px_code px_embedding_load(px_embedding *table, const char *folder) {
  px_group alone = px_group_single();
  px_restore restore = {&alone, .takes_lone_table = true};
  px_error err;
  px_status status = check_name(folder, &err);
  if (status == PX_OK) status = load(table, folder, &restore, &err);
  px_restore_free(&restore);
  return px_publish(status, &err);
}
