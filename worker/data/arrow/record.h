/* A row of typed columns as it is spooled: its size as a u32, and then a value for each column that
 * is read. Values are unaligned.
 *
 * A value starts with a tag. Tags below PX_LONG_TEXT are the size of a text that follows. Integers,
 * decimals and booleans are such texts, spelt as in a CSV file, and a missing value is the empty
 * one. So a table has the same ids however it was stored. */
#pragma once

#include "actors/base/memory.h"
#include "actors/base/text.h"
#include "comm/wire/row_type.h"

#include <endian.h>
#include <math.h>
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

/* A value that may be unaligned. */
#define PX_LOAD(type, from) (*(type *)memcpy(&(type){0}, from, sizeof(type)))

/* Of a float, a double, a date or a time. */
static inline double px_stored_real(px_stored_value value) {
  return value.tag == PX_STORED_FLOAT ? PX_LOAD(float, value.bytes.at)
                                      : PX_LOAD(double, value.bytes.at);
}

/* The rest write behind `to`, where there is room, and return the new end. */

static inline char *px_put_text(char *to, px_span text) {
  *to++ = (char)PX_MIN(text.size, PX_LONG_TEXT);
  if (text.size >= PX_LONG_TEXT)
    to = mempcpy(to, &(uint32_t){(uint32_t)text.size}, sizeof(uint32_t));
  return text.size ? mempcpy(to, text.at, text.size) : to;
}

static inline char *px_put_whole(char *to, uint64_t size, bool negative) {
  size_t count = 1U + negative;
  for (uint64_t rest = size; rest >= 10; rest /= 10) count++;
  *to++ = (char)count;
  *to = '-';
  for (char *digit = to + count; digit > to + negative; size /= 10)
    *--digit = (char)('0' + size % 10);
  return to + count;
}

/* A small count takes no branch on its digits, which cannot be predicted. */
static inline char *px_put_signed(char *to, int64_t value) {
  if (value >= 0 && value < 1000) {
    const uint32_t count = (uint32_t)value, size = 1U + (count > 9) + (count > 99),
                   digits = (count / 100 | count / 10 % 10 << 8 | count % 10 << 16) + 0x303030,
                   bytes = htole32(digits >> 8 * (3 - size) << 8 | size);
    return (char *)memcpy(to, &bytes, sizeof bytes) + 1 + size;
  }
  return px_put_whole(to, value < 0 ? -(uint64_t)value : (uint64_t)value, value < 0);
}

static inline char *px_put_tagged(char *to, uint8_t tag, double value) {
  *to++ = (char)tag;
  return tag == PX_STORED_FLOAT ? mempcpy(to, &(float){(float)value}, sizeof(float))
                                : mempcpy(to, &value, sizeof value);
}

/* pandas keeps ids as floats once one is missing, so a whole number is spelt as an integer. */
static inline char *px_put_real(char *to, uint8_t tag, double value) {
  if (!isfinite(value)) return px_put_text(to, (px_span){0});
  if (fabs(value) < (tag == PX_STORED_FLOAT ? 0x1p24 : 1e16) && value == (double)(int64_t)value)
    return px_put_signed(to, (int64_t)value);
  return px_put_tagged(to, tag, value);
}

static inline char *px_put_float(char *to, const char *from, uint32_t bytes) {
  if (bytes == sizeof(double)) return px_put_real(to, PX_STORED_DOUBLE, PX_LOAD(double, from));
  const uint32_t bits =
      bytes == sizeof(float) ? PX_LOAD(uint32_t, from) : px_f16_widen(PX_LOAD(uint16_t, from));
  return px_put_real(to, PX_STORED_FLOAT, PX_LOAD(float, &bits));
}
