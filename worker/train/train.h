/* The train command. It ends by calling px_worker_finish, which prints any error. */
#pragma once

#include "worker/train/job.h"

px_status px_train(px_worker *worker, px_options *options, px_error *err);

/* The same with the settings that a search chooses. */
px_status px_train_after(px_search *search, px_worker *worker, px_options *options, px_error *err);
