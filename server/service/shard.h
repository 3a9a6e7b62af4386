/* The shard actor owns a run of partitions of every table, and does its share of each task. */
#pragma once

#include "actors/set/set.h"
#include "server/service/task.h"

/* It takes px_task_copy messages. The last shard to finish a task posts it to `dispatcher`. */
PX_MUST_CHECK px_status px_shard_add(px_set *set, uint32_t index, uint32_t n_shards,
                                     px_node *dispatcher, px_node **out, px_error *err);
