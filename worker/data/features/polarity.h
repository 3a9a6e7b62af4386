/* Which of a binary task's labels says yes. */
#pragma once

#include "actors/base/text.h"

/* 1 for a label such as 1, t or Yes, -1 for one such as 0, f or neg, and 0 for any other. */
int px_polarity(px_span label);

/* 1 if the second is plainly the positive one, -1 if the first is, and otherwise 0. */
int px_polarity_order(const char *first, const char *second);
