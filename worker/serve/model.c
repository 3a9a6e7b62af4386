/* Changes must not show while they are half applied, and requests must not wait for them. So each
 * table has a second one on the servers, its overlay (exchange.h):
 *
 * 1. The changed rows go into the overlays, which no lane reads yet.
 * 2. In a pause, the lanes get the new dense weights and begin to read the overlays: the switch.
 * 3. The same rows go into the tables, hidden by the overlays.
 * 4. In a second pause the lanes stop reading the overlays, which are then cleared.
 *
 * Time and memory thus go with the changes, and a pause takes one copy of the dense weights. */
#include "worker/serve/model.h"

#include "actors/base/memory.h"
#include "comm/wire/partition.h"
#include "worker/checkpoint/rows.h"

/* Rows are set a few at a time, since pulls wait behind them. */
enum { OVERLAY = PX_MAX_TABLES / 2, SET_WORDS = 16384 };

_Static_assert((int)PX_MAX_KEYED_TABLES < (int)OVERLAY, "each table has room for an overlay");

static px_client *client_of(const px_served_model *self) { return self->worker.process.client; }

static size_t item_bytes(const px_served_model *self) {
  return self->scorer.catalogue.n_items * self->scorer.items.dim * sizeof(float);
}

/* While the lanes are paused. */
static void take_prepared(px_served_model *self) {
  memcpy(self->params.dense.data, self->scorer.params.dense.data,
         px_shape_bytes(&self->params.dense.shape));
  if (self->item_vectors) memcpy(self->item_vectors, self->scorer.items.vectors, item_bytes(self));
  self->params.overlay = self->scorer.params.overlay;
}

static px_status open_lanes(px_served_model *self, uint32_t top, px_error *err) {
  px_scorer *scorer = &self->scorer;
  const px_manifest *manifest = &scorer->model.manifest;
  self->params.n_tables = scorer->params.n_tables;
  memcpy(self->params.tables, scorer->params.tables, sizeof self->params.tables);
  px_program_spec spec = {&manifest->schema, &manifest->model, .params = &self->params};
  if (scorer->catalogue.n_items) {
    PX_ALLOC(self->item_vectors, item_bytes(self) / sizeof(float), err);
    spec.search = (px_search_spec){&scorer->catalogue, self->item_vectors, .top = top};
  }
  PX_TRY(px_lanes_new(&self->worker, spec, &self->lanes, err));
  PX_TRY(px_params_refresh(&scorer->params, client_of(self), err));
  self->params.dense_version = scorer->params.dense_version; /* so neither is pulled again */
  take_prepared(self);
  self->version = scorer->model.history.newest;
  px_lanes_resume(self->lanes, self->version);
  return PX_OK;
}

static px_status open_overlays(px_served_model *self, px_error *err) {
  self->is_stuck = !px_worker_servers_speak(&self->worker, PX_LIBRARY_WIRE_VERSION);
  for (uint32_t i = PX_DENSE_TABLE + 1; i < self->params.n_tables; i++) {
    px_opening overlay = self->params.tables[i];
    overlay.spec.id += OVERLAY;
    PX_TRY(px_open_tables(client_of(self), &overlay, 1, err));
  }
  return PX_OK;
}

px_status px_served_model_open(const px_serving_spec *spec, const char *from,
                               const atomic_bool *cancelled, px_served_model **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_served_model *self = *out;
  px_scorer *scorer = &self->scorer;
  self->worker.cluster = spec->cluster;
  self->worker.launch = px_launch_alone();
  PX_TRY(px_scorer_open(scorer, &self->worker, from, &spec->reading, err));
  scorer->model.cancelled = cancelled;
  if (spec->items.count) {
    PX_TRY(px_scorer_read_items(scorer, &spec->items, err));
    PX_TRY(px_scorer_expect(scorer, PX_QUERY_SIDE, err));
  }
  PX_TRY(px_served_inputs_list(&self->inputs, &scorer->model.manifest.schema, err));
  PX_TRY(px_served_outputs_list(&self->outputs, scorer, spec->top, err));
  PX_TRY(px_scorer_load(scorer, err));
  self->params.tally = spec->keys;
  PX_TRY(open_lanes(self, spec->top, err));
  return open_overlays(self, err);
}

/* How many of the chain's checkpoints came after the model's version; all if that is not among
 * them. */
static size_t count_newer(const px_served_model *self, const px_chain *chain) {
  size_t count = 0;
  while (count < chain->count && chain->items[count].manifest.checksum != self->version.checksum)
    count++;
  return count;
}

bool px_served_model_can_apply(const px_served_model *self, const px_restore *checkpoint) {
  return !self->is_stuck && count_newer(self, &checkpoint->chain) < checkpoint->chain.count;
}

typedef struct {
  px_served_model *model;
  bool to_overlays;
  uint32_t words[SET_WORDS + PX_MAX_ROW_WIDTH];
} applier;

static px_status copy_dense(const px_params *to, const px_table_spec *saved, size_t n_rows,
                            const uint64_t *keys, const float *rows, px_error *err) {
  const uint64_t n_blocks = (uint64_t)px_rows(&to->dense);
  for (size_t i = 0; i < n_rows; i++) {
    const uint64_t block = n_blocks ? px_block_of_key(keys[i], n_blocks) : 0;
    if (!rows || block >= n_blocks)
      return PX_FAIL(err, PX_INVALID,
                     "a checkpoint of changes has other dense weights than its base");
    px_weights_unpack(saved->row_type, rows + i * px_table_spec_stride(saved), PX_DENSE_BLOCK,
                      (float *)to->dense.data + block * PX_DENSE_BLOCK);
  }
  return PX_OK;
}

