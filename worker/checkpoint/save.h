/* Writes checkpoints. The workers that can see worker 0's folder each write a share of the rows. */
#pragma once

#include "comm/client/client.h"
#include "comm/group/group.h"
#include "worker/checkpoint/directory.h"

/* What the next checkpoint can build on. Zeroed, there is nothing. */
typedef struct {
  px_saved_base newest;
  uint64_t table_steps[PX_MAX_TABLES];           /* in the newest */
  uint64_t full_bytes, changes_bytes, n_changes; /* the last full one, and all since */
} px_history;

/* Notes a checkpoint, which is full or builds on the one that was noted last. */
void px_history_add(px_history *history, const px_manifest *manifest);

typedef struct {
  const char *run; /* read by the first worker alone */
  uint64_t keep;
  px_client *client;
  px_group *group;
  bool full; /* even if none is due */
} px_save_target;

/* A collective. Writes the manifest's tables and fills in its base, row counts, files and digest.
 * The checkpoint appears whole, by one rename, or not at all; only then are older ones removed. No
 * other save to this folder may be under way. A full one may take the place of the newest. */
PX_MUST_CHECK px_status px_checkpoint_save(px_manifest *manifest, px_history *history,
                                           px_save_target target, px_error *err);
