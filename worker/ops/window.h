/* How a window slides over one channel of one image, for convolutions and pools. */
#pragma once

#include "worker/ops/support.h"

/* A tap is one position within the window. A stretch is what one tap sees along one output line:
 * outputs from `to` on see inputs from `from` on, a stride apart. Padding is in no stretch. */
typedef struct {
  int32_t tap, to, from, count;
} px_stretch;

typedef struct {
  px_window window; /* with all three axes, and the padding that applies */
  int64_t in[PX_MAX_WINDOW_AXES], out[PX_MAX_WINDOW_AXES];
  int64_t n_in, n_out, n_taps, stride; /* of the last axis */
} px_slide;

/* Over input 0, (batch, channels, ...). The window has the last sizes of `weight`, unless that is
 * NULL. */
px_slide px_slide_over(const px_kernel_args *args, const px_shape *weight);

/* (batch, channels, the output's sizes). */
px_shape px_slide_shape(const px_slide *slide, const px_shape *x, int64_t channels);

static inline size_t px_stretches_bytes(const px_slide *slide) {
  return PX_ROUND_UP((size_t)(slide->n_taps * slide->out[0] * slide->out[1]) * sizeof(px_stretch),
                     PX_CACHE_LINE);
}

/* Lists them by tap, and returns their end. */
const px_stretch *px_stretches_list(const px_slide *slide, px_stretch *stretches);

/* Runs `body(stretch, stride, ...)` on each, with the usual strides as constants. */
#define PX_FOR_STRETCHES(slide, first, end, body, ...)                                             \
  do {                                                                                             \
    if ((slide)->stride == 1)                                                                      \
      for (const px_stretch *px_it = (first); px_it < (end); px_it++) body(px_it, 1, __VA_ARGS__); \
    else if ((slide)->stride == 2)                                                                 \
      for (const px_stretch *px_it = (first); px_it < (end); px_it++) body(px_it, 2, __VA_ARGS__); \
    else                                                                                           \
      for (const px_stretch *px_it = (first); px_it < (end); px_it++)                              \
        body(px_it, (slide)->stride, __VA_ARGS__);                                                 \
  } while (0)
