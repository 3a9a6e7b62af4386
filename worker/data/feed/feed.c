/* Two windows take turns. The loader refills one once every batch in it has been parsed. */
#include "worker/data/feed/feed.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/kinds/queue_source.h"
#include "worker/data/features/parsed.h"
#include "worker/data/features/parser.h"
#include "worker/data/feed/mixer.h"
#include "worker/data/feed/selection.h"

enum { MAX_READERS = 14 };

typedef struct {
  const px_row_buffer *buffer;
  px_error failure;
  uint64_t first_batch, end_batch, n_unparsed; /* under the lock */
} loaded_window;

/* What a slot of the source holds, perhaps ahead of its step. */
typedef struct {
  uint64_t step, fingerprint; /* under the lock */
  px_replayed replayed;
} filled_slot;

struct px_feed {
  const px_dataset *data;
  px_order order;
  px_position from;
  uint64_t end_step;
  px_node *source;
  px_parser **parsers;
  uint32_t n_slots;
  filled_slot *slots;
  uint64_t fingerprint; /* of all that were ever filled; under the lock */
  px_thread loader;
  px_monitor monitor;
  bool stopping;
  px_mixer mixer;
  px_row_buffer buffers[2];
  loaded_window windows[2];
  bool is_offered, skips_bad;
};

/* Moves the good rows up. */
static px_status skip_bad(px_parser *parser, const px_row_buffer *buffer, px_row *rows,
                          size_t *n_rows, px_error *err) {
  size_t n_kept = 0;
  for (size_t i = 0, n_good = 0; i < *n_rows; i++) {
    PX_TRY(px_rows_find_bad(parser, buffer, rows + i, *n_rows - i, &n_good, err));
    memmove(rows + n_kept, rows + i, n_good * sizeof *rows);
    n_kept += n_good;
    i += n_good;
  }
  *n_rows = n_kept;
  return PX_OK;
}

static px_status parse(px_feed *self, uint32_t slot, const px_row_buffer *buffer, px_row *rows,
                       size_t n_rows, px_tensor *tensors, px_error *err) {
  if (self->data->parsed)
    return px_parsed_batch(self->data->parsed, rows, n_rows, &self->slots[slot].replayed, tensors,
                           err);
  if (self->skips_bad) PX_TRY(skip_bad(self->parsers[slot], buffer, rows, &n_rows, err));
  return px_parser_run(self->parsers[slot], buffer, rows, n_rows, tensors, err);
}

static px_status fill(void *context, uint32_t slot, uint64_t batch, px_tensor *tensors,
                      px_error *err) {
  px_feed *self = context;
  px_lock(&self->monitor);
  loaded_window *window =
      &self->windows[batch >= self->windows[1].first_batch && batch < self->windows[1].end_batch];
  px_unlock(&self->monitor);
  if (window->failure.status != PX_OK) return (*err = window->failure).status;
  size_t n_rows = 0;
  px_row *rows = px_order_batch(&self->order, window->buffer, batch - window->first_batch, &n_rows);
  filled_slot filled = {.step = self->from.step + batch};
  if (!self->is_offered && filled.step < px_order_steps(&self->order))
    filled.fingerprint = px_row_buffer_fingerprint(window->buffer, rows, n_rows);
  n_rows = px_rows_drop_bad(self->data, rows, n_rows);
  const px_status status = parse(self, slot, window->buffer, rows, n_rows, tensors, err);
  if (status == PX_OK)
    *(uint64_t *)tensors[PX_BATCH_RNG_SEED].data =
        px_random(px_random(self->order.seed + PX_GOLDEN, self->order.rank), filled.step);
  px_lock(&self->monitor);
  self->slots[slot].step = filled.step;
  self->slots[slot].fingerprint = filled.fingerprint;
  self->fingerprint += filled.fingerprint;
  if (--window->n_unparsed == 0) px_notify(&self->monitor);
  px_unlock(&self->monitor);
  return status;
}

/* A long pass over the data is no stall. */
static bool goes_on(void *context) {
  px_feed *self = context;
  atomic_fetch_add_explicit(&self->source->set->n_outside_advances, 1, memory_order_relaxed);
  px_lock(&self->monitor);
  const bool stopping = self->stopping;
  px_unlock(&self->monitor);
  return !stopping;
}

/* Loads the n-th window, and returns where it ends. Validation rows lie all over the data and are
 * scored often, so if one window holds them all, it is loaded once. */
static px_position load_window(px_feed *self, uint64_t n, px_position at, loaded_window *window) {
  const px_selection *selection = &self->data->selection;
  const px_position end = px_order_round_end(&self->order, at);
  const bool is_kept = selection->takes_validation && !selection->bad_in_place &&
                       !self->order.mixed && end.step - at.step == px_order_steps(&self->order);
  px_row_buffer *buffer = &self->buffers[is_kept ? 0 : n % 2];
  px_error *failure = &window->failure;
  window->buffer = buffer;
  if (!self->order.mixed) {
    if (!is_kept || !n)
      failure->status = px_order_load(&self->order, self->data, at, buffer, failure);
    return end;
  }
  uint64_t end_step = 0;
  failure->status = px_mixer_load(&self->mixer, at, buffer, &end_step, failure);
  return px_order_advance(&self->order, at, end_step);
}

