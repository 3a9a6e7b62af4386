/* The operations on one shard's rows. Each works in passes over a whole operation (pick
 * the keys, find the rows, move the data), so that prefetching can run ahead. */
#include "server/service/shard.h"

#include "actors/base/memory.h"
#include "comm/net/mux.h"

enum { PREFETCH_AHEAD = 32, SIFTED_AT_ONCE = 256 };

/* Scratch memory lives here and only grows, so a steady step allocates nothing. */
typedef struct {
  uint32_t index, n_shards;
  px_node *dispatcher;
  const px_optimizer_kernels *kernels;
  uint64_t first_hash, last_hash; /* this shard's, in the current task */

  /* Parallel arrays, one item for each key that was picked. */
  uint64_t *hashes;
  uint32_t *positions; /* in its operation */
  float **rows;
  const px_unaligned_float **gradients;
  size_t hash_capacity, position_capacity, row_capacity, gradient_capacity;

  uint32_t *seen;        /* a hash set of item numbers plus one */
  float *sums, *widened; /* the latter are rows that travel as bf16 */
  size_t seen_capacity, sum_capacity, widened_capacity;
} shard;

/* The job's partitions are split evenly. The outer shards also take whatever lies beyond them.
 * Returns whether this shard has any. */
static bool claim_range(shard *self, const px_task *task) {
  const uint32_t count = task->partitions.end - task->partitions.first;
  const uint32_t first =
      self->index ? task->partitions.first + self->index * count / self->n_shards : 0;
  const uint32_t end = self->index + 1 < self->n_shards
                           ? task->partitions.first + (self->index + 1) * count / self->n_shards
                           : PX_PARTITIONS;
  self->first_hash = px_partition_start(first);
  self->last_hash = px_partition_start(end) - 1;
  return first < end;
}

static px_status reserve_items(shard *self, size_t count, px_error *err) {
  PX_RESERVE(self->hashes, self->hash_capacity, count, err);
  PX_RESERVE(self->positions, self->position_capacity, count, err);
  PX_RESERVE(self->rows, self->row_capacity, count, err);
  PX_RESERVE(self->gradients, self->gradient_capacity, count, err);
  return PX_OK;
}

/* Appends the operation's keys that are this shard's to the *count items. */
static px_status pick(shard *self, const px_operation *operation, size_t *count, px_error *err) {
  PX_TRY(reserve_items(self, *count + operation->op.rows, err));
  const uint64_t first = self->first_hash, span = self->last_hash - first;
  size_t n = *count;
  uint64_t *restrict hashes = self->hashes;
  uint32_t *restrict positions = self->positions;
  const char *keys = operation->keys;
  for (uint32_t i = 0, n_rows = operation->op.rows; i < n_rows; i++) {
    uint64_t key;
    memcpy(&key, keys + i * sizeof key, sizeof key);
    const uint64_t hash = px_mix(key);
    hashes[n] = hash;
    positions[n] = i;
    n += hash - first <= span;
  }
  *count = n;
  return PX_OK;
}

/* Lists up to SIFTED_AT_ONCE items that have no row, from item *next on. Known and new keys
 * alternate at random, so a branch on each would cost more than this pass. */
static size_t list_missing(const shard *self, size_t *next, size_t count, size_t *missing) {
  size_t n_missing = 0, i = *next;
  for (float *const *rows = self->rows; i < count && n_missing < SIFTED_AT_ONCE; i++) {
    missing[n_missing] = i;
    n_missing += !rows[i];
  }
  *next = i;
  return n_missing;
}

/* A call to memcpy would cost more than a narrow row. */
PX_INLINE void copy_row(char *to, const float *row, size_t size_bytes) {
  enum { PIECE_BYTES = 16, MOST_PIECES = 16 };
  if (size_bytes == sizeof(float)) {
    memcpy(to, row, sizeof(float));
  } else if (size_bytes < PIECE_BYTES || size_bytes > MOST_PIECES * PIECE_BYTES) {
    memcpy(to, row, size_bytes);
  } else {
    const size_t last = size_bytes - PIECE_BYTES;
    for (size_t at = 0; at < last; at += PIECE_BYTES)
      memcpy(to + at, (const char *)row + at, PIECE_BYTES);
    memcpy(to + last, (const char *)row + last, PIECE_BYTES);
  }
}

