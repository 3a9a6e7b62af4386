/* Records the settings in a checkpoint, and checks those of --resume or --init-from against it. */
#pragma once

#include "worker/checkpoint/restore.h"
#include "worker/train/settings.h"

/* Lists the settings that decide the model. Those that cannot change are copied from the
 * checkpoint that the job starts from, if one was found, whether or not the job repeats them. */
PX_MUST_CHECK px_status px_settings_record(const px_options *options, const px_restore *from,
                                           bool resumed, px_saved_setting list[PX_MAX_OPTIONS],
                                           uint32_t *count, px_error *err);

/* Takes one setting from a checkpoint, unless it was given. */
PX_MUST_CHECK px_status px_settings_adopt(px_options *options, const px_manifest *saved,
                                          const char *name, px_error *err);

/* For --resume: takes those that were chosen from the data, by rules that may since have changed,
 * or `searched` for by tune; and the dtypes of --precision and --wire. */
PX_MUST_CHECK px_status px_settings_adopt_chosen(px_options *options, const px_manifest *saved,
                                                 bool searched, px_error *err);

/* For --init-from, before the defaults are chosen. The model and the meaning of the columns are the
 * checkpoint's, and must not be contradicted. So are the optimizer's settings, unless they were
 * given. */
PX_MUST_CHECK px_status px_settings_inherit(px_options *options, const px_restore *from,
                                            bool resumed, px_log *log, px_error *err);

/* For --resume. Fails unless the settings and the number of rows are the checkpoint's, and says
 * what differs. */
PX_MUST_CHECK px_status px_settings_check_resume(const px_options *options, uint64_t n_rows,
                                                 const px_restore *from, px_error *err);

/* For --resume, on the first worker. Fails unless --init-from is what the run began with: the same
 * path, or another with the same model. */
PX_MUST_CHECK px_status px_settings_check_init_from(const px_options *options,
                                                    const px_restore *from, px_log *log,
                                                    px_error *err);
