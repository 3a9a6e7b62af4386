/* A table's settings, sent when it is opened: row width, initialisation, optimizer and eviction. */
#pragma once

#include "comm/wire/codec.h"
#include "comm/wire/optimizers.h"
#include "comm/wire/row_type.h"

enum { PX_MAX_TABLES = 256, PX_MAX_ROW_WIDTH = 65536 };

typedef struct {
  uint32_t id;    /* below PX_MAX_TABLES */
  uint32_t width; /* weights in a row */
  /* A new row's first `random_width` weights are uniform in [-random_limit, random_limit), as a
   * function of (seed, id, key). The rest are 0. */
  uint32_t random_width;
  float random_limit;
  uint64_t seed;
  uint32_t optimizer; /* a px_optimizer */
  float l1, l2;
  /* With Adagrad: an L2 penalty on every row in every step. A row pays it at its next update, for
   * the steps since its last one, and for at most `lazy_steps`. */
  float lazy_l2;
  uint32_t lazy_steps;
  uint32_t linear_width;       /* a row's last weights, which pay an eighth of it */
  float beta1, beta2, epsilon; /* momentum uses beta1; Adam all three */
  float initial_accumulator;   /* Adagrad's first sum of squares; FTRL's beta is its square root */
  float root_epsilon;          /* Adagrad adds it to the root of that sum */
  uint32_t row_type;           /* a px_row_type */
  /* Unless 0: the coldest rows go when there are more than this, and any that no step has touched
   * for this many. */
  uint64_t max_rows, ttl;
  /* Unless 0, a key gets a row only once it has occurred this often. Each pushed row then ends
   * with one more float, its occurrences, and they add up in the table `counter`. */
  uint32_t min_count, counter;
  bool counts; /* this is such a table: one float wide, and no part of the model */
} px_table_spec;

extern const px_field px_table_spec_fields[];

static inline bool px_table_spec_removes(const px_table_spec *spec) {
  return spec->max_rows || spec->ttl || spec->counts;
}

/* The 32-bit words of a row's weights and of the optimizer's arrays behind them. */
uint32_t px_table_spec_values(const px_table_spec *spec);

/* Whether a whole row ends with the step of its last write. */
static inline bool px_table_spec_has_stamps(const px_table_spec *spec) {
  return px_table_spec_removes(spec) || spec->lazy_l2 > 0;
}

/* The words of a whole row. */
static inline uint32_t px_table_spec_stride(const px_table_spec *spec) {
  return px_table_spec_values(spec) + px_table_spec_has_stamps(spec);
}

/* The name of the first field that differs, or NULL. */
const char *px_table_spec_difference(const px_table_spec *a, const px_table_spec *b);

/* Fails with PX_INVALID. */
PX_MUST_CHECK px_status px_table_spec_check(const px_table_spec *spec, px_error *err);
