/* The commands of paramux-worker. Each runs its job to the end, prints any failure, and stops the
 * worker's process. */
#pragma once

#include "worker/train/train.h"

px_status px_predict(px_worker *worker);
px_status px_export(px_worker *worker);
px_status px_encode(px_worker *worker);
px_status px_run_model(px_worker *worker);
px_status px_inspect(px_worker *worker);
px_status px_show_graph(px_worker *worker);
