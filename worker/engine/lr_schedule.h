/* The learning rate schedule: warm-up, and then decay. */
#pragma once

#include <stdint.h>

typedef enum { PX_DECAY_NONE, PX_DECAY_LINEAR, PX_DECAY_COSINE } px_decay;

extern const char *const px_decay_names[];

/* Rates rise evenly over the first `warmup` steps, and then decay towards 0 at step `n_steps`. */
typedef struct {
  uint64_t warmup, n_steps;
  uint32_t decay;  /* a px_decay */
  uint32_t n_cuts; /* to a quarter, on plateaus so far; it may change between loops */
  uint64_t cycle;  /* unless 0, rates also fall to 0 over the last two thirds of each run of so many
                      steps */
} px_lr_schedule;

/* What the rates are multiplied by in a step, counted from 0. `lr_schedule` is a px_lr_schedule. */
double px_lr_factor(const void *lr_schedule, uint64_t step);
