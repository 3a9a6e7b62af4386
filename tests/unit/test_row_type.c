#include "comm/wire/row_type.h"
#include "tests/support/check.h"

#include <math.h>

SERIAL_SUITE(row_type);

static float through(uint32_t type, float value, uint64_t seed) {
  uint32_t packed = 0;
  px_weights_pack(type, &value, 1, seed, &packed);
  px_weights_unpack(type, &packed, 1, &value);
  return value;
}

Test(row_type, every_f16_has_its_standard_value_and_comes_back_as_it_was) {
  for (uint32_t half = 0; half < 0x10000; half++) {
    const int exponent = (int)(half >> 10 & 31), fraction = (int)(half & 1023);
    float value = 0;
    px_weights_unpack(PX_ROW_F16, &half, 1, &value);
    const double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31 ? isfinite(value)
                       : value != (half >> 15 ? -size : size) ||
                             through(PX_ROW_F16, value, px_mix(half + 1)) != value)
      cr_assert_fail("%x", half);
  }
}

Test(row_type, rounding_is_to_the_nearest_or_unbiased_and_overflow_shows) {
  const float values[] = {0.3F, -1.0001F, 3.1e-5F, 1e-8F, 6.1e-5F, 999.9F};
  for (uint32_t type = PX_ROW_F16; type <= PX_ROW_BF16; type++) {
    for (size_t i = 0; i < PX_COUNT(values); i++) {
      const double place = type == PX_ROW_F16 ? fmax(ldexp(1, ilogbf(values[i]) - 10), 0x1p-24)
                                              : ldexp(1, ilogbf(values[i]) - 7);
      cr_assert(fabs((double)through(type, values[i], 0) - values[i]) <= place / 2);
      double sum = 0;
      for (uint64_t draw = 0; draw < 40000; draw++)
        sum += through(type, values[i], px_random(i, draw));
      cr_assert(fabs(sum / 40000 - values[i]) < place / 100, "%g", values[i]);
    }
    cr_assert(!isfinite(through(type, NAN, 5)) && !isfinite(through(type, -INFINITY, UINT64_MAX)));
  }
  cr_assert(isinf(through(PX_ROW_F16, 70000, 0)) && through(PX_ROW_F16, 1e-30F, UINT64_MAX) == 0);
}
