/* Builds requests and takes replies apart. Keys come sorted by server, so a server's share of a
 * transfer is one stretch of memory, and so is each chunk of it. */
#include "comm/client/operations.h"

#include "actors/base/memory.h"
#include "comm/client/state.h"
#include "comm/wire/partition.h"

#include <assert.h>

/* The chunk being filled for one server. */
typedef struct {
  const px_request_spec *spec;
  px_request *request;
  uint32_t server;
  px_packet *packet;
  size_t used_bytes; /* counts pulled rows too, which bounds the reply */
} chunker;

static px_status next_chunk(chunker *self, px_error *err) {
  if (self->packet) {
    self->packet->header.last = false;
    px_request_send(self->request, self->server, &self->packet);
  }
  PX_TRY(px_request_packet(self->request, self->server,
                           self->spec->is_step ? PX_MSG_STEP : PX_MSG_REQUEST, &self->packet, err));
  self->packet->header.weight = self->spec->weight;
  self->used_bytes = 0;
  return PX_OK;
}

static px_status add_frame(const chunker *self, const void *bytes, size_t size, px_error *err) {
  if (self->spec->lend && size)
    return px_request_lend(self->request, self->packet, bytes, size, err);
  return px_packet_add_copy(self->packet, bytes, size, err);
}

static px_status add_rows(chunker *self, const px_transfer *transfer, uint32_t tag, size_t begin,
                          size_t end, px_error *err) {
  const size_t value_bytes =
                   transfer->op.op == PX_OP_PUSH
                       ? px_pushed_row_bytes(&transfer->op, transfer->width, transfer->counted)
                       : transfer->width * sizeof(float),
               row_bytes = sizeof(uint64_t) + value_bytes;
  do {
    if (!self->packet || self->packet->header.n_ops == PX_MAX_OPS ||
        self->used_bytes + row_bytes > PX_MAX_PAYLOAD_BYTES)
      PX_TRY(next_chunk(self, err));
    const size_t n_rows =
        PX_MIN(end - begin, (PX_MAX_PAYLOAD_BYTES - self->used_bytes) / row_bytes);
    px_wire_op *op = &self->packet->header.ops[self->packet->header.n_ops++];
    *op = transfer->op;
    op->rows = (uint32_t)n_rows;
    op->tag = tag;
    PX_TRY(add_frame(self, n_rows ? transfer->keys + begin : NULL, n_rows * sizeof(uint64_t), err));
    if (op->op != PX_OP_PULL)
      PX_TRY(add_frame(self, n_rows ? (const char *)transfer->values + begin * value_bytes : NULL,
                       n_rows * value_bytes, err));
    self->used_bytes += n_rows * row_bytes;
    begin += n_rows;
  } while (begin < end);
  return PX_OK;
}

