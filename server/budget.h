/* The memory that a server may use for its jobs. Thread-safe. */
#pragma once

#include "actors/base/status.h"

#include <stdatomic.h>
#include <stddef.h>

typedef struct {
  size_t limit_bytes; /* 0 for none */
  atomic_size_t used_bytes;
} px_budget;

/* Both accept a NULL budget. Taking fails with PX_NO_MEMORY, and then takes nothing. */
PX_MUST_CHECK px_status px_budget_take(px_budget *budget, size_t size_bytes, px_error *err);
void px_budget_give(px_budget *budget, size_t size_bytes);
