/* The actors by which a step updates the dense weights on the workers (dense_optimizer.h).
 *
 *   a send for each bucket -> recv -> the update, a kernel -> gather
 *
 * A bucket leaves as soon as its gradients are there, while the backward pass goes on. The update
 * writes the weights in place, so the recv must come after every actor that reads them.
 *
 * On a device there are no buckets, and the update reads the one packed gradient there. */
#pragma once

#include "actors/set/set.h"
#include "worker/engine/dense_optimizer.h"
#include "worker/engine/lr_schedule.h"

/* Gives an input of an actor one of the gradients. */
typedef px_status px_gradient_feeder(void *context, px_node *to, uint32_t slot, uint32_t gradient,
                                     px_error *err);

typedef struct {
  px_dense_optimizer *optimizer;
  float rate;
  const px_lr_schedule *schedule;
  px_port row_weights;
  /* The gradients lie one behind another, as dense_layout.h lays out weights. */
  const px_shape *shapes;
  uint32_t n_gradients;
  px_gradient_feeder *feed;
  void *context;
} px_dense_step;

/* `recv` is for the caller to put behind the readers of the weights. */
PX_MUST_CHECK px_status px_dense_actors_add(px_set *set, const px_dense_step *step, px_node **recv,
                                            px_error *err);
