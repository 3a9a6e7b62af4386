/* The three actors share one state, which the pull actor owns. Arrows order them (pull, recv,
 * push), so they never touch it at once. A send stays pending until ZeroMQ has let go of its
 * inputs. */
#include "comm/client/exchange.h"

#include "actors/base/memory.h"
#include "actors/kinds/memory.h"
#include "actors/set/run.h"

#include <inttypes.h>

typedef struct {
  px_request *request;
  bool pulls_dense;
} in_flight;

typedef struct {
  char *bytes;
  size_t capacity;
} narrowed_rows;

typedef struct {
  uint64_t *keys;
  float *gradients;
  size_t key_capacity, gradient_capacity;
} unfrozen_rows;

typedef struct {
  float *rows;
  size_t capacity;
} overlay_rows;

typedef struct {
  px_exchange_spec spec;
  px_table_io *tables;
  px_transfer *transfers;  /* room for two of each table */
  narrowed_rows *narrowed; /* by table: the last push, if it was in bf16 */
  unfrozen_rows *unfrozen; /* likewise, if the table has frozen rows */
  overlay_rows *overlaid;  /* by table: the last pull from its overlay */
  uint32_t n_id_tables;
  in_flight requests[PX_MAX_STALENESS + 1]; /* a ring; the recv actor takes the oldest */
  uint64_t n_started, n_finished;
  px_credit_waiter waiter; /* the pull actor's */
} shared_state;

static shared_state *state_of(const px_node *node) { return *(shared_state **)node->state; }

static void wake(void *node) { px_node_wake(node); }

static bool has_overlay(const px_table_io *io) { return io->overlay && *io->overlay; }

/* Describes one transfer for each table, and then one for each overlay. `keys` has a tensor for
 * each table of ids. */
static uint32_t describe(const shared_state *self, px_op_kind kind, const px_tensor *const *keys,
                         bool with_dense, px_transfer *transfers) {
  uint32_t count = 0;
  for (const px_table_io *io = self->tables; io < self->tables + self->spec.n_tables; io++) {
    px_transfer *transfer = &transfers[count++];
    *transfer = (px_transfer){.op = {.op = kind, .table = io->table, .bf16 = io->bf16},
                              .width = io->width,
                              .counted = io->counted,
                              .row_type = io->row_type};
    transfer->op.zeros = kind == PX_OP_PULL && !self->spec.training;
    transfer->op.distinct = kind == PX_OP_PUSH;
    if (!io->stored) {
      transfer->n_rows = (size_t)px_rows(*keys);
      transfer->keys = (*keys++)->data;
    } else if (with_dense) {
      transfer->n_rows = (size_t)px_rows(io->stored);
      transfer->keys = io->stored_keys;
    }
  }
  for (uint32_t i = 0; i < self->spec.n_tables; i++) {
    if (!has_overlay(&self->tables[i])) continue;
    transfers[count] = transfers[i];
    transfers[count++].op.table += *self->tables[i].overlay;
  }
  return count;
}

static in_flight *request_at(shared_state *self, uint64_t number) {
  return &self->requests[number % PX_COUNT(self->requests)];
}

/* With staleness the next step reuses the inputs' memory long before the servers are through with
 * them, so they are copied. */
static px_status start(shared_state *self, px_request_spec spec, bool pulls_dense, px_error *err) {
  in_flight *newest = request_at(self, self->n_started);
  *newest = (in_flight){.pulls_dense = pulls_dense};
  spec.lend = !self->spec.staleness;
  px_status status = PX_OK;
  /* With no request of its own in flight, it lacks a credit only for those of other programs. */
  while ((status = px_request_start(self->spec.client, &spec, &newest->request, err)) == PX_FULL &&
         !newest->request && !spec.is_step && self->n_finished == self->n_started)
    PX_TRY(px_request_poll_credit(self->spec.client, &self->waiter, err));
  self->n_started++;
  return status;
}

static px_status await_release(px_node *node, px_error *err) {
  shared_state *self = state_of(node);
  return px_request_poll(request_at(self, self->n_started - 1)->request, PX_REQUEST_RELEASED, wake,
                         node, err);
}

