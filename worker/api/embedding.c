/* A table's public functions, but for saving and loading. */
#include "worker/api/embedding.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "actors/base/tensor.h"

#include <math.h>

typedef struct {
  uint32_t optimizer;
  double init, l1, l2, beta1, beta2, epsilon, initial_accumulator;
  uint64_t seed, max_rows, ttl;
  bool allow_incomplete;
} settings;

#define AT(member) offsetof(settings, member)

static const px_option options_table[] = {
    {"optimizer", PX_OPTION_CHOICE, AT(optimizer), 1, .fallback = "adagrad",
     .choices = px_optimizer_names},
    {"init", PX_OPTION_REAL, AT(init), 1, .fallback = "0.01", .max = 1e6},
    {"seed", PX_OPTION_COUNT, AT(seed), 1, .max = 0x1p64},
    {"l1", PX_OPTION_REAL, AT(l1), 1, .max = 1e6},
    {"l2", PX_OPTION_REAL, AT(l2), 1, .max = 1e6},
    {"beta1", PX_OPTION_REAL, AT(beta1), 1, .fallback = "0.9", .max = 1},
    {"beta2", PX_OPTION_REAL, AT(beta2), 1, .fallback = "0.999", .max = 1},
    {"epsilon", PX_OPTION_REAL, AT(epsilon), 1, .max = 1e6},
    {"initial-accumulator", PX_OPTION_REAL, AT(initial_accumulator), 1, .max = 1e6},
    {"max-rows", PX_OPTION_COUNT, AT(max_rows), 1, .min = 1024, .max = 1e15},
    {"ttl", PX_OPTION_COUNT, AT(ttl), 1, .min = 1, .max = UINT32_MAX},
    {"allow-incomplete", PX_OPTION_SWITCH, AT(allow_incomplete), 1, .fallback = "false"},
};

/* The defaults are PyTorch's, where it has the optimizer. */
static px_status describe(px_options *options, const char *words, uint32_t dim, uint64_t seed,
                          px_table_spec *spec, px_error *err) {
  settings *given = options->values;
  PX_TRY(px_options_read_words(options, words, err));
  const bool adagrad = given->optimizer == PX_ADAGRAD;
  if (px_options_settle(options, &given->seed)) given->seed = seed;
  if (px_options_settle(options, &given->epsilon)) given->epsilon = adagrad ? 1e-10 : 1e-8;
  if (px_options_settle(options, &given->initial_accumulator))
    given->initial_accumulator = given->optimizer == PX_FTRL ? 1e-5 : 0;
  *spec = (px_table_spec){.width = dim,
                          .random_width = given->init > 0 ? dim : 0,
                          .random_limit = (float)given->init,
                          .seed = given->seed,
                          .optimizer = given->optimizer,
                          .l1 = (float)given->l1,
                          .l2 = (float)given->l2,
                          .beta1 = (float)given->beta1,
                          .beta2 = (float)given->beta2,
                          .epsilon = (float)given->epsilon,
                          .initial_accumulator = (float)given->initial_accumulator,
                          .root_epsilon = adagrad ? (float)given->epsilon : 0,
                          .max_rows = given->max_rows,
                          .ttl = given->ttl};
  return px_table_spec_check(spec, err);
}

static px_status check_request(const char *name, uint32_t dim, const char *words, px_error *err) {
  if (name && (!*name || strlen(name) >= PX_TABLE_NAME_BYTES))
    return PX_FAIL(err, PX_INVALID, "a table's name must have from 1 to %d bytes",
                   PX_TABLE_NAME_BYTES - 1);
  if (dim > PX_MAX_ROW_WIDTH || (!dim && !name))
    return PX_FAIL(err, PX_INVALID, "dim must be from 1 to %d, not %u", PX_MAX_ROW_WIDTH, dim);
  if (!dim && words && *words)
    return PX_FAIL(err, PX_INVALID, "a table that is opened with no dim takes no options");
  return PX_OK;
}

/* The clients of a group agree on handles by opening in the same order. A handle stays taken if
 * some servers may have bound it, and in a group for good: a slower client may still use it. */
static px_status take_handle(px_connection *connection, uint32_t *handle, px_error *err) {
  for (*handle = 1; *handle < PX_MAX_TABLES; ++*handle) {
    if (connection->taken[*handle]) continue;
    connection->taken[*handle] = true;
    return PX_OK;
  }
  return PX_FAIL(err, PX_INVALID, "a connection can open %d tables\n  Make another connection.",
                 PX_MAX_TABLES - 1);
}

/* Asks each server for the table's mark. If one has the mark of today's servers and others an older
 * one, then that server has restarted and lost its rows. Servers before version 4 have no marks. */
