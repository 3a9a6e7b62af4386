/* The arithmetic of dealing rows. */
#include "worker/data/order.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"

/* What a worker shuffles in memory at once: rows from 64 places in the data. */
enum { WINDOW_ROWS = 64 * PX_BLOCK_ROWS };

/* When `total` things are split as evenly as can be, how many go to the parts before this one. */
static uint64_t dealt_before(uint64_t total, uint64_t part, uint64_t n_parts) {
  return total / n_parts * part + PX_MIN(part, total % n_parts);
}

static uint64_t dealt_to(uint64_t total, uint64_t part, uint64_t n_parts) {
  return total / n_parts + (part < total % n_parts);
}

uint64_t px_order_steps(const px_order *order) {
  return PX_CEIL_DIV(order->n_rows, order->batch_size);
}

uint64_t px_order_rounds(const px_order *order) {
  const uint64_t steps_a_round =
      PX_MAX(WINDOW_ROWS / PX_CEIL_DIV(order->batch_size, order->n_workers), 1);
  return PX_CEIL_DIV(px_order_steps(order), steps_a_round);
}

uint64_t px_order_batch_rows(const px_order *order) {
  return dealt_to(order->batch_size, order->rank, order->n_workers);
}

px_round px_order_round(const px_order *order, uint64_t round) {
  const uint64_t n_steps = px_order_steps(order), n_rounds = px_order_rounds(order),
                 batch = order->batch_size;
  px_round mine = {.first_step = dealt_before(n_steps, round, n_rounds),
                   .n_steps = dealt_to(n_steps, round, n_rounds)};
  const uint64_t n_rows = PX_MIN(mine.n_steps * batch, order->n_rows - mine.first_step * batch);
  const uint64_t n_full = n_rows / batch, rest = n_rows % batch;
  mine.first_row = mine.first_step * batch +
                   n_full * dealt_before(batch, order->rank, order->n_workers) +
                   dealt_before(rest, order->rank, order->n_workers);
  mine.n_rows = n_full * px_order_batch_rows(order) + dealt_to(rest, order->rank, order->n_workers);
  return mine;
}

/* A permutation of [0, count) that needs no memory: a Feistel network, applied until it lands
 * inside. */
static uint64_t permute(uint64_t value, uint64_t count, uint64_t seed) {
  unsigned half_bits = 1;
  while (count > UINT64_C(1) << 2 * half_bits) half_bits++;
  const uint64_t mask = (UINT64_C(1) << half_bits) - 1;
  do {
    for (uint64_t pass = 0; pass < 6; pass++)
      value = (value & mask) << half_bits |
              ((value >> half_bits ^ px_random(seed + pass, value & mask)) & mask);
  } while (value >= count);
  return value;
}

px_status px_order_load(const px_order *order, const px_dataset *data, uint64_t epoch,
                        uint64_t round, px_window *window, px_error *err) {
  const px_round mine = px_order_round(order, round);
  const uint64_t seed = px_random(order->seed, epoch), end = mine.first_row + mine.n_rows;
  const uint64_t n_full_blocks = order->n_rows / PX_BLOCK_ROWS; /* a short block stays last */
  window->size = window->n_rows = 0;
  for (uint64_t row = mine.first_row; row < end; row = mine.first_row + window->n_rows) {
    const uint64_t place = row / PX_BLOCK_ROWS;
    const uint64_t block =
        order->shuffle && place < n_full_blocks ? permute(place, n_full_blocks, seed) : place;
    PX_TRY(
        px_window_add(window, data, block, row % PX_BLOCK_ROWS, end - place * PX_BLOCK_ROWS, err));
  }
  for (size_t i = 1; order->shuffle && i < window->n_rows; i++) {
    px_row *other = &window->rows[px_random_below(px_random(~seed, mine.first_row + i), i + 1)];
    const px_row moved = *other;
    *other = window->rows[i];
    window->rows[i] = moved;
  }
  return PX_OK;
}

const px_row *px_order_batch(const px_order *order, const px_window *window, uint64_t n,
                             size_t *n_rows) {
  const uint64_t full = px_order_batch_rows(order), first = PX_MIN(n * full, window->n_rows);
  *n_rows = PX_MIN(full, window->n_rows - first);
  return *n_rows ? window->rows + first : NULL;
}
