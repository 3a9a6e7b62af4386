/* A damaged checkpoint does not fail the workers' collectives, since an older one may do. They tell
 * each other what they found instead. */
#include "worker/checkpoint/restore.h"

#include "actors/base/memory.h"
#include "worker/checkpoint/rows.h"

#include <sys/stat.h>
#include <unistd.h>

enum { MAX_TRIES = 100 };

typedef struct {
  px_error why;   /* PX_OK if nothing is damaged */
  uint64_t steps; /* of the checkpoint that is; 0 for the one being opened */
} damage;

static px_status share_damage(px_group *group, damage *found, px_error *err) {
  damage *all = NULL;
  PX_ALLOC(all, group->size, err);
  const px_status status = px_group_gather(group, found, sizeof *found, all, err);
  for (uint32_t rank = group->size; rank--;)
    if (all[rank].why.status != PX_OK) *found = all[rank];
  free(all);
  return status;
}

static px_status share_manifest(px_restore *self, px_error *err) {
  char *bytes = NULL;
  size_t size = 0;
  px_status status = self->group->rank
                         ? PX_OK
                         : px_manifest_encode(&self->chain.items->manifest, &bytes, &size, err);
  if (status == PX_OK) status = px_group_share(self->group, &bytes, &size, 0, err);
  if (status == PX_OK)
    status = px_manifest_decode(&self->manifest, bytes, size, self->folder.text, err);
  free(bytes);
  return status;
}

static px_status read_first(px_restore *self, damage *found, px_error *err) {
  px_chain *chain = &self->chain;
  if (px_chain_read(chain, self->folder.text, &found->why) == PX_OK) {
    for (size_t i = chain->count; i--;) px_history_add(&self->history, &chain->items[i].manifest);
    return PX_OK;
  }
  if (chain->count > 1) found->steps = chain->items[chain->count - 2].manifest.base.steps;
  const bool is_damage = found->why.status == PX_INVALID && chain->count &&
                         chain->items[chain->count - 1].manifest.version <= PX_FORMAT_VERSION;
  return is_damage ? PX_OK : (*err = found->why).status;
}

/* Opens the first worker's self->folder. */
static px_status open_folder(px_restore *self, px_group *group, damage *found, px_error *err) {
  self->group = group;
  if (group->rank == 0) PX_TRY(read_first(self, found, err));
  PX_TRY(share_damage(group, found, err));
  if (found->why.status != PX_OK) return PX_OK;
  PX_TRY(px_group_broadcast(group, &self->folder, sizeof self->folder, 0, err));
  PX_TRY(px_group_broadcast(group, &self->history, sizeof self->history, 0, err));
  PX_TRY(share_manifest(self, err));
  if (self->manifest.lone_table && !self->takes_lone_table)
    return PX_FAIL(err, PX_INVALID,
                   "%s holds a table that the library saved, and no model\n  Load it into a table.",
                   self->folder.text);
  px_error unseen;
  if (group->rank && (px_chain_read(&self->chain, self->folder.text, &unseen) != PX_OK ||
                      self->chain.items->manifest.checksum != self->history.newest.checksum))
    px_chain_free(&self->chain);
  return px_group_volunteer(group, self->chain.count > 0, &self->readers, err);
}

/* Opens this worker's share of the files, with at most a quarter of the descriptors that it may
 * have. The others are opened when they are read, and a failure is reported then. */
static void hold_files(px_restore *self) {
  long n_left = sysconf(_SC_OPEN_MAX) / 4;
  for (px_checkpoint *item = self->chain.items; item < PX_END(self->chain.items, self->chain.count);
       item++)
    for (uint32_t i = self->readers.index; i < item->manifest.n_files && n_left-- > 0;
         i += self->readers.count) {
      px_saved_file *file = &item->manifest.files[i];
      px_path path;
      px_error later;
      if (px_path_format(&path, &later, "%s/%s", item->folder.text, file->name) == PX_OK)
        file->held = fopen(path.text, "re");
    }
}

static ino_t inode_of(const char *path) {
  struct stat info;
  return stat(path, &info) == 0 ? info.st_ino : 0;
}