static bool narrows(const px_operation *pull) {
  return pull->op.bf16 && pull->table->spec.row_type == PX_ROW_F32;
}

/* Answers the items that have no row, and drops them. */
static size_t pull_missing(shard *self, const px_operation *operation, size_t count) {
  const px_table_spec *spec = &operation->table->spec;
  for (size_t next = 0; next < count;) {
    size_t missing[SIFTED_AT_ONCE];
    const size_t n_missing = list_missing(self, &next, count, missing);
    for (const size_t *i = missing; i < missing + n_missing; i++) {
      void *to = operation->values_out + self->positions[*i] * operation->row_bytes;
      if (operation->op.zeros || spec->min_count) {
        memset(to, 0, operation->row_bytes);
        continue;
      }
      px_row_initialise(spec, px_unmix(self->hashes[*i]), narrows(operation) ? self->widened : to);
      if (narrows(operation)) px_bf16_pack(self->widened, spec->width, to);
    }
  }
  size_t n_kept = 0;
  for (size_t i = 0; i < count; i++) {
    float *row = self->rows[n_kept] = self->rows[i];
    self->positions[n_kept] = self->positions[i];
    n_kept += row != NULL;
  }
  return n_kept;
}

static px_status pull(shard *self, const px_operation *operation, uint32_t rank, px_error *err) {
  size_t count = 0;
  PX_TRY(pick(self, operation, &count, err));
  px_table_shard *mine = &operation->table->shards[self->index];
  px_hash_table_find(mine->rows, self->hashes, count, self->rows);
  px_lookup_cache *cache = px_table_shard_cache(mine, rank);
  if (cache) PX_TRY(px_lookup_cache_keep(cache, self->hashes, self->rows, count, err));
  const px_table_spec *spec = &operation->table->spec;
  const size_t n_words = px_weight_words(spec->row_type, spec->width);
  const bool narrow = narrows(operation);
  if (narrow) PX_RESERVE(self->widened, self->widened_capacity, n_words, err);
  count = pull_missing(self, operation, count);
  float *const *rows = self->rows;
  const uint32_t *positions = self->positions;
  const size_t row_bytes = operation->row_bytes;
  char *out = operation->values_out;
  for (size_t i = 0; i < count; i++) {
    if (i + PREFETCH_AHEAD < count) px_row_prefetch(rows[i + PREFETCH_AHEAD], n_words);
    if (narrow)
      px_bf16_pack(rows[i], n_words, out + positions[i] * row_bytes);
    else
      copy_row(out + positions[i] * row_bytes, rows[i], row_bytes);
  }
  return PX_OK;
}

static void publish_size(const shard *self, px_sharded_table *table) {
  const px_table_shard *mine = &table->shards[self->index];
  atomic_store_explicit(&table->n_rows[self->index], px_hash_table_rows(mine->rows),
                        memory_order_relaxed);
  atomic_store_explicit(&table->n_bytes[self->index], px_table_shard_bytes(mine),
                        memory_order_relaxed);
  atomic_store_explicit(&table->charged_bytes[self->index], px_hash_table_charge(mine->rows),
                        memory_order_relaxed);
}

/* Looks up the items that have no row yet. It goes a few at a time, so that with `create` the index
 * is still in the cache when a row is added. */
static px_status find_missing(shard *self, px_sharded_table *table, size_t count, bool create,
                              px_error *err) {
  px_hash_table *rows = table->shards[self->index].rows;
  for (size_t next = 0; next < count;) {
    size_t missing[SIFTED_AT_ONCE];
    uint64_t hashes[SIFTED_AT_ONCE];
    float *found[SIFTED_AT_ONCE];
    const size_t n_missing = list_missing(self, &next, count, missing);
    for (size_t i = 0; i < n_missing; i++) hashes[i] = self->hashes[missing[i]];
    if (n_missing) px_hash_table_find(rows, hashes, n_missing, found);
    for (size_t i = 0; i < n_missing; i++) {
      bool added = false;
      if (create && !found[i]) PX_TRY(px_hash_table_add(rows, hashes[i], &found[i], &added, err));
      if (added) px_row_initialise(&table->spec, px_unmix(hashes[i]), found[i]);
      if (added && table->spec.lazy_l2 > 0)
        px_row_stamp(found[i], px_table_spec_values(&table->spec), 0);
      self->rows[missing[i]] = found[i];
    }
  }
  return PX_OK;
}

