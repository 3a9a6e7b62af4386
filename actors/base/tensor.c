/* Comparing, printing and checking tensors. */
#include "actors/base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool px_shape_equal(const px_shape *a, const px_shape *b) {
  return a->dtype == b->dtype && a->rank == b->rank &&
         memcmp(a->dims, b->dims, a->rank * sizeof a->dims[0]) == 0;
}

const char *px_shape_text(const px_shape *shape, char text[PX_SHAPE_TEXT_BYTES]) {
  static const char *const names[] = {[PX_F32] = "f32", [PX_U32] = "u32", [PX_U64] = "u64"};
  char *end = text + sprintf(text, "%s[", names[shape->dtype]);
  for (uint32_t i = 0; i < shape->rank; i++) {
    if (i) *end++ = ',';
    end += shape->dims[i] < 0 ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape->dims[i]);
  }
  sprintf(end, "]");
  return text;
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
