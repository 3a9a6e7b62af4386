/* Finds, lists and removes the checkpoints under RUN/checkpoints.
 *
 * A checkpoint is full or incremental. An incremental one holds only the rows that changed since
 * its base, the checkpoint before it. A folder is named step-N only while it is complete. */
#pragma once

#include "actors/base/file.h"
#include "worker/checkpoint/manifest.h"

#include <inttypes.h>

#define PX_CHECKPOINT_NAME "step-%012" PRIu64

/* The folder inside a run in which the run that is to replace it works until it has a checkpoint.
 */
#define PX_NEXT_RUN ".paramux-next"

typedef struct {
  px_path folder;
  px_manifest manifest;
} px_checkpoint;

/* A checkpoint and then those that it builds on, down to a full one. */
typedef struct {
  px_checkpoint *items;
  size_t count, capacity;
} px_chain;

/* Fills a zeroed chain. After a failure, the last item is the one that could not be read. */
PX_MUST_CHECK px_status px_chain_read(px_chain *chain, const char *folder, px_error *err);
void px_chain_free(px_chain *chain);

/* The steps of a run's checkpoints, newest first. The caller frees `steps`. */
typedef struct {
  uint64_t *steps;
  size_t count, capacity;
} px_checkpoint_list;

/* Of the folders whose names end in `suffix`: "" for complete ones. */
PX_MUST_CHECK px_status px_checkpoints_list(px_checkpoint_list *checkpoints, const char *run,
                                            const char *suffix, px_error *err);

/* The step of the run's newest checkpoint before step `below`, or 0 if it has none. */
PX_MUST_CHECK px_status px_checkpoints_newest(const char *run, uint64_t below, uint64_t *steps,
                                              px_error *err);

PX_MUST_CHECK px_status px_checkpoints_path(const char *run, uint64_t steps, const char *suffix,
                                            px_path *folder, px_error *err);

/* The run's newest checkpoint, or `from` itself if that is one. */
PX_MUST_CHECK px_status px_checkpoints_find(const char *from, px_path *folder, px_error *err);

/* Removes all but the newest `keep`, those that they build on, and that of step `best`. Unless
 * `keep` is 1, two full ones stay, so that no single damaged file loses the run. */
PX_MUST_CHECK px_status px_checkpoints_prune(const char *run, uint64_t keep, uint64_t best,
                                             px_error *err);

/* Removes the checkpoints after `steps`, and marks that one as the end of a job of `planned_steps`.
 * It is left in `manifest`, which starts zeroed. */
PX_MUST_CHECK px_status px_checkpoints_finish_at(const char *run, uint64_t steps,
                                                 px_manifest *manifest, uint64_t planned_steps,
                                                 px_error *err);

/* Removes the unfinished folders of saves that were killed. No other save may be under way. */
PX_MUST_CHECK px_status px_checkpoints_remove_partial(const char *run, px_error *err);

/* Before a run goes on from `steps`: removes unfinished folders, and renames later ones, which
 * could not be used, to NAME.damaged. */
PX_MUST_CHECK px_status px_checkpoints_rewind(const char *run, uint64_t steps, px_error *err);
