/* A model compiled for training or for inference: its graph, its actors and its data loader. */
#pragma once

#include "actors/schedule/compile.h"
#include "actors/set/run.h"
#include "worker/data/features/parser.h"
#include "worker/data/feed/feed.h"
#include "worker/engine/lower.h"
#include "worker/engine/objective.h"
#include "worker/engine/worker.h"
#include "worker/spec/batch.h"
#include "worker/spec/model_config.h"

enum { PX_SCORING_BATCH_ROWS = 1024 };

/* Zeroed until it is built. */
typedef struct {
  px_graph graph;
  px_params *params;
  bool trains;
  px_store *store;
  px_set *set;
  px_node *source;
  px_feed *feed; /* NULL when the caller hands in the batches */
  px_order order;
  px_results results;
  px_named_outputs named;
} px_program;

typedef struct {
  px_optimizer_spec optimizer;
  float dropout, clip_norm; /* 0 for none */
  uint32_t staleness;
  px_precision precision;
  bool shows_scores; /* of each step, from before its update */
} px_training_spec;

typedef struct {
  const px_schema *schema;
  const px_model_config *model;
  const px_dataset *data;           /* NULL for a host-queue source */
  px_order order;                   /* of `data` */
  px_params *params;                /* training lists their tables, and scoring needs them listed */
  const px_training_spec *training; /* NULL to score */
  px_compile_options compile;
  px_placement placement; /* for training on `data` alone */
  px_search_spec search;
} px_program_spec;

/* The values by which a program's graph meets the rest. */
typedef struct {
  px_value results[PX_RESULTS + PX_MAX_NAMED_OUTPUTS];
  px_named_outputs named;
  px_gradients gradients; /* in training */
} px_program_values;

/* The first half of px_program_build: the model, and in training its loss and gradients. */
PX_MUST_CHECK px_status px_program_graph(px_graph *graph, const px_program_spec *spec,
                                         px_program_values *out, px_error *err);

PX_MUST_CHECK px_status px_program_build(px_program *program, const px_worker *worker,
                                         px_program_spec spec, px_error *err);

/* Names the kinds of operator that compute floats on the host, and the branches and loops. */
void px_program_list_host_operators(const px_program *program, px_error *list);

/* Runs one loop, and leaves its results in program->results. */
PX_MUST_CHECK px_status px_program_run(px_program *program, const px_worker *worker,
                                       uint64_t first_step, uint64_t n_steps, px_error *err);

/* Scores up to PX_SCORING_BATCH_ROWS rows, in a program that has no `data`. They are parsed on the
 * caller's thread. */
PX_MUST_CHECK px_status px_program_score(px_program *program, const px_worker *worker,
                                         px_parser *parser, const px_row_buffer *buffer,
                                         const px_row *rows, size_t n_rows, px_error *err);

/* After px_process_stop. */
void px_program_free(px_program *program);
