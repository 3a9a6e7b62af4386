/* Each writer scans a share of the partitions into a file of its own. The first worker adds the
 * manifest and commits. */
#include "worker/checkpoint/save.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "comm/wire/partition.h"
#include "worker/checkpoint/rows.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

enum { FEW_CHANGES = 20, MANY_CHANGES = 300, FULL_BYTES_PER_CHANGE = 4 << 20 };

void px_history_add(px_history *history, const px_manifest *manifest) {
  if (manifest->base.steps) {
    history->changes_bytes += px_manifest_bytes(manifest);
    history->n_changes++;
  } else {
    *history = (px_history){.full_bytes = px_manifest_bytes(manifest)};
  }
  history->newest = (px_saved_base){manifest->steps, manifest->checksum};
  for (uint32_t i = 0; i < manifest->n_tables; i++)
    history->table_steps[i] = manifest->tables[i].steps;
}

/* A full one is due once the changes weigh as much, which about doubles a restore at worst. Long
 * chains cost too, as each save reads their manifests; but a large model that is saved every second
 * would otherwise do little else than write itself out. */
static bool is_full_due(const px_history *history) {
  const uint64_t most = PX_MAX(history->full_bytes / FULL_BYTES_PER_CHANGE, FEW_CHANGES);
  return history->changes_bytes >= history->full_bytes ||
         history->n_changes >= PX_MIN(most, MANY_CHANGES);
}

static void choose_base(px_manifest *manifest, const px_history *history, bool full) {
  manifest->base = full ? (px_saved_base){0} : history->newest;
  for (uint32_t i = 0; i < manifest->n_tables; i++)
    manifest->tables[i].since = full ? 0 : history->table_steps[i];
}

/* The first worker leaves a file of a random name, and whoever sees it shares that folder. */
static px_status find_writers(px_save_target target, px_path *partial, px_share *writers,
                              px_error *err) {
  px_path probe;
  if (target.group->rank == 0) {
    uint64_t token = 0;
    PX_TRY(px_random_id(&token, err));
    PX_TRY(px_path_format(&probe, err, "%s/probe-%016" PRIx64, partial->text, token));
    PX_TRY(px_make_parents(probe.text, 0777, err));
    FILE *file = fopen(probe.text, "we");
    if (!file || fclose(file) != 0) return px_file_error("create", probe.text, err);
  }
  PX_TRY(px_group_broadcast(target.group, partial, sizeof *partial, 0, err));
  PX_TRY(px_group_broadcast(target.group, &probe, sizeof probe, 0, err));
  PX_TRY(px_group_volunteer(target.group, access(probe.text, W_OK) == 0, writers, err));
  return target.group->rank ? PX_OK : px_remove_tree(probe.text, err);
}

static px_status write_rows(px_manifest *manifest, const px_history *history, px_save_target target,
                            px_path *partial, px_error *err) {
  px_share writers = {.count = 1};
  PX_TRY(find_writers(target, partial, &writers, err));
  px_saved_file mine = {.name = ""};
  px_rows_written written = {0};
  if (writers.index < writers.count)
    snprintf(mine.name, sizeof mine.name, "rows-%u", writers.index);
  const px_rows_source source = {manifest, px_first_partition(writers.index, writers.count),
                                 px_first_partition(writers.index + 1, writers.count),
                                 target.client, target.group};
  /* Where the servers have forgotten removals, it takes a second try, in full. */
  for (bool full = target.full || is_full_due(history);; full = true) {
    choose_base(manifest, history, full);
    written = (px_rows_written){0};
    if (mine.name[0]) PX_TRY(px_rows_write(source, partial->text, &mine, &written, err));
    PX_TRY(px_group_done(target.group, err));
    uint64_t n_forgotten = written.forgotten;
    PX_TRY(px_group_sum_counts(target.group, &n_forgotten, 1, err));
    if (!n_forgotten) break;
  }

  free(manifest->files);
  manifest->n_files = 0;
  PX_ALLOC(manifest->files, target.group->size, err);
  PX_TRY(px_group_gather(target.group, &mine, sizeof mine, manifest->files, err));
  for (uint32_t rank = 0; rank < target.group->size; rank++)
    if (manifest->files[rank].name[0]) manifest->files[manifest->n_files++] = manifest->files[rank];
  PX_TRY(px_group_sum_counts(target.group, written.n_rows, manifest->n_tables, err));
  for (uint32_t i = 0; i < manifest->n_tables; i++) manifest->tables[i].rows = written.n_rows[i];
  PX_TRY(px_group_sum_counts(target.group, written.digest, 2, err));
  manifest->digest[0] = '\0';
  if (!manifest->base.steps)
    snprintf(manifest->digest, sizeof manifest->digest, "%016" PRIx64 "%016" PRIx64,
             written.digest[0], written.digest[1]);
  return PX_OK;
}

/* A stream may end at a step that it has saved already. The old checkpoint is left as the partial
 * one, which pruning removes. A file system that cannot swap two names is without it for a moment.
 */
static px_status replace(const char *partial, const char *whole, px_error *err) {
  if (renameat2(AT_FDCWD, partial, AT_FDCWD, whole, RENAME_EXCHANGE) == 0) {
    px_path parent;
    PX_TRY(px_path_format(&parent, err, "%s/..", whole));
    return px_folder_sync(parent.text, err);
  }
  PX_TRY(px_remove_tree(whole, err));
  return px_rename_synced(partial, whole, err);
}

static px_status commit(px_manifest *manifest, const px_history *history, const char *run,
                        const char *partial, px_error *err) {
  px_path whole;
  PX_TRY(px_checkpoints_path(run, manifest->steps, "", &whole, err));
  PX_TRY(px_manifest_write(manifest, partial, err));
  const bool is_repeated = history->newest.steps && history->newest.steps == manifest->steps;
  PX_TRY((is_repeated ? replace : px_rename_synced)(partial, whole.text, err));
  return px_folder_sync(run, err); /* the first one made the folder that holds it */
}

px_status px_checkpoint_save(px_manifest *manifest, px_history *history, px_save_target target,
                             px_error *err) {
  const bool leads = target.group->rank == 0;
  px_path partial = {""};
  if (leads) PX_TRY(px_checkpoints_remove_partial(target.run, err));
  if (leads) PX_TRY(px_checkpoints_path(target.run, manifest->steps, ".partial", &partial, err));
  px_status status = write_rows(manifest, history, target, &partial, err);
  if (status == PX_OK && leads) status = commit(manifest, history, target.run, partial.text, err);
  px_error leftover;
  if (status != PX_OK && leads && px_remove_tree(partial.text, &leftover) != PX_OK)
    px_error_append(err, "\n  Also: %s", leftover.text);
  if (status == PX_IO && history->newest.steps)
    px_error_append(err,
                    "\n  The checkpoint of step %" PRIu64 " is intact; --resume continues from it.",
                    history->newest.steps);
  PX_TRY(status);
  if (leads)
    PX_TRY(px_checkpoints_prune(target.run, target.keep, manifest->progress.best.steps, err));
  PX_TRY(px_group_broadcast(target.group, &manifest->checksum, sizeof manifest->checksum, 0, err));
  px_history_add(history, manifest);
  return PX_OK;
}
