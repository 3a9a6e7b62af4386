/* Writes NumPy's .npy format. */
#pragma once

#include "actors/base/file.h"
#include "actors/base/tensor.h"

/* `type` is NumPy's name of it, such as <f4. A header has the same size whatever the shape. */
void px_npy_write_header(FILE *to, const char *type, const px_shape *shape);

PX_MUST_CHECK px_status px_npy_write(const char *path, const px_tensor *tensor, px_error *err);
