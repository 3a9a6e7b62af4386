/* Adds the backward pass to a graph, and turns its operators into actors that the scheduler can
 * run. The graph and the parameters must outlive their actor set. */
#pragma once

#include "worker/engine/params.h"

/* The values that a training step hands to the optimizer. */
typedef struct {
  px_value dense;                 /* all dense weights' gradients, packed as their vector is */
  px_value tables[PX_MAX_TABLES]; /* by table id */
} px_gradients;

typedef struct {
  px_node *source; /* input i of the graph is its output i */
  px_client *client;
  px_params *params;
  const px_value *results; /* by position */
  uint32_t n_results;

  /* For training; `gradients` is NULL otherwise. */
  const px_gradients *gradients;
  uint32_t staleness;
  uint32_t next_keys;   /* the first of the source's outputs that preview later steps' keys */
  px_value row_weights; /* their sum is this worker's share of the divisor */
  px_device *device;    /* may be NULL; else the source is a device-queue source for it */
  bool runs_unneeded;   /* the set will not be pruned */
} px_lowering;

/* Differentiates `loss`. Tables of running statistics get no gradient. */
PX_MUST_CHECK px_status px_graph_add_gradients(px_graph *graph, px_value loss,
                                               px_gradients *gradients, px_error *err);

/* Adds the actors to the source's set, which is then ready to compile. */
PX_MUST_CHECK px_status px_graph_lower(const px_graph *graph, const px_lowering *lowering,
                                       px_error *err);
