/* IDX, the format of MNIST: one file of byte images and one of byte labels. */
#pragma once

#include "worker/data/reader/reader.h"

/* It finds the labels file by its usual name, if that exists. */
extern const px_reader px_idx_reader;

bool px_idx_recognise(const char *header, size_t size);
