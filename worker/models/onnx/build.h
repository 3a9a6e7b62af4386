/* An imported model between a batch, the servers' tables and the loss. */
#pragma once

#include "worker/graph/model.h"
#include "worker/models/onnx/translator.h"

/* Start it with the members up to `model`, whose inputs are in the graph. */
typedef struct {
  px_graph *graph;
  const px_model_config *config;
  const px_signature *signature;
  const px_onnx_model *onnx; /* prepared */
  px_model *model;

  px_translator translator;
  px_value *inputs;  /* by the signature's */
  px_value *trained; /* by the config's; for a table's part, a stand-in with its shape */
  px_typed *outputs;
  px_value numbers, integers, tables[PX_MAX_KEYED_TABLES + 1];
} px_assembly;

/* Adds the inputs, what is trained, and the nodes. */
PX_MUST_CHECK px_status px_assemble(px_assembly *self, px_error *err);

/* For each item of a value: which of a row's integers or floats it is, and the constant that was
 * added to it. There are none unless the value is the inputs' items, only moved about. */
typedef struct {
  const int64_t *packed;
  int64_t count;
} px_tags;

enum { PX_TAG_SHIFT = 32 };

px_tags px_tags_of(px_assembly *self, px_value value);

static inline int64_t px_tag_item(px_tags tags, int64_t i) {
  return (tags.packed[i] >> PX_TAG_SHIFT) - 1;
}
static inline int64_t px_tag_offset(px_tags tags, int64_t i) { return tags.packed[i] & UINT32_MAX; }

/* Whether it reads rows of its input 0 by its input 1. */
static inline bool px_is_lookup(const px_graph_node *node) {
  return (node->op == PX_OP_GATHER || node->op == PX_OP_BAG) &&
         node->attributes.gather.axis % 2 == 0;
}

/* The Sigmoid or Softmax that gives an output, perhaps in another shape; or NULL. */
const px_link *px_final_link(const px_assembly *self, px_value output);

/* Marks what a value is made from, or only what its gradient can reach. */
void px_mark_sources(const px_graph *graph, px_value value, bool for_gradient, bool *marks);

/* The position of an output. The error lists them all. */
PX_MUST_CHECK px_status px_find_output(const px_onnx_graph *graph, px_span name, uint32_t *output,
                                       px_error *err);

/* As px_model_build, for a graph that has its inputs. */
PX_MUST_CHECK px_status px_imported_build(px_graph *graph, const px_model_config *config,
                                          const px_signature *signature, px_model *model,
                                          px_error *err);

/* Decodes the config's graph, and checks the list of what is trained against it. */
PX_MUST_CHECK px_status px_imported_decode(px_heap *heap, const px_model_config *config,
                                           const px_signature *signature, px_onnx_model **out,
                                           px_error *err);
