/* A pile is a run of records: a row's handle, whose `at` is its place among the pile's rows, and
 * then its bytes. In the spool it is a chain of chunks, each of which ends with the link to the one
 * before it. */
#include "worker/data/feed/mixer.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "worker/data/reader/spool.h"

#include <errno.h>
#include <math.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { MIN_CHUNK_BYTES = 32 << 10, ALL_CHUNKS_BYTES = 2 << 20, MAX_PASSES = 64 };
enum { MAX_DEALERS = 4 }; /* they write to one file, and more would only wait for it */

typedef struct {
  uint64_t offset, size;
} chunk_link;

struct px_pile {
  chunk_link last;
};

/* What the dealers of a pass share. Its lock also guards the piles and the size of the spool. */
typedef struct {
  px_mixer *mixer;
  px_position from;
  px_monitor monitor;
  uint32_t n_lanes_begun;
  px_lane lane;
  uint64_t n_taken; /* of its rows */
  px_row_buffer *first_pile;
  px_error failure;
} pass;

struct px_dealer {
  pass *shared;
  px_thread thread;
  px_row_buffer block, *chunks; /* one for each pile */
  size_t n_chunks, chunk_capacity;
};

static px_status append_chunk(px_row_buffer *to, const px_row_buffer *chunk, px_error *err) {
  PX_RESERVE(to->bytes, to->capacity, to->size + chunk->size + PX_TEXT_PADDING, err);
  memcpy(to->bytes + to->size, chunk->bytes, chunk->size);
  to->size += chunk->size;
  return PX_OK;
}

/* Gives the chunk its link, and its place in the spool. */
static px_status link_chunk(px_mixer *self, px_pile *pile, px_row_buffer *chunk, px_error *err) {
  if (!self->spool.is_open) PX_TRY(px_spool_open_empty(&self->spool, false, err));
  memcpy(chunk->bytes + chunk->size, &pile->last, sizeof pile->last);
  pile->last = (chunk_link){self->spool.size, chunk->size + sizeof pile->last};
  self->spool.size += pile->last.size;
  return PX_OK;
}

static px_status write_chunk(const px_dealer *dealer, size_t pile, px_error *err) {
  pass *shared = dealer->shared;
  px_mixer *self = shared->mixer;
  px_row_buffer *chunk = &dealer->chunks[pile];
  if (!chunk->size) return PX_OK;
  px_lock(&shared->monitor);
  const px_status status = pile ? link_chunk(self, &self->piles[pile], chunk, err)
                                : append_chunk(shared->first_pile, chunk, err);
  const chunk_link place = self->piles[pile].last; /* of no size in the first pile */
  px_unlock(&shared->monitor);
  chunk->size = 0;
  for (size_t done = 0; status == PX_OK && done < place.size;) {
    const ssize_t size = pwrite(self->spool.descriptor, chunk->bytes + done, place.size - done,
                                (off_t)(place.offset + done));
    if (size < 0 && errno != EINTR) return px_spool_fail("the shuffled rows", err);
    done += size > 0 ? (size_t)size : 0;
  }
  return status;
}

static px_status add_record(px_row_buffer *to, px_row row, px_span bytes, px_error *err) {
  PX_RESERVE(to->bytes, to->capacity, to->size + sizeof row + bytes.size + PX_TEXT_PADDING, err);
  memcpy(to->bytes + to->size, &row, sizeof row);
  memcpy(to->bytes + to->size + sizeof row, bytes.at, bytes.size);
  to->size += sizeof row + bytes.size;
  return PX_OK;
}

/* Returns false when all are taken, or a dealer has failed. */
static bool take_block(pass *shared, px_lane *lane, uint64_t *first) {
  px_lock(&shared->monitor);
  while (shared->n_taken == shared->lane.n_rows && shared->n_lanes_begun < shared->from.n_lanes) {
    shared->lane = px_order_lane(shared->mixer->order, shared->from, shared->n_lanes_begun++);
    shared->n_taken = shared->lane.is_needed ? 0 : shared->lane.n_rows;
  }
  *lane = shared->lane;
  *first = shared->n_taken;
  shared->n_taken =
      PX_MIN(*first + PX_BLOCK_ROWS - (lane->first + *first) % PX_BLOCK_ROWS, lane->n_rows);
  const bool found = *first < lane->n_rows && shared->failure.status == PX_OK;
  px_unlock(&shared->monitor);
  return found;
}

