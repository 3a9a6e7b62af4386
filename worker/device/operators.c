/* Turns an operator into grids and products. Nothing here reads a tensor on the device. */
#include "worker/device/operators.h"

#include "actors/base/hash.h"
#include "actors/base/module.h"
#include "worker/graph/dense_layout.h"
#include "worker/ops/gemm.h"
#include "worker/ops/support.h"

#include <math.h>

enum { SCRATCH_SUMS = 1 << 20, CLIP_PARTS = 1024, UPDATE_ID = PX_OP_IDS };

_Static_assert((int)PX_UPDATED_BLOCK == (int)PX_DENSE_BLOCK, "the update finds a weight's state");

typedef struct {
  px_accelerator *on;
  px_stream *stream;
  const px_kernel_args *args;
  px_grid grid; /* with the operator's tensors, and an item for each float of its output */
} call;

static void run(const call *self, const px_grid *grid) {
  if (grid->n_items) self->on->run(self->stream, grid);
}

static void run_body(call *self, px_body_id body) {
  self->grid.body = body;
  run(self, &self->grid);
}

static void zip(const call *self, px_sweep sweep, px_zip_function function, bool relu) {
  sweep.function = function;
  run(self, &(px_grid){PX_BODY_zip, px_shape_items(&sweep.over), .sweep = sweep, .relu = relu});
}

/* `from` is NULL for zeros. */
static void fill(const call *self, void *to, const void *from, int64_t count) {
  const px_shape shape = px_vector(PX_F32, count);
  const px_tensor source = {shape, (void *)from};
  zip(self, px_sweep_into(&(px_tensor){shape, to}, &(const px_tensor *){&source}, from != NULL),
      from ? PX_ZIP_COPY : PX_ZIP_ZERO, false);
}

/* PX_ZIP_ZERO for one that it lacks. */
static px_zip_function zip_function(px_binary_function function) {
  static const px_zip_function functions[PX_BINARY_FUNCTIONS] = {[PX_ADD] = PX_ZIP_ADD,
                                                                 [PX_SUB] = PX_ZIP_SUB,
                                                                 [PX_MUL] = PX_ZIP_MUL,
                                                                 [PX_DIV] = PX_ZIP_DIV,
                                                                 [PX_IF_POSITIVE] =
                                                                     PX_ZIP_IF_POSITIVE};
  return functions[function];
}

static void binary(call *self) {
  const px_kernel_args *args = self->args;
  zip(self, px_sweep_into(args->out, args->in, 2), zip_function(px_attributes_of(args)->binary),
      false);
}

static void expand(call *self) {
  zip(self, px_sweep_into(self->args->out, self->args->in, 1), PX_ZIP_COPY, false);
}

static void slice(call *self) {
  px_sweep sweep = px_sweep_into(self->args->out, NULL, 0);
  px_sweep_add_slice(&sweep, self->args, self->args->in[0]);
  zip(self, sweep, PX_ZIP_COPY, false);
}

static void slice_back(call *self) {
  const px_kernel_args *args = self->args;
  fill(self, args->out->data, args->n_in > PX_IN_SLICE_SUM ? args->in[PX_IN_SLICE_SUM]->data : NULL,
       px_items(args->out));
  px_sweep sweep = {.over = args->in[0]->shape};
  for (int i = 0; i < 2; i++) px_sweep_add_slice(&sweep, args, args->out);
  px_sweep_add(&sweep, args->in[0]);
  zip(self, sweep, PX_ZIP_ADD, false);
}

static void pack(call *self) {
  const px_kernel_args *args = self->args;
  float *to = args->out->data;
  fill(self, to, NULL, px_items(args->out));
  for (uint32_t i = 0; i < args->n_in; i++)
    if (px_is_absent(&args->in[i]->shape)) return;
  for (uint32_t i = 0; i < args->n_in; to += px_weight_room(&args->in[i++]->shape))
    fill(self, to, args->in[i]->data, px_items(args->in[i]));
}

static void matmul(call *self) {
  const px_kernel_args *args = self->args;
  const px_attributes *given = px_attributes_of(args);
  const px_tensor *a = args->in[0], *b = args->in[1], *bias = args->n_in > 2 ? args->in[2] : NULL;
  const int64_t n = px_width(args->out), k = given->matmul.transpose_a ? px_rows(a) : px_width(a);
  const px_product product = {px_rows(args->out),
                              n,
                              k,
                              a->data,
                              b->data,
                              px_width(a),
                              px_width(b),
                              given->matmul.transpose_a,
                              given->matmul.transpose_b,
                              given->matmul.precision == PX_PRECISION_BF16 && px_worth_bf16(n, k),
                              args->out->data};
  if (k)
    self->on->multiply(self->stream, &product);
  else
    fill(self, product.c, NULL, px_items(args->out));
  if (!bias && !given->matmul.relu) return;
  const px_tensor row = {px_matrix(PX_F32, 1, n), bias ? bias->data : NULL},
                  *terms[] = {args->out, &row};
  zip(self, px_sweep_into(args->out, terms, bias ? 2 : 1), bias ? PX_ZIP_ADD : PX_ZIP_COPY,
      given->matmul.relu);
}

