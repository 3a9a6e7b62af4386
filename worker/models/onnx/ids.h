/* Fits the hashing of columns to what an imported model does with its ids. */
#pragma once

#include "worker/models/onnx/build.h"
#include "worker/spec/schema.h"

/* Once the tables are known: gives hashed columns and lists their padding, and lets the columns of
 * a sequence share their ids. If the model does something else that a hash defeats, `misread` says
 * what. */
PX_MUST_CHECK px_status px_ids_fit(px_assembly *built, const px_model_config *config,
                                   px_schema *schema, px_error *misread, px_error *err);

/* Whether the same text is the same id in both columns. */
static inline bool px_ids_alike(const px_column *a, const px_column *b) {
  return a == b || (a->shares && a->shares == b->shares);
}
