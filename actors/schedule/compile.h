/* Makes a set ready to run. */
#pragma once

#include "actors/schedule/set.h"

/* Puts the prepare, memory, output and loop count actors around the step actors, lays out the
 * arena, and binds every input. The set cannot be changed afterwards. */
PX_MUST_CHECK px_status px_set_compile(px_set *set, px_error *err);
