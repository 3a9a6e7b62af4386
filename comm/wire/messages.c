/* The field tables of the wire's records. */
#include "comm/wire/messages.h"

#include <stdlib.h>

static const char *const type_names[] = {"",     "hello", "open",  "request", "step",  "status",
                                         "ping", "bye",   "reply", "pong",    "error", NULL};
static const char *const op_names[] = {"",      "pull",  "push", "set",  "scan",
                                       "count", "clear", "drop", "mark", NULL};
static const char *const fit_names[] = {"", "perhaps", "no", NULL};

static const px_field op_fields[] = {
    PX_NAME_FIELD("op", px_wire_op, op, op_names),
    PX_FIELD("table", px_wire_op, table, U32),
    PX_FIELD("rows", px_wire_op, rows, U32),
    PX_FIELD("tag", px_wire_op, tag, U32),
    PX_FIELD("rate", px_wire_op, rate, F32),
    PX_FIELD("bf16", px_wire_op, bf16, BOOL),
    PX_FIELD("distinct", px_wire_op, distinct, BOOL),
    PX_FIELD("zeros", px_wire_op, zeros, BOOL),
    PX_FIELD("state", px_wire_op, state, BOOL),
    PX_FIELD("cursor", px_wire_op, cursor, U64),
    PX_FIELD("until", px_wire_op, until, U64),
    PX_FIELD("since", px_wire_op, since, U64),
    PX_FIELD("done", px_wire_op, done, BOOL),
    PX_FIELD("removed", px_wire_op, removed, BOOL),
    PX_FIELD("forgotten", px_wire_op, forgotten, BOOL),
    PX_FIELD("held", px_wire_op, held, U64),
    PX_FIELD("steps", px_wire_op, steps, U64),
    PX_FIELD("mark", px_wire_op, mark, U64),
    PX_FIELD("generation", px_wire_op, generation, U64),
    PX_FIELD("wanted", px_wire_op, wanted, U64),
    PX_NAME_FIELD("fit", px_wire_op, fit, fit_names),
    {0},
};

static const px_field offer_fields[] = {
    PX_FIELD("port", px_tls_offer, port, U32),
    PX_FIELD("token", px_tls_offer, token, TEXT),
    PX_FIELD("secret", px_tls_offer, secret, TEXT),
    {0},
};

const px_field px_header_fields[] = {
    PX_NAME_FIELD("type", px_header, type, type_names),
    PX_FIELD("server", px_header, server, U64),
    PX_FIELD("client", px_header, client, U64),
    PX_FIELD("seq", px_header, seq, U64),
    PX_FIELD("ack", px_header, ack, U64),
    PX_FIELD("chunk", px_header, chunk, U32),
    PX_FIELD("last", px_header, last, BOOL),
    PX_FIELD("quiet", px_header, quiet, BOOL),
    PX_FIELD("step", px_header, step, U64),
    PX_FIELD("weight", px_header, weight, F64),
    PX_ITEMS_FIELD("ops", px_header, ops, n_ops, ARRAY, op_fields),
    PX_FIELD("busy_us", px_header, busy_us, U32),
    PX_FIELD("overflowed", px_header, overflowed, BOOL),
    PX_FIELD("version", px_header, version, U32),
    PX_FIELD("oldest_version", px_header, oldest_version, U32),
    PX_FIELD("job", px_header, job, U64),
    PX_FIELD("rank", px_header, rank, U32),
    PX_FIELD("workers", px_header, workers, U32),
    PX_FIELD("timeout_ms", px_header, timeout_ms, U32),
    PX_FIELD("credits", px_header, credits, U32),
    PX_FIELD("first_partition", px_header, first_partition, U32),
    PX_FIELD("end_partition", px_header, end_partition, U32),
    PX_RECORD_FIELD("table", px_header, table, px_table_spec_fields),
    PX_FIELD("handle", px_header, handle, U32),
    PX_FIELD("name", px_header, name, TEXT),
    PX_FIELD("async", px_header, async, BOOL),
    PX_FIELD("wants_tls", px_header, wants_tls, BOOL),
    PX_FIELD("tls_failed", px_header, tls_failed, BOOL),
    PX_RECORD_FIELD("offer", px_header, offer, offer_fields),
    PX_FIELD("run", px_header, run, U64),
    PX_FIELD("mark", px_header, mark, U64),
    PX_FIELD("created", px_header, created, BOOL),
    PX_FIELD("code", px_header, code, U32),
    PX_FIELD("text", px_header, text, TEXT),
    {0},
};

px_status px_error_overflow(px_error *err) {
  return PX_FAIL(err, PX_NUMERIC,
                 "a step overflowed: the update of some weights, or of their optimizer's state, is "
                 "NaN or infinite, and was not applied\n  Lower the learning rate, or look for "
                 "extreme values in the data. An f16 weight ends at 65,504.");
}

static const px_field awaited_fields[] = {PX_FIELD("rank", px_awaited, rank, U32), {0}};

static const px_field job_fields[] = {
    PX_FIELD("job", px_job_status, job, U64),
    PX_FIELD("steps", px_job_status, steps, U64),
    PX_FIELD("rows", px_job_status, rows, U64),
    PX_FIELD("bytes", px_job_status, bytes, U64),
    PX_FIELD("evicted", px_job_status, evicted, U64),
    PX_FIELD("workers", px_job_status, workers, U32),
    PX_FIELD("connected", px_job_status, connected, U32),
    PX_FIELD("tables", px_job_status, tables, U32),
    PX_FIELD("requests_per_second", px_job_status, requests_per_second, F64),
    PX_FIELD("median_ms", px_job_status, median_ms, F64),
    PX_FIELD("p99_ms", px_job_status, p99_ms, F64),
    PX_FIELD("waited_ms", px_job_status, waited_ms, U64),
    PX_FIELD("n_late", px_job_status, n_late, U32),
    PX_ITEMS_FIELD("awaited", px_job_status, awaited, n_awaited, ARRAY, awaited_fields),
    {0},
};

static const px_field table_fields[] = {
    PX_FIELD("name", px_table_status, name, TEXT),
    PX_FIELD("width", px_table_status, width, U32),
    PX_FIELD("steps", px_table_status, steps, U64),
    PX_FIELD("rows", px_table_status, rows, U64),
    PX_FIELD("bytes", px_table_status, bytes, U64),
    PX_FIELD("evicted", px_table_status, evicted, U64),
    {0},
};

const px_field px_server_status_fields[] = {
    PX_FIELD("uptime_ms", px_server_status, uptime_ms, U64),
    PX_FIELD("requests", px_server_status, requests, U64),
    PX_FIELD("refused", px_server_status, refused, U64),
    PX_FIELD("bytes", px_server_status, bytes, U64),
    PX_FIELD("max_bytes", px_server_status, max_bytes, U64),
    PX_FIELD("shards", px_server_status, shards, U32),
    PX_ITEMS_FIELD("jobs", px_server_status, jobs, n_jobs, LIST, job_fields),
    PX_ITEMS_FIELD("tables", px_server_status, tables, n_tables, LIST, table_fields),
    {0},
};

void px_server_status_free(px_server_status *status) {
  free(status->jobs);
  free(status->tables);
}