/* A checkpoint is removed before those that it builds on. So if its folder is still the same once
 * every worker holds its files, they are the right ones; if not, a newer checkpoint has come. */
px_status px_restore_open(px_restore *self, px_group *group, const char *from, px_error *err) {
  const bool leads = group->rank == 0;
  damage found = {0};
  bool gone = true;
  for (unsigned n_tries = 0; gone && n_tries < MAX_TRIES; n_tries++) {
    px_restore_free(self);
    found = (damage){0};
    if (leads) PX_TRY(px_checkpoints_find(from, &self->folder, err));
    const ino_t inode = inode_of(self->folder.text);
    PX_TRY(open_folder(self, group, &found, err));
    if (found.why.status == PX_OK) hold_files(self);
    PX_TRY(px_group_agree(group, PX_OK, err));
    gone = leads && (!inode || inode_of(self->folder.text) != inode);
    PX_TRY(px_group_broadcast(group, &gone, sizeof gone, 0, err));
  }
  self->found = found.why.status == PX_OK;
  return self->found ? PX_OK : (*err = found.why).status;
}

static px_status verify(px_restore *self, damage *found, px_error *err) {
  for (size_t i = self->chain.count; found->why.status == PX_OK && i--;)
    if (px_rows_read(&self->chain.items[i], self->readers, self->group, NULL, NULL, &found->why) !=
        PX_OK)
      found->steps = self->chain.items[i].manifest.steps;
  if (found->why.status != PX_OK && found->why.status != PX_INVALID)
    return (*err = found->why).status;
  PX_TRY(px_group_done(self->group, err));
  return share_damage(self->group, found, err);
}

px_status px_restore_verify(px_restore *self, px_error *err) {
  damage found = {0};
  PX_TRY(verify(self, &found, err));
  return found.why.status == PX_OK ? PX_OK : (*err = found.why).status;
}

px_status px_restore_open_step(px_restore *self, px_group *group, const char *run, uint64_t steps,
                               const char *consequence, px_log *log, px_error *err) {
  PX_TRY(px_checkpoints_path(run, steps, "", &self->folder, err));
  damage found = {0};
  px_status status = open_folder(self, group, &found, err);
  if (status == PX_OK && found.why.status == PX_OK) status = verify(self, &found, err);
  if (status == PX_IO)
    px_error_append(err, "\n  The checkpoint may be whole, so it was left alone. If it stays "
                         "unreadable, move its folder away.");
  PX_TRY(status);
  self->found = found.why.status == PX_OK;
  if (self->found) return PX_OK;
  px_log_line(log, "%s: %s", consequence, found.why.text);
  self->damaged_steps = found.steps && found.steps < steps ? found.steps : steps;
  return PX_OK;
}

px_status px_restore_open_whole(px_restore *self, px_group *group, const char *run, px_log *log,
                                px_error *err) {
  for (uint64_t below = UINT64_MAX, steps = 0; !self->found; below = self->damaged_steps) {
    px_restore_free(self);
    if (group->rank == 0) PX_TRY(px_checkpoints_newest(run, below, &steps, err));
    PX_TRY(px_group_broadcast(group, &steps, sizeof steps, 0, err));
    if (!steps) return PX_OK;
    PX_TRY(px_restore_open_step(self, group, run, steps, "skipping a checkpoint", log, err));
  }
  return PX_OK;
}

typedef struct {
  const px_restore *restore;
  px_client *client;
  const px_opening *tables;
  uint32_t n_tables;
  float *converted;
  size_t capacity;
} loader;

