/* Credits, the step barrier, and the kept replies.
 *
 * A request has one chunk on the shards at a time, so a large one takes turns with the others. Each
 * client has slots of its own, so the oldest open step always finds room. */
#include "server/service/dispatch.h"

#include "actors/base/memory.h"

#include <inttypes.h>

/* One block of the recycler, with its chunks and then its updates behind it. */
static px_task *new_task(px_server *server, px_job *job, size_t n_chunks, size_t n_updates) {
  px_task *task = px_recycler_take(server->buffers, sizeof *task + n_chunks * sizeof(px_chunk *) +
                                                        n_updates * sizeof(px_update));
  if (task)
    *task = (px_task){.job = job,
                      .partitions = job->tables.partitions,
                      .updates = (void *)&task->chunks[n_chunks]};
  return task;
}

/* `task` is NULL when there was no memory for it. */
static void launch(px_server *server, px_job *job, px_task *task) {
  px_error err;
  px_status status = task ? PX_OK : PX_OUT_OF_MEMORY(&err);
  for (size_t i = 0; status == PX_OK && i < task->n_chunks; i++)
    status = px_chunk_reserve(task->chunks[i], server->buffers, &err);
  if (status != PX_OK) {
    px_recycler_give(task);
    px_job_fail(server, job, &err);
    return;
  }
  job->n_tasks++;
  atomic_store_explicit(&task->n_working, server->catalog.n_shards, memory_order_relaxed);
  /* Each thread goes on with the shard of its own number, whose rows are likely in its cache. */
  for (uint32_t n = 1; n <= server->catalog.n_shards; n++) {
    const uint32_t i = (px_pool_thread_index() + n) % server->catalog.n_shards;
    task->copies[i].task = task;
    px_mux_post(server->mux, server->shards[i], &task->copies[i].message);
  }
}

static void launch_next_chunk(px_server *server, px_job *job, px_pending *request) {
  px_task *task = new_task(server, job, 1, 0);
  if (task) task->chunks[task->n_chunks++] = request->unanswered;
  if (task) px_catalog_note_chunk(&server->catalog, request->unanswered);
  launch(server, job, task);
}

/* One update for each table that anyone pushes to, at the rate that the lowest rank gave. */
static void plan_updates(px_task *task, double divisor) {
  bool planned[PX_MAX_TABLES] = {false};
  for (size_t c = 0; c < task->n_chunks; c++)
    for (uint32_t o = 0; o < task->chunks[c]->n_operations; o++) {
      const px_operation *push = &task->chunks[c]->operations[o];
      if (push->op.op != PX_OP_PUSH || planned[push->op.table]) continue;
      planned[push->op.table] = true;
      if (push->table->counter) push->table->counter->n_steps = push->table->n_steps + 1;
      task->updates[task->n_updates++] =
          (px_update){push->table, px_update_rule_for(&push->table->spec, push->op.rate, divisor,
                                                      ++push->table->n_steps)};
    }
}

/* One task for this step of the ranks from `first` up to `end`. */
static px_task *gather_step(px_server *server, px_job *job, uint64_t number, uint32_t first,
                            uint32_t end) {
  const size_t slot = number % PX_CREDITS;
  size_t n_chunks = 0;
  for (uint32_t rank = first; rank < end; rank++)
    n_chunks += job->sessions[rank]->steps[slot]->n_chunks;
  px_task *task = new_task(server, job, n_chunks, PX_MAX_TABLES);
  if (!task) return NULL;
  double divisor = 0;
  for (uint32_t rank = first; rank < end; rank++) {
    const px_pending *step = job->sessions[rank]->steps[slot];
    divisor += step->weight;
    const px_chunk *leader = rank > first ? task->chunks[0] : NULL;
    for (px_chunk *chunk = step->first; chunk; chunk = chunk->next) {
      task->chunks[task->n_chunks++] = chunk;
      if (leader) px_chunk_follow(chunk, leader);
      if (leader) leader = leader->next;
    }
  }
  plan_updates(task, divisor);
  return task;
}

static void pass_barrier(px_server *server, px_job *job) {
  while (!job->over && job->n_arrived[job->next_step % PX_CREDITS] == job->n_workers) {
    launch(server, job, gather_step(server, job, job->next_step, 0, job->n_workers));
    job->n_arrived[job->next_step++ % PX_CREDITS] = 0;
  }
  px_job_check_barrier(server, job);
}

static void take_step(px_server *server, const px_session *session, uint64_t number) {
  px_job *job = session->job;
  if (job->async) {
    launch(server, job, gather_step(server, job, number, session->rank, session->rank + 1));
    job->next_step++;
  } else {
    job->n_arrived[number % PX_CREDITS]++;
    pass_barrier(server, job);
  }
}

static void send_kept_reply(px_server *server, const px_chunk *chunk, const px_route *route) {
  px_packet *copy = px_packet_share(px_io_packets(server->io), chunk->reply);
  if (copy) copy->route = *route;
  px_mux_reply(server->mux, &copy);
}

static px_status send_receipt(px_server *server, const px_chunk *chunk, px_error *err) {
  px_packet *receipt = px_packet_new(px_io_packets(server->io), &chunk->route);
  if (!receipt) return PX_OUT_OF_MEMORY(err);
  receipt->header = chunk->reply->header;
  receipt->header.n_ops = 0;
  receipt->header.quiet = true;
  px_mux_reply(server->mux, &receipt);
  return PX_OK;
}

