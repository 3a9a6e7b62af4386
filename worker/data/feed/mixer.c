/* A pile is a run of records: a row's handle, whose `at` is its place among the pile's rows, and
 * then its bytes. In the spool it is a chain of chunks, each of which ends with the link to the one
 * before it. */
#include "worker/data/feed/mixer.h"

#include "actors/base/memory.h"
#include "worker/data/reader/spool.h"

#include <errno.h>
#include <math.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { MIN_CHUNK_BYTES = 32 << 10, ALL_CHUNKS_BYTES = 2 << 20, MAX_PASSES = 64 };

typedef struct {
  uint64_t offset, size;
} chunk_link;

struct px_pile {
  px_row_buffer unwritten;
  chunk_link last;
};

static px_status write_chunk(px_mixer *self, px_pile *pile, px_error *err) {
  px_row_buffer *chunk = &pile->unwritten;
  if (!chunk->size) return PX_OK;
  if (!self->spool.is_open) PX_TRY(px_spool_open_empty(&self->spool, false, err));
  memcpy(chunk->bytes + chunk->size, &pile->last, sizeof pile->last);
  pile->last = (chunk_link){self->spool.size, chunk->size + sizeof pile->last};
  for (size_t done = 0; done < pile->last.size;) {
    const ssize_t size = pwrite(self->spool.descriptor, chunk->bytes + done, pile->last.size - done,
                                (off_t)(self->spool.size + done));
    if (size < 0 && errno != EINTR) return px_spool_fail("the shuffled rows", err);
    done += size > 0 ? (size_t)size : 0;
  }
  self->spool.size += pile->last.size;
  chunk->size = 0;
  return PX_OK;
}

static px_status add_record(px_row_buffer *to, px_row row, px_span bytes, px_error *err) {
  PX_RESERVE(to->bytes, to->capacity, to->size + sizeof row + bytes.size + PX_TEXT_PADDING, err);
  memcpy(to->bytes + to->size, &row, sizeof row);
  memcpy(to->bytes + to->size + sizeof row, bytes.at, bytes.size);
  to->size += sizeof row + bytes.size;
  return PX_OK;
}

static px_status deal_lane(px_mixer *self, const px_lane *lane, px_row_buffer *first_pile,
                           px_error *err) {
  px_row_buffer *block = &self->block;
  const uint64_t step_rows = px_order_batch_rows(self->order);
  for (uint64_t done = 0; done < lane->n_rows; done += block->n_rows) {
    PX_TRY(px_lane_read(lane, self->data, done, block, err));
    for (size_t i = 0; i < block->n_rows; i++) {
      const px_seat seat = px_lane_seat(lane, done + i);
      if (!seat.is_mine || seat.step < self->first_step || seat.step >= self->end_step) continue;
      const uint64_t step = seat.step - self->first_step;
      px_pile *pile = &self->piles[step / self->pile_steps];
      px_row row = block->rows[i];
      const px_span bytes = px_row_buffer_text(block, &row);
      row.at = step % self->pile_steps * step_rows + seat.index;
      if (pile->unwritten.size + bytes.size > self->chunk_bytes)
        PX_TRY(write_chunk(self, pile, err));
      PX_TRY(add_record(pile == self->piles ? first_pile : &pile->unwritten, row, bytes, err));
    }
    if (!self->goes_on(self->context)) return PX_FAIL(err, PX_STOPPED, "the shuffle was stopped");
  }
  return PX_OK;
}

/* The other workers may be on this host, and the checkpoints on this disk. */
static double spool_room(px_mixer *self) {
  struct statvfs disk;
  px_error none;
  if ((!self->spool.is_open && px_spool_open_empty(&self->spool, false, &none) != PX_OK) ||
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
  self->chunk_bytes = PX_MAX(ALL_CHUNKS_BYTES / self->n_piles, MIN_CHUNK_BYTES);
  self->first_step = from.step;
  self->end_step = from.step + PX_MIN(self->n_piles * self->pile_steps, n_left);
}

static px_status run_pass(px_mixer *self, px_position from, px_row_buffer *buffer, px_error *err) {
  PX_RESERVE(self->piles, self->pile_capacity, self->n_piles, err);
  while (self->n_made < self->n_piles) self->piles[self->n_made++] = (px_pile){0};
  for (size_t i = 0; i < self->n_piles; i++) self->piles[i].last = (chunk_link){0};
  for (px_pile *it = self->piles + 1; it < self->piles + self->n_piles; it++)
    PX_RESERVE(it->unwritten.bytes, it->unwritten.capacity, self->chunk_bytes, err);
  self->spool.size = 0;
  for (uint32_t number = 0; number < from.n_lanes; number++) {
    const px_lane lane = px_order_lane(self->order, from, number);
    if (lane.is_needed) PX_TRY(deal_lane(self, &lane, buffer, err));
  }
  for (px_pile *pile = self->piles; pile < self->piles + self->n_piles; pile++)
    PX_TRY(write_chunk(self, pile, err));
  return PX_OK;
}

static px_status read_pile(const px_mixer *self, const px_pile *pile, px_row_buffer *buffer,
                           px_error *err) {
  for (chunk_link link = pile->last; link.size;) {
    PX_RESERVE(buffer->bytes, buffer->capacity, buffer->size + link.size + PX_TEXT_PADDING, err);
    PX_TRY(px_source_read(&self->spool, link.offset, buffer->bytes + buffer->size, link.size, err));
    buffer->size += link.size - sizeof link;
    memcpy(&link, buffer->bytes + buffer->size, sizeof link);
  }
  return PX_OK;
}

px_status px_mixer_load(px_mixer *self, px_position from, px_row_buffer *buffer, uint64_t *end_step,
                        px_error *err) {
  enum { PREFETCH_DISTANCE = 3072, PREFETCHED_BYTES = 320 };
  const bool begins_pass = from.step >= self->end_step;
  if (begins_pass) plan_pass(self, from);
  *end_step = PX_MIN(from.step + self->pile_steps, self->end_step);
  buffer->data = self->data;
  buffer->size = buffer->n_dealt = 0;
  if (begins_pass)
    PX_TRY(run_pass(self, from, buffer, err));
  else
    PX_TRY(read_pile(self, &self->piles[(from.step - self->first_step) / self->pile_steps], buffer,
                     err));
  PX_RESERVE(buffer->dealt, buffer->dealt_capacity,
             self->pile_steps * px_order_batch_rows(self->order), err);
  for (size_t at = 0; at < buffer->size; buffer->n_dealt++) {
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
  if (buffer->size) memset(buffer->bytes + buffer->size, 0, PX_TEXT_PADDING);
  return PX_OK;
}

void px_mixer_free(px_mixer *self) {
  for (size_t i = 0; i < self->n_made; i++) px_row_buffer_free(&self->piles[i].unwritten);
  free(self->piles);
  px_row_buffer_free(&self->block);
  px_source_close(&self->spool);
}
