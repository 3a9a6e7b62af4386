/* The arithmetic of dealing rows. */
#include "worker/data/feed/order.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"

/* A lane that is held in memory. */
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

uint64_t px_order_batch_rows(const px_order *order) {
  return dealt_to(order->batch_size, order->rank, order->n_workers) +
         PX_MAX(order->largest_group, 1) - 1;
}

/* What is left of a round. Steps are counted within the epoch. */
typedef struct {
  uint64_t epoch, first_step, next_step, end_step;
  uint32_t n_lanes;
} round_rest;

static round_rest find_round(const px_order *order, px_position at) {
  const uint64_t n_steps = px_order_steps(order) - at.plan_step,
                 step = at.step % px_order_steps(order) - at.plan_step,
                 most = order->mixed
                            ? n_steps
                            : PX_MAX(WINDOW_ROWS / PX_CEIL_DIV(order->batch_size, at.n_lanes), 1),
                 n_rounds = PX_CEIL_DIV(n_steps, most);
  const uint64_t length = n_steps / n_rounds, n_longer = n_steps % n_rounds,
                 round = step < n_longer * (length + 1) ? step / (length + 1)
                                                        : (step - n_longer) / length;
  return (round_rest){at.step / px_order_steps(order),
                      at.plan_step + dealt_before(n_steps, round, n_rounds), at.plan_step + step,
                      at.plan_step + dealt_before(n_steps, round + 1, n_rounds), at.n_lanes};
}

px_position px_order_resume(const px_order *order, px_position saved) {
  const round_rest round = find_round(order, saved);
  if (saved.n_lanes == order->n_workers || round.next_step > round.first_step) return saved;
  return (px_position){saved.step, round.first_step, order->n_workers};
}

px_position px_order_round_end(const px_order *order, px_position from) {
  const round_rest round = find_round(order, from);
  const uint64_t step = from.step + round.end_step - round.next_step;
  const bool plan_holds =
      from.n_lanes == order->n_workers && round.end_step < px_order_steps(order);
  return (px_position){step, plan_holds ? from.plan_step : step % px_order_steps(order),
                       order->n_workers};
}

