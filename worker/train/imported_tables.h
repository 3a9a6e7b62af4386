/* Starts an imported model's tables from the file's values. */
#pragma once

#include "comm/client/operations.h"
#include "comm/group/group.h"
#include "worker/checkpoint/manifest.h"

/* The tables are open. Each member of the group sets a share of the rows. */
PX_MUST_CHECK px_status px_imported_fill(const px_manifest *manifest, px_client *client,
                                         px_group *group, px_error *err);
