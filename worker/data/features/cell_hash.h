/* Tells cells apart as a model does. */
#pragma once

#include "worker/data/reader/cells.h"

/* 0 for a missing value. The block is not raw. */
uint64_t px_cell_hash(const px_column_block *block, uint32_t column, px_cell cell);

/* Of a row's value of --group. 0 if that is missing. */
uint64_t px_group_hash(const px_column_block *block, size_t row);
