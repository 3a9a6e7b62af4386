/* A shard actor owns a range of partitions of every table, and reads and updates the rows in it. */
#pragma once

#include "actors/set/set.h"
#include "server/service/task.h"

/* It takes px_task_copy messages. The last shard to finish a task posts it to `dispatcher`. */
PX_MUST_CHECK px_status px_shard_add(px_set *set, uint32_t index, uint32_t n_shards,
                                     px_node *dispatcher, px_node **out, px_error *err);
