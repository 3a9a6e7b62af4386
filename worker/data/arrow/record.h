/* A row of typed columns as it is spooled: its size as a u32, and then a value for each column that
 * is read. Values are unaligned.
 *
 * A value starts with a tag. Tags below PX_LONG_TEXT are the size of a text that follows. Integers,
 * decimals and booleans are such texts, spelt as in a CSV file, and a missing value is the empty
 * one. So a table has the same ids however it was stored. */
#pragma once

#include "actors/base/text.h"

#include <string.h>

enum {
  PX_LONG_TEXT = 250, /* a u32 size, and the text */
  PX_STORED_LIST,     /* a u32 size, and values that are no lists */
  PX_STORED_FLOAT,
  PX_STORED_DOUBLE,
  PX_STORED_DATE, /* these two are doubles: see cell_time.h */
  PX_STORED_TIME
};

typedef struct {
  px_span bytes;
  uint8_t tag; /* PX_LONG_TEXT for any text */
} px_stored_value;

/* Moves `at` behind the value. */
static inline px_stored_value px_record_next(const char **at) {
  const uint8_t tag = (uint8_t) * (*at)++;
  uint32_t size = tag;
  if (tag == PX_LONG_TEXT || tag == PX_STORED_LIST)
    memcpy(&size, *at, sizeof size), *at += sizeof size;
  else if (tag > PX_STORED_LIST)
    size = tag == PX_STORED_FLOAT ? sizeof(float) : sizeof(double);
  *at += size;
  return (px_stored_value){{*at - size, size}, tag < PX_LONG_TEXT ? PX_LONG_TEXT : tag};
}
