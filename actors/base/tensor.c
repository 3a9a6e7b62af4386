/* Comparing, printing and checking tensors. */
#include "actors/base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool px_shape_equal(const px_shape *a, const px_shape *b) {
  return a->dtype == b->dtype && a->rank == b->rank &&
         memcmp(a->dims, b->dims, (a->rank ? a->rank : 1) * sizeof a->dims[0]) == 0;
}

const char *px_shape_text(const px_shape *shape, char text[PX_SHAPE_TEXT_BYTES]) {
  static const char *const names[] = {
      [PX_F32] = "f32", [PX_U32] = "u32", [PX_U64] = "u64", [PX_I64] = "i64"};
  char *end = text + sprintf(text, "%s[", names[shape->dtype]);
  for (uint32_t i = 0; i < shape->rank; i++) {
    if (i) *end++ = ',';
    end += shape->dims[i] < 0 ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape->dims[i]);
  }
  sprintf(end, "%s]", shape->rank || shape->dims[0] == 1 ? "" : "...");
  return text;
}

px_status px_shape_check(const px_shape *shape, px_error *err) {
  int64_t product = 1;
  for (uint32_t i = 0; i < shape->rank; i++) {
    if (shape->dims[i] < 0)
      return PX_FAIL(err, PX_INVALID, "a tensor cannot have a size of %" PRId64, shape->dims[i]);
    if (shape->dims[i] > PX_MAX_ITEMS / product)
      return PX_FAIL(err, PX_INVALID, "%s is too large: a tensor has at most 2^36 items",
                     PX_SHAPE_TEXT(shape));
    if (shape->dims[i]) product *= shape->dims[i];
  }
  return PX_OK;
}

bool px_floats_finite(const float *values, size_t count) {
  /* Adding one to an all-ones exponent carries into the sign bit. No branch, so it vectorises. */
  uint32_t carries = 0;
  for (size_t i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, &values[i], sizeof bits);
    carries |= (bits & 0x7f800000U) + 0x00800000U;
  }
  return !(carries >> 31);
}

double px_floats_sum(const float *values, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; i++) sum += values[i];
  return sum;
}