/* Inputs: the keys of this step and of the next k. */
static px_status fire_pull(px_node *node, px_error *err) {
  shared_state *self = state_of(node);
  const px_step *step = &node->set->step;
  if (self->n_finished < self->n_started) return PX_OK; /* it went out earlier */
  for (uint64_t i = 0; i <= PX_MIN(self->spec.staleness, step->n_after); i++) {
    const bool dense = step->first && !i; /* the others would get the same weights */
    const uint32_t count =
        describe(self, PX_OP_PULL, node->in + i * self->n_id_tables, dense, self->transfers);
    PX_TRY(start(self, (px_request_spec){.transfers = self->transfers, .n_transfers = count}, dense,
                 err));
  }
  return await_release(node, err);
}

static px_status resume_pull(px_node *node, px_error *err) {
  const shared_state *self = state_of(node);
  const bool awaited_credit = self->n_finished == self->n_started;
  return awaited_credit ? fire_pull(node, err) : await_release(node, err);
}

static bool has_bits(const float *row, size_t width) {
  for (size_t i = 0; i < width; i++)
    if (px_bits_of(row[i])) return true;
  return false;
}

static void lay_over(const px_transfer *pull, const float *overlay) {
  const size_t width = pull->width;
  for (size_t row = 0; row < pull->n_rows; row++, overlay += width)
    if (has_bits(overlay, width))
      memcpy(pull->pulled + row * width, overlay, width * sizeof *overlay);
}

static void count_keys(const px_transfer *pull, px_key_tally *tally) {
  uint64_t n_unknown = 0;
  for (size_t row = 0; row < pull->n_rows; row++)
    n_unknown += !has_bits(pull->pulled + row * pull->width, pull->width);
  atomic_fetch_add_explicit(&tally->n_pulled, pull->n_rows, memory_order_relaxed);
  atomic_fetch_add_explicit(&tally->n_unknown, n_unknown, memory_order_relaxed);
}

static px_status fire_recv(px_node *node, px_error *err) {
  shared_state *self = state_of(node);
  /* A push could overtake the pulls that opened the loop, so the first step waits for them all. */
  const uint64_t end = node->set->step.first ? self->n_started : self->n_finished + 1;
  for (uint64_t i = self->n_finished; i < end; i++)
    PX_TRY(px_request_poll(request_at(self, i)->request, PX_REQUEST_ANSWERED, wake, node, err));
  in_flight *oldest = request_at(self, self->n_finished++);
  const uint32_t count = describe(self, PX_OP_PULL, node->in, oldest->pulls_dense, self->transfers);
  for (uint32_t i = 0, extra = self->spec.n_tables; i < self->spec.n_tables; i++) {
    const px_tensor *stored = self->tables[i].stored;
    if (!stored)
      PX_TRY(px_node_size_output(node, i, (int64_t)self->transfers[i].n_rows, err));
    else
      node->outputs[i].tensor = *stored;
    self->transfers[i].pulled = node->outputs[i].tensor.data;
    if (!has_overlay(&self->tables[i])) continue;
    overlay_rows *to = &self->overlaid[i];
    PX_RESERVE(to->rows, to->capacity, self->transfers[i].n_rows * self->transfers[i].width, err);
    self->transfers[extra++].pulled = to->rows;
  }
  node->set->serving_ns += px_request_serving_ns(oldest->request);
  PX_TRY(px_request_finish(&oldest->request, self->transfers, count, err));
  for (uint32_t i = 0; i < self->spec.n_tables; i++) {
    if (has_overlay(&self->tables[i])) lay_over(&self->transfers[i], self->overlaid[i].rows);
    if (self->tables[i].tally) count_keys(&self->transfers[i], self->tables[i].tally);
  }
  return PX_OK;
}

static px_status resume_push(px_node *node, px_error *err) {
  shared_state *self = state_of(node);
  if (node->set->step.n_after) return await_release(node, err);
  for (; self->n_finished < self->n_started; self->n_finished++) {
    px_request **request = &request_at(self, self->n_finished)->request;
    PX_TRY(px_request_poll(*request, PX_REQUEST_RELEASED | PX_REQUEST_ANSWERED, wake, node, err));
    node->set->serving_ns += px_request_serving_ns(*request);
    for (const px_table_io *it = self->tables; it < self->tables + self->spec.n_tables; it++)
      if (it->held) *it->held = px_request_held(*request, it->table);
    PX_TRY(px_request_finish(request, NULL, 0, err));
  }
  return PX_OK;
}

