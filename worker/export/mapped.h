/* A memory-mapped output file, which appears under its name only once it is complete. */
#pragma once

#include "actors/base/file.h"

/* Zeroed until it is created. */
typedef struct {
  px_new_file file;
  char *bytes; /* zeroed */
  size_t size;
} px_mapped;

PX_MUST_CHECK px_status px_mapped_create(px_mapped *self, const char *path, size_t size,
                                         px_error *err);

/* Gives it its name if `status` is PX_OK, and otherwise removes it. */
PX_MUST_CHECK px_status px_mapped_close(px_mapped *self, px_status status, px_error *err);