static px_status set_rows(shard *self, const px_operation *operation, px_error *err) {
  px_sharded_table *table = operation->table;
  px_table_shard *mine = &table->shards[self->index];
  size_t count = 0;
  PX_TRY(pick(self, operation, &count, err));
  for (; operation->op.removed && count; count--)
    PX_TRY(px_table_shard_remove(mine, self->hashes[count - 1], operation->n_steps, err));
  for (size_t i = 0; i < count; i++) self->rows[i] = NULL;
  /* If memory runs out, the rows that were added must still get their values. */
  const px_status status = find_missing(self, table, count, true, err);
  const size_t n_values = px_table_spec_values(&table->spec);
  for (size_t i = 0; i < count && self->rows[i]; i++) {
    /* A whole row may bring a stamp of its own. */
    px_row_stamp(self->rows[i], n_values, px_stamp_of(operation->n_steps));
    memcpy(self->rows[i], operation->values + self->positions[i] * operation->row_bytes,
           operation->row_bytes);
    if (!operation->op.state) px_row_adopt_weights(&table->spec, self->rows[i]);
  }
  publish_size(self, table);
  return status;
}

/* The old rows stay if there is no memory for an empty shard. That of a dropped table is not
 * charged: it only waits for its jobs to end, and the room may be needed for its successor. */
static px_status clear(const shard *self, const px_operation *operation, px_error *err) {
  px_table_shard *mine = &operation->table->shards[self->index], empty;
  px_budget *budget = operation->op.op == PX_OP_DROP ? NULL : mine->budget;
  const px_status status =
      px_table_shard_open(&empty, &operation->table->spec, operation->op.steps, budget, err);
  px_table_shard_close(status == PX_OK ? mine : &empty);
  if (status == PX_OK) *mine = empty;
  publish_size(self, operation->table);
  return status;
}

/* Only the shard that holds the cursor answers. It reads the cursor from the request, as it is
 * about to rewrite the operation. */
static px_status scan(shard *self, px_operation *operation, const px_wire_op *asked,
                      px_error *err) {
  if (asked->cursor < self->first_hash || asked->cursor > self->last_hash) return PX_OK;
  PX_TRY(reserve_items(self, operation->op.rows, err));
  px_hash_table_page page = {asked->cursor, PX_MIN(self->last_hash, asked->until - 1), asked->since,
                             operation->op.rows};
  const px_table_shard *mine = &operation->table->shards[self->index];
  const px_hash_table *table = asked->removed ? mine->removed : mine->rows;
  const size_t count = table ? px_hash_table_scan(table, &page, self->hashes, self->rows) : 0;
  operation->op.forgotten = asked->removed && asked->since < mine->removals_known_since;
  for (size_t i = 0; i < count; i++) {
    if (i + PREFETCH_AHEAD < count && operation->row_bytes)
      px_row_prefetch(self->rows[i + PREFETCH_AHEAD], operation->row_bytes / sizeof(float));
    const uint64_t key = px_unmix(self->hashes[i]);
    memcpy(operation->keys_out + i * sizeof key, &key, sizeof key);
    memcpy(operation->values_out + i * operation->row_bytes, self->rows[i], operation->row_bytes);
  }
  operation->op.rows = (uint32_t)count;
  operation->op.cursor = page.last + 1;
  operation->op.done = operation->op.cursor == asked->until;
  return PX_OK;
}

/* Leaves one item for each distinct hash, with the sum of its gradients in the order they came. A
 * key that came once keeps pointing into its frame. */
static px_status merge_gradients(shard *self, size_t width, size_t *count, px_error *err) {
  unsigned bits = 4;
  while (((size_t)1 << bits) < 4 * *count) bits++;
  const size_t n_slots = (size_t)1 << bits;
  PX_RESERVE(self->seen, self->seen_capacity, n_slots, err);
  PX_RESERVE(self->sums, self->sum_capacity, *count / 2 * width, err);
  memset(self->seen, 0, n_slots * sizeof *self->seen);
  uint32_t n_distinct = 0, n_sums = 0, *seen = self->seen;
  uint32_t *sum_numbers = self->positions; /* from 1, for the items that have a sum */
  for (size_t i = 0, n_items = *count; i < n_items; i++) {
    const uint64_t hash = self->hashes[i];
    size_t slot = hash * PX_GOLDEN >> (64 - bits);
    while (seen[slot] && self->hashes[seen[slot] - 1] != hash) slot = (slot + 1) & (n_slots - 1);
    if (!seen[slot]) {
      self->hashes[n_distinct] = hash;
      self->gradients[n_distinct] = self->gradients[i];
      self->rows[n_distinct] = self->rows[i];
      sum_numbers[n_distinct] = 0;
      seen[slot] = ++n_distinct;
      continue;
    }
    const uint32_t first = seen[slot] - 1;
    if (!sum_numbers[first]) sum_numbers[first] = ++n_sums;
    float *sum = self->sums + (sum_numbers[first] - 1) * width;
    self->kernels->add(sum, self->gradients[first], self->gradients[i], width);
    self->gradients[first] = sum;
  }
  *count = n_distinct;
  return PX_OK;
}

