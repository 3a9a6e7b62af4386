/* Walks a graph by hand. Each operator gets the CPU's inputs, so errors do not add up, and the
 * message names the one that is wrong. */
#include "worker/engine/device_check.h"

#include "worker/data/features/id_batch.h"
#include "worker/engine/program.h"
#include "worker/ops/ops.h"

#include <math.h>
#include <string.h>

enum { MAX_INPUTS = 32, N_CLASSES = 3, N_KEYS = 11 };

typedef struct {
  px_device *device;
  px_device_case with;
  uint64_t n_drawn;
  px_graph graph;
  px_id_batch ids;
  px_tensor *values;
  px_block blocks[MAX_INPUTS + 1]; /* on the device; the last is for the output */
} checker;

static uint64_t draw(checker *self) { return px_random(self->with.seed, self->n_drawn++); }

/* Random floats from -1 to 1, or zeros of another type. */
static px_status make_tensor(checker *self, px_shape shape, px_tensor *out, px_error *err) {
  char *bytes = NULL;
  PX_TAKE(&self->graph.heap, bytes, px_shape_bytes(&shape), err);
  *out = (px_tensor){shape, bytes};
  for (int64_t i = 0; shape.dtype == PX_F32 && i < px_items(out); i++)
    ((float *)out->data)[i] = px_random_signed(draw(self));
  return PX_OK;
}

static px_status make_ids(checker *self, px_error *err) {
  const px_device_case *with = &self->with;
  PX_TRY(px_id_batch_begin(&self->ids, with->n_rows, err));
  for (uint32_t row = 0; row < with->n_rows; row++) {
    const size_t first = self->ids.n_ids,
                 count = with->ragged ? draw(self) % (2 * with->n_fields + 1) : with->n_fields;
    PX_TRY(px_id_batch_add_row(&self->ids, row, count, err));
    for (uint32_t i = 0; i < count; i++) {
      const uint32_t field = with->ragged ? (uint32_t)(draw(self) % with->n_fields) : i;
      const uint64_t key = draw(self) % N_KEYS + field;
      px_id_batch_put(&self->ids, first + i, key, field, 1 + px_random_signed(draw(self)) / 2);
    }
    px_id_batch_sort(&self->ids, first, first + count);
  }
  return px_id_batch_finish(&self->ids, err);
}

/* The graph's first values. */
static px_status make_batch(checker *self, const px_signature *signature, px_error *err) {
  px_shape shapes[PX_BATCH_ROW_SPANS];
  px_batch_shapes(signature, self->with.n_rows, shapes);
  for (size_t i = 0; i < PX_COUNT(shapes); i++)
    PX_TRY(make_tensor(self, shapes[i], &self->values[i], err));
  float *labels = self->values[PX_BATCH_LABELS].data,
        *weights = self->values[PX_BATCH_WEIGHTS].data;
  for (uint32_t row = 0; row < self->with.n_rows; row++) {
    labels[row] = (float)(draw(self) % (self->with.task == PX_BINARY ? 2 : N_CLASSES));
    weights[row] = fabsf(weights[row]);
  }
  *(uint64_t *)self->values[PX_BATCH_RNG_SEED].data = draw(self);
  PX_TRY(make_ids(self, err));
  px_id_batch_show(&self->ids, self->values + PX_BATCH_ROW_SPANS);
  return PX_OK;
}

/* Sums may be added in another order, so the measure is the largest item. */
static px_status compare(checker *self, const char *name, const void *on_device,
                         const float *expected, size_t count, px_error *err) {
  float *found = NULL, largest = 1;
  PX_TAKE(&self->graph.heap, found, count, err);
  PX_TRY(px_device_copy(self->device, found, on_device, count * sizeof *found, false, err));
  for (size_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(expected[i]));
  const float most = largest * (self->with.precision == PX_PRECISION_BF16 ? 2e-2F : 2e-5F);
  for (size_t i = 0; i < count; i++)
    if (!(fabsf(found[i] - expected[i]) <= most))
      return PX_FAIL(err, PX_INVALID,
                     "the %s device fails its check: item %zu of %s is %.7g, and on the CPU %.7g\n"
                     "  Its module or its driver is at fault. Train with --device cpu.",
                     self->device->name, i, name, found[i], expected[i]);
  return PX_OK;
}

