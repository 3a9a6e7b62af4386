/* IDX, the format of MNIST: one file of byte images and one of byte labels. */
#pragma once

#include "worker/data/reader/dataset.h"

enum { PX_IDX_LABELS_BEGIN = 8 };

bool px_idx_recognise(const char *head, size_t size);

/* Reads the images' header, and opens the labels file if its usual name exists. */
PX_MUST_CHECK px_status px_idx_open(px_data_file *file, const char *head, size_t size,
                                    px_error *err);
