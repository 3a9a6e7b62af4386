/* Moves a model between the servers and a folder under RUN/checkpoints, a page at a time.
 *
 * One worker does it, and tells the rest of `group` now and then that it is still at work. */
#pragma once

#include "actors/base/file.h"
#include "comm/client.h"
#include "comm/group.h"
#include "worker/checkpoint/manifest.h"

/* Writes the tables that the manifest lists, and fills in its row counts, files and digest. The
 * checkpoint appears whole, by one rename, or not at all. */
PX_MUST_CHECK px_status px_checkpoint_save(px_manifest *manifest, const char *run,
                                           px_client *client, px_group *group, px_error *err);

/* The run's newest checkpoint, or `from` itself if that is one. */
PX_MUST_CHECK px_status px_checkpoint_find(const char *from, px_path *folder, px_error *err);

/* Opens the tables and fills them with the weights alone. Fails if any byte is damaged. */
PX_MUST_CHECK px_status px_checkpoint_load_weights(const px_manifest *manifest, const char *folder,
                                                   px_client *client, px_group *group,
                                                   px_error *err);