px_status px_error_gradient(uint64_t step, const char *of, px_error *err) {
  return PX_FAIL(err, PX_NUMERIC,
                 "step %" PRIu64
                 ": the gradient of the %s is NaN or infinite, and was not applied\n"
                 "  Lower --lr, or look for extreme values in the data.",
                 step + 1, of);
}

static px_status narrow(px_transfer *push, narrowed_rows *to, px_error *err) {
  const size_t width = push->width,
               row_bytes = px_pushed_row_bytes(&push->op, push->width, push->counted);
  const float *from = push->values;
  PX_RESERVE(to->bytes, to->capacity, push->n_rows * row_bytes, err);
  push->values = to->bytes;
  if (!push->counted) return px_bf16_pack(from, push->n_rows * width, to->bytes), PX_OK;
  for (size_t i = 0; i < push->n_rows; i++, from += width + 1) {
    px_bf16_pack(from, width, to->bytes + i * row_bytes);
    memcpy(to->bytes + (i + 1) * row_bytes - sizeof *from, from + width, sizeof *from);
  }
  return PX_OK;
}

/* A gradient of zero would not do: momentum and the penalties move a row that gets one. */
static px_status drop_frozen(px_transfer *push, const px_table_io *io, unfrozen_rows *to,
                             px_error *err) {
  const size_t width = io->width + io->counted;
  PX_RESERVE(to->keys, to->key_capacity, push->n_rows, err);
  PX_RESERVE(to->gradients, to->gradient_capacity, push->n_rows * width, err);
  size_t count = 0;
  for (size_t i = 0; i < push->n_rows; i++) {
    if (io->is_frozen(io->frozen, push->keys[i])) continue;
    memcpy(to->gradients + count * width, (const float *)push->values + i * width,
           width * sizeof(float));
    to->keys[count++] = push->keys[i];
  }
  push->n_rows = count;
  push->keys = to->keys;
  push->values = to->gradients;
  return PX_OK;
}

/* Inputs: the gradients, the keys, those of step s + 1 + k, the rows' weights. */
static px_status fire_push(px_node *node, px_error *err) {
  shared_state *self = state_of(node);
  const px_step *step = &node->set->step;
  const px_tensor *const *keys = node->in + self->spec.n_tables;
  uint32_t count = describe(self, PX_OP_PUSH, keys, true, self->transfers);
  for (uint32_t i = 0; i < count; i++) {
    const px_table_io *io = &self->tables[i];
    px_transfer *push = &self->transfers[i];
    push->values = node->in[i]->data;
    push->op.rate =
        (float)(io->rate * (io->schedule ? self->spec.lr_factor(io->schedule, step->number) : 1));
    if (!px_floats_finite(push->values, push->n_rows * (io->width + io->counted)))
      return px_error_gradient(step->number, io->name, err);
    if (io->frozen) PX_TRY(drop_frozen(push, io, &self->unfrozen[i], err));
    if (io->bf16) PX_TRY(narrow(push, &self->narrowed[i], err));
  }
  if (step->n_after > self->spec.staleness)
    count += describe(self, PX_OP_PULL, keys + self->n_id_tables, true, self->transfers + count);
  const px_tensor *weights = node->in[node->n_inputs - 1];
  const px_request_spec spec = {self->transfers, count, .is_step = true,
                                .weight = px_floats_sum(weights->data, (size_t)px_rows(weights))};
  PX_TRY(start(self, spec, true, err));
  return resume_push(node, err);
}

static void clean_up(px_node *node) {
  shared_state *self = state_of(node);
  if (!self) return;
  for (uint32_t i = 0; self->narrowed && i < self->spec.n_tables; i++)
    free(self->narrowed[i].bytes);
  for (uint32_t i = 0; self->unfrozen && i < self->spec.n_tables; i++) {
    free(self->unfrozen[i].keys);
    free(self->unfrozen[i].gradients);
  }
  for (uint32_t i = 0; self->overlaid && i < self->spec.n_tables; i++) free(self->overlaid[i].rows);
  free(self->overlaid);
  free(self->narrowed);
  free(self->unfrozen);
  free(self->tables);
  free(self->transfers);
  free(self);
}

static px_port keys_ahead(const px_table_io *io, uint32_t n_steps) {
  return n_steps ? (px_port){io->next_keys.node, io->next_keys.output + n_steps - 1} : io->keys;
}