/* Launches it on copies of its inputs, into the last block. Whatever it leaves unwritten there
 * shows, as that starts with NaNs. */
static px_status launch(checker *self, const px_kernel *kernel, px_kernel_args args,
                        px_error *err) {
  px_device *device = self->device;
  px_tensor moved[MAX_INPUTS], out = *args.out;
  const px_tensor *in[MAX_INPUTS];
  for (uint32_t i = 0; i < args.n_in; i++) {
    in[i] = args.in[i];
    if (px_stays_on_host(in[i]->shape.dtype)) continue;
    PX_TRY(
        px_block_upload(&self->blocks[i], device, in[i]->data, px_shape_bytes(&in[i]->shape), err));
    moved[i] = (px_tensor){in[i]->shape, self->blocks[i].data};
    in[i] = &moved[i];
  }
  const size_t size = px_shape_bytes(&out.shape);
  char *nans = NULL;
  PX_TAKE(&self->graph.heap, nans, size, err);
  PX_TRY(px_block_upload(&self->blocks[MAX_INPUTS], device, memset(nans, 0xff, size), size, err));
  out.data = self->blocks[MAX_INPUTS].data;
  args.in = in;
  args.out = &out;
  px_stream *stream = device->open_stream(device);
  if (stream) device->launch(device, stream, kernel, &args);
  return px_stream_finish(device, stream, "run its check", err);
}

static px_status check_operator(checker *self, px_value value, px_error *err) {
  const px_graph_node *node = &self->graph.nodes[value];
  const px_kernel kernel = px_op_kernel(node->op);
  const px_tensor *in[MAX_INPUTS] = {NULL};
  px_tensor *out = &self->values[value];
  for (uint32_t i = 0; i < node->n_inputs; i++) in[i] = &self->values[node->inputs[i]];
  const px_kernel_args args = {in, node->n_inputs, out, node, .err = err};
  err->status = PX_OK;
  *out = (px_tensor){kernel.shape(&args), self->values[*node->inputs].data};
  PX_TRY(err->status);
  if (!kernel.run) return PX_OK;
  PX_TRY(make_tensor(self, out->shape, out, err));
  if (!px_items(out)) return PX_OK;
  if (kernel.run(&args, 0, px_rows(out)) != PX_OK) return PX_OUT_OF_MEMORY(err);
  if (out->shape.dtype != PX_F32) return PX_OK;
  if (!self->device->has(&kernel, &args))
    return PX_FAIL(err, PX_INTERNAL, "the %s device lacks %s", self->device->name, kernel.name);
  PX_TRY(launch(self, &kernel, args, err));
  return compare(self, kernel.name, self->blocks[MAX_INPUTS].data, out->data, (size_t)px_items(out),
                 err);
}

static px_status check_step(checker *self, px_error *err) {
  const px_device_case *with = &self->with;
  const px_schema schema = {.signature = {with->n_numbers, .n_fields = with->n_fields, with->ragged,
                                          .head = {with->task, .n_classes = N_CLASSES}}};
  const px_model_config model = {with->kind,        with->dim,
                                 .n_hidden = 2,     {{24}, {16}},
                                 .cross_layers = 2, .cross_rank = with->seed % 2 ? 5 : 0,
                                 .n_bottom = 1,     {{7}}};
  const px_training_spec training = {.optimizer.sparse.min_count = 2,
                                     .dropout = 0.25F,
                                     .clip_norm = 0.01F,
                                     .precision = with->precision};
  px_params params = {0};
  const px_program_spec spec = {
      &schema, &model, .order = {with->n_rows, with->n_rows, .n_workers = 1}, &params, &training};
  px_program_values values;
  PX_TRY(px_program_graph(&self->graph, &spec, &values, err));
  PX_TAKE(&self->graph.heap, self->values, self->graph.n_nodes, err);
  PX_TRY(make_batch(self, &schema.signature, err));
  for (px_value value = 0; value < self->graph.n_nodes; value++) {
    const px_graph_node *node = &self->graph.nodes[value];
    px_shape shape = node->shape;
    if (node->kind == PX_VALUE_TABLE) shape.dims[0] = self->ids.n_keys;
    if (node->kind == PX_VALUE_TABLE || node->kind == PX_VALUE_WEIGHT)
      PX_TRY(make_tensor(self, shape, &self->values[value], err));
    if (node->kind == PX_VALUE_CONSTANT)
      self->values[value] = (px_tensor){shape, (void *)node->known[0]};
    if (node->kind == PX_VALUE_OP) PX_TRY(check_operator(self, value, err));
  }
  return PX_OK;
}

