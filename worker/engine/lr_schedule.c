/* A rate follows from the step's number alone, so a resumed job needs no state for it. */
#include "worker/engine/lr_schedule.h"

#include <math.h>
#include <stddef.h>

const char *const px_decay_names[] = {"none", "linear", "cosine", NULL};

double px_lr_factor(const void *lr_schedule, uint64_t step) {
  const px_lr_schedule *schedule = lr_schedule;
  if (step < schedule->warmup) return (double)(step + 1) / (double)schedule->warmup;
  if (schedule->decay == PX_DECAY_NONE) return 1;
  const double done =
      (double)(step - schedule->warmup) / (double)(schedule->n_steps - schedule->warmup);
  return schedule->decay == PX_DECAY_LINEAR ? 1 - done : (1 + cos(M_PI * done)) / 2;
}
