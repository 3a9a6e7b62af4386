/* Every change here is a rename, so a crash at any point leaves whole checkpoints. */
#include "worker/checkpoint/directory.h"

#include "actors/base/memory.h"
#include "actors/base/numbers.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>

px_status px_chain_read(px_chain *chain, const char *folder, px_error *err) {
  px_path path, parent;
  PX_TRY(px_path_format(&path, err, "%s", folder));
  for (px_saved_base wanted = {0};;) {
    PX_RESERVE(chain->items, chain->capacity, chain->count + 1, err);
    px_checkpoint *item = &chain->items[chain->count++];
    *item = (px_checkpoint){.folder = path};
    PX_TRY(px_manifest_read(&item->manifest, path.text, err));
    if (wanted.steps &&
        (item->manifest.checksum != wanted.checksum || item->manifest.steps != wanted.steps))
      return PX_FAIL(err, PX_INVALID, "%s/manifest is not the one that %s builds on", path.text,
                     item[-1].folder.text);
    wanted = item->manifest.base;
    if (!wanted.steps) return PX_OK;
    parent = path;
    /* The first may be named by a link, or as ".". */
    const char *name = strrchr(path.text, '/') ? strrchr(path.text, '/') + 1 : path.text;
    if (strncmp(name, "step-", strlen("step-")) != 0 && !realpath(path.text, parent.text))
      return px_file_error("find", path.text, err);
    PX_TRY(
        px_path_format(&path, err, "%s/" PX_CHECKPOINT_NAME, dirname(parent.text), wanted.steps));
  }
}

void px_chain_free(px_chain *chain) {
  for (size_t i = 0; i < chain->count; i++) px_manifest_free(&chain->items[i].manifest);
  free(chain->items);
  *chain = (px_chain){0};
}

px_status px_checkpoints_path(const char *run, uint64_t steps, const char *suffix, px_path *folder,
                              px_error *err) {
  return px_path_format(folder, err, "%s/checkpoints/" PX_CHECKPOINT_NAME "%s", run, steps, suffix);
}

static px_status add_entry(px_checkpoint_list *checkpoints, const char *name, const char *suffix,
                           px_error *err) {
  /* The name is a checkpoint's if its number gives the same name back. */
  const uint64_t steps = strtoull(name + strcspn(name, "0123456789"), NULL, 10);
  char expected[64];
  snprintf(expected, sizeof expected, PX_CHECKPOINT_NAME "%s", steps, suffix);
  if (strcmp(name, expected) != 0) return PX_OK;
  PX_RESERVE(checkpoints->steps, checkpoints->capacity, checkpoints->count + 1, err);
  checkpoints->steps[checkpoints->count++] = steps;
  return PX_OK;
}

static int newest_first(const void *a, const void *b) { return px_compare_u64(b, a); }

px_status px_checkpoints_list(px_checkpoint_list *checkpoints, const char *run, const char *suffix,
                              px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/checkpoints", run));
  checkpoints->count = 0;
  DIR *listing = opendir(path.text);
  if (!listing)
    return errno == ENOENT || errno == ENOTDIR ? PX_OK : px_file_error("list", path.text, err);
  px_status status = PX_OK;
  for (const struct dirent *entry; status == PX_OK && (entry = readdir(listing));)
    status = add_entry(checkpoints, entry->d_name, suffix, err);
  closedir(listing);
  if (checkpoints->count)
    qsort(checkpoints->steps, checkpoints->count, sizeof *checkpoints->steps, newest_first);
  return status;
}

px_status px_checkpoints_newest(const char *run, uint64_t below, uint64_t *steps, px_error *err) {
  px_checkpoint_list checkpoints = {0};
  const px_status status = px_checkpoints_list(&checkpoints, run, "", err);
  *steps = 0;
  for (size_t i = 0; i < checkpoints.count && !*steps; i++)
    if (checkpoints.steps[i] < below) *steps = checkpoints.steps[i];
  free(checkpoints.steps);
  return status;
}

