/* What each initializer of a model is for. ONNX itself does not say which are parameters. */
#pragma once

#include "worker/models/onnx/file.h"

typedef enum {
  PX_ROLE_PLAIN, /* not floats, or a constant that the exporter made */
  PX_ROLE_WEIGHT,
  PX_ROLE_STATISTIC,      /* a running mean or variance that training keeps */
  PX_ROLE_IDLE_STATISTIC, /* one that it does not, as the node is in evaluation mode */
  PX_ROLE_FROZEN,
  PX_ROLE_BUFFER,
  PX_ROLE_UNUSED,  /* the loss does not depend on it */
  PX_ROLE_DETACHED /* it does, but gives it no gradient */
} px_role_kind;

typedef struct {
  px_role_kind kind;
  uint32_t n_uses;
  bool in_weight_slot, is_statistic, in_training_mode;
  uint32_t padding;   /* as in px_trained, should it be looked up */
  bool is_marked;     /* the file says whether it is trained, so nothing is guessed */
  bool may_be_merged; /* the exporter may have let it stand for several that were equal */
} px_initializer_role;

/* `freeze` and `train` are comma lists of patterns, or NULL. There is a role for each initializer.
 */
PX_MUST_CHECK px_status px_trainable_find(px_heap *heap, px_onnx_graph *graph, const char *freeze,
                                          const char *train, px_initializer_role **out,
                                          px_error *err);

/* val_7 or onnx::MatMul_12, say. */
bool px_is_made_up_name(const char *name);
