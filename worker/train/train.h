/* The train command. It ends by calling px_worker_finish, which prints any error. */
#pragma once

#include "worker/train/settings.h"

px_status px_train(px_worker *worker, px_options *options, px_error *err);
