/* An imported model between a batch, the servers' tables and the loss. */
#pragma once

#include "worker/models/models.h"
#include "worker/onnx/importer.h"

/* Start it with the members up to `model`, whose inputs are in the graph. */
typedef struct {
  px_graph *graph;
  const px_model_config *config;
  const px_schema *schema;
  const px_onnx_model *onnx; /* prepared */
  px_model *model;

  px_importer importer;
  px_value *inputs;  /* by the schema's */
  px_value *trained; /* by the config's; for a table's part, a stand-in with its shape */
  px_typed *outputs;
  px_value numbers, integers, tables[PX_MAX_KEYED_TABLES + 1];
} px_assembly;

/* Adds the inputs, what is trained, and the nodes. */
PX_MUST_CHECK px_status px_assemble(px_assembly *self, px_error *err);

/* Applies the moves that made `value` from integer inputs once more, to what `stand_in` gives for
 * each of those. Returns PX_NO_VALUE if it was made in any other way.
 *
 * With `exact`, sizes are those of the largest batch and the sum with a constant counts as made.
 * Without, such a sum is left out. */
typedef px_value px_stand_in(px_assembly *self, uint32_t input, const void *context);
px_value px_retrace(px_assembly *self, px_value value, bool exact, px_stand_in *stand_in,
                    const void *context);

/* As px_model_build, for a graph that has its inputs. */
PX_MUST_CHECK px_status px_imported_build(px_graph *graph, const px_model_config *config,
                                          const px_schema *schema, px_model *model, px_error *err);

/* Decodes the config's graph, and checks the list of what is trained against it. */
PX_MUST_CHECK px_status px_imported_decode(px_heap *heap, const px_model_config *config,
                                           const px_schema *schema, px_onnx_model **out,
                                           px_error *err);
