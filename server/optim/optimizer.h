/* The optimizers. docs/models.md gives each rule.
 *
 * They use only correctly rounded operations and are never contracted, so every build gives the
 * same bits wherever in a vector a weight falls. A row is its weights and then each array of state,
 * all of the same width, and then its stamp (row.h); new state is zero. */
#pragma once

#include "actors/base/simd.h"
#include "comm/wire/table_spec.h"
#include "server/optim/rules.h"

/* What one step does to one table. */
typedef struct {
  px_table_spec spec;
  px_step_rule step;
  uint64_t n_steps;
} px_update_rule;

/* `n_steps` counts the table's steps, this one included. A `divisor` of 0 counts as 1. */
px_update_rule px_update_rule_for(const px_table_spec *spec, float rate, double divisor,
                                  uint64_t n_steps);

/* The weights of a row that has never been updated. */
void px_row_initialise(const px_table_spec *spec, uint64_t key, void *packed);

/* After a row's weights were overwritten: makes the optimizer go on from them. */
void px_row_adopt_weights(const px_table_spec *spec, float *row);

typedef struct {
  /* A weight stays as it was, and so does its state, if either would not be finite. Returns false
   * if any did. */
  bool (*update)(const px_update_rule *rule, const uint64_t *hashes, float *const *rows,
                 const px_unaligned_float *const *gradients, size_t count);
  /* The same for one row of f32 with no lazy penalty, whose state lies apart from its weights. */
  bool (*update_apart)(const px_update_rule *rule, const float *gradient, float *weights,
                       float *state);
  /* sum = a + b; `sum` may be `a`. */
  void (*add)(float *sum, const px_unaligned_float *a, const px_unaligned_float *b, size_t count);
} px_optimizer_kernels;

PX_SIMD_DECLARE(px_optimizer_kernels, px_optimizers);
