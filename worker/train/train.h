/* Runs a training job to its end, prints any failure, and stops the worker's process. */
#pragma once

#include "worker/engine/worker.h"

px_status px_train(px_worker *worker);