px_position px_order_advance(const px_order *order, px_position from, uint64_t step) {
  for (px_position end; (end = px_order_round_end(order, from)).step <= step;) from = end;
  from.step = step;
  return from;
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

/* The block at a place in an epoch's line. A short block stays last. */
static uint64_t block_at(const px_order *order, uint64_t epoch, uint64_t place) {
  const uint64_t n_full_blocks = order->n_rows / PX_BLOCK_ROWS;
  return order->shuffle && place < n_full_blocks
             ? permute(place, n_full_blocks, px_random(order->seed, epoch))
             : place;
}

static px_lane find_lane(const px_order *order, const round_rest *round, uint32_t lane) {
  const uint64_t batch = order->batch_size, start = round->first_step * batch,
                 n_rows = PX_MIN(round->end_step * batch, order->n_rows) - start,
                 n_full = n_rows / batch, rest = n_rows % batch;
  const uint64_t first = start + n_full * dealt_before(batch, lane, round->n_lanes) +
                         dealt_before(rest, lane, round->n_lanes),
                 end = first + n_full * dealt_to(batch, lane, round->n_lanes) +
                       dealt_to(rest, lane, round->n_lanes);
  return (px_lane){order, round->epoch, first, end - first, lane, .n_lanes = round->n_lanes};
}

/* Whether a lane's share of a step of this size overlaps this worker's. */
static bool overlaps(const px_lane *lane, uint64_t size) {
  const px_order *order = lane->order;
  return PX_MAX(dealt_before(size, lane->number, lane->n_lanes),
                dealt_before(size, order->rank, order->n_workers)) <
         PX_MIN(dealt_before(size, lane->number + 1, lane->n_lanes),
                dealt_before(size, order->rank + 1, order->n_workers));
}

px_lane px_order_lane(const px_order *order, px_position at, uint32_t number) {
  const round_rest round = find_round(order, at);
  px_lane lane = find_lane(order, &round, number);
  lane.is_needed =
      overlaps(&lane, order->batch_size) || overlaps(&lane, order->n_rows % order->batch_size);
  for (size_t i = 0; i < PX_COUNT(lane.keys); i++)
    lane.keys[i] = px_random(px_random(~px_random(order->seed, round.epoch), number), i);
  return lane;
}

/* A lone lane of a mixed order is read from the front of the data to its end. */
static px_status add_to_block_end(const px_lane *lane, const px_dataset *data, uint64_t first,
                                  px_row_buffer *buffer, px_error *err) {
  const uint64_t row = lane->first + first, place = row / PX_BLOCK_ROWS,
                 block = lane->order->mixed && lane->n_lanes == 1
                             ? place
                             : block_at(lane->order, lane->epoch, place);
  return px_row_buffer_add(buffer, data, block, row % PX_BLOCK_ROWS,
                           lane->first + lane->n_rows - place * PX_BLOCK_ROWS, err);
}

px_status px_lane_read(const px_lane *lane, const px_dataset *data, uint64_t first,
                       px_row_buffer *buffer, px_error *err) {
  buffer->size = buffer->n_rows = 0;
  return add_to_block_end(lane, data, first, buffer, err);
}

/* As `permute`, but cheap enough for every row: each pass is a bijection of the low bits. */
static uint64_t scramble(const px_lane *lane, uint64_t value) {
  const int bits = PX_MAX(64 - __builtin_clzll(lane->n_rows), 8);
  const uint64_t mask = UINT64_MAX >> (64 - bits);
  do {
    for (size_t i = 0; i < PX_COUNT(lane->keys); i++) {
      value = (value * (lane->keys[i] | 1) + (lane->keys[i] >> 32)) & mask;
      value ^= value >> bits / 2;
    }
  } while (value >= lane->n_rows);
  return value;
}

px_seat px_order_seat(const px_order *order, uint64_t epoch, uint64_t place) {
  const uint64_t step = place / order->batch_size,
                 size = PX_MIN(order->batch_size, order->n_rows - step * order->batch_size),
                 index =
                     place % order->batch_size - dealt_before(size, order->rank, order->n_workers);
  return (px_seat){epoch * px_order_steps(order) + step, index,
                   index < dealt_to(size, order->rank, order->n_workers)};
}

px_seat px_lane_seat(const px_lane *lane, uint64_t row) {
  const px_order *order = lane->order;
  const uint64_t place = scramble(lane, row),
                 share = dealt_to(order->batch_size, lane->number, lane->n_lanes),
                 step = place / share, epoch_start = lane->epoch * px_order_steps(order);
  if (lane->n_lanes == order->n_workers)
    return (px_seat){epoch_start + step, place % share, lane->number == order->rank};
  const uint64_t size = PX_MIN(order->batch_size, order->n_rows - step * order->batch_size);
  return px_order_seat(order, lane->epoch,
                       step * order->batch_size + dealt_before(size, lane->number, lane->n_lanes) +
                           place % share);
}

/* Replaces the buffer's rows with a lane's, in training order. Its bytes are kept. */
static px_status load_lane(const px_order *order, const px_dataset *data, const round_rest *round,
                           uint32_t number, px_row_buffer *buffer, px_error *err) {
  const px_lane lane = find_lane(order, round, number);
  for (buffer->n_rows = 0; buffer->n_rows < lane.n_rows;)
    PX_TRY(add_to_block_end(&lane, data, buffer->n_rows, buffer, err));
  if (order->shuffle)
    px_row_buffer_shuffle(buffer, ~px_random(order->seed, round->epoch), lane.first);
  return PX_OK;
}

/* A step is its lanes' shares one after another, and a worker's share is a stretch of that. */
static px_status deal_lane(const px_order *order, const px_dataset *data, const round_rest *round,
                           uint32_t lane, px_row_buffer *buffer, px_error *err) {
  const uint64_t batch = order->batch_size;
  bool loaded = false;
  for (uint64_t step = round->next_step; step < round->end_step; step++) {
    const uint64_t size = PX_MIN(batch, order->n_rows - step * batch),
                   theirs = dealt_before(size, lane, round->n_lanes),
                   mine = dealt_before(size, order->rank, order->n_workers),
                   first = PX_MAX(theirs, mine),
                   end = PX_MIN(dealt_before(size, lane + 1, round->n_lanes),
                                dealt_before(size, order->rank + 1, order->n_workers));
    if (first >= end) continue;
    if (!loaded) PX_TRY(load_lane(order, data, round, lane, buffer, err));
    loaded = true;
    memcpy(buffer->dealt + (step - round->next_step) * px_order_batch_rows(order) + first - mine,
           buffer->rows + (step - round->first_step) * dealt_to(batch, lane, round->n_lanes) +
               first - theirs,
           (end - first) * sizeof(px_row));
    buffer->n_dealt += end - first;
  }
  return PX_OK;
}

px_status px_order_load(const px_order *order, const px_dataset *data, px_position from,
                        px_row_buffer *buffer, px_error *err) {
  const round_rest round = find_round(order, from);
  buffer->size = buffer->n_dealt = 0;
  PX_RESERVE(buffer->dealt, buffer->dealt_capacity,
             (round.end_step - round.next_step) * px_order_batch_rows(order), err);
  const bool own_lane = round.n_lanes == order->n_workers;
  for (uint32_t lane = own_lane ? order->rank : 0;
       lane < (own_lane ? order->rank + 1 : round.n_lanes); lane++)
    PX_TRY(deal_lane(order, data, &round, lane, buffer, err));
  return PX_OK;
}

/* The rounds that are over have taken the front of the line, whatever their lanes were. The round
 * under way has taken the front of each lane. */
static px_status add_dealt(const px_order *order, const px_dataset *data, const round_rest *round,
                           px_group *group, px_row_buffer *buffer, uint64_t *sum, px_error *err) {
  const uint64_t n_front = PX_MIN(round->first_step * order->batch_size, order->n_rows),
                 n_steps = round->next_step - round->first_step;
  for (uint64_t place = group->rank; place * PX_BLOCK_ROWS < n_front; place += group->size) {
    buffer->size = buffer->n_rows = 0;
    PX_TRY(px_row_buffer_add(buffer, data, block_at(order, 0, place), 0,
                             n_front - place * PX_BLOCK_ROWS, err));
    *sum += px_row_buffer_fingerprint(buffer, buffer->rows, buffer->n_rows);
    PX_TRY(px_group_at_work(group, err));
  }
  for (uint32_t lane = group->rank; n_steps && lane < round->n_lanes; lane += group->size) {
    buffer->size = 0;
    PX_TRY(load_lane(order, data, round, lane, buffer, err));
    *sum += px_row_buffer_fingerprint(buffer, buffer->rows,
                                      n_steps * dealt_to(order->batch_size, lane, round->n_lanes));
  }
  return px_group_done(group, err);
}

static px_status add_mixed(const px_order *order, const px_dataset *data, px_position at,
                           px_group *group, px_row_buffer *buffer, uint64_t *sum, px_error *err) {
  for (uint32_t number = group->rank; number < at.n_lanes; number += group->size) {
    const px_lane lane = px_order_lane(order, at, number);
    for (uint64_t done = 0; done < lane.n_rows; done += buffer->n_rows) {
      PX_TRY(px_lane_read(&lane, data, done, buffer, err));
      for (size_t i = 0; i < buffer->n_rows; i++)
        if (px_lane_seat(&lane, done + i).step < at.step)
          *sum += px_row_buffer_fingerprint(buffer, &buffer->rows[i], 1);
      PX_TRY(px_group_at_work(group, err));
    }
  }
  return px_group_done(group, err);
}

px_status px_order_fingerprint(const px_order *order, const px_dataset *data, px_position at,
                               px_group *group, uint64_t *fingerprint, px_error *err) {
  const uint64_t n_steps = px_order_steps(order);
  *fingerprint = data->fingerprint;
  if (at.step >= n_steps && data->n_rows == data->n_stored_rows) return PX_OK;
  const round_rest round = at.step < n_steps
                               ? find_round(order, at)
                               : (round_rest){.first_step = n_steps, .next_step = n_steps};
  px_row_buffer buffer = {0};
  *fingerprint = 0;
  const px_status status = order->mixed && at.step < n_steps
                               ? add_mixed(order, data, at, group, &buffer, fingerprint, err)
                               : add_dealt(order, data, &round, group, &buffer, fingerprint, err);
  px_row_buffer_free(&buffer);
  return status == PX_OK ? px_group_sum_counts(group, fingerprint, 1, err) : status;
}

px_row *px_order_batch(const px_order *order, const px_row_buffer *buffer, uint64_t n,
                       size_t *n_rows) {
  const uint64_t full = px_order_batch_rows(order), first = PX_MIN(n * full, buffer->n_dealt);
  *n_rows = PX_MIN(full, buffer->n_dealt - first);
  while (order->largest_group && *n_rows && !buffer->dealt[first + *n_rows - 1].at) --*n_rows;
  return *n_rows ? buffer->dealt + first : NULL;
}
