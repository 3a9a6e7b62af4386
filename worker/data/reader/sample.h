/* A sample of a data set: evenly spaced blocks, from the first to the last. */
#pragma once

#include "actors/base/memory.h"
#include "worker/data/reader/row_buffer.h"

enum { PX_SAMPLE_BLOCKS = 64 };

static inline uint64_t px_sample_blocks(const px_dataset *data, uint64_t most) {
  return PX_MIN(px_dataset_blocks(data), most);
}

static inline uint64_t px_sample_block(const px_dataset *data, uint64_t number, uint64_t n_taken) {
  return number ? number * (px_dataset_blocks(data) - 1) / (n_taken - 1) : 0;
}

PX_MUST_CHECK static inline px_status px_sample_read(px_row_buffer *buffer, const px_dataset *data,
                                                     uint64_t number, uint64_t n_taken,
                                                     px_error *err) {
  return px_row_buffer_read(buffer, data, px_sample_block(data, number, n_taken), err);
}
