/* PyTorch writes some Python floats as doubles, which it casts at once. */
#pragma once

#include "worker/models/onnx/file.h"

/* Makes a float of each single double that a Constant gives to Casts to float alone. */
PX_MUST_CHECK px_status px_doubles_narrow(px_heap *heap, px_onnx_graph *graph, px_error *err);
