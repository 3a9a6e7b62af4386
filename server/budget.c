/* The count guards no other memory, so its order does not matter. */
#include "server/budget.h"

px_status px_budget_take(px_budget *budget, size_t size_bytes, px_error *err) {
  if (!budget) return PX_OK;
  const size_t before =
      atomic_fetch_add_explicit(&budget->used_bytes, size_bytes, memory_order_relaxed);
  if (!budget->limit_bytes || before + size_bytes <= budget->limit_bytes) return PX_OK;
  px_budget_give(budget, size_bytes);
  return PX_FAIL(
      err, PX_NO_MEMORY,
      "the server has reached its --max-memory of %.0f MB\n  Use more servers, or shrink "
      "the table with --max-rows, --min-count or --row-type.",
      (double)budget->limit_bytes / 1e6);
}

void px_budget_give(px_budget *budget, size_t size_bytes) {
  if (budget) atomic_fetch_sub_explicit(&budget->used_bytes, size_bytes, memory_order_relaxed);
}
