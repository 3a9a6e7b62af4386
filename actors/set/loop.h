/* The two ends of a step: the prepare actor starts it, the loop count actor ends it and starts the
 * next until the loop is over. */
#pragma once

#include "actors/set/set.h"

PX_MUST_CHECK px_status px_prepare_add(px_set *set, px_error *err);
PX_MUST_CHECK px_status px_loop_count_add(px_set *set, px_error *err);

/* Only between loops. */
void px_loop_begin(px_set *set, uint64_t first_step, uint64_t n_steps);
