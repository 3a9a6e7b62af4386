/* Saves and loads one table with the trainer's checkpoint code, as a group of one.
 *
 * Saves to one folder take turns under a lock. Each records the table's name and the origin of its
 * rows, by which the next one tells whether it is about to replace the only copy of other rows. */
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "worker/api/embedding.h"
#include "worker/checkpoint/restore.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

enum { NAME_SETTING, ORIGIN_SETTING, N_SETTINGS };

/* One save. */
typedef struct {
  px_embedding *table;
  const char *folder;
  int lock;
  px_checkpoint_list checkpoints;
  px_manifest manifest;
  uint64_t generation;
  uint64_t spared_steps; /* unless 0, an earlier save that is set aside and not removed */
} saving;

static px_status refuse_run(const char *folder, px_error *err) {
  return PX_FAIL(err, PX_INVALID,
                 "%s is a training run or a checkpoint\n  Save the table in a folder of its own.",
                 folder);
}

static px_status lock_folder(saving *self, px_error *err) {
  const int64_t wait_ms = (int64_t)PX_STALL_TIMEOUTS * self->table->connection->timeout_ms,
                deadline_ms = px_now_ms() + wait_ms;
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/.paramux-save-lock", self->folder));
  PX_TRY(px_make_parents(path.text, 0777, err));
  /* NFS locks only what is open for writing. Elsewhere, reading will do for another user's file. */
  self->lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (self->lock < 0 && errno == EACCES)
    self->lock = open(path.text, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
  if (self->lock < 0) return px_file_error("create", path.text, err);
  /* Any other error means that the file system has no locks, which is no reason not to save. */
  while (flock(self->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    PX_TRY(px_client_check(self->table->client, err));
    if (px_now_ms() > deadline_ms)
      return PX_FAIL(err, PX_IO, "another save to %s has not ended within %g s", self->folder,
                     (double)wait_ms / 1000);
    usleep(10000);
  }
  return PX_OK;
}

/* Whether an earlier save recorded something else than this one will. */
static const char *differing(const saving *self, const px_manifest *earlier, size_t setting) {
  const px_saved_setting *mine = &self->manifest.settings[setting];
  const char *value = px_manifest_setting(earlier, mine->name);
  return value && *value && strcmp(value, mine->value) != 0 ? value : NULL;
}

/* Saving removes the earlier saves, so the table must descend from them. If it has been made anew
 * or loaded from elsewhere since, that may have been a mistake, and the earlier save is kept. */
static px_status check_earlier(saving *self, const px_manifest *earlier, px_error *err) {
  const px_embedding *table = self->table;
  if (!earlier->lone_table) return refuse_run(self->folder, err);
  if (earlier->checksum == table->loaded_checksum && self->generation == table->loaded_generation)
    return PX_OK;
  const char *name = differing(self, earlier, NAME_SETTING);
  if (name)
    return PX_FAIL(err, PX_INVALID,
                   "%s holds the table \"%s\", which saving another would destroy\n  Give each "
                   "table a folder of its own, or remove this one first.",
                   self->folder, name);
  if (*table->name && !self->spared_steps && differing(self, earlier, ORIGIN_SETTING))
    self->spared_steps = earlier->steps;
  return PX_OK;
}

/* Also numbers the new checkpoint, which has to sort last. */
static px_status check_folder(saving *self, px_error *err) {
  PX_TRY(px_checkpoints_list(&self->checkpoints, self->folder, "", err));
  for (size_t i = 0; i < self->checkpoints.count; i++) {
    px_path path;
    px_manifest earlier = {0};
    PX_TRY(px_checkpoints_path(self->folder, self->checkpoints.steps[i], "", &path, err));
    px_status status = px_manifest_read(&earlier, path.text, err);
    if (status == PX_OK) status = check_earlier(self, &earlier, err);
    px_manifest_free(&earlier);
    PX_TRY(status);
    self->manifest.steps = PX_MAX(self->manifest.steps, self->checkpoints.steps[i] + 1);
  }
  return PX_OK;
}

/* The rows' origin changes when a server restarts, and when the table is created or loaded. */
static px_status describe(saving *self, px_error *err) {
  px_embedding *table = self->table;
  px_manifest *manifest = &self->manifest;
  px_wire_op count = {.op = PX_OP_COUNT};
  PX_TRY(px_embedding_ask(table, &count, err));
  self->generation = count.generation;
  *manifest = (px_manifest){
      .handle = table->handle, .steps = PX_MAX(count.steps, 1), .lone_table = true, .n_tables = 1};
  PX_ALLOC(manifest->tables, 1, err);
  *manifest->tables = (px_saved_table){table->spec, .steps = count.steps};
  PX_ALLOC(manifest->settings, N_SETTINGS, err);
  manifest->n_settings = N_SETTINGS;
  px_saved_setting *name = &manifest->settings[NAME_SETTING],
                   *origin = &manifest->settings[ORIGIN_SETTING];
  *name = (px_saved_setting){.name = "table-name"};
  *origin = (px_saved_setting){.name = "table-servers"};
  memcpy(name->value, table->name, sizeof table->name);
  snprintf(origin->value, sizeof origin->value, "%016" PRIx64,
           px_client_mark(table->client) + count.generation);
  return PX_OK;
}

static px_status save(saving *self, px_error *err) {
  px_embedding *table = self->table;
  const char *folder = self->folder;
  PX_TRY(px_embedding_settle(table, err));
  if (px_folder_has(folder, "job.yaml") || px_folder_has(folder, "manifest"))
    return refuse_run(folder, err);
  PX_TRY(lock_folder(self, err));
  table->whole = false; /* another client's load may have broken off since it was last checked */
  PX_TRY(px_embedding_check_whole(table, err));
  PX_TRY(describe(self, err));
  PX_TRY(check_folder(self, err));
  px_group alone = px_group_single();
  const px_save_target target = {folder, self->spared_steps ? UINT64_MAX : 1, table->client, &alone,
                                 .full = true};
  PX_TRY(px_checkpoint_save(&self->manifest, &(px_history){0}, target, err));
  if (!self->spared_steps) return PX_OK;
  px_path spared, moved;
  PX_TRY(px_checkpoints_path(folder, self->spared_steps, "", &spared, err));
  PX_TRY(px_checkpoints_path(folder, self->spared_steps, ".replaced", &moved, err));
  return px_rename_synced(spared.text, moved.text, err);
}

static px_status check_name(const char *folder, px_error *err) {
  return folder && *folder ? PX_OK : PX_FAIL(err, PX_INVALID, "the folder's name is empty");
}

px_code px_embedding_save(px_embedding *table, const char *folder) {
  saving self = {table, folder, .lock = -1};
  px_error err;
  px_status status = check_name(folder, &err);
  if (status == PX_OK) status = save(&self, &err);
  if (self.lock >= 0) {
    flock(self.lock, LOCK_UN); /* closing would not do: a child that was forked meanwhile has it */
    close(self.lock);
  }
  px_manifest_free(&self.manifest);
  free(self.checkpoints.steps);
  return px_publish(status, &err);
}

/* Rows are given up only for ones that are sure to fit. An empty table has nothing to lose. */
static px_status check_room(const px_embedding *table, const px_restore *restore, uint32_t id,
                            px_error *err) {
  px_wire_op count = {.op = PX_OP_COUNT};
  /* A row may be in several checkpoints of a chain, so for those the sum is only a bound. */
  for (size_t i = 0; i < restore->chain.count; i++) {
    const px_manifest *manifest = &restore->chain.items[i].manifest;
    if (id < manifest->n_tables) count.wanted += manifest->tables[id].rows;
  }
  PX_TRY(px_embedding_ask(table, &count, err));
  const bool certain = count.fit == PX_FITS_NOT && restore->chain.count == 1;
  if (count.fit == PX_FITS || !(certain || count.held)) return PX_OK;
  return PX_FAIL(err, PX_NO_MEMORY,
                 "the %" PRIu64 " rows of %s %s not fit in a server's --max-memory, so the table "
                 "was left as it is\n  Raise that, or use more servers.%s",
                 count.wanted, restore->folder.text, certain ? "do" : "may",
                 certain ? "" : " To try all the same, drop the table and load into a new one.");
}

/* Until the last row is in, the servers know the table as incomplete, whatever becomes of us. */
static px_status replace_rows(px_embedding *table, px_restore *restore, uint32_t id,
                              px_error *err) {
  px_client *client = table->client;
  const px_saved_table *saved = &restore->manifest.tables[id];
  const uint64_t steps = saved->spec.optimizer == table->spec.optimizer ? saved->steps : 0;
  table->whole = false;
  PX_TRY(px_embedding_ask(
      table, &(px_wire_op){PX_OP_CLEAR, .steps = steps, .mark = PX_LOADING_MARK}, err));
  px_wire_op count = {.op = PX_OP_COUNT};
  PX_TRY(px_embedding_ask(table, &count, err));
  px_opening tables[PX_MAX_TABLES] = {0};
  tables[id] = (px_opening){table->spec, steps, .handle = table->handle};
  PX_TRY(px_restore_load(restore, client, tables, id + 1, err));
  for (uint32_t server = 0; server < px_client_servers(client); server++) {
    px_wire_op mark = {PX_OP_MARK, table->handle, .mark = px_client_mark(client)};
    if (px_client_version(client, server) >= PX_MARKS_WIRE_VERSION)
      PX_TRY(px_ask(client, server, &mark, err));
  }
  table->whole = true;
  table->loaded_generation = count.generation;
  table->loaded_checksum = restore->history.newest.checksum;
  return PX_OK;
}

/* Every byte, and the room for it, is checked before the table is touched. */
static px_status load(px_embedding *table, const char *folder, px_restore *restore, px_error *err) {
  PX_TRY(px_embedding_settle(table, err));
  if (!px_folder_has(folder, "checkpoints") && !px_folder_has(folder, "manifest"))
    return PX_FAIL(err, PX_INVALID, "%s holds no saved table", folder);
  px_group alone = px_group_single();
  PX_TRY(px_restore_open(restore, &alone, folder, err));
  const px_manifest *manifest = &restore->manifest;
  const uint32_t id = px_manifest_first_id_table(manifest),
                 n_tables = px_manifest_model_tables(manifest);
  if (n_tables != id + 1)
    return PX_FAIL(err, PX_INVALID, "%s has %u tables of ids, and only a single one can be loaded",
                   folder, n_tables - id);
  if (manifest->tables[id].spec.width != table->spec.width)
    return PX_FAIL(err, PX_INVALID, "%s has rows of dim %u, and this table of dim %u", folder,
                   manifest->tables[id].spec.width, table->spec.width);
  PX_TRY(px_restore_verify(restore, err));
  PX_TRY(check_room(table, restore, id, err));
  return replace_rows(table, restore, id, err);
}

px_code px_embedding_load(px_embedding *table, const char *folder) {
  px_restore restore = {.takes_lone_table = true};
  px_error err;
  px_status status = check_name(folder, &err);
  if (status == PX_OK) status = load(table, folder, &restore, &err);
  px_restore_free(&restore);
  return px_publish(status, &err);
}
