/* The commands of paramux-worker. Each ends by calling px_worker_finish, which prints any error. */
#pragma once

#include "worker/cli/options.h"

typedef px_status px_command_main(px_worker *worker, px_options *options, px_error *err);

px_command_main px_predict, px_serve, px_recommend, px_embed, px_export, px_encode, px_run_model,
    px_inspect, px_show_graph;

/* What inspect does with several operands. */
PX_MUST_CHECK px_status px_compare_runs(const px_options *options, px_log *log, px_error *err);
