/* The commands of paramux-worker. Each runs to its end, and returns through px_worker_finish. */
#pragma once

#include "worker/cli/options.h"

typedef px_status px_command_main(px_worker *worker, px_options *options, px_error *err);

px_command_main px_predict, px_export, px_encode, px_run_model, px_inspect, px_show_graph;
