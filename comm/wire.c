/* The field tables of the wire's records. */
#include "comm/wire.h"

#include <stdlib.h>

static const char *const type_names[] = {"",     "hello", "open",  "request", "step",  "status",
                                         "ping", "bye",   "reply", "pong",    "error", NULL};
static const char *const op_names[] = {"",      "pull",  "push", "set",  "scan",
                                       "count", "clear", "drop", "mark", NULL};
static const char *const fit_names[] = {"", "perhaps", "no", NULL};

static const px_field op_fields[] = {
    PX_NAME_FIELD(px_wire_op, op, op_names),
    PX_FIELD(px_wire_op, table, U32),
    PX_FIELD(px_wire_op, rows, U32),
    PX_FIELD(px_wire_op, tag, U32),
    PX_FIELD(px_wire_op, rate, F32),
    PX_FIELD(px_wire_op, zeros, BOOL),
    PX_FIELD(px_wire_op, state, BOOL),
    PX_FIELD(px_wire_op, cursor, U64),
    PX_FIELD(px_wire_op, until, U64),
    PX_FIELD(px_wire_op, since, U64),
    PX_FIELD(px_wire_op, done, BOOL),
    PX_FIELD(px_wire_op, removed, BOOL),
    PX_FIELD(px_wire_op, forgotten, BOOL),
    PX_FIELD(px_wire_op, held, U64),
    PX_FIELD(px_wire_op, steps, U64),
    PX_FIELD(px_wire_op, mark, U64),
    PX_FIELD(px_wire_op, wanted, U64),
    PX_NAME_FIELD(px_wire_op, fit, fit_names),
    {0},
};

const px_field px_header_fields[] = {
    PX_NAME_FIELD(px_header, type, type_names),
    PX_FIELD(px_header, server, U64),
    PX_FIELD(px_header, client, U64),
    PX_FIELD(px_header, seq, U64),
    PX_FIELD(px_header, ack, U64),
    PX_FIELD(px_header, chunk, U32),
    PX_FIELD(px_header, last, BOOL),
    PX_FIELD(px_header, quiet, BOOL),
    PX_FIELD(px_header, step, U64),
    PX_FIELD(px_header, weight, F64),
    PX_ITEMS_FIELD(px_header, ops, ARRAY, op_fields),
    PX_FIELD(px_header, busy_us, U32),
    PX_FIELD(px_header, overflowed, BOOL),
    PX_FIELD(px_header, version, U32),
    PX_FIELD(px_header, oldest_version, U32),
    PX_FIELD(px_header, job, U64),
    PX_FIELD(px_header, rank, U32),
    PX_FIELD(px_header, workers, U32),
    PX_FIELD(px_header, timeout_ms, U32),
    PX_FIELD(px_header, credits, U32),
    PX_FIELD(px_header, first_partition, U32),
    PX_FIELD(px_header, end_partition, U32),
    PX_RECORD_FIELD(px_header, table, px_table_spec_fields),
    PX_FIELD(px_header, handle, U32),
    PX_FIELD(px_header, name, TEXT),
    PX_FIELD(px_header, async, BOOL),
    PX_FIELD(px_header, run, U64),
    PX_FIELD(px_header, mark, U64),
    PX_FIELD(px_header, created, BOOL),
    PX_FIELD(px_header, code, U32),
    PX_FIELD(px_header, text, TEXT),
    {0},
};

px_status px_error_overflow(px_error *err) {
  return PX_FAIL(err, PX_NUMERIC,
                 "a step overflowed: the update of some weights, or of their optimizer's state, is "
                 "NaN or infinite, and was not applied\n  Lower the learning rate, or look for "
                 "extreme values in the data. An f16 weight ends at 65,504.");
}

static const px_field awaited_fields[] = {PX_FIELD(px_awaited, rank, U32), {0}};

static const px_field job_fields[] = {
    PX_FIELD(px_job_report, job, U64),
    PX_FIELD(px_job_report, steps, U64),
    PX_FIELD(px_job_report, rows, U64),
    PX_FIELD(px_job_report, bytes, U64),
    PX_FIELD(px_job_report, workers, U32),
    PX_FIELD(px_job_report, connected, U32),
    PX_FIELD(px_job_report, tables, U32),
    PX_FIELD(px_job_report, requests_per_second, F64),
    PX_FIELD(px_job_report, median_ms, F64),
    PX_FIELD(px_job_report, p99_ms, F64),
    PX_FIELD(px_job_report, waited_ms, U64),
    PX_FIELD(px_job_report, n_late, U32),
    PX_ITEMS_FIELD(px_job_report, awaited, ARRAY, awaited_fields),
    {0},
};

static const px_field table_fields[] = {
    PX_FIELD(px_table_report, name, TEXT), PX_FIELD(px_table_report, width, U32),
    PX_FIELD(px_table_report, steps, U64), PX_FIELD(px_table_report, rows, U64),
    PX_FIELD(px_table_report, bytes, U64), {0},
};

const px_field px_server_report_fields[] = {
    PX_FIELD(px_server_report, uptime_ms, U64),
    PX_FIELD(px_server_report, requests, U64),
    PX_FIELD(px_server_report, refused, U64),
    PX_FIELD(px_server_report, bytes, U64),
    PX_FIELD(px_server_report, max_bytes, U64),
    PX_FIELD(px_server_report, shards, U32),
    PX_ITEMS_FIELD(px_server_report, jobs, LIST, job_fields),
    PX_ITEMS_FIELD(px_server_report, tables, LIST, table_fields),
    {0},
};

void px_server_report_free(px_server_report *report) {
  free(report->jobs);
  free(report->tables);
}
