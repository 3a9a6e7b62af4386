/* The options of paramux-worker, and the defaults that depend on the data. */
#pragma once

#include "server/bootstrap.h"
#include "worker/data/dataset.h"
#include "worker/spec/model_config.h"

/* The commands, as masks. graph takes all of train's options. */
enum {
  PX_TRAIN = 1,
  PX_PREDICT = 2,
  PX_GRAPH_ONLY = 4,
  PX_GRAPH = PX_TRAIN | PX_GRAPH_ONLY,
  PX_INSPECT = 8,
  PX_RUN = 16,
  PX_EXPORT = 32,
  PX_ENCODE = 64
};

typedef struct {
  px_files data, eval;
  px_data_options reading;
  bool shuffle;
  double eval_split;
  uint64_t eval_every, patience;

  const char *model, *loss, *freeze, *train;
  bool scale;
  uint64_t dim, cross_layers;
  const char *hidden, *bottom;

  uint64_t min_count, max_rows, ttl;
  uint32_t row_type;

  uint32_t optimizer, sparse_optimizer;
  double lr, sparse_lr, l1, l2, momentum, initial_accumulator;
  uint64_t epochs, batch_size, seed, loop_steps, warmup;
  uint32_t decay;
  double dropout, clip;

  const char *servers;
  px_process_options process;
  double timeout;
  uint64_t server_ranks, staleness, replicas;
  bool async;

  const char *out, *from, *to, *init_from, *checkpoint_every;
  bool overwrite, resume;
  uint64_t keep;
  uint64_t checkpoint_steps; /* from checkpoint_every; at most one of the two is not 0 */
  double checkpoint_seconds;

  bool check_numerics;
  const char *dump_tensors, *trace, *skip_passes;
  uint64_t dump_step;
  uint32_t dump;
  unsigned skipped_passes;
} px_settings;

/* The option table for one command, storing into `settings`. */
px_options px_settings_options(px_settings *settings, uint32_t command);

/* Reads the flags and the job file, and checks what can be checked without the data. */
PX_MUST_CHECK px_status px_settings_read(px_options *options, int argc, char *const *argv,
                                         px_error *err);

/* The px_model_kind that --model names. */
uint32_t px_settings_model(const px_settings *settings);

/* Gives every setting that is still open its default for this data, and describes a built-in model.
 */
PX_MUST_CHECK px_status px_settings_settle(px_options *options, const px_schema *schema,
                                           uint64_t n_rows, px_model_config *model, px_error *err);

/* The optimizer's part of the dense table's description, or of an id table's. */
px_table_spec px_settings_optimizer(const px_settings *settings, bool sparse);
