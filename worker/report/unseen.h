/* Warns of a column whose values training mostly never saw, as when it is written another way. */
#pragma once

#include "comm/client/client.h"
#include "worker/checkpoint/manifest.h"
#include "worker/data/reader/dataset.h"

/* Looks up a sample of the data's ids in the servers, which hold the manifest's model. `purpose`
 * names the data. */
PX_MUST_CHECK px_status px_check_unseen(px_client *client, const px_manifest *model,
                                        const px_dataset *data, const char *purpose, px_log *log,
                                        px_error *err);