/* The reply goes to where the repeat came from, now or when it is ready. */
static void repeat(px_server *server, const px_pending *request, px_packet **packet) {
  px_chunk *chunk = request->first;
  for (uint32_t i = 0; i < (*packet)->header.chunk; i++) chunk = chunk->next;
  if (chunk->reply)
    send_kept_reply(server, chunk, &(*packet)->route);
  else
    chunk->route = (*packet)->route;
  chunk->wants_reply = true;
  px_packet_free(packet);
}

static px_status check_turn(const px_session *session, const px_pending *request,
                            const px_header *header, px_error *err) {
  const bool is_step = header->type == PX_MSG_STEP;
  if (header->chunk != request->n_chunks || request->complete || header->chunk >= PX_MAX_CHUNKS ||
      (request->seq && request->is_step != is_step))
    return PX_FAIL(err, PX_PROTOCOL, "chunk %u of request %" PRIu64 " is out of order",
                   header->chunk, header->seq);
  if (is_step && !request->seq && header->step != session->next_step)
    return PX_FAIL(err, PX_PROTOCOL, "step %" PRIu64 " came where %" PRIu64 " was due",
                   header->step, session->next_step);
  if (header->weight < 0) return PX_FAIL(err, PX_PROTOCOL, "a step's weight must not be negative");
  return PX_OK;
}

/* Takes the packet, unless it fails and returns NULL. */
static px_chunk *admit(px_server *server, const px_job *job, px_packet **packet, px_error *err) {
  px_chunk *chunk = px_recycler_take(server->buffers, sizeof *chunk);
  px_status status =
      chunk ? px_chunk_parse(chunk, *packet, job->tables.by_handle, err) : PX_OUT_OF_MEMORY(err);
  if (status == PX_PROTOCOL) px_error_prefix(err, "malformed message: ");
  if (status == PX_OK) status = px_chunk_charge(chunk, &server->catalog.budget, err);
  if (status != PX_OK) {
    px_recycler_give(chunk);
    return NULL;
  }
  chunk->arrived_ns = px_now_ns();
  chunk->route = (*packet)->route;
  chunk->request = *packet;
  *packet = NULL;
  return chunk;
}

px_status px_dispatch_chunk(px_server *server, px_session *session, px_packet **packet,
                            px_error *err) {
  const px_header *header = &(*packet)->header;
  px_job *job = session->job;
  px_pending *request = &session->requests[header->seq % PX_CREDITS];
  if (header->seq && header->seq == request->seq && header->chunk < request->n_chunks) {
    repeat(server, request, packet);
    return PX_OK;
  }
  if (header->seq < session->ack)
    return PX_FAIL(err, PX_PROTOCOL, "request %" PRIu64 " was acknowledged already", header->seq);
  if (header->seq - session->ack >= PX_CREDITS || (request->seq && request->seq != header->seq))
    return PX_FAIL(err, PX_FULL, "request %" PRIu64 " is past the client's %d credits", header->seq,
                   PX_CREDITS);
  PX_TRY(check_turn(session, request, header, err));
  px_chunk *chunk = admit(server, job, packet, err);
  if (!chunk) return err->status;

  if (!request->seq) {
    *request = (px_pending){.seq = header->seq,
                            .is_step = header->type == PX_MSG_STEP,
                            .step = header->step,
                            .weight = header->weight};
    if (request->is_step) session->steps[session->next_step++ % PX_CREDITS] = request;
  }
  chunk->owner = request;
  chunk->rank = session->rank;
  *(request->last ? &request->last->next : &request->first) = chunk;
  request->last = chunk;
  request->n_chunks++;
  request->complete = header->last;
  const bool was_idle = !request->unanswered;
  if (was_idle) request->unanswered = chunk;
  if (!request->is_step && was_idle) launch_next_chunk(server, job, request);
  if (request->is_step && request->complete) take_step(server, session, request->step);
  return PX_OK;
}

void px_dispatch_finish(px_server *server, px_task *task) {
  px_job *job = task->job;
  job->n_tasks--;
  uint32_t busy_us = 0;
  for (uint32_t i = 0; i < server->catalog.n_shards; i++)
    busy_us = PX_MAX(busy_us, task->copies[i].busy_us);
  if (atomic_load(&task->failed)) px_job_fail(server, job, &task->failure);
  px_error err;
  const bool overflowed = atomic_load(&task->overflowed);
  if (overflowed && job->has_old_client) px_error_overflow(&err), px_job_fail(server, job, &err);
  for (size_t i = 0; i < task->n_chunks && !job->over; i++) {
    px_chunk *chunk = task->chunks[i];
    if (px_chunk_answer(chunk, px_io_packets(server->io), &err) != PX_OK ||
        (chunk->wants_receipt && send_receipt(server, chunk, &err) != PX_OK)) {
      px_job_fail(server, job, &err);
      break;
    }
    chunk->reply->header.busy_us = busy_us;
    chunk->reply->header.overflowed = overflowed;
    px_meter_add(&job->meter, px_now_ns() - chunk->arrived_ns);
    if (chunk->wants_reply) send_kept_reply(server, chunk, &chunk->route);
    chunk->owner->unanswered = chunk->next;
    if (chunk->next && !chunk->owner->is_step) launch_next_chunk(server, job, chunk->owner);
  }
  px_recycler_give(task);
}