/* To another row type, optimizer or eviction. State that is not carried over starts at zero. */
static px_status convert(loader *self, const px_table_spec *from, const px_opening *table,
                         size_t n_rows, const float *rows, px_error *err) {
  const px_table_spec *to = &table->spec;
  const size_t stride = px_table_spec_stride(to), n_values = px_table_spec_values(to),
               n_words = px_weight_words(to->row_type, to->width);
  const bool same_optimizer = from->optimizer == to->optimizer;
  const uint32_t now = (uint32_t)PX_MIN(table->n_steps, UINT32_MAX);
  PX_RESERVE(self->converted, self->capacity, n_rows * stride, err);
  float weights[PX_MAX_ROW_WIDTH],
      *out = memset(self->converted, 0, n_rows * stride * sizeof(float));
  for (size_t i = 0; i < n_rows; i++, rows += px_table_spec_stride(from), out += stride) {
    px_weights_unpack(from->row_type, rows, from->width, weights);
    px_weights_pack(to->row_type, weights, to->width, 0, out);
    if (same_optimizer)
      memcpy(out + n_words, rows + px_weight_words(from->row_type, from->width),
             (n_values - n_words) * sizeof(float));
    if (stride > n_values) memcpy(out + n_values, &now, sizeof now);
  }
  return PX_OK;
}

static px_status load_page(void *context, const px_table_spec *saved, size_t n_rows,
                           const uint64_t *keys, const float *rows, px_error *err) {
  loader *self = context;
  if (self->restore->cancelled && *self->restore->cancelled)
    return PX_FAIL(err, PX_STOPPED, "the load was cancelled");
  if (saved->id < self->n_tables ? !self->tables[saved->id].spec.width : saved->counts)
    return PX_OK;
  if (saved->id >= PX_MIN(self->n_tables, self->restore->manifest.n_tables) ||
      saved->width != self->tables[saved->id].spec.width)
    return PX_FAIL(err, PX_INVALID, "%s builds on a checkpoint with other tables",
                   self->restore->folder.text);
  const px_opening *table = &self->tables[saved->id];
  const px_table_spec *spec = &table->spec;
  const bool as_is = saved->optimizer == spec->optimizer && saved->row_type == spec->row_type &&
                     px_table_spec_has_stamps(saved) == px_table_spec_has_stamps(spec) &&
                     table->n_steps == self->restore->manifest.tables[saved->id].steps;
  if (rows && !as_is) PX_TRY(convert(self, saved, table, n_rows, rows, err));
  const px_transfer set = {{.op = PX_OP_SET,
                            .table = px_handle_of(table->handle, saved),
                            .state = true,
                            .removed = !rows},
                           rows ? px_table_spec_stride(spec) : 0,
                           n_rows,
                           keys,
                           .values = !rows   ? (const void *)keys
                                     : as_is ? rows
                                             : self->converted};
  return px_request_run(self->client, &(px_request_spec){.transfers = &set, .n_transfers = 1}, err);
}

px_status px_restore_load(px_restore *self, px_client *client, const px_opening *tables,
                          uint32_t n_tables, px_error *err) {
  loader context = {self, client, tables, n_tables, NULL, 0};
  px_status status = PX_OK;
  /* Oldest first, and one at a time, so that each row ends with its newest value. */
  for (size_t i = self->history.n_changes + 1; status == PX_OK && i--;) {
    if (i < self->chain.count)
      status =
          px_rows_read(&self->chain.items[i], self->readers, self->group, load_page, &context, err);
    if (status == PX_OK) status = px_group_done(self->group, err);
  }
  free(context.converted);
  for (size_t i = 0; i < self->chain.count; i++)
    px_manifest_release(&self->chain.items[i].manifest);
  return status;
}

px_status px_restore_rewind(px_restore *self, px_client *client, px_opening *tables,
                            uint32_t n_tables, px_error *err) {
  const bool clears =
      self->group->rank == 0 && px_client_oldest_version(client) >= PX_LIBRARY_WIRE_VERSION;
  for (uint32_t i = 0; i < n_tables; i++) {
    tables[i].n_steps = self->manifest.tables[i].steps;
    px_wire_op clear = {PX_OP_CLEAR, .table = i, .steps = tables[i].n_steps};
    if (clears) PX_TRY(px_ask(client, PX_EVERY_SERVER, &clear, err));
  }
  PX_TRY(px_group_agree(self->group, PX_OK, err));
  return px_restore_load(self, client, tables, n_tables, err);
}

void px_restore_free(px_restore *self) {
  px_manifest_free(&self->manifest);
  px_chain_free(&self->chain);
  *self = (px_restore){.takes_lone_table = self->takes_lone_table};
}