static px_status ask_whether_whole(px_embedding *table, px_error *why_not, px_error *err) {
  px_client *client = table->client;
  const char *lost_at = "one of its servers";
  bool loading = false, older = false;
  for (uint32_t server = 0; server < px_client_servers(client); server++) {
    px_wire_op count = {.op = PX_OP_COUNT, .table = table->handle};
    PX_TRY(px_ask(client, server, &count, err));
    if (!count.mark || count.mark == px_client_mark(client))
      lost_at = px_client_endpoint(client, server);
    else
      *(count.mark == PX_LOADING_MARK ? &loading : &older) = true;
  }
  table->whole = !loading && !older;
  px_error_set(why_not, PX_IO, "the table \"%s\" is incomplete: ", table->name);
  if (loading)
    px_error_append(why_not, "a load has failed half way, or is still going on");
  else
    px_error_append(why_not, "%s has restarted or been replaced, and lost its rows", lost_at);
  px_error_append(why_not,
                  "\n  Load its backup, or drop it. To use the rows that are left, open it "
                  "with allow_incomplete=true.");
  return PX_OK;
}

px_status px_embedding_check_whole(px_embedding *table, px_error *err) {
  if (table && (table->whole || table->allows_incomplete)) return PX_OK;
  px_error why_not;
  PX_TRY(px_embedding_settle(table, err));
  PX_TRY(ask_whether_whole(table, &why_not, err));
  return table->whole ? PX_OK : (*err = why_not).status;
}

static px_status open_table(px_connection *connection, px_opening *opening, px_embedding **out,
                            px_error *err) {
  px_client *client = connection->process.client;
  px_table_spec found = {0};
  PX_TRY(take_handle(connection, &opening->handle, err));
  if (px_open_table(client, opening, &found, err) != PX_OK) {
    connection->taken[opening->handle] = px_client_servers(client) > 1;
    return err->status;
  }
  PX_TRY(px_table_spec_check(&found, err));
  if (found.id || found.row_type != PX_ROW_F32)
    return PX_FAIL(err, PX_INVALID,
                   "another kind of client made the table with an id or a row_type, which the "
                   "library does not support");
  px_embedding table = {connection, client, found, opening->handle, .whole = true};
  if (opening->name) {
    px_text_copy(table.name, sizeof table.name, px_span_of(opening->name));
    /* An incomplete table opens, since that is the way to load its backup. */
    PX_TRY(ask_whether_whole(&table, &(px_error){0}, err));
  }
  PX_ALLOC(*out, 1, err);
  **out = table;
  connection->tables[opening->handle] = *out;
  connection->n_unnamed += !opening->name;
  return PX_OK;
}

px_code px_embedding_open(px_connection *connection, const char *name, uint32_t dim,
                          const char *options, px_embedding **out) {
  settings given = {0};
  px_options parsed = px_options_for(options_table, PX_COUNT(options_table), 1, &given);
  px_opening opening = {.name = name};
  px_error err;
  *out = NULL;
  if (!connection) return px_publish(PX_FAIL(&err, PX_INVALID, "the connection is NULL"), &err);
  const uint64_t seed = name ? px_hash_bytes(name, strlen(name), 0) : connection->n_unnamed;
  px_status status = check_request(name, dim, options, &err);
  if (status == PX_OK && dim) status = describe(&parsed, options, dim, seed, &opening.spec, &err);
  px_options_free(&parsed);
  if (status == PX_OK) status = px_calls_settle(&connection->calls, &err);
  if (status == PX_OK) status = open_table(connection, &opening, out, &err);
  if (*out) (*out)->allows_incomplete = given.allow_incomplete;
  return px_publish(status, &err);
}

uint32_t px_embedding_dim(const px_embedding *table) { return table->spec.width; }

px_status px_embedding_settle(const px_embedding *table, px_error *err) {
  return table ? px_calls_settle(&table->connection->calls, err)
               : PX_FAIL(err, PX_INVALID, "the table is NULL: it was dropped, or never opened");
}

px_status px_embedding_ask(const px_embedding *table, px_wire_op *op, px_error *err) {
  PX_TRY(px_embedding_settle(table, err));
  op->table = table->handle;
  return px_ask(table->client, PX_EVERY_SERVER, op, err);
}

px_code px_embedding_drop(px_embedding **table) {
  px_embedding *self = *table;
  if (!self) return PX_DONE;
  px_error err;
  const px_status status = px_embedding_ask(self, &(px_wire_op){.op = PX_OP_DROP}, &err);
  if (status != PX_OK) return px_publish(status, &err);
  self->connection->taken[self->handle] = self->connection->in_group;
  *table = self->connection->tables[self->handle] = NULL;
  free(self);
  return PX_DONE;
}

px_code px_embedding_count(px_embedding *table, uint64_t *n_rows) {
  px_wire_op count = {.op = PX_OP_COUNT};
  px_error err;
  px_status status = px_embedding_check_whole(table, &err);
  if (status == PX_OK) status = px_embedding_ask(table, &count, &err);
  *n_rows = count.held;
  return px_publish(status, &err);
}

