/* Loads a checkpoint into the servers. Worker 0 finds it, and the workers that can see its files
 * share the reading. Every function but px_restore_free is a collective: all workers call it. */
#pragma once

#include "comm/client/operations.h"
#include "worker/checkpoint/save.h"

#include <stdatomic.h>

/* Zeroed until it is opened. */
typedef struct {
  px_group *group;
  bool takes_lone_table; /* otherwise only a model will do */
  bool found;
  px_path folder;
  px_manifest manifest;
  px_history history;
  px_chain chain; /* empty on a worker that does not read */
  px_share readers;
  uint64_t damaged_steps;       /* if none was found: the one in its chain that is damaged */
  const atomic_bool *cancelled; /* unless NULL, a load fails with PX_STOPPED once this is set */
} px_restore;

/* Opens a run's newest checkpoint, or one that is named. Damaged rows show only while loading. Its
 * files stay open until they are loaded, so a job that is still training may remove them. */
PX_MUST_CHECK px_status px_restore_open(px_restore *self, px_group *group, const char *from,
                                        px_error *err);

/* Fails if any byte of what was opened is damaged. */
PX_MUST_CHECK px_status px_restore_verify(px_restore *self, px_error *err);

/* Opens the checkpoint of this step and reads every byte. `found` says whether all are whole, and
 * the log what is wrong otherwise, after the words in `consequence`. A file that cannot be read is
 * not taken for damaged, and fails the call. */
PX_MUST_CHECK px_status px_restore_open_step(px_restore *self, px_group *group, const char *run,
                                             uint64_t steps, const char *consequence, px_log *log,
                                             px_error *err);

/* Opens the newest checkpoint in which every byte is whole, and logs what is wrong with later ones.
 * It may find none. */
PX_MUST_CHECK px_status px_restore_open_whole(px_restore *self, px_group *group, const char *run,
                                              px_log *log, px_error *err);

/* Fills open tables, given by id. One with another optimizer than was saved gets the weights alone,
 * and counts that have no table are left out. So is a table that is given with no width. */
PX_MUST_CHECK px_status px_restore_load(px_restore *self, px_client *client,
                                        const px_opening *tables, uint32_t n_tables, px_error *err);

/* Takes a job's tables back to an earlier checkpoint of its own, to score with. A server of
 * protocol version 2 keeps the rows that came later. */
PX_MUST_CHECK px_status px_restore_rewind(px_restore *self, px_client *client, px_opening *tables,
                                          uint32_t n_tables, px_error *err);

void px_restore_free(px_restore *self);