px_status px_checkpoints_find(const char *from, px_path *folder, px_error *err) {
  if (px_folder_has(from, "manifest")) return px_path_format(folder, err, "%s", from);
  px_path next;
  PX_TRY(px_path_format(&next, err, "%s/" PX_NEXT_RUN, from));
  /* While one run replaces another, there is a moment in which only the new one's folder has
   * checkpoints. They may have moved up by the time that it is listed. */
  const char *const places[] = {from, next.text, from};
  for (size_t i = 0; i < PX_COUNT(places); i++) {
    uint64_t steps = 0;
    PX_TRY(px_checkpoints_newest(places[i], UINT64_MAX, &steps, err));
    if (steps) return px_checkpoints_path(places[i], steps, "", folder, err);
  }
  return PX_FAIL(err, PX_INVALID,
                 "%s holds no saved model\n  Name the --out folder of a training run, or one of "
                 "its checkpoints.",
                 from);
}

/* A checkpoint is removed by making it .partial, and then removing all of those. */
static px_status set_aside(const char *run, uint64_t steps, const char *suffix, px_error *err) {
  px_path folder, moved;
  PX_TRY(px_checkpoints_path(run, steps, "", &folder, err));
  PX_TRY(px_checkpoints_path(run, steps, suffix, &moved, err));
  PX_TRY(px_remove_tree(moved.text, err));
  return px_rename_synced(folder.text, moved.text, err);
}

static px_status prune(const px_checkpoint_list *checkpoints, const char *run, uint64_t keep,
                       uint64_t best, px_error *err) {
  uint64_t n_kept = 0, n_full = 0, needed = 0;
  for (size_t i = 0; i < checkpoints->count; i++) {
    px_path folder;
    px_manifest manifest = {0};
    PX_TRY(px_checkpoints_path(run, checkpoints->steps[i], "", &folder, err));
    const px_status status = px_manifest_read(&manifest, folder.text, err);
    const bool readable = status == PX_OK;
    const uint64_t base = manifest.base.steps;
    px_manifest_free(&manifest);
    /* It may be whole, and build on any of the older ones. A later save will try again. */
    if (!readable && status != PX_INVALID) return PX_OK;
    const bool full = readable && !base;
    if (n_kept < keep || checkpoints->steps[i] == needed || checkpoints->steps[i] == best ||
        (full && n_full < PX_MIN(keep, 2))) {
      n_kept += readable;
      n_full += full;
      needed = base;
      continue;
    }
    PX_TRY(set_aside(run, checkpoints->steps[i], ".partial", err));
  }
  return PX_OK;
}

px_status px_checkpoints_prune(const char *run, uint64_t keep, uint64_t best, px_error *err) {
  px_checkpoint_list checkpoints = {0};
  px_status status = px_checkpoints_list(&checkpoints, run, "", err);
  if (status == PX_OK) status = prune(&checkpoints, run, keep, best, err);
  free(checkpoints.steps);
  return status == PX_OK ? px_checkpoints_remove_partial(run, err) : status;
}

/* Newest first, so that none is left without its base. */
static px_status set_aside_later(const char *run, uint64_t steps, const char *suffix,
                                 px_error *err) {
  for (uint64_t newest = 0;;) {
    PX_TRY(px_checkpoints_newest(run, UINT64_MAX, &newest, err));
    if (newest <= steps) return px_checkpoints_remove_partial(run, err);
    PX_TRY(set_aside(run, newest, suffix, err));
  }
}

/* A crash half way leaves an unfinished run, which trains on to the same end. */
px_status px_checkpoints_finish_at(const char *run, uint64_t steps, px_manifest *manifest,
                                   uint64_t planned_steps, px_error *err) {
  px_path folder;
  PX_TRY(px_checkpoints_path(run, steps, "", &folder, err));
  PX_TRY(px_manifest_read(manifest, folder.text, err));
  PX_TRY(set_aside_later(run, steps, ".partial", err));
  manifest->progress.finished = true;
  manifest->progress.planned_steps = planned_steps;
  return px_manifest_write(manifest, folder.text, err);
}

px_status px_checkpoints_remove_partial(const char *run, px_error *err) {
  px_checkpoint_list checkpoints = {0};
  px_status status = px_checkpoints_list(&checkpoints, run, ".partial", err);
  for (size_t i = 0; status == PX_OK && i < checkpoints.count; i++) {
    px_path folder;
    status = px_checkpoints_path(run, checkpoints.steps[i], ".partial", &folder, err);
    if (status == PX_OK) status = px_remove_tree(folder.text, err);
  }
  free(checkpoints.steps);
  return status;
}

px_status px_checkpoints_rewind(const char *run, uint64_t steps, px_error *err) {
  return set_aside_later(run, steps, ".damaged", err);
}