/* Counts the occurrences of the items that have no row, and drops those that have too few. */
static px_status admit(shard *self, const px_update *update, size_t *count, px_error *err) {
  const px_update_rule *rule = &update->rule;
  px_table_shard *counter = &update->table->counter->shards[self->index];
  size_t n_kept = 0;
  for (size_t i = 0; i < *count; i++) {
    if (!self->rows[i]) {
      float *total = NULL;
      bool added = false;
      px_hash_table_find(counter->rows, &self->hashes[i], 1, &total);
      const float occurrences = (total ? *total : 0) + self->gradients[i][rule->spec.width];
      if (!(occurrences >= (float)rule->spec.min_count)) {
        if (!total) PX_TRY(px_hash_table_add(counter->rows, self->hashes[i], &total, &added, err));
        *total = occurrences;
        px_row_stamp(total, 1, px_stamp_of(rule->n_steps));
        continue;
      }
      if (total) PX_TRY(px_table_shard_remove(counter, self->hashes[i], rule->n_steps, err));
    }
    self->hashes[n_kept] = self->hashes[i];
    self->rows[n_kept] = self->rows[i];
    self->gradients[n_kept++] = self->gradients[i];
  }
  *count = n_kept;
  return PX_OK;
}

static px_status end_step(const shard *self, px_sharded_table *table, uint64_t n_steps,
                          px_error *err) {
  if (table->spec.max_rows || table->spec.ttl) {
    px_table_shard *mine = &table->shards[self->index];
    const size_t n_before = px_hash_table_rows(mine->rows);
    PX_TRY(px_table_shard_evict(mine, &table->spec, n_steps, err));
    table->n_evicted += n_before - px_hash_table_rows(mine->rows);
  }
  publish_size(self, table);
  return PX_OK;
}

/* Points the items from `first` up to `end` at their gradients. Those in bf16 are widened. */
static void find_gradients(shard *self, const px_operation *push, size_t first, size_t end) {
  const size_t width = push->table->spec.width, stride = width + (push->table->counter != NULL);
  for (size_t i = first; i < end; i++) {
    const char *row = push->values + self->positions[i] * push->row_bytes;
    self->gradients[i] = (const void *)row;
    if (!push->op.bf16) continue;
    float *wide = self->widened + i * stride;
    px_weights_unpack(PX_ROW_BF16, row, width, wide);
    if (stride > width) memcpy(wide + width, row + width * sizeof(uint16_t), sizeof *wide);
    self->gradients[i] = wide;
  }
}

static bool is_push_to(const px_operation *operation, const px_sharded_table *table) {
  return operation->op.op == PX_OP_PUSH && operation->table == table;
}

/* All at once, as the gradients must not move. */
static px_status reserve_widened(shard *self, const px_task *task, const px_sharded_table *table,
                                 px_error *err) {
  size_t n_rows = 0;
  bool any = false;
  for (size_t c = 0; c < task->n_chunks; c++)
    for (uint32_t o = 0; o < task->chunks[c]->n_operations; o++) {
      const px_operation *push = &task->chunks[c]->operations[o];
      if (is_push_to(push, table)) n_rows += push->op.rows, any |= push->op.bf16;
    }
  if (any) PX_RESERVE(self->widened, self->widened_capacity, n_rows * (table->spec.width + 1), err);
  return PX_OK;
}

