/* What every unit test file includes. */
#pragma once

#include "actors/base/hash.h"
#include "actors/base/memory.h"

#include <criterion/criterion.h>
#include <string.h>

#if defined __SANITIZE_THREAD__
enum { SANITIZED = true, THREAD_SANITIZED = true };
#elif defined __SANITIZE_ADDRESS__
enum { SANITIZED = true, THREAD_SANITIZED = false };
#else
enum { SANITIZED = false, THREAD_SANITIZED = false };
#endif

/* Criterion loses time-outs that differ between suites. */
enum { SUITE_SECONDS = 120 };

#define SUITE(name) TestSuite(name, .timeout = SUITE_SECONDS)

/* One whose tests start no thread, so that ThreadSanitizer has nothing to find in them. */
#define SERIAL_SUITE(name) TestSuite(name, .timeout = SUITE_SECONDS, .disabled = THREAD_SANITIZED)

/* Both expect a px_error named `err`. */
#define OK(call) cr_assert((call) == PX_OK, "%s: %s", #call, err.text)
#define FAILS(call, code, part)                                                                    \
  do {                                                                                             \
    cr_assert((call) == (code), "%s did not fail with %s", #call, #code);                          \
    cr_assert(strstr(err.text, part), "\"%s\" lacks \"%s\"", err.text, part);                      \
  } while (0)

/* A seeded stream. */
typedef struct {
  uint64_t seed, position;
} dice;

static inline uint32_t roll(dice *d, uint64_t bound) {
  return px_random_below(px_random(d->seed, d->position++), bound);
}
static inline float roll_float(dice *d) {
  return px_random_signed(px_random(d->seed, d->position++));
}

/* Zeroed memory, or the test ends. */
void *must_alloc(size_t count, size_t item_bytes) __attribute__((returns_nonnull));

static inline bool same_bits(const void *a, const void *b, size_t size) {
  return !size || memcmp(a, b, size) == 0;
}
