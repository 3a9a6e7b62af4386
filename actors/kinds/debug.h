/* Debug actors check each tensor for NaNs, or write it to a file, before other actors read it. */
#pragma once

#include "actors/set/set.h"

typedef struct {
  bool check_numerics;     /* fail at the first computed tensor with a NaN or an infinity */
  const char *dump_folder; /* if set, every tensor of one step is written there as NAME.npy */
  uint64_t dump_step;
} px_debug_options;

/* Adds one for each tensor, or none if the options ask for nothing. */
PX_MUST_CHECK px_status px_debug_add(px_set *set, const px_debug_options *options, px_error *err);