/* Two blocks, whose state has had a step already. */
static px_status check_optimizer(checker *self, px_optimizer optimizer, px_error *err) {
  enum { BLOCKS = 2, WEIGHTS = BLOCKS * PX_DENSE_BLOCK };
  const px_table_spec spec = {.width = PX_DENSE_BLOCK,
                              .optimizer = optimizer,
                              .l1 = 0.01F,
                              .l2 = 0.01F,
                              .beta1 = 0.9F,
                              .beta2 = 0.99F,
                              .epsilon = 1e-8F,
                              .initial_accumulator = 0.1F};
  const px_update_rule rule = px_update_rule_for(&spec, 0.1F, 2, 2);
  const size_t state_floats = px_table_spec_values(&spec) - PX_DENSE_BLOCK,
               count = WEIGHTS + BLOCKS * state_floats;
  px_tensor gradient, all;
  PX_TRY(make_tensor(self, px_matrix(PX_F32, BLOCKS, PX_DENSE_BLOCK), &gradient, err));
  PX_TRY(make_tensor(self, px_vector(PX_F32, (int64_t)count), &all, err));
  float *weights = all.data, *state = weights + WEIGHTS;
  for (size_t i = WEIGHTS; i < count; i++) weights[i] = fabsf(weights[i]);
  px_block *moved = &self->blocks[1];
  PX_TRY(px_block_upload(moved, self->device, weights, count * sizeof *weights, err));
  float *there = (void *)moved->data;
  const px_device_update update = {&rule.step, there, there + WEIGHTS, (int64_t)state_floats};
  px_tensor out = {.shape = px_update_kernel.shape(NULL)};
  PX_TRY(launch(self, &px_update_kernel,
                (px_kernel_args){&(const px_tensor *){&gradient}, 1, &out, .attributes = &update},
                err));
  for (size_t at = 0; at < BLOCKS; at++)
    PX_SIMD_PICK(px_optimizers)
        ->update_apart(&rule, (float *)gradient.data + at * PX_DENSE_BLOCK,
                       weights + at * PX_DENSE_BLOCK, state + at * state_floats);
  return compare(self, px_optimizer_names[optimizer], there, weights, count, err);
}

static px_status conclude(checker *self, px_status status) {
  for (size_t i = 0; i < PX_COUNT(self->blocks); i++) px_block_free(&self->blocks[i]);
  px_id_batch_free(&self->ids);
  px_graph_free(&self->graph);
  return status;
}

px_status px_device_check_case(px_device *device, px_device_case with, px_error *err) {
  checker self = {device, .with = with};
  return conclude(&self, check_step(&self, err));
}

px_status px_device_check(px_device *device, px_precision precision, px_error *err) {
  px_device_case with = {PX_MODEL_DEEPFM, PX_BINARY, PX_PRECISION_F32, 19, 3, 4, 5, .seed = 1};
  PX_TRY(px_device_check_case(device, with, err));
  with.kind = PX_MODEL_DLRM;
  with.task = PX_MULTICLASS;
  with.ragged = true;
  PX_TRY(px_device_check_case(device, with, err));
  with.kind = PX_MODEL_MLP;
  with.precision = precision;
  if (precision != PX_PRECISION_F32) PX_TRY(px_device_check_case(device, with, err));
  checker self = {.device = device};
  px_status status = PX_OK;
  for (px_optimizer it = PX_SGD; status == PX_OK && it <= PX_FTRL; it++)
    status = check_optimizer(&self, it, err);
  return conclude(&self, status);
}