px_status px_exchange_add(px_set *set, px_exchange_spec spec, px_exchange *out, px_error *err) {
  static const px_kind pull_kind = {.name = "send",
                                    .fire = fire_pull,
                                    .resume = resume_pull,
                                    .clean_up = clean_up,
                                    .link = PX_SENDS,
                                    .waits = PX_FOR_NETWORK};
  static const px_kind recv_kind = {.name = "recv",
                                    .fire = fire_recv,
                                    .resume = fire_recv,
                                    .link = PX_RECEIVES,
                                    .waits = PX_FOR_NETWORK};
  uint32_t n_id_tables = 0;
  for (uint32_t i = 0; i < spec.n_tables; i++) n_id_tables += !spec.tables[i].stored;
  PX_TRY(px_set_add(
      set,
      (px_node_spec){&pull_kind, "pull", n_id_tables * (spec.staleness + 1), 0, sizeof(void *)},
      &out->pull, err));
  PX_TRY(px_set_add(set,
                    (px_node_spec){&recv_kind, "rows", n_id_tables, spec.n_tables, sizeof(void *)},
                    &out->recv, err));
  shared_state *self = NULL;
  PX_ALLOC(self, 1, err);
  *(shared_state **)out->pull->state = *(shared_state **)out->recv->state = self;
  out->pull->channel = out->recv->channel = self;
  *self = (shared_state){
      .spec = spec, .n_id_tables = n_id_tables, .waiter = {wake, .context = out->pull}};
  PX_ALLOC(self->tables, spec.n_tables, err);
  PX_ALLOC(self->narrowed, spec.n_tables, err);
  PX_ALLOC(self->unfrozen, spec.n_tables, err);
  PX_ALLOC(self->overlaid, spec.n_tables, err);
  PX_ALLOC(self->transfers, 2 * (size_t)spec.n_tables, err);
  for (uint32_t i = 0, slot = 0; i < spec.n_tables; i++) {
    const px_table_io *io = &spec.tables[i];
    self->tables[i] = *io;
    if (io->stored) {
      out->recv->outputs[i] =
          (px_output){.name = io->name, .max_shape = io->stored->shape, .borrowed = true};
      continue;
    }
    out->recv->outputs[i] =
        (px_output){.name = io->name, .max_shape = px_matrix(PX_F32, io->most_keys, io->width)};
    for (uint32_t ahead = 0; ahead <= spec.staleness; ahead++)
      PX_TRY(px_set_feed(keys_ahead(io, ahead), out->pull, ahead * n_id_tables + slot, err));
    PX_TRY(px_set_feed(io->keys, out->recv, slot++, err));
  }
  return px_set_order(out->pull, out->recv, err);
}

px_status px_exchange_add_push(px_exchange *exchange, const px_port *gradients, px_port weights,
                               px_error *err) {
  static const px_kind kind = {.name = "send",
                               .fire = fire_push,
                               .resume = resume_push,
                               .link = PX_SENDS,
                               .waits = PX_FOR_NETWORK};
  shared_state *self = state_of(exchange->pull);
  const uint32_t n_tables = self->spec.n_tables, n_inputs = n_tables + 2 * self->n_id_tables + 1;
  px_node *push = NULL;
  PX_TRY(px_set_add(exchange->pull->set, (px_node_spec){&kind, "push", n_inputs, 0, sizeof(void *)},
                    &push, err));
  *(shared_state **)push->state = self;
  push->channel = self;
  exchange->push = push;
  for (uint32_t i = 0, slot = n_tables; i < n_tables; i++) {
    push->inputs[i].max_shape = exchange->recv->outputs[i].max_shape;
    push->inputs[i].max_shape.dims[1] += self->tables[i].counted;
    PX_TRY(px_set_connect(gradients[i], push, i, err));
    if (self->tables[i].stored) continue;
    PX_TRY(px_set_feed(keys_ahead(&self->tables[i], self->spec.staleness + 1), push,
                       slot + self->n_id_tables, err));
    PX_TRY(px_set_feed(self->tables[i].keys, push, slot++, err));
  }
  PX_TRY(px_set_feed(weights, push, n_inputs - 1, err));
  return px_set_order(exchange->recv, push, err);
}