static void *load(void *argument) {
  px_feed *self = argument;
  px_position at = self->from;
  for (uint64_t n = 0, n_batches = 0; at.step < self->end_step; n++) {
    loaded_window *window = &self->windows[n % 2];
    px_lock(&self->monitor);
    while (window->n_unparsed && !self->stopping) px_wait(&self->monitor);
    const bool stopping = self->stopping;
    px_unlock(&self->monitor);
    if (stopping) break;
    const px_position end = load_window(self, n, at, window);
    px_lock(&self->monitor);
    window->n_unparsed = end.step - at.step;
    window->first_batch = n_batches;
    window->end_batch = n_batches += window->n_unparsed;
    px_unlock(&self->monitor);
    px_queue_source_allow(self->source, n_batches);
    if (window->failure.status != PX_OK) break;
    at = end;
  }
  return NULL;
}

px_status px_feed_new(px_set *set, const px_dataset *data, const px_schema *schema, px_order order,
                      uint32_t n_previews, px_device *device, px_feed **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_feed *self = *out;
  self->data = data;
  self->order = order;
  px_monitor_init(&self->monitor);
  /* A step holds its own batch and those it previews; every thread should find another to parse. */
  const uint32_t n_slots = 1 + n_previews + PX_MIN(px_pool_threads(set->pool), MAX_READERS);
  PX_ALLOC(self->parsers, n_slots, err);
  PX_ALLOC(self->slots, n_slots, err);
  while (self->n_slots < n_slots)
    PX_TRY(px_parser_new(schema, false, &self->parsers[self->n_slots++], err));
  px_shape max_shapes[PX_MAX_BATCH_TENSORS];
  const uint32_t n_tensors = px_batch_tensors(&schema->signature);
  px_batch_max_shapes(&schema->signature, px_order_batch_rows(&order), max_shapes);
  PX_TRY(px_queue_source_add(set,
                             (px_queue_spec){max_shapes, n_tensors, n_slots, PX_BATCH_KEYS,
                                             PX_ID_TENSORS, n_previews, fill, self, device},
                             &self->source, err));
  for (uint32_t i = n_tensors; i < self->source->n_outputs - (device ? n_tensors : 0); i++)
    self->source->outputs[i].name = (i - n_tensors) % n_previews ? "later keys" : "next keys";
  return PX_OK;
}

void px_feed_group_keys(px_feed *feed, uint32_t n_servers) {
  for (uint32_t i = 0; i < feed->n_slots; i++) {
    px_parser_group_keys(feed->parsers[i], n_servers);
    feed->slots[i].replayed.ids.n_servers = n_servers;
  }
}

px_node *px_feed_source(const px_feed *feed) { return feed->source; }

px_status px_feed_start(px_feed *feed, px_position from, uint64_t n_epochs, uint64_t shuffle_bytes,
                        px_error *err) {
  feed->mixer = (px_mixer){&feed->order, feed->data, shuffle_bytes, goes_on, .context = feed};
  feed->from = from;
  feed->end_step = n_epochs * px_order_steps(&feed->order);
  return px_thread_start(&feed->loader, "px-loader", load, feed, err);
}

void px_feed_offer(px_feed *feed, const px_row_buffer *dealt, uint64_t first_step, uint64_t n_steps,
                   bool skips_bad) {
  loaded_window *window = feed->windows;
  px_lock(&feed->monitor);
  const uint64_t first = window->end_batch;
  *window = (loaded_window){dealt, .first_batch = first, first + n_steps, n_steps};
  feed->from.step = first_step - first;
  feed->is_offered = true;
  feed->skips_bad = skips_bad;
  px_unlock(&feed->monitor);
  px_queue_source_allow(feed->source, first + n_steps);
}

uint64_t px_feed_fingerprint(px_feed *feed, uint64_t step) {
  px_lock(&feed->monitor);
  uint64_t sum = feed->fingerprint;
  for (uint32_t i = 0; i < feed->n_slots; i++)
    if (feed->slots[i].step >= step) sum -= feed->slots[i].fingerprint;
  px_unlock(&feed->monitor);
  return sum;
}

void px_feed_free(px_feed **feed) {
  px_feed *self = *feed;
  if (!self) return;
  px_lock(&self->monitor);
  self->stopping = true;
  px_notify(&self->monitor);
  px_unlock(&self->monitor);
  px_thread_join(&self->loader);
  for (size_t i = 0; i < self->n_slots; i++) {
    px_parser_free(&self->parsers[i]);
    px_replayed_free(&self->slots[i].replayed);
  }
  free(self->parsers);
  free(self->slots);
  for (size_t i = 0; i < PX_COUNT(self->windows); i++) px_row_buffer_free(&self->buffers[i]);
  px_mixer_free(&self->mixer);
  px_monitor_destroy(&self->monitor);
  free(self);
  *feed = NULL;
}
