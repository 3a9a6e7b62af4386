/* Turns a graph into the actors of a set. The graph and the weights must outlive the set. */
#pragma once

#include "comm/client/exchange.h"
#include "worker/engine/params.h"

typedef struct {
  px_node *source; /* input i of the graph is its output i */
  px_client *client;
  const px_params *weights;
  const px_value *results; /* by position */
  uint32_t n_results;
  uint32_t row_type; /* of the tables of ids */

  /* For training; `gradients` is NULL otherwise. */
  const px_value *gradients; /* by table id */
  float dense_rate, sparse_rate;
  uint32_t staleness;
  uint32_t next_keys;   /* the first of the source's outputs that preview later steps' keys */
  px_value row_weights; /* their sum is this worker's share of the divisor */
  px_lr_schedule schedule;
  bool counted;         /* see px_table_io */
  uint64_t *table_rows; /* by table id; see px_table_io's `held` */
} px_lowering;

/* Differentiates `loss`, and leaves in `gradients` one value for each table: first the dense one,
 * with all weights' gradients packed as its blocks. It leaves out tables of running statistics. */
PX_MUST_CHECK px_status px_graph_add_gradients(px_graph *graph, px_value loss,
                                               px_value gradients[PX_MAX_TABLES], px_error *err);

/* Adds the actors to the source's set, which is then ready to compile. */
PX_MUST_CHECK px_status px_graph_lower(const px_graph *graph, const px_lowering *lowering,
                                       px_error *err);
