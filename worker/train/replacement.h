/* How --overwrite replaces a run. The old one stays whole until the new one, which works in
 * RUN/.paramux-next, has a checkpoint. After a kill at any moment RUN yields one of the two models,
 * and the next job there finds one of the two runs. The caller holds the run's lock. */
#pragma once

#include "actors/base/status.h"

/* Removes one of a run's files or folders, if it is there. */
PX_MUST_CHECK px_status px_run_remove(const char *run, const char *name, px_error *err);

/* Makes RUN/.paramux-next, and empties it of what a killed attempt left. The new job must write its
 * job.yaml there before anything else. */
PX_MUST_CHECK px_status px_replacement_begin(const char *run, px_error *err);

/* Puts the new run in the place of the old one. */
PX_MUST_CHECK px_status px_replacement_commit(const char *run, px_error *err);

/* Completes a commit that was cut short, if there is one. */
PX_MUST_CHECK px_status px_replacement_recover(const char *run, px_error *err);

/* Removes a replacement that was not committed, if there is one. */
px_status px_replacement_abandon(const char *run, px_error *err);
