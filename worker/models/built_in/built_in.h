/* The built-in models. docs/models.md gives their formulas. */
#pragma once

#include "worker/graph/model.h"

/* Adds the model to a graph that has its inputs. */
PX_MUST_CHECK px_status px_built_in_build(px_graph *graph, const px_model_config *config,
                                          const px_signature *signature, px_model *out,
                                          px_error *err);
