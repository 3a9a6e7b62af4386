/* What a program makes of a model's scores: a loss to minimise, or results to report. */
#pragma once

#include "worker/data/features/catalogue.h"
#include "worker/graph/model.h"

/* For retrieval. Training needs the catalogue, and a search all three. */
typedef struct {
  const px_catalogue *catalogue;
  const float *vectors; /* of its items; they may change between loops */
  uint32_t top;
  bool measures; /* the search also gives the softmax's divisor */
} px_search_spec;

/* Returns the loss, summed over the rows. */
px_value px_objective_loss(px_graph *graph, const px_model_config *config,
                           const px_signature *signature, const px_model *model,
                           const px_search_spec *search, px_value *minimised);

/* Fills in all results of scoring. */
void px_objective_results(px_graph *graph, const px_model_config *config,
                          const px_signature *signature, const px_model *model,
                          const px_search_spec *search, px_value results[PX_RESULTS]);
