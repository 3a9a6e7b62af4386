/* A pile is a run of records: a row's handle, whose `at` is its place among the pile's rows, and
 * then its bytes. In the spool that run is cut into chunks, each of which starts with the offset of
 * the one before it. All but the last have one size, a power of two: the page cache takes such
 * aligned writes nearly twice as fast as others. */
#include "worker/data/feed/mixer.h"

#include "actors/base/memory.h"
#include "worker/data/reader/spool.h"

#include <errno.h>
#include <math.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { MIN_CHUNK_BYTES = 32 << 10, ALL_CHUNKS_BYTES = 2 << 20, MAX_PASSES = 64 };

enum { LINK_BYTES = sizeof(uint64_t) };

struct px_pile {
  char *chunk; /* the one being filled */
  size_t chunk_used;
  uint64_t last_offset, size; /* of the chunks in the spool, and of their records */
};

static px_status write_chunk(px_mixer *self, px_pile *pile, px_error *err) {
  if (pile->chunk_used == LINK_BYTES) return PX_OK;
  if (!self->spool.is_open) PX_TRY(px_spool_open_empty(&self->spool, err));
  memcpy(pile->chunk, &pile->last_offset, LINK_BYTES);
  for (size_t done = 0; done < pile->chunk_used;) {
    const ssize_t size = pwrite(self->spool.descriptor, pile->chunk + done, pile->chunk_used - done,
                                (off_t)(self->spool.size + done));
    if (size < 0 && errno != EINTR) return px_spool_fail("the shuffled rows", err);
    done += size > 0 ? (size_t)size : 0;
  }
  pile->last_offset = self->spool.size;
  pile->size += pile->chunk_used - LINK_BYTES;
  self->spool.size += pile->chunk_used;
  pile->chunk_used = LINK_BYTES;
  return PX_OK;
}

/* The first pile is the buffer that is being loaded. */
static inline px_status add_bytes(px_mixer *self, px_pile *pile, px_row_buffer *first,
                                  px_span bytes, px_error *err) {
  if (pile == self->piles) {
    PX_RESERVE(first->bytes, first->capacity, first->size + bytes.size + PX_TEXT_PADDING, err);
    memcpy(first->bytes + first->size, bytes.at, bytes.size);
    first->size += bytes.size;
    return PX_OK;
  }
  for (size_t room; bytes.size >= (room = self->chunk_bytes - pile->chunk_used);
       bytes.at += room, bytes.size -= room) {
    memcpy(pile->chunk + pile->chunk_used, bytes.at, room);
    pile->chunk_used += room;
    PX_TRY(write_chunk(self, pile, err));
  }
  memcpy(pile->chunk + pile->chunk_used, bytes.at, bytes.size);
  pile->chunk_used += bytes.size;
  return PX_OK;
}

static px_status deal_lane(px_mixer *self, const px_lane *lane, px_row_buffer *first_pile,
                           px_error *err) {
  px_row_buffer *block = &self->block;
  const uint64_t step_rows = px_order_batch_rows(self->order);
  for (uint64_t done = 0; done < lane->n_rows; done += block->n_rows) {
    PX_TRY(px_lane_read(lane, self->data, done, block, err));
    for (size_t i = 0; i < block->n_rows; i++) {
      const px_seat seat = self->order->largest_group
                               ? px_group_seats_take(&self->groups, self->data, &block->rows[i])
                               : px_lane_seat(lane, done + i);
      if (!seat.is_mine || seat.step < self->first_step || seat.step >= self->end_step) continue;
      const uint64_t step = seat.step - self->first_step;
      px_pile *pile = &self->piles[step / self->pile_steps];
      px_row row = block->rows[i];
      const px_span bytes = px_row_buffer_text(block, &row);
      row.at = step % self->pile_steps * step_rows + seat.index;
      PX_TRY(add_bytes(self, pile, first_pile, (px_span){(const char *)&row, sizeof row}, err));
      PX_TRY(add_bytes(self, pile, first_pile, bytes, err));
    }
    if (!self->goes_on(self->context)) return PX_FAIL(err, PX_STOPPED, "the shuffle was stopped");
  }
  return PX_OK;
}

/* The other workers may be on this host, and the checkpoints on this disk. */
static double spool_room(px_mixer *self) {
  struct statvfs disk;
  px_error none;
  if ((!self->spool.is_open && px_spool_open_empty(&self->spool, &none) != PX_OK) ||
      fstatvfs(self->spool.descriptor, &disk) != 0)
    return 0;
  return (double)self->spool.size +
         (double)disk.f_bavail * (double)disk.f_frsize / (2 * self->order->n_workers);
}

