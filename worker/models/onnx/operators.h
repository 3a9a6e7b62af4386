/* The table of ONNX operators, and the check of a model against it. */
#pragma once

#include "worker/models/onnx/translator.h"

#include <stdio.h>

#define PX_OWN_DOMAIN "paramux"

typedef struct {
  const char *name; /* NULL ends a table */
  px_translate_node *translate;
  uint32_t least_inputs, most_inputs;
  const char *attributes; /* those that it understands, with commas between */
  uint32_t function;
  int32_t gives;    /* the type of its outputs, unless they are floats or follow input 0 */
  const char *note; /* for the docs */
  bool own;         /* of PX_OWN_DOMAIN */
} px_operator;

enum { PX_MANY_INPUTS = 4096 };

extern const px_operator px_item_operators[], px_shape_operators[], px_layer_operators[],
    px_control_operators[];

/* NULL if it is not supported. */
const px_operator *px_operator_for(const px_onnx_node *node);

/* Readies a model for import, which changes it (bags.h). Fails with a list of all that it has and
 * that is not supported. */
PX_MUST_CHECK px_status px_onnx_prepare(px_heap *heap, px_onnx_model *model, px_error *err);

/* The docs' page. */
void px_operators_describe(FILE *to);
