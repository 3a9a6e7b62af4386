/* A rate follows from the step's number and the count of cuts alone. */
#include "worker/engine/lr_schedule.h"

#include <math.h>
#include <stddef.h>

const char *const px_decay_names[] = {"none", "linear", "cosine", NULL};

static double uncut(const px_lr_schedule *schedule, uint64_t step) {
  if (step < schedule->warmup) return (double)(step + 1) / (double)schedule->warmup;
  if (schedule->decay == PX_DECAY_NONE) return 1;
  const double done =
      (double)(step - schedule->warmup) / (double)(schedule->n_steps - schedule->warmup);
  return schedule->decay == PX_DECAY_LINEAR ? 1 - done : (1 + cos(M_PI * done)) / 2;
}

double px_lr_factor(const void *lr_schedule, uint64_t step) {
  const px_lr_schedule *schedule = lr_schedule;
  const double done =
      schedule->cycle ? (double)(step % schedule->cycle) / (double)schedule->cycle : 0;
  return ldexp(uncut(schedule, step) * fmin(1, 1.5 * (1 - done)), -2 * (int)schedule->n_cuts);
}
