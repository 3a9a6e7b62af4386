/* The messages between clients and servers: a msgpack header, then raw little-endian frames.
 * docs/protocol.md describes them. */
#pragma once

#include "comm/wire/table_spec.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames and files are little-endian");

enum {
  PX_WIRE_VERSION = 6,
  PX_BF16_WIRE_VERSION = 6,
  PX_LAZY_L2_WIRE_VERSION = 5,
  PX_MARKS_WIRE_VERSION = 4,   /* the oldest that has marks and `overflowed` */
  PX_LIBRARY_WIRE_VERSION = 3, /* the oldest that has all that the library needs */
  PX_TRAINER_WIRE_VERSION = 2, /* the oldest that has all that the programs use */
  PX_OLDEST_WIRE_VERSION = 1,  /* that a server still speaks */
  PX_MAX_HEADER_BYTES = 4096,
  PX_MAX_PAYLOAD_BYTES = 4 << 20, /* all frames of one message; larger ones are much slower */
  PX_MAX_OPS = 16,
  PX_MAX_FRAMES = 2 * PX_MAX_OPS,
  PX_MAX_CHUNKS = 4096, /* in one request to one server */
  PX_CREDITS = 32,      /* requests that a client may have unacknowledged */
  PX_MAX_WORKERS = 1 << 16,
  PX_TABLE_NAME_BYTES = 128
};

typedef enum {
  PX_MSG_NONE,
  PX_MSG_HELLO,
  PX_MSG_OPEN,
  PX_MSG_REQUEST,
  PX_MSG_STEP,
  PX_MSG_STATUS,
  PX_MSG_PING,
  PX_MSG_BYE,
  PX_MSG_REPLY,
  PX_MSG_PONG,
  PX_MSG_ERROR
} px_message_type;

typedef enum {
  PX_OP_NONE,
  PX_OP_PULL,
  PX_OP_PUSH,
  PX_OP_SET,
  PX_OP_SCAN,
  PX_OP_COUNT,
  PX_OP_CLEAR,
  PX_OP_DROP,
  PX_OP_MARK
} px_op_kind;

typedef enum { PX_FITS, PX_FITS_PERHAPS, PX_FITS_NOT } px_fit;

/* Where a server takes TLS, and what lets one connection in there. Both texts are Z85. */
typedef struct {
  uint32_t port;
  char token[41], secret[41];
} px_tls_offer;

/* A table's mark from the start of a load to its end. px_client_mark gives all others. */
enum { PX_LOADING_MARK = 1 };

typedef struct {
  uint32_t op; /* a px_op_kind */
  uint32_t table, rows;
  uint32_t tag;    /* the client's own; the reply repeats it */
  float rate;      /* push: the learning rate */
  bool bf16;       /* pull, push: the weights of an f32 table, or the gradients, travel as that */
  bool distinct;   /* push: no key is there twice */
  bool zeros;      /* pull: unknown keys read as zeros, not as new rows would */
  bool state;      /* set, scan: whole rows, with the optimizer's state */
  uint64_t cursor; /* scan: the lowest hash wanted; in the reply, where to go on */
  uint64_t until;  /* scan: the first hash that is not wanted; 0 for no end */
  uint64_t since;  /* scan: only rows written after this many of the table's steps; 0 for all */
  bool done;       /* scan reply: nothing is left */
  bool removed;    /* set, scan: the keys of rows that are to go, or have gone, with no values */
  bool forgotten;  /* such a scan's reply: it may lack some */
  uint64_t held;   /* push and count reply: the table's rows on this server */
  uint64_t steps;  /* clear, count reply: those that the table has had */
  uint64_t mark;   /* clear, mark, count reply: the table's */
  uint64_t generation; /* count reply: higher whenever the table has been created or cleared */
  uint64_t wanted; /* count: the rows, on all servers together, that might replace the table's */
  uint32_t fit;    /* count reply: a px_fit for those */
} px_wire_op;

/* The bytes of one row in a pull's reply, and in a push. Occurrences are always f32. */
static inline size_t px_pulled_row_bytes(const px_wire_op *op, uint32_t row_type, uint32_t width) {
  return op->bf16 && row_type == PX_ROW_F32 ? width * sizeof(uint16_t)
                                            : px_weight_words(row_type, width) * sizeof(float);
}

static inline size_t px_pushed_row_bytes(const px_wire_op *op, uint32_t width, bool counted) {
  return width * (op->bf16 ? sizeof(uint16_t) : sizeof(float)) + counted * sizeof(float);
}

typedef struct {
  uint32_t type; /* a px_message_type */
  uint64_t server, client;
  uint64_t seq; /* from 1; an error with 0 is about the whole session */
  uint64_t ack; /* every request below this has had its answer */
  uint32_t chunk;
  bool last;
  bool quiet; /* asks for a receipt in place of the reply, which is kept; marks that receipt */

  uint32_t version, oldest_version; /* hello */
  uint64_t job;
  uint32_t rank, workers, timeout_ms, credits, first_partition, end_partition;
  bool async;
  bool wants_tls, tls_failed;
  px_tls_offer offer; /* a reply to a hello that wants TLS, in place of a session */

  px_table_spec table;            /* open, and its reply */
  uint32_t handle;                /* open: see px_handle_of */
  char name[PX_TABLE_NAME_BYTES]; /* open: unless empty, the table outlives the job */
  uint64_t run;                   /* open: unless 0, earlier attempts of this run are ended */
  uint64_t mark;                  /* open: for a table that has none yet */
  bool created;                   /* its reply: there was no table of this name */

  uint64_t step; /* open: the steps that the table has had */
  double weight; /* this worker's share of the step's divisor */
  uint32_t n_ops;
  px_wire_op ops[PX_MAX_OPS];
  uint32_t busy_us; /* reply: how long its slowest shard worked */
  bool overflowed;  /* a step's reply: see px_error_overflow */

  uint32_t code; /* error, bye: a px_status */
  char text[512];
} px_header;

extern const px_field px_header_fields[];

/* Says that a step left some weights as they were. Returns PX_NUMERIC. */
px_status px_error_overflow(px_error *err);

/* The number by which a job's operations name a table. */
static inline uint32_t px_handle_of(uint32_t handle, const px_table_spec *spec) {
  return handle ? handle : spec->id;
}

typedef struct {
  uint32_t rank;
} px_awaited;

/* The frame that answers PX_MSG_STATUS. */
typedef struct {
  uint64_t job, steps, rows, bytes, evicted;
  uint32_t workers, connected, tables;
  double requests_per_second, median_ms, p99_ms; /* from a chunk's arrival to its reply */
  /* The workers that the oldest open step is waiting for, and the first of them. */
  uint64_t waited_ms;
  uint32_t n_late, n_awaited;
  px_awaited awaited[16];
} px_job_status;

typedef struct {
  char name[PX_TABLE_NAME_BYTES];
  uint32_t width;
  uint64_t steps, rows, bytes, evicted;
} px_table_status;

typedef struct {
  uint64_t uptime_ms, requests, refused;
  uint64_t bytes, max_bytes;
  uint32_t shards, n_jobs;
  px_job_status *jobs;
  uint32_t n_tables;
  px_table_status *tables; /* those with names */
} px_server_status;

void px_server_status_free(px_server_status *status);

extern const px_field px_server_status_fields[];
