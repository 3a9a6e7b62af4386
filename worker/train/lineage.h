/* How a job's settings relate to those of the checkpoint that it starts from. */
#pragma once

#include "worker/checkpoint/restore.h"
#include "worker/train/settings.h"

/* Lists the settled settings that decide the model. */
PX_MUST_CHECK px_status px_lineage_record(const px_options *options, px_manifest *manifest,
                                          px_error *err);

/* For --init-from, before settling. The model and the meaning of the columns are the checkpoint's,
 * and must not be contradicted. So are the optimizer's settings, unless they were given. */
PX_MUST_CHECK px_status px_lineage_inherit(px_options *options, const px_restore *from,
                                           px_error *err);

/* For --resume. Fails unless the settings and the data are the checkpoint's, and says what differs.
 */
PX_MUST_CHECK px_status px_lineage_check(const px_options *options, const px_manifest *now,
                                         const px_restore *from, px_error *err);
