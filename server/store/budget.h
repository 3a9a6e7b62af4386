/* Accounting for --max-memory. Part of the limit is reserved for messages, so that a full server
 * can still be read and saved. Thread-safe, and every function accepts a NULL budget. */
#pragma once

#include "actors/base/status.h"

#include <stdatomic.h>

typedef struct {
  size_t limit_bytes;       /* 0 for none */
  size_t headroom_bytes;    /* the part of that which is for messages alone */
  atomic_size_t used_bytes; /* for everything */
  atomic_size_t table_bytes;
} px_budget;

typedef enum { PX_FOR_MESSAGES, PX_FOR_TABLES } px_budget_use;

/* Fails with PX_NO_MEMORY, and then takes nothing. */
PX_MUST_CHECK px_status px_budget_take(px_budget *budget, px_budget_use use, size_t size_bytes,
                                       px_error *err);

/* Takes it even past the limit. */
void px_budget_force(px_budget *budget, px_budget_use use, size_t size_bytes);
void px_budget_give(px_budget *budget, px_budget_use use, size_t size_bytes);

/* What is left for this use, or SIZE_MAX with no limit. For tables it takes no account of the
 * messages of the moment. */
size_t px_budget_room(const px_budget *budget, px_budget_use use);