/* Takes a row's weights, or zeros for NULL. In an overlay, a row with no bit set would count as
 * absent, so it starts with minus zero. */
static void copy_weights(const applier *self, const px_table_spec *saved, const float *row,
                         uint32_t *to) {
  const uint32_t n_words = px_weight_words(saved->row_type, saved->width);
  uint32_t bits = 0;
  for (uint32_t i = 0; i < n_words; i++) bits |= to[i] = row ? px_bits_of(row[i]) : 0;
  if (!bits && self->to_overlays) *to = saved->row_type == PX_ROW_F32 ? 0x80000000U : 0x8000U;
}

static px_status apply_page(void *context, const px_table_spec *saved, size_t n_rows,
                            const uint64_t *keys, const float *rows, px_error *err) {
  applier *self = context;
  const px_params *params = &self->model->scorer.params;
  if (saved->counts) return PX_OK;
  if (saved->id >= params->n_tables || saved->width != params->tables[saved->id].spec.width ||
      saved->row_type != params->tables[saved->id].spec.row_type)
    return PX_FAIL(err, PX_INVALID, "a checkpoint of changes has other tables than its base");
  if (saved->id == PX_DENSE_TABLE)
    return self->to_overlays ? copy_dense(params, saved, n_rows, keys, rows, err) : PX_OK;
  const bool removes = !rows && !self->to_overlays;
  const uint32_t n_words = removes ? 0 : px_weight_words(saved->row_type, saved->width);
  for (size_t first = 0, count; first < n_rows; first += count) {
    count = PX_MIN(n_rows - first, SET_WORDS / (n_words + 8) + 1);
    for (size_t i = 0; i < count && !removes; i++)
      copy_weights(self, saved, rows ? rows + (first + i) * px_table_spec_stride(saved) : NULL,
                   self->words + i * n_words);
    const px_transfer set = {{.op = PX_OP_SET,
                              .table = saved->id + (self->to_overlays ? OVERLAY : 0),
                              .state = true,
                              .removed = removes},
                             n_words,
                             count,
                             keys + first,
                             .values = self->words};
    PX_TRY(px_request_run(client_of(self->model),
                          &(px_request_spec){.transfers = &set, .n_transfers = 1}, err));
  }
  return PX_OK;
}

/* Oldest first. With no `how` it only verifies them. */
static px_status read_changes(px_restore *checkpoint, size_t count, applier *how, px_error *err) {
  for (size_t i = count; i--;)
    PX_TRY(px_rows_read(&checkpoint->chain.items[i], checkpoint->readers, checkpoint->group,
                        how ? apply_page : NULL, how, err));
  return PX_OK;
}

static px_status apply(applier *how, px_restore *checkpoint, size_t count, px_error *err) {
  px_served_model *self = how->model;
  px_scorer *scorer = &self->scorer;
  self->is_stuck = how->to_overlays = true;
  PX_TRY(read_changes(checkpoint, count, how, err));
  scorer->params.overlay = OVERLAY;
  if (self->item_vectors) PX_TRY(px_item_vectors_refresh(&scorer->items, &self->worker, err));
  px_lanes_pause(self->lanes);
  take_prepared(self);
  self->version = checkpoint->history.newest;
  px_lanes_resume(self->lanes, self->version);

  how->to_overlays = false;
  PX_TRY(read_changes(checkpoint, count, how, err));
  px_lanes_pause(self->lanes);
  self->params.overlay = scorer->params.overlay = 0;
  px_lanes_resume(self->lanes, self->version);
  for (uint32_t i = PX_DENSE_TABLE + 1; i < self->params.n_tables; i++)
    PX_TRY(px_ask(client_of(self), PX_EVERY_SERVER,
                  &(px_wire_op){PX_OP_CLEAR, .table = i + OVERLAY}, err));
  self->is_stuck = false;
  return PX_OK;
}

px_status px_served_model_apply(px_served_model *self, px_restore *checkpoint, px_error *err) {
  const size_t count = count_newer(self, &checkpoint->chain);
  /* A damaged row could make a server end the job, so none is sent before all are verified. */
  PX_TRY(read_changes(checkpoint, count, NULL, err));
  applier *how = NULL;
  PX_ALLOC(how, 1, err);
  how->model = self;
  const px_status status = apply(how, checkpoint, count, err);
  free(how);
  return status;
}

px_status px_served_model_check(px_served_model *self, px_error *err) {
  PX_TRY(px_client_check(client_of(self), err));
  return px_lanes_have_failed(self->lanes) ? PX_FAIL(err, PX_INTERNAL, "a batch has stalled")
                                           : PX_OK;
}

void px_served_model_close(px_served_model **model) {
  px_served_model *self = *model;
  if (!self) return;
  px_client_leave(client_of(self), NULL);
  px_process_stop(&self->worker.process);
  px_lanes_free(&self->lanes);
  px_params_free(&self->params);
  px_served_inputs_free(&self->inputs);
  px_served_outputs_free(&self->outputs);
  px_scorer_free(&self->scorer);
  px_process_free(&self->worker.process);
  free(self->item_vectors);
  free(self);
  *model = NULL;
}
