/* Turns a request's chunk into its reply. Every length from the wire is checked here first. */
#include "server/service/task.h"

#include "actors/base/memory.h"

#include <math.h>

static px_status take_frame(px_packet *request, uint32_t *frame, size_t size, const char **bytes,
                            px_error *err) {
  if (*frame >= request->n_frames)
    return PX_FAIL(err, PX_PROTOCOL, "its operations need more than the %u frames it has",
                   request->n_frames);
  if (px_frame_size(request, *frame) != size)
    return PX_FAIL(err, PX_PROTOCOL, "frame %u has %zu bytes, but its operation needs %zu",
                   *frame + 1, px_frame_size(request, *frame), size);
  *bytes = px_frame_bytes(request, (*frame)++);
  return PX_OK;
}

static bool has_answer(const px_wire_op *op) {
  return op->op == PX_OP_PULL || op->op == PX_OP_SCAN;
}

static size_t bytes_in_row(const px_wire_op *op, const px_table_spec *spec) {
  if (op->op == PX_OP_PUSH) return px_pushed_row_bytes(op, spec->width, spec->min_count > 0);
  if (op->op == PX_OP_PULL) return px_pulled_row_bytes(op, spec->row_type, spec->width);
  if (op->removed) return 0;
  return (op->state ? px_table_spec_stride(spec) : px_weight_words(spec->row_type, spec->width)) *
         sizeof(float);
}

static uint64_t sum_of_shards(const atomic_size_t *sizes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < PX_MAX_SHARDS; i++)
    sum += atomic_load_explicit(&sizes[i], memory_order_relaxed);
  return sum;
}

uint64_t px_sharded_table_rows(const px_sharded_table *table) {
  return sum_of_shards(table->n_rows);
}

uint64_t px_sharded_table_bytes(const px_sharded_table *table) {
  return sum_of_shards(table->n_bytes);
}

static bool is_about_whole_table(const px_wire_op *op) { return op->op >= PX_OP_COUNT; }

static px_status check_operation(const px_wire_op *op, const px_sharded_table *table, bool is_step,
                                 px_error *err) {
  if (op->op == PX_OP_NONE || (op->op != PX_OP_PULL && is_step != (op->op == PX_OP_PUSH)))
    return PX_FAIL(err, PX_PROTOCOL, "a step may push and pull; a request may do all but push");
  if (op->rate < 0 || (op->op == PX_OP_SCAN && !op->rows))
    return PX_FAIL(err, PX_PROTOCOL, "a learning rate is negative, or a scan asks for no rows");
  if (op->bf16 && op->op != PX_OP_PULL && op->op != PX_OP_PUSH)
    return PX_FAIL(err, PX_PROTOCOL, "only a pull or a push can be in bf16");
  if (op->op == PX_OP_PUSH && table->spec.counts)
    return PX_FAIL(err, PX_PROTOCOL, "a table of counts takes no push");
  if (is_about_whole_table(op) && op->rows)
    return PX_FAIL(err, PX_PROTOCOL, "count, clear, drop and mark take no rows");
  if (table->dropped && op->op != PX_OP_DROP)
    return PX_FAIL(err, PX_INVALID, "the table \"%s\" has been dropped", table->name);
  return PX_OK;
}

