/* A model compiled for one purpose: to train, or to score rows. Start it zeroed. */
#pragma once

#include "actors/schedule/compile.h"
#include "actors/set/run.h"
#include "worker/data/feed.h"
#include "worker/engine/lower.h"
#include "worker/engine/worker.h"

enum { PX_SCORING_BATCH_ROWS = 1024 };

typedef struct {
  px_graph graph;
  px_params weights;
  px_set *set;
  px_node *source;
  px_feed *feed; /* NULL when the caller hands in the batches */
  px_order order;
  px_results results;
  px_time_split time_split;           /* of training */
  uint64_t table_rows[PX_MAX_TABLES]; /* after its last loop */
  px_path dump_folder;
} px_program;

typedef struct {
  const px_schema *schema;
  const px_model_config *model;
  const px_dataset *data; /* NULL for a host-queue source */
  px_order order;
  bool training;
  uint32_t row_type;
  const px_params *twin; /* see px_params_new */
} px_program_spec;

PX_MUST_CHECK px_status px_program_build(px_program *program, px_worker *worker,
                                         px_program_spec spec, px_error *err);

/* Runs one loop, and leaves its results in program->results. */
PX_MUST_CHECK px_status px_program_run(px_program *program, const px_worker *worker,
                                       uint64_t first_step, uint64_t n_steps, px_error *err);

/* After px_process_stop. */
void px_program_free(px_program *program);
