/* The items of --labels: COL[=POSITIVE][:TASK][:WEIGHT]. */
#pragma once

#include "actors/base/text.h"

typedef struct {
  px_span column, positive; /* the second may be empty */
  bool task_given;
  uint32_t task;
  double weight;
} px_listed_label;

/* As px_list_next. */
bool px_label_list_next(const char **list, px_listed_label *label);