/* Every pile needs a chunk in memory, so very large data gets larger piles than were asked for. */
static void plan_pass(px_mixer *self, px_position from) {
  const px_order *order = self->order;
  const uint64_t n_left = px_order_round_end(order, from).step - from.step;
  const double step_bytes =
                   (double)PX_MAX(px_order_batch_rows(order), 1) *
                   ((double)self->data->size / (double)self->data->n_stored_rows + sizeof(px_row)),
               epoch_bytes = step_bytes * (double)px_order_steps(order),
               pile_bytes =
                   fmax((double)self->memory_bytes / 3, sqrt(epoch_bytes * MIN_CHUNK_BYTES));
  self->pile_steps = (uint64_t)fmin(fmax(pile_bytes / step_bytes, 1), (double)n_left);
  self->n_piles = PX_CEIL_DIV(n_left, self->pile_steps);
  if (self->n_piles > 1) {
    const double bytes = fmax(spool_room(self), epoch_bytes / MAX_PASSES);
    self->n_piles =
        (size_t)fmin(1 + bytes / step_bytes / (double)self->pile_steps, (double)self->n_piles);
  }
  self->chunk_bytes = MIN_CHUNK_BYTES;
  while (2 * self->chunk_bytes * self->n_piles <= ALL_CHUNKS_BYTES) self->chunk_bytes *= 2;
  self->first_step = from.step;
  self->end_step = from.step + PX_MIN(self->n_piles * self->pile_steps, n_left);
}

static px_status run_pass(px_mixer *self, px_position from, px_row_buffer *buffer, px_error *err) {
  PX_RESERVE(self->piles, self->pile_capacity, self->n_piles, err);
  PX_RESERVE(self->chunks, self->chunk_capacity, (self->n_piles - 1) * self->chunk_bytes, err);
  for (size_t i = 1; i < self->n_piles; i++)
    self->piles[i] =
        (px_pile){self->chunks + (i - 1) * self->chunk_bytes, .chunk_used = LINK_BYTES};
  self->spool.size = 0;
  if (self->order->largest_group) { /* a worker's groups lie all over the data */
    const px_lane all = {self->order, from.step / px_order_steps(self->order),
                         .n_rows = self->order->n_rows, .n_lanes = 1};
    PX_TRY(px_group_seats_plan(&self->groups, self->order, self->data, all.epoch, err));
    PX_TRY(deal_lane(self, &all, buffer, err));
  }
  for (uint32_t number = 0; !self->order->largest_group && number < from.n_lanes; number++) {
    const px_lane lane = px_order_lane(self->order, from, number);
    if (lane.is_needed) PX_TRY(deal_lane(self, &lane, buffer, err));
  }
  for (px_pile *pile = self->piles + 1; pile < self->piles + self->n_piles; pile++)
    PX_TRY(write_chunk(self, pile, err));
  return PX_OK;
}

/* From the last chunk back, so that each link lands where the chunk before it is yet to go. */
static px_status read_pile(const px_mixer *self, const px_pile *pile, px_row_buffer *buffer,
                           px_error *err) {
  const size_t full = self->chunk_bytes - LINK_BYTES;
  PX_RESERVE(buffer->bytes, buffer->capacity, LINK_BYTES + pile->size + PX_TEXT_PADDING, err);
  for (uint64_t end = pile->size, offset = pile->last_offset; end;) {
    const uint64_t start = (end - 1) / full * full;
    PX_TRY(
        px_source_read(&self->spool, offset, buffer->bytes + start, LINK_BYTES + end - start, err));
    memcpy(&offset, buffer->bytes + start, LINK_BYTES);
    end = start;
  }
  buffer->size += pile->size;
  return PX_OK;
}

px_status px_mixer_load(px_mixer *self, px_position from, px_row_buffer *buffer, uint64_t *end_step,
                        px_error *err) {
  enum { PREFETCH_DISTANCE = 3072, PREFETCHED_BYTES = 320 };
  const bool begins_pass = from.step >= self->end_step;
  if (begins_pass) plan_pass(self, from);
  *end_step = PX_MIN(from.step + self->pile_steps, self->end_step);
  buffer->data = self->data;
  buffer->n_dealt = 0;
  buffer->size = LINK_BYTES; /* the records start behind the first link */
  if (begins_pass)
    PX_TRY(run_pass(self, from, buffer, err));
  else
    PX_TRY(read_pile(self, &self->piles[(from.step - self->first_step) / self->pile_steps], buffer,
                     err));
  const size_t n_seats = self->pile_steps * px_order_batch_rows(self->order);
  PX_RESERVE(buffer->dealt, buffer->dealt_capacity, n_seats, err);
  if (self->order->largest_group) memset(buffer->dealt, 0, n_seats * sizeof *buffer->dealt);
  for (size_t at = LINK_BYTES; at < buffer->size; buffer->n_dealt++) {
    px_row row;
    /* Each record tells where the next begins, so the processor cannot run ahead by itself. */
    for (size_t ahead = 0; ahead < PREFETCHED_BYTES; ahead += PX_CACHE_LINE)
      __builtin_prefetch(buffer->bytes + PX_MIN(at + PREFETCH_DISTANCE + ahead, buffer->size));
    memcpy(&row, buffer->bytes + at, sizeof row);
    px_row *dealt = &buffer->dealt[row.at];
    *dealt = row;
    dealt->at = at + sizeof row;
    at = dealt->at + row.size;
  }
  if (buffer->n_dealt) memset(buffer->bytes + buffer->size, 0, PX_TEXT_PADDING);
  if (self->order->largest_group) buffer->n_dealt = n_seats;
  return PX_OK;
}

void px_mixer_free(px_mixer *self) {
  px_group_seats_free(&self->groups);
  free(self->chunks);
  free(self->piles);
  px_row_buffer_free(&self->block);
  px_source_close(&self->spool);
}
