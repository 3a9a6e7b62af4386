/* The tune command: train, with settings that a search has chosen. It ends by calling
 * px_worker_finish, which prints any error. */
#pragma once

#include "worker/train/settings.h"

px_status px_tune(px_worker *worker, px_options *options, px_error *err);