/* Leaves the grid's partial sums in the scratch, from `place` on. */
static void sum_parts(const call *self, px_grid grid, int64_t place) {
  grid.body = PX_BODY_partial_sum;
  grid.out = (double *)(void *)self->on->scratch.data + place;
  grid.n_items = grid.sum.n_parts * grid.width;
  run(self, &grid);
}

/* In two stages, each of about the square root of the terms. */
static void sum(call *self) {
  px_grid *grid = &self->grid;
  grid->width = grid->n_items;
  grid->sum.n_parts =
      PX_MIN((int64_t)sqrt((double)grid->sum.n_terms) + 1, SCRATCH_SUMS / grid->width);
  sum_parts(self, *grid, 0);
  grid->in[0] = self->on->scratch.data;
  run_body(self, PX_BODY_total);
}

/* Of a matrix. */
static void reduce(call *self) {
  const px_tensor *x = self->args->in[0], *out = self->args->out;
  const bool by_column = px_width(out) > 1 && px_rows(out) == 1;
  self->grid.sum.n_terms = px_items(x) / px_items(out);
  self->grid.sum.term_step = by_column ? px_width(x) : 1;
  self->grid.sum.sum_step = by_column ? 1 : self->grid.sum.n_terms;
  sum(self);
}

static void loss(call *self) {
  self->grid.task = px_attributes_of(self->args)->task;
  self->grid.sum.term = PX_TERM_LOSS;
  self->grid.sum.n_terms = px_rows(self->args->in[0]);
  self->grid.sum.term_step = px_width(self->args->in[0]);
  sum(self);
}

static void loss_back(call *self) {
  self->grid.task = px_attributes_of(self->args)->task;
  self->grid.n_items = px_rows(self->args->out);
  run_body(self, PX_BODY_loss_back);
}

static void clip_factor(call *self) {
  const px_kernel_args *args = self->args;
  for (int64_t i = 0; i < args->n_in; i++) {
    const int64_t count = px_items(args->in[i]);
    const px_grid parts = {.in = {count ? args->in[i]->data : self->on->scratch.data},
                           .width = 1,
                           .sum = {i ? PX_TERM_SQUARE : PX_TERM_ITEM, count, CLIP_PARTS, 1, 0}};
    sum_parts(self, parts, i * CLIP_PARTS);
  }
  self->grid.in[0] = self->on->scratch.data;
  self->grid.fraction = px_attributes_of(args)->max_norm;
  self->grid.sum.n_parts = CLIP_PARTS;
  self->grid.sum.n_terms = (int64_t)(args->n_in - 1) * CLIP_PARTS;
  run_body(self, PX_BODY_clip_factor);
}

static void dropout(call *self) {
  const px_attributes *given = px_attributes_of(self->args);
  self->grid.fraction = given->dropout.rate;
  self->grid.seed = px_random(*(const uint64_t *)self->args->in[1]->data, given->dropout.layer);
  run_body(self, PX_BODY_dropout);
}

static void take_factors(call *self) { self->grid.dim = px_attributes_of(self->args)->factors.dim; }

static void take_vectors(call *self) {
  self->grid.dim = px_attributes_of(self->args)->dots.dim;
  self->grid.n_passed = px_attributes_of(self->args)->dots.n_passed;
}

static void update(call *self) {
  const px_device_update *given = self->args->attributes;
  fill(self, self->grid.out, NULL, 2 * (int64_t)PX_UPDATE_OUTCOMES);
  self->grid.n_items = px_items(self->args->in[0]);
  self->grid.update.rule = *given->rule;
  self->grid.update.weights = given->weights;
  self->grid.update.state = given->state;
  self->grid.update.state_floats = given->state_floats;
  run_body(self, PX_BODY_update);
}

/* An operator is a function, and then perhaps a body for each item of its output. No operator ends
 * with zip in that way, so that stands for none. */