px_status px_chunk_parse(px_chunk *chunk, px_packet *request, px_sharded_table *const *tables,
                         px_error *err) {
  const bool is_step = request->header.type == PX_MSG_STEP;
  uint32_t frame = 0;
  size_t reply_bytes = 0;
  *chunk = (px_chunk){.wants_receipt = request->header.quiet,
                      .wants_reply = !request->header.quiet,
                      .n_operations = request->header.n_ops};
  for (uint32_t i = 0; i < chunk->n_operations; i++) {
    const px_wire_op *op = &request->header.ops[i];
    px_sharded_table *table = op->table < PX_MAX_TABLES ? tables[op->table] : NULL;
    if (!table) return PX_FAIL(err, PX_PROTOCOL, "table %u is not open", op->table);
    PX_TRY(check_operation(op, table, is_step, err));
    px_operation *operation = &chunk->operations[i];
    *operation = (px_operation){.op = *op,
                                .table = table,
                                .n_steps = table->n_steps,
                                .row_bytes = bytes_in_row(op, &table->spec)};
    if (is_about_whole_table(op)) continue;
    const size_t key_bytes = op->rows * sizeof(uint64_t),
                 value_bytes = op->rows * operation->row_bytes;
    if (op->op == PX_OP_SCAN)
      reply_bytes += key_bytes;
    else
      PX_TRY(take_frame(request, &frame, key_bytes, &operation->keys, err));
    if (has_answer(op))
      reply_bytes += value_bytes;
    else
      PX_TRY(take_frame(request, &frame, value_bytes, &operation->values, err));
  }
  if (frame != request->n_frames)
    return PX_FAIL(err, PX_PROTOCOL, "it has %u frames, but its operations need %u",
                   request->n_frames, frame);
  if (reply_bytes > PX_MAX_PAYLOAD_BYTES)
    return PX_FAIL(err, PX_PROTOCOL, "its reply would have %zu bytes, over the limit of %d",
                   reply_bytes, PX_MAX_PAYLOAD_BYTES);
  return PX_OK;
}

px_status px_chunk_charge(px_chunk *chunk, px_budget *budget, px_error *err) {
  size_t size = sizeof *chunk;
  for (px_operation *it = chunk->operations; it < chunk->operations + chunk->n_operations; it++) {
    const size_t row_bytes = sizeof(uint64_t) + it->row_bytes;
    if (it->op.op == PX_OP_SCAN) { /* it takes half of the room at most, so that others find some */
      const size_t n_affordable = px_budget_room(budget, PX_FOR_MESSAGES) / 2 / row_bytes;
      it->op.rows = (uint32_t)PX_MIN(it->op.rows, PX_MAX(n_affordable, 1));
    }
    size += it->op.rows * row_bytes;
  }
  PX_TRY(px_budget_take(budget, PX_FOR_MESSAGES, size, err));
  chunk->budget = budget;
  chunk->charged_bytes = size;
  return PX_OK;
}

static bool pull_alike(const px_operation *a, const px_operation *b) {
  return a->op.op == PX_OP_PULL && b->op.op == PX_OP_PULL && a->table == b->table &&
         a->op.zeros == b->op.zeros && a->op.bf16 == b->op.bf16 && a->op.rows == b->op.rows &&
         memcmp(a->keys, b->keys, a->op.rows * sizeof(uint64_t)) == 0;
}

void px_chunk_follow(px_chunk *chunk, const px_chunk *leader) {
  uint32_t frame = 0;
  for (const px_operation *led = leader->operations;
       led < leader->operations + leader->n_operations; led++) {
    for (px_operation *it = chunk->operations; it < chunk->operations + chunk->n_operations; it++)
      if (pull_alike(it, led)) it->leader = leader, it->leader_frame = frame;
    frame += has_answer(&led->op);
  }
}

px_status px_chunk_reserve(px_chunk *chunk, px_recycler *buffers, px_error *err) {
  for (px_operation *it = chunk->operations; it < chunk->operations + chunk->n_operations; it++) {
    if (has_answer(&it->op) && !it->leader &&
        !(it->values_out = px_recycler_take(buffers, it->op.rows * it->row_bytes)))
      return PX_OUT_OF_MEMORY(err);
    if (it->op.op == PX_OP_SCAN &&
        !(it->keys_out = px_recycler_take(buffers, it->op.rows * sizeof(uint64_t))))
      return PX_OUT_OF_MEMORY(err);
  }
  return PX_OK;
}

static void give_back(void *bytes, void *context) {
  (void)context;
  px_recycler_give(bytes);
}

