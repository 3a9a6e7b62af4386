/* Gives the fields that a row carries: those of --carry or --slice, or an item's. */
#pragma once

#include "worker/data/reader/row_buffer.h"

/* Start it zeroed, and use it for one data set. */
typedef struct {
  px_column_block block;
  px_span *texts; /* of the last row, as its file has them */
  uint32_t count;
} px_carrier;

PX_MUST_CHECK px_status px_carrier_read(px_carrier *self, const px_schema *schema,
                                        const px_row_buffer *buffer, const px_row *row,
                                        px_error *err);
void px_carrier_free(px_carrier *self);
