/* Checks and optimizes an actor set, and plans its memory. No pass changes what it computes. */
#pragma once

#include "actors/kinds/debug.h"
#include "actors/set/recorder.h"

/* The passes that can be left out, as bits. */
enum {
  PX_PASS_PRUNE = 1,
  PX_PASS_FUSE = 2,
  PX_PASS_BATCH = 4,
  PX_PASS_PLAN = 8,
  PX_ALL_PASSES = 15
};

typedef struct {
  unsigned skipped;
  px_debug_options debug;
  px_time_split *time_split; /* if set, a recorder actor adds each step to it */
} px_compile_options;

/* Validates the set, runs the passes, puts the prepare, memory, output and loop count actors around
 * the step actors, and binds every input. Bodies are compiled with it. The set cannot be changed
 * afterwards. `options` may be NULL. */
PX_MUST_CHECK px_status px_set_compile(px_set *set, const px_compile_options *options,
                                       px_error *err);

/* Reads a comma list of the passes' names, or "all". */
PX_MUST_CHECK px_status px_passes_parse(const char *list, unsigned *passes, px_error *err);