/* The first row whose partition is not below this one. */
static size_t find_partition(const px_transfer *transfer, uint32_t partition) {
  size_t low = 0, high = transfer->n_rows;
  while (low < high) {
    const size_t middle = low + (high - low) / 2;
    if (px_partition_of(transfer->keys[middle]) < partition)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static px_status send_share(chunker *self, uint32_t n_servers, px_error *err) {
  const px_request_spec *spec = self->spec;
  if (spec->is_step) PX_TRY(next_chunk(self, err));
  uint32_t n_pulls = 0;
  for (const px_transfer *transfer = spec->transfers;
       transfer < spec->transfers + spec->n_transfers; transfer++) {
    const size_t begin = find_partition(transfer, px_first_partition(self->server, n_servers));
    const size_t end = find_partition(transfer, px_first_partition(self->server + 1, n_servers));
    /* An empty push goes out too: every server must count the table's steps alike. */
    if (begin < end || transfer->op.op == PX_OP_PUSH)
      PX_TRY(add_rows(self, transfer, n_pulls, begin, end, err));
    n_pulls += transfer->op.op == PX_OP_PULL;
  }
  if (self->packet) px_request_send(self->request, self->server, &self->packet);
  return PX_OK;
}

static px_status send_shares(px_request *request, const px_request_spec *spec, px_error *err) {
  const uint32_t n_servers = px_client_servers(request->client);
  for (uint32_t server = 0; server < n_servers; server++) {
    chunker share = {.spec = spec, .request = request, .server = server};
    const px_status status = send_share(&share, n_servers, err);
    px_packet_free(&share.packet);
    PX_TRY(status);
  }
  return PX_OK;
}

px_status px_request_start(px_client *client, const px_request_spec *spec, px_request **out,
                           px_error *err) {
  PX_TRY(px_request_new(client, spec->target, out, err));
  return send_shares(*out, spec, err);
}

static px_status wrong_reply(px_error *err) {
  return PX_FAIL(err, PX_PROTOCOL, "a server's reply does not fit the request");
}

/* Copies what one reply holds for the pull numbered `tag`. */
static px_status copy_pulled(px_packet *reply, const px_transfer *pull, uint32_t tag,
                             size_t *n_copied, px_error *err) {
  uint32_t frame = 0;
  for (const px_wire_op *op = reply->header.ops; op < reply->header.ops + reply->header.n_ops;
       op++) {
    if (op->op == PX_OP_PULL && op->tag == tag && op->rows) {
      const size_t row_bytes = px_pulled_row_bytes(&pull->op, pull->row_type, pull->width);
      if (op->rows > pull->n_rows - *n_copied ||
          px_frame_size(reply, frame) != op->rows * row_bytes)
        return wrong_reply(err);
      const char *from = px_frame_bytes(reply, frame);
      float *to = pull->pulled + *n_copied * pull->width;
      if (pull->row_type == PX_ROW_F32)
        px_weights_unpack(pull->op.bf16 ? PX_ROW_BF16 : PX_ROW_F32, from,
                          (size_t)op->rows * pull->width, to);
      else
        for (size_t i = 0; i < op->rows; i++)
          px_weights_unpack(pull->row_type, from + i * row_bytes, pull->width,
                            to + i * pull->width);
      *n_copied += op->rows;
    }
    frame += op->op == PX_OP_PULL;
  }
  return PX_OK;
}

static px_status finish_pull(px_request *request, const px_transfer *pull, uint32_t tag,
                             px_error *err) {
  size_t n_copied = 0;
  for (uint32_t server = 0; server < px_client_servers(request->client); server++)
    for (px_packet *reply = NULL; (reply = px_request_reply(request, server, reply));)
      PX_TRY(copy_pulled(reply, pull, tag, &n_copied, err));
  return n_copied == pull->n_rows ? PX_OK : wrong_reply(err);
}

static px_status conclude(px_request **request, px_status status, px_error *err) {
  if (status == PX_OK && (*request)->overflowed) status = px_error_overflow(err);
  px_request_free(request);
  return status;
}

px_status px_request_finish(px_request **request, const px_transfer *transfers,
                            uint32_t n_transfers, px_error *err) {
  px_status status = PX_OK;
  for (uint32_t i = 0, tag = 0; i < n_transfers && status == PX_OK; i++)
    if (transfers[i].op.op == PX_OP_PULL) status = finish_pull(*request, &transfers[i], tag++, err);
  return conclude(request, status, err);
}

uint64_t px_request_held(px_request *request, uint32_t table) {
  uint64_t sum = 0;
  for (uint32_t server = 0; server < px_client_servers(request->client); server++) {
    uint64_t held = 0;
    for (px_packet *reply = NULL; (reply = px_request_reply(request, server, reply));)
      for (const px_wire_op *op = reply->header.ops; op < reply->header.ops + reply->header.n_ops;
           op++)
        if (op->op == PX_OP_PUSH && op->table == table) held = op->held;
    sum += held;
  }
  return sum;
}

px_status px_request_await(px_request **request, const px_transfer *pull, px_error *err) {
  size_t n_copied = 0;
  for (uint32_t server = 0; server < px_client_servers((*request)->client);) {
    px_packet *reply = NULL;
    PX_TRY(px_request_take_reply(*request, server, &reply, err));
    const px_status status = reply ? copy_pulled(reply, pull, 0, &n_copied, err) : PX_OK;
    server += !reply;
    px_packet_free(&reply);
    PX_TRY(status);
  }
  PX_TRY(px_request_wait(*request, err));
  return conclude(request, n_copied == pull->n_rows ? PX_OK : wrong_reply(err), err);
}

px_status px_request_run(px_client *client, const px_request_spec *spec, px_error *err) {
  assert(!spec->lend); /* after a failure, lent bytes would outlive the call */
  px_request *request = NULL;
  PX_TRY(px_request_new_waiting(client, spec->target, &request, err));
  PX_TRY(send_shares(request, spec, err));
  PX_TRY(px_request_wait(request, err));
  return px_request_finish(&request, spec->transfers, spec->n_transfers, err);
}

/* Sends a message that has no frames to one server, or to all, and waits for the answers. */
static px_status ask(px_client *client, uint32_t whom, px_replica_target target, px_header header,
                     px_request **request, px_error *err) {
  PX_TRY(px_request_new_waiting(client, target, request, err));
  for (uint32_t server = 0; server < px_client_servers(client); server++) {
    if (whom != server && whom != PX_EVERY_SERVER) continue;
    px_packet *packet = NULL;
    PX_TRY(px_request_packet(*request, server, header.type, &packet, err));
    header.seq = packet->header.seq;
    header.last = true;
    packet->header = header;
    px_request_send(*request, server, &packet);
  }
  return px_request_wait(*request, err);
}

static px_header header_of(const px_wire_op *op) {
  return (px_header){.type = PX_MSG_REQUEST, .n_ops = 1, .ops = {*op}};
}

/* What the servers said to an open. */
static px_status read_opened(px_request *request, const px_header *open, px_table_spec *found,
                             px_error *err) {
  const char *refusal = NULL, *refuser = NULL;
  bool any_has_it = false, differ = false;
  for (uint32_t server = 0; server < px_client_servers(request->client); server++) {
    const px_packet *reply = px_request_reply(request, server, NULL);
    if (reply && reply->header.type == PX_MSG_ERROR) {
      if (!refusal)
        refusal = reply->header.text, refuser = px_client_endpoint(request->client, server);
    } else if (reply) {
      differ |= any_has_it && *open->name && px_table_spec_difference(found, &reply->header.table);
      any_has_it = true;
      *found = reply->header.table;
    }
  }
  if (refusal && any_has_it && !open->table.width)
    return PX_FAIL(err, PX_INVALID,
                   "server %s: %.*s\n  Other servers have their rows of it, so this one may have "
                   "restarted. Open the table with its dim of %u and its options, and load its "
                   "backup.",
                   refuser, (int)strcspn(refusal, "\n"), refusal, found->width);
  if (refusal) return PX_FAIL(err, PX_INVALID, "%s", refusal);
  if (!differ) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "the servers hold different tables named \"%s\"", open->name);
}

px_status px_open_table(px_client *client, const px_opening *opening, px_table_spec *found,
                        px_error *err) {
  px_header open = {.type = PX_MSG_OPEN,
                    .table = opening->spec,
                    .handle = opening->handle,
                    .step = opening->n_steps,
                    .run = opening->run,
                    .mark = opening->name ? px_client_mark(client) : 0};
  if (opening->name) px_text_copy(open.name, sizeof open.name, px_span_of(opening->name));
  px_request *request = NULL;
  PX_TRY(ask(client, PX_EVERY_SERVER, opening->target, open, &request, err));
  const px_status status = read_opened(request, &open, found, err);
  bool created[PX_PARTITIONS] = {false};
  for (uint32_t server = 0; status != PX_OK && server < px_client_servers(client); server++) {
    const px_packet *reply = px_request_reply(request, server, NULL);
    created[server] = reply && reply->header.created;
  }
  px_request_free(&request);
  /* Left with other settings than the rest, a server would keep the table from ever opening. */
  for (uint32_t server = 0; server < px_client_servers(client); server++) {
    px_wire_op drop = {.op = PX_OP_DROP, .table = px_handle_of(open.handle, &open.table)};
    if (created[server]) PX_TRY(px_ask(client, server, &drop, err));
  }
  return status;
}

px_status px_ask(px_client *client, uint32_t whom, px_wire_op *op, px_error *err) {
  px_request *request = NULL;
  PX_TRY(ask(client, whom, PX_TO_WHOLE_COPIES, header_of(op), &request, err));
  *op = *px_request_reply(request, whom == PX_EVERY_SERVER ? 0 : whom, NULL)->header.ops;
  for (uint32_t server = 1; whom == PX_EVERY_SERVER && server < px_client_servers(client);
       server++) {
    const px_wire_op *answer = px_request_reply(request, server, NULL)->header.ops;
    op->held += answer->held;
    op->generation += answer->generation;
    op->steps = PX_MAX(op->steps, answer->steps);
    op->fit = PX_MAX(op->fit, answer->fit);
  }
  px_request_free(&request);
  return PX_OK;
}

px_status px_open_tables(px_client *client, const px_opening *tables, uint32_t count,
                         px_error *err) {
  px_table_spec found = {0};
  while (count) PX_TRY(px_open_table(client, &tables[--count], &found, err));
  return PX_OK;
}

static px_status visit_page(px_packet *reply, const px_wire_op *asked, size_t value_bytes,
                            px_scan_page *visit, void *context, px_error *err) {
  const px_wire_op *page = reply->header.ops;
  if (page->rows > asked->rows || px_frame_size(reply, 0) != page->rows * sizeof(uint64_t) ||
      px_frame_size(reply, 1) != page->rows * value_bytes ||
      (!page->done && page->cursor <= asked->cursor))
    return wrong_reply(err);
  return visit(context, page->rows, px_frame_bytes(reply, 0), px_frame_bytes(reply, 1), err);
}

px_status px_scan_next(px_client *client, px_wire_op *scan, size_t value_bytes, px_scan_page *visit,
                       void *context, px_error *err) {
  const uint32_t n_servers = px_client_servers(client),
                 server = px_server_of_hash(scan->cursor, n_servers);
  px_wire_op op = *scan;
  op.rows = (uint32_t)PX_MIN(op.rows, PX_MAX_PAYLOAD_BYTES / (sizeof(uint64_t) + value_bytes));
  /* An end of 0 lies past the highest hash. */
  op.until =
      PX_MIN(op.until - 1, px_partition_start(px_first_partition(server + 1, n_servers)) - 1) + 1;
  op.forgotten = false;
  px_request *request = NULL;
  PX_TRY(ask(client, server, PX_TO_WHOLE_COPIES, header_of(&op), &request, err));
  px_packet *reply = px_request_reply(request, server, NULL);
  const px_status status = visit_page(reply, &op, value_bytes, visit, context, err);
  scan->cursor = reply->header.ops->done ? op.until : reply->header.ops->cursor;
  scan->done = scan->cursor == scan->until;
  scan->forgotten |= reply->header.ops->forgotten;
  px_request_free(&request);
  return status;
}

px_status px_scan_table(px_client *client, px_scan scan, px_scan_page *visit, void *context,
                        px_error *err) {
  const size_t value_bytes = scan.forgotten ? 0 : px_table_spec_stride(scan.spec) * sizeof(float);
  px_wire_op op = {.op = PX_OP_SCAN,
                   .table = scan.spec->id,
                   .rows = UINT32_MAX,
                   .state = true,
                   .cursor = px_partition_start(scan.first_partition),
                   .until = px_partition_start(scan.end_partition),
                   .since = scan.since,
                   .done = scan.first_partition >= scan.end_partition,
                   .removed = scan.forgotten != NULL};
  while (!op.done) PX_TRY(px_scan_next(client, &op, value_bytes, visit, context, err));
  if (scan.forgotten) *scan.forgotten |= op.forgotten;
  return PX_OK;
}

px_status px_ask_status(px_client *client, px_server_status *out, px_error *err) {
  px_request *request = NULL;
  PX_TRY(ask(client, 0, PX_TO_WHOLE_COPIES, (px_header){.type = PX_MSG_STATUS}, &request, err));
  px_packet *reply = px_request_reply(request, 0, NULL);
  const px_status status =
      reply->n_frames != 1 ? wrong_reply(err)
                           : px_codec_read_once(px_server_status_fields, px_frame_bytes(reply, 0),
                                                px_frame_size(reply, 0), out, err);
  px_request_free(&request);
  return status;
}
