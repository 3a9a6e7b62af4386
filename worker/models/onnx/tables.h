/* Decides where the trained initializers of an imported model live. */
#pragma once

#include "worker/models/onnx/build.h"
#include "worker/models/onnx/trainable.h"

/* Fills in the signature's tables and lookups, and what the config trains. In `built` every weight
 * is dense and has its starting values. */
PX_MUST_CHECK px_status px_tables_find(px_assembly *built, const px_initializer_role *roles,
                                       px_signature *signature, px_model_config *config,
                                       px_error *err);
