/* Runs a training job to its end, and returns through px_worker_finish. */
#pragma once

#include "worker/train/settings.h"

px_status px_train(px_worker *worker, px_options *options, px_error *err);
