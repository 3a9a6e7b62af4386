/* The recorder actor adds up where the time of each step went. */
#pragma once

#include "actors/set/set.h"

/* Wall time. The four parts add up to the steps' whole time. Read it only between loops. */
typedef struct {
  double input_s; /* waiting for a batch, and the readers' share of the threads at other times */
  double compute_s;
  double network_s; /* in sends and receives, waits for other workers included */
  double server_s;  /* the part of those that the slowest server spent on the rows */
} px_time_split;

enum { PX_TIME_PARTS = 4 };

extern const char *const px_time_part_names[PX_TIME_PARTS];

/* Lists the parts in the order of their names, and returns their sum. */
double px_time_split_list(const px_time_split *split, double seconds[PX_TIME_PARTS]);

/* Adds set->recorder. */
PX_MUST_CHECK px_status px_recorder_add(px_set *set, px_time_split *split, px_error *err);

/* The hooks for run.c, around an actor whose kind waits for input or for the network. Such actors
 * must be ordered among themselves. */
void px_recorder_begin_wait(px_node *node);
void px_recorder_end_wait(px_node *node);