static px_status move_into(px_packet *reply, char **buffer, size_t size, px_error *err) {
  const char *bytes = *buffer;
  *buffer = NULL;
  return bytes ? px_packet_add_loan(reply, bytes, size, give_back, NULL, err) : PX_OK;
}

/* Whether this server's share of `n_rows` rows would fit in place of those that the table has. Keys
 * fall into partitions at random, so a shard gets its share within a few standard deviations. */
static px_fit judge_fit(const px_sharded_table *table, uint64_t n_rows, const px_budget *budget) {
  enum { DEVIATIONS = 5 };
  const size_t free_bytes = px_budget_room(budget, PX_FOR_TABLES);
  if (free_bytes == SIZE_MAX) return PX_FITS;
  const uint32_t stride = px_table_spec_values(&table->spec), n_shards = table->n_shards,
                 n_partitions = table->partitions.end - table->partitions.first;
  size_t least_bytes = 0, most_bytes = 0;
  for (uint32_t i = 0; i < n_shards; i++) {
    const uint32_t n_owned = (i + 1) * n_partitions / n_shards - i * n_partitions / n_shards;
    const double mean = fmin((double)n_rows * n_owned / PX_PARTITIONS, UINT32_MAX),
                 spread = DEVIATIONS * sqrt(mean);
    least_bytes += px_hash_table_charge_for(stride, (size_t)fmax(mean - spread, 0)).least_bytes;
    most_bytes +=
        px_hash_table_charge_for(stride, (size_t)fmin(ceil(mean + spread), (double)n_rows))
            .most_bytes;
  }
  const size_t room_bytes = free_bytes + sum_of_shards(table->charged_bytes);
  return most_bytes <= room_bytes    ? PX_FITS
         : least_bytes <= room_bytes ? PX_FITS_PERHAPS
                                     : PX_FITS_NOT;
}

static void answer_count(const px_operation *count, const px_budget *budget, px_wire_op *answer) {
  answer->steps = count->n_steps;
  answer->mark = count->table->mark;
  answer->generation = count->table->generation;
  answer->fit = count->op.wanted ? judge_fit(count->table, count->op.wanted, budget) : PX_FITS;
}

px_status px_chunk_answer(px_chunk *chunk, px_recycler *packets, px_error *err) {
  const px_header *asked = &chunk->request->header;
  px_packet *reply = chunk->reply = px_packet_new(packets, &chunk->request->route);
  if (!reply) return PX_OUT_OF_MEMORY(err);
  reply->header = (px_header){.type = PX_MSG_REPLY,
                              .seq = asked->seq,
                              .chunk = asked->chunk,
                              .last = asked->last,
                              .n_ops = asked->n_ops};
  px_packet_free(&chunk->request);
  for (uint32_t i = 0; i < chunk->n_operations; i++) {
    px_operation *it = &chunk->operations[i];
    reply->header.ops[i] = it->op;
    if (it->op.op == PX_OP_COUNT) answer_count(it, chunk->budget, &reply->header.ops[i]);
    if (it->op.op == PX_OP_PUSH || it->op.op == PX_OP_COUNT)
      reply->header.ops[i].held = px_sharded_table_rows(it->table);
    if (it->leader) px_packet_add_shared(reply, it->leader->reply, it->leader_frame);
    PX_TRY(move_into(reply, &it->keys_out, it->op.rows * sizeof(uint64_t), err));
    PX_TRY(move_into(reply, &it->values_out, it->op.rows * it->row_bytes, err));
  }
  return PX_OK;
}

void px_chunk_free(px_chunk *chunk) {
  for (uint32_t i = 0; i < chunk->n_operations; i++) {
    px_recycler_give(chunk->operations[i].keys_out);
    px_recycler_give(chunk->operations[i].values_out);
  }
  px_packet_free(&chunk->request);
  px_packet_free(&chunk->reply);
  px_budget_give(chunk->budget, PX_FOR_MESSAGES, chunk->charged_bytes);
  px_recycler_give(chunk);
}
