/* The table of ONNX operators, and the check of a model against it. */
#pragma once

#include "worker/models/onnx/translator.h"

#include <stdio.h>

/* A translator that knows all the supported operators, for a model that is prepared. */
px_translator px_translator_for(px_graph *graph, const px_onnx_model *model, px_purpose purpose);

/* Readies a model for import, which changes it (bags.h). Fails with a list of all that it has and
 * that is not supported. */
PX_MUST_CHECK px_status px_onnx_prepare(px_heap *heap, px_onnx_model *model, px_error *err);

/* The docs' page. */
void px_operators_describe(FILE *to);
