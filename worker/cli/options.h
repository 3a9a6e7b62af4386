/* The options of paramux-worker, from flags and job files. */
#pragma once

#include "worker/train/settings.h"

/* The option table for one command, storing into `settings`. */
px_options px_settings_options(px_settings *settings, uint32_t command);

/* Reads the flags and the job file, and checks what can be checked without the data. */
PX_MUST_CHECK px_status px_settings_read(px_options *options, int argc, char *const *argv,
                                         px_error *err);

/* A collective. Fails unless all workers were given the same job, and says what differs. */
PX_MUST_CHECK px_status px_settings_compare(const px_options *options, px_group *group,
                                            px_error *err);