static const struct {
  void (*first)(call *self);
  px_body_id then;
} versions[UPDATE_ID + 1] = {
    [PX_OP_BINARY] = {.first = binary},
    [PX_OP_EXPAND] = {.first = expand},
    [PX_OP_SLICE] = {.first = slice},
    [PX_OP_SLICE_BACK] = {.first = slice_back},
    [PX_OP_PACK] = {.first = pack},
    [PX_OP_MATMUL] = {.first = matmul},
    [PX_OP_REDUCE] = {.first = reduce},
    [PX_OP_LOSS] = {.first = loss},
    [PX_OP_LOSS_BACK] = {.first = loss_back},
    [PX_OP_CLIP_FACTOR] = {.first = clip_factor},
    [PX_OP_DROPOUT] = {.first = dropout},
    [PX_OP_OCCURRENCES] = {NULL, PX_BODY_occurrences},
    [PX_OP_EMBED] = {take_factors, PX_BODY_embed},
    [PX_OP_EMBED_BACK] = {take_factors, PX_BODY_embed_back},
    [PX_OP_MOMENTS] = {take_factors, PX_BODY_moments},
    [PX_OP_MOMENTS_BACK] = {take_factors, PX_BODY_moments_back},
    [PX_OP_PAIRS] = {take_factors, PX_BODY_pairs},
    [PX_OP_PAIRS_BACK] = {take_factors, PX_BODY_pairs_back},
    [PX_OP_DOTS] = {take_vectors, PX_BODY_dots},
    [PX_OP_DOTS_BACK] = {take_vectors, PX_BODY_dots_back},
    [UPDATE_ID] = {.first = update},
};

static bool has(const px_kernel *kernel, const px_kernel_args *args) {
  const px_shape *out = &args->out->shape;
  if (out->dtype != PX_F32) return kernel->id == UPDATE_ID;
  switch (kernel->id) {
  case PX_OP_BINARY: return zip_function(px_attributes_of(args)->binary) != PX_ZIP_ZERO;
  case PX_OP_MATMUL: return args->in[0]->shape.rank == 2 && args->in[1]->shape.rank == 2;
  case PX_OP_REDUCE:
    return px_attributes_of(args)->reduce.function == PX_SUM && out->rank == 2 &&
           out->dims[0] != PX_UNBOUNDED && px_shape_items(out) <= SCRATCH_SUMS;
  default: return versions[kernel->id].first || versions[kernel->id].then != PX_BODY_zip;
  }
}

static void launch(px_device *device, px_stream *stream, const px_kernel *kernel,
                   const px_kernel_args *args) {
  call self = {
      PX_CONTAINER(device, px_accelerator, device), stream, args,
      .grid = {.n_items = px_items(args->out), args->out->data, .width = px_width(args->out)}};
  for (uint32_t i = 0; i < PX_MIN(args->n_in, PX_GRID_INPUTS); i++) {
    if (kernel->unread >> i & 1 || px_stays_on_host(args->in[i]->shape.dtype)) continue;
    self.grid.in[i] = px_items(args->in[i]) ? args->in[i]->data : self.on->scratch.data;
    self.grid.widths[i] = px_width(args->in[i]);
  }
  pthread_mutex_lock(&self.on->lock);
  if (versions[kernel->id].first) versions[kernel->id].first(&self);
  if (versions[kernel->id].then != PX_BODY_zip) run_body(&self, versions[kernel->id].then);
  pthread_mutex_unlock(&self.on->lock);
}

static px_shape update_shape(const px_kernel_args *args) {
  (void)args;
  return px_matrix(PX_I64, PX_UPDATE_OUTCOMES, 1);
}

static px_status not_on_the_host(const px_kernel_args *args, int64_t begin, int64_t end) {
  (void)args, (void)begin, (void)end;
  return PX_INTERNAL;
}

const px_kernel px_update_kernel = {"update", update_shape, .run = not_on_the_host,
                                    .id = UPDATE_ID};

px_status px_accelerator_adopt(px_accelerator *self, px_error *err) {
  self->device.has = has;
  self->device.launch = launch;
  pthread_mutex_init(&self->lock, NULL);
  return px_block_reserve(&self->scratch, &self->device, SCRATCH_SUMS * sizeof(double), err);
}

px_status px_accelerator_open(const char *name, uint32_t turn, px_accelerator **out,
                              px_error *err) {
  const void *module = NULL;
  if (px_module_load(name, &module, err) != PX_OK) {
    const bool is_there = !strstr(err->text, "libparamux-") || strstr(err->text, " is of ");
    px_error_append(
        err,
        is_there
            ? "\n  Put the libraries of the CUDA toolkit that it was built with on LD_LIBRARY_PATH."
            : "\n  The module for cuda is built where cmake finds nvcc.");
    return px_error_prefix(err, "--device %s: %s: ", name,
                           is_there ? "its module cannot be loaded"
                                    : "this build has no module for it");
  }
  char why[300] = "";
  if (!(*out = ((const px_device_module *)module)->open(turn, why, sizeof why)))
    return PX_FAIL(err, PX_INVALID, "--device %s: %s", name, why);
  return px_accelerator_adopt(*out, err);
}

void px_accelerator_close(px_accelerator **self) {
  if (!*self) return;
  px_block_free(&(*self)->scratch);
  pthread_mutex_destroy(&(*self)->lock);
  (*self)->close(*self);
  *self = NULL;
}
