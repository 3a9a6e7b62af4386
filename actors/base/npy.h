/* NumPy's .npy files. */
#pragma once

#include "actors/base/file.h"
#include "actors/base/tensor.h"

PX_MUST_CHECK px_status px_npy_write(const char *path, const px_tensor *tensor, px_error *err);
