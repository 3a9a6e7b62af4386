/* The built-in models. docs/models.md gives their formulas. */
#pragma once

#include "worker/graph/model.h"

/* Adds the model to a graph that has its inputs. */
PX_MUST_CHECK px_status px_built_in_build(px_graph *graph, const px_model_config *config,
                                          const px_signature *signature, px_model *out,
                                          px_error *err);

/* For an axis of the named weight that grows with the columns: marks those of its `size` places
 * that belong to a new field or a new number. */
void px_built_in_mark_new(const px_model_config *config, const px_signature *signature,
                          const bool *new_fields, const bool *new_numbers, const char *weight,
                          bool *mask, uint64_t size);
