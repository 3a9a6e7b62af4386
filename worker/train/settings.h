/* A job's settings. defaults.h chooses those that depend on its data.
 *
 * They come as a px_options whose `values` are a px_settings. Its table gives the names by which
 * job.yaml and checkpoints record them, and it tells which ones the user chose. */
#pragma once

#include "worker/data/columns/options.h"
#include "worker/engine/program.h"

/* The commands, as masks. graph and tune take all of train's options. */
enum {
  PX_TRAIN = 1,
  PX_PREDICT = 2,
  PX_GRAPH_ONLY = 4,
  PX_GRAPH = PX_TRAIN | PX_GRAPH_ONLY,
  PX_INSPECT = 8,
  PX_RUN = 16,
  PX_EXPORT = 32,
  PX_ENCODE = 64,
  PX_TUNE_ONLY = 128,
  PX_TUNE = PX_TRAIN | PX_TUNE_ONLY,
  PX_RECOMMEND = 256,
  PX_EMBED = 512,
  PX_SERVE = 1024
};

/* For --device: the CPU, and then the names of modules. */
extern const char *const px_device_names[];

typedef struct {
  px_files data, eval, items;
  px_files pretrained; /* COL=FILE */
  px_data_options reading;
  bool shuffle, follow;
  uint64_t sample_rows;
  double eval_split, negative_share;
  uint64_t eval_every, patience, shuffle_memory;

  const char *slice, *column;
  uint64_t top;

  const char *model, *loss, *freeze, *train, *output;
  bool verbatim;
  bool scale;
  uint64_t dim, cross_layers, cross_rank, experts;
  double temperature;
  const char *hidden, *bottom;

  uint64_t min_count, max_rows, ttl;
  uint32_t row_type;

  uint32_t optimizer, sparse_optimizer;
  double lr, sparse_lr, l1, l2, embedding_l2, momentum, initial_accumulator;
  uint64_t epochs, batch_size, seed, loop_steps, warmup;
  uint32_t decay, precision, device;
  double dropout, clip, init_std;

  const char *servers;
  px_process_options process;
  double timeout;
  uint64_t server_ranks, staleness, replicas;
  uint32_t wire; /* a px_precision */
  bool async;

  const char *out, *from, *to, *init_from, *checkpoint_every;
  bool overwrite, resume;
  uint64_t keep;
  uint64_t checkpoint_steps; /* from checkpoint_every; at most one of the two is not 0 */
  double checkpoint_seconds;

  const char *name, *listen, *tls_cert, *tls_key;
  uint64_t max_body, max_request_rows, max_connections;
  double idle_timeout;
  bool wait;

  const char *budget;
  double budget_seconds;
  uint64_t trials;

  const char *metrics, *token_file;
  bool check_numerics;
  const char *dump_tensors, *trace, *skip_passes;
  uint64_t dump_step;
  uint32_t dump;
  unsigned skipped_passes;
} px_settings;

/* Checks what can be checked without the data, and fills in the members that no option stores. */
PX_MUST_CHECK px_status px_settings_check(const px_options *options, px_error *err);

/* Why --follow cannot train a two-tower model, or one whose rows stay together in groups. */
px_status px_settings_refuse_towers(px_error *err);
px_status px_settings_refuse_lists(px_error *err);

/* The px_model_kind that --model names. */
uint32_t px_settings_model(const px_settings *settings);

/* These take settings that have their defaults. The first fills in a model's kind and sizes. */
PX_MUST_CHECK px_status px_settings_model_config(const px_settings *settings,
                                                 const px_schema *schema, px_model_config *model,
                                                 px_error *err);

/* What the engine needs, for a job of `n_steps` whose penalty is spread over `n_rows`. */
px_training_spec px_settings_training(const px_settings *settings, uint64_t n_rows,
                                      uint64_t n_steps);