static px_status apply(shard *self, px_task *task, const px_update *update, px_error *err) {
  px_sharded_table *table = update->table;
  size_t count = 0;
  bool are_distinct = true;
  PX_TRY(reserve_widened(self, task, table, err));
  for (size_t c = 0; c < task->n_chunks; c++)
    for (uint32_t o = 0; o < task->chunks[c]->n_operations; o++) {
      const px_operation *push = &task->chunks[c]->operations[o];
      if (!is_push_to(push, table)) continue;
      const size_t first = count;
      PX_TRY(pick(self, push, &count, err));
      if (first == count) continue;
      are_distinct = !first && push->op.distinct;
      px_lookup_cache_rows(px_table_shard_cache(&table->shards[self->index], task->chunks[c]->rank),
                           self->hashes + first, count - first, self->rows + first);
      find_gradients(self, push, first, count);
    }
  if (!are_distinct)
    PX_TRY(merge_gradients(self, table->spec.width + (table->counter != NULL), &count, err));
  if (table->counter) {
    PX_TRY(find_missing(self, table, count, false, err));
    PX_TRY(admit(self, update, &count, err));
  }
  PX_TRY(find_missing(self, table, count, true, err));
  if (!self->kernels->update(&update->rule, self->hashes, self->rows, self->gradients, count))
    atomic_store(&task->overflowed, true);
  if (table->counter) PX_TRY(end_step(self, table->counter, update->rule.n_steps, err));
  return end_step(self, table, update->rule.n_steps, err);
}

static px_status work(shard *self, px_task *task, px_error *err) {
  if (!claim_range(self, task)) return PX_OK;
  for (uint32_t i = 0; i < task->n_updates; i++) PX_TRY(apply(self, task, &task->updates[i], err));
  for (size_t c = 0; c < task->n_chunks; c++)
    for (uint32_t o = 0; o < task->chunks[c]->n_operations; o++) {
      px_operation *operation = &task->chunks[c]->operations[o];
      const px_wire_op *asked = &task->chunks[c]->request->header.ops[o];
      if (asked->op == PX_OP_PULL && !operation->leader)
        PX_TRY(pull(self, operation, task->chunks[c]->rank, err));
      if (asked->op == PX_OP_SET) PX_TRY(set_rows(self, operation, err));
      if (asked->op == PX_OP_SCAN) PX_TRY(scan(self, operation, asked, err));
      if (asked->op == PX_OP_CLEAR || asked->op == PX_OP_DROP) PX_TRY(clear(self, operation, err));
    }
  return PX_OK;
}

/* An operation that failed may have added rows first, and a table with a name keeps those. */
static void fail(const shard *self, px_task *task, const px_error *why) {
  if (!atomic_exchange(&task->failed, true)) task->failure = *why;
  for (size_t c = 0; c < task->n_chunks; c++)
    for (uint32_t o = 0; o < task->chunks[c]->n_operations; o++)
      publish_size(self, task->chunks[c]->operations[o].table);
}

static px_actor *receive(px_node *node, px_message *message) {
  shard *self = node->state;
  px_task_copy *copy = PX_CONTAINER(message, px_task_copy, message);
  px_task *task = copy->task;
  const int64_t start_ns = px_now_ns();
  px_error err;
  if (work(self, task, &err) != PX_OK) fail(self, task, &err);
  copy->busy_us = (uint32_t)((px_now_ns() - start_ns) / 1000);
  if (atomic_fetch_sub_explicit(&task->n_working, 1, memory_order_acq_rel) > 1) return NULL;
  task->done.type = PX_MUX_NOTICE;
  return px_actor_deliver(&self->dispatcher->actor, &task->done);
}

static void clean_up(px_node *node) {
  shard *self = node->state;
  free(self->hashes);
  free(self->positions);
  free(self->rows);
  free(self->gradients);
  free(self->seen);
  free(self->sums);
  free(self->widened);
}

px_status px_shard_add(px_set *set, uint32_t index, uint32_t n_shards, px_node *dispatcher,
                       px_node **out, px_error *err) {
  static const px_kind kind = {.name = "shard", .receive = receive, .clean_up = clean_up};
  char name[32];
  snprintf(name, sizeof name, "shard %u", index);
  PX_TRY(px_set_add(set, (px_node_spec){&kind, name, 0, 0, sizeof(shard)}, out, err));
  *(shard *)(*out)->state = (shard){.index = index,
                                    .n_shards = n_shards,
                                    .dispatcher = dispatcher,
                                    .kernels = PX_SIMD_PICK(px_optimizers)};
  PX_TRY(px_set_post_arrow(dispatcher, *out, err));
  return px_set_post_arrow(*out, dispatcher, err);
}
