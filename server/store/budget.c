/* The counts guard no other memory, so their order does not matter. */
#include "server/store/budget.h"

void px_budget_force(px_budget *budget, px_budget_use use, size_t size_bytes) {
  if (!budget) return;
  atomic_fetch_add_explicit(&budget->used_bytes, size_bytes, memory_order_relaxed);
  if (use == PX_FOR_TABLES)
    atomic_fetch_add_explicit(&budget->table_bytes, size_bytes, memory_order_relaxed);
}

void px_budget_give(px_budget *budget, px_budget_use use, size_t size_bytes) {
  px_budget_force(budget, use, -size_bytes);
}

static size_t counted(const px_budget *budget, px_budget_use use) {
  if (use == PX_FOR_MESSAGES)
    return atomic_load_explicit(&budget->used_bytes, memory_order_relaxed);
  return atomic_load_explicit(&budget->table_bytes, memory_order_relaxed) + budget->headroom_bytes;
}

px_status px_budget_take(px_budget *budget, px_budget_use use, size_t size_bytes, px_error *err) {
  px_budget_force(budget, use, size_bytes);
  if (!budget || !budget->limit_bytes ||
      (counted(budget, use) <= budget->limit_bytes &&
       counted(budget, PX_FOR_MESSAGES) <= budget->limit_bytes))
    return PX_OK;
  px_budget_give(budget, use, size_bytes);
  return PX_FAIL(
      err, PX_NO_MEMORY,
      "the server has reached its --max-memory of %.0f MB\n  Use more servers, or shrink "
      "the table with --max-rows, --min-count or --row-type.",
      (double)budget->limit_bytes / 1e6);
}

size_t px_budget_room(const px_budget *budget, px_budget_use use) {
  if (!budget || !budget->limit_bytes) return SIZE_MAX;
  const size_t taken = counted(budget, use);
  return taken < budget->limit_bytes ? budget->limit_bytes - taken : 0;
}