static px_status check_arguments(const px_embedding *table, const px_call_spec *asked,
                                 px_error *err) {
  const px_transfer *write = &asked->write, *pull = &asked->pull;
  if ((write->n_rows && !(write->keys && write->values)) ||
      (pull->n_rows && !(pull->keys && pull->pulled)))
    return PX_FAIL(err, PX_INVALID, "an array of keys, rows or gradients is NULL");
  if (!(write->op.rate >= 0 && asked->weight >= 0 && isfinite(write->op.rate + asked->weight)))
    return PX_FAIL(
        err, PX_INVALID,
        "the learning rate is %g and the weight %g; both must be finite and not negative",
        (double)write->op.rate, asked->weight);
  const size_t width = table->spec.width;
  if (px_floats_finite(write->values, write->n_rows * width)) return PX_OK;
  size_t row = 0;
  while (px_floats_finite((const float *)write->values + row * width, width)) row++;
  return PX_FAIL(err, PX_NUMERIC, "the %s of key %lld is NaN or infinite, so nothing was sent",
                 write->op.op == PX_OP_PUSH ? "gradient" : "row", (long long)write->keys[row]);
}

static px_code run_call(px_embedding *table, px_call_spec spec, px_call **out) {
  px_error err;
  if (out) *out = NULL;
  if (!table) return px_publish(px_embedding_settle(table, &err), &err);
  spec.write.op.table = spec.pull.op.table = table->handle;
  spec.write.width = spec.pull.width = table->spec.width;
  px_calls *calls = &table->connection->calls;
  px_status status = px_check_owner(calls->owner, &err);
  if (status == PX_OK) status = check_arguments(table, &spec, &err);
  if (status == PX_OK) status = px_embedding_check_whole(table, &err);
  return px_publish(status == PX_OK ? px_call_run(calls, &spec, out, &err) : status, &err);
}

static px_transfer pull_of(size_t n, const uint64_t *keys, float *rows, unsigned flags) {
  return (px_transfer){{PX_OP_PULL, .zeros = flags & PX_UNKNOWN_AS_ZEROS},
                       .n_rows = n,
                       .keys = keys,
                       .pulled = rows};
}

px_code px_embedding_pull(px_embedding *table, size_t n, const uint64_t *keys, float *rows,
                          unsigned flags, px_call **call) {
  return run_call(table, (px_call_spec){.pull = pull_of(n, keys, rows, flags)}, call);
}

px_code px_embedding_push(px_embedding *table, size_t n, const uint64_t *keys,
                          const float *gradients, float rate, double weight, px_call **call) {
  return px_embedding_push_pull(table, n, keys, gradients, rate, weight, 0, NULL, NULL, 0, call);
}

px_code px_embedding_push_pull(px_embedding *table, size_t n, const uint64_t *keys,
                               const float *gradients, float rate, double weight, size_t n_next,
                               const uint64_t *next_keys, float *rows, unsigned flags,
                               px_call **call) {
  const px_transfer push = {
      {PX_OP_PUSH, .rate = rate}, .n_rows = n, .keys = keys, .values = gradients};
  return run_call(
      table, (px_call_spec){push, pull_of(n_next, next_keys, rows, flags), .weight = weight}, call);
}

px_code px_embedding_set(px_embedding *table, size_t n, const uint64_t *keys, const float *rows,
                         px_call **call) {
  const px_transfer set = {{.op = PX_OP_SET}, .n_rows = n, .keys = keys, .values = rows};
  return run_call(table, (px_call_spec){.write = set}, call);
}

typedef struct {
  uint64_t *keys;
  float *rows;
  size_t row_bytes, n_rows;
} page;

static px_status copy_page(void *context, size_t n_rows, const void *keys, const void *rows,
                           px_error *err) {
  (void)err;
  page *to = context;
  memcpy(to->keys, keys, n_rows * sizeof *to->keys);
  memcpy(to->rows, rows, n_rows * to->row_bytes);
  to->n_rows = n_rows;
  return PX_OK;
}

px_code px_embedding_scan(px_embedding *table, uint64_t *cursor, size_t capacity, uint64_t *keys,
                          float *rows, size_t *n) {
  px_error err;
  *n = 0;
  px_status status = capacity && keys && rows
                         ? px_embedding_settle(table, &err)
                         : PX_FAIL(&err, PX_INVALID, "a scan needs room for at least one row");
  if (status == PX_OK) status = px_embedding_check_whole(table, &err);
  if (status != PX_OK) return px_publish(status, &err);
  page to = {keys, rows, table->spec.width * sizeof *rows, 0};
  px_wire_op scan = {PX_OP_SCAN, table->handle, (uint32_t)PX_MIN(capacity, UINT32_MAX),
                     .cursor = *cursor};
  status = px_scan_next(table->client, &scan, to.row_bytes, copy_page, &to, &err);
  if (status == PX_OK) *cursor = scan.cursor, *n = to.n_rows;
  return px_publish(status, &err);
}
