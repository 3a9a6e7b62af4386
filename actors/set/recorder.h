/* The recorder actor is a profiler: it splits step time into input, compute, network and server. */
#pragma once

#include "actors/set/set.h"

enum {
  PX_TIME_INPUT, /* waiting for a batch, and the readers' share of the threads at other times */
  PX_TIME_COMPUTE,
  PX_TIME_NETWORK, /* in sends and receives, waits for other workers included */
  PX_TIME_SERVER,  /* what the slowest server spent on the rows during those */
  PX_TIME_PARTS
};

extern const char *const px_time_part_names[PX_TIME_PARTS];

/* Wall time. The parts add up to the steps' whole time. Read it only between loops. */
typedef struct {
  double seconds[PX_TIME_PARTS];
} px_time_split;

double px_time_split_total(const px_time_split *split);

/* Adds set->recorder. */
PX_MUST_CHECK px_status px_recorder_add(px_set *set, px_time_split *split, px_error *err);

/* The hooks for run.c, around an actor whose kind waits for input or for the network. Such actors
 * must be ordered among themselves. */
void px_recorder_begin_wait(px_node *node);
void px_recorder_end_wait(px_node *node);