static px_status deal_block(px_dealer *dealer, const px_lane *lane, uint64_t first, px_error *err) {
  const px_mixer *self = dealer->shared->mixer;
  px_row_buffer *block = &dealer->block;
  const uint64_t step_rows = px_order_batch_rows(self->order);
  PX_TRY(px_lane_read(lane, self->data, first, block, err));
  for (size_t i = 0; i < block->n_rows; i++) {
    const px_seat seat = px_lane_seat(lane, first + i);
    if (!seat.is_mine || seat.step < self->first_step || seat.step >= self->end_step) continue;
    const uint64_t step = seat.step - self->first_step, pile = step / self->pile_steps;
    px_row row = block->rows[i];
    const px_span bytes = px_row_buffer_text(block, &row);
    row.at = step % self->pile_steps * step_rows + seat.index;
    if (dealer->chunks[pile].size + bytes.size > self->chunk_bytes)
      PX_TRY(write_chunk(dealer, pile, err));
    PX_TRY(add_record(&dealer->chunks[pile], row, bytes, err));
  }
  return self->goes_on(self->context) ? PX_OK : PX_FAIL(err, PX_STOPPED, "the shuffle was stopped");
}

static px_status deal_all(px_dealer *dealer, px_error *err) {
  const px_mixer *self = dealer->shared->mixer;
  PX_RESERVE(dealer->chunks, dealer->chunk_capacity, self->n_piles, err);
  while (dealer->n_chunks < self->n_piles) dealer->chunks[dealer->n_chunks++] = (px_row_buffer){0};
  for (px_row_buffer *it = dealer->chunks; it < dealer->chunks + self->n_piles; it++)
    PX_RESERVE(it->bytes, it->capacity, self->chunk_bytes, err);
  px_lane lane;
  for (uint64_t first; take_block(dealer->shared, &lane, &first);)
    PX_TRY(deal_block(dealer, &lane, first, err));
  for (size_t pile = 0; pile < self->n_piles; pile++) PX_TRY(write_chunk(dealer, pile, err));
  return PX_OK;
}

static void *run_dealer(void *argument) {
  px_dealer *dealer = argument;
  px_error err;
  if ((err.status = deal_all(dealer, &err)) == PX_OK) return NULL;
  px_lock(&dealer->shared->monitor);
  if (dealer->shared->failure.status == PX_OK) dealer->shared->failure = err;
  px_unlock(&dealer->shared->monitor);
  return NULL;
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
  /* Each dealer has chunks of its own. Rows that make a single pile are not worth a thread. */
  const size_t n_affordable = self->memory_bytes / 4 / (self->n_piles * MIN_CHUNK_BYTES);
  self->n_dealers =
      self->n_piles > 1 ? PX_MAX(PX_MIN(PX_MIN(self->n_threads, MAX_DEALERS), n_affordable), 1) : 1;
  self->chunk_bytes =
      PX_MAX(ALL_CHUNKS_BYTES / self->n_dealers / PX_MAX(self->n_piles, 16), MIN_CHUNK_BYTES);
  self->first_step = from.step;
  self->end_step = from.step + PX_MIN(self->n_piles * self->pile_steps, n_left);
}

/* A thread that cannot start leaves its share to the others. */
static px_status run_pass(px_mixer *self, px_position from, px_row_buffer *buffer, px_error *err) {
  if (!self->dealers) PX_ALLOC(self->dealers, MAX_DEALERS, err);
  PX_RESERVE(self->piles, self->pile_capacity, self->n_piles, err);
  for (size_t i = 0; i < self->n_piles; i++) self->piles[i] = (px_pile){0};
  self->spool.size = 0;
  pass shared = {self, from, .first_pile = buffer};
  px_monitor_init(&shared.monitor);
  for (size_t i = 0; i < self->n_dealers; i++) self->dealers[i].shared = &shared;
  for (px_dealer *it = self->dealers + 1; it < self->dealers + self->n_dealers; it++)
    if (px_thread_start(&it->thread, "px-loader", run_dealer, it, err) != PX_OK) break;
  run_dealer(self->dealers);
  for (size_t i = 1; i < self->n_dealers; i++) px_thread_join(&self->dealers[i].thread);
  px_monitor_destroy(&shared.monitor);
  return (*err = shared.failure).status;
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
  for (size_t i = 0; self->dealers && i < MAX_DEALERS; i++) {
    px_dealer *dealer = &self->dealers[i];
    for (size_t pile = 0; pile < dealer->n_chunks; pile++)
      px_row_buffer_free(&dealer->chunks[pile]);
    free(dealer->chunks);
    px_row_buffer_free(&dealer->block);
  }
  free(self->dealers);
  free(self->piles);
  px_source_close(&self->spool);
}
