/* A send copies its bucket out of the step's arena, as MPI may still read it after a failure. */
#include "worker/engine/dense_actors.h"

#include "actors/kinds/kernel.h"
#include "comm/client/exchange.h"
#include "comm/group/all_to_all.h"
#include "worker/graph/dense_layout.h"

enum { TILE_BLOCKS = 64 };

/* The swaps' tags. The last two are followed by those of the other buckets, in turn. */
enum { ROW_WEIGHTS_TAG, GRADIENT_TAG, WEIGHTS_TAG, TAGS_A_BUCKET = 2 };

typedef struct {
  px_dense_optimizer *optimizer;
  uint32_t bucket;
  int64_t first_offset; /* of its first input in the vector */
  size_t first_place;   /* of its own slice among the owned blocks */
} sender;

typedef struct {
  px_dense_optimizer *optimizer;
  float rate;
  const px_lr_schedule *schedule;
  px_group_wait wait;
} waiter;

static size_t floats_in(px_block_range range) { return (range.end - range.first) * PX_DENSE_BLOCK; }

static px_block_range slice_of(const px_dense_optimizer *optimizer, uint32_t bucket,
                               uint32_t rank) {
  return px_dense_slice(optimizer, bucket, rank, rank + 1);
}

/* The other members, from the next one on, so that not all begin with the same. */
#define EACH_OTHER(other, group)                                                                   \
  for (uint32_t(other) = ((group)->rank + 1) % (group)->size; (other) != (group)->rank;            \
       (other) = ((other) + 1) % (group)->size)

/* Inputs: the gradients that reach into the bucket. */
static px_status send_bucket(px_node *node, px_error *err) {
  const sender *self = node->state;
  px_dense_optimizer *optimizer = self->optimizer;
  px_group *group = optimizer->of.group;
  const px_block_range all = px_dense_slice(optimizer, self->bucket, 0, group->size);
  px_dense_pack(node->in, node->n_inputs, self->first_offset, (int64_t)all.first * PX_DENSE_BLOCK,
                (int64_t)all.end * PX_DENSE_BLOCK, optimizer->gradient);
  EACH_OTHER(rank, group) {
    const px_block_range theirs = slice_of(optimizer, self->bucket, rank);
    const px_parcel parcel = {optimizer->gradient + theirs.first * PX_DENSE_BLOCK,
                              floats_in(theirs),
                              px_dense_received(optimizer, rank, self->first_place),
                              floats_in(slice_of(optimizer, self->bucket, group->rank))};
    PX_TRY(px_group_swap(group, rank, GRADIENT_TAG + self->bucket * TAGS_A_BUCKET, parcel, err));
  }
  return PX_OK;
}

/* Input: the rows' weights. It comes before the buckets' sends. */
static px_status send_row_weights(px_node *node, px_error *err) {
  enum { FLOATS = sizeof(double) / sizeof(float) };
  px_dense_optimizer *optimizer = ((const sender *)node->state)->optimizer;
  px_group *group = optimizer->of.group;
  double *sums = optimizer->row_weights;
  sums[group->rank] = px_floats_sum(node->in[0]->data, (size_t)px_rows(node->in[0]));
  optimizer->is_lent = group->size > 1;
  EACH_OTHER(rank, group) {
    const px_parcel parcel = {(void *)&sums[group->rank], FLOATS, (void *)&sums[rank], FLOATS};
    PX_TRY(px_group_swap(group, rank, ROW_WEIGHTS_TAG, parcel, err));
  }
  return PX_OK;
}

static px_status receive(px_node *node, px_error *err) {
  waiter *self = node->state;
  px_dense_optimizer *optimizer = self->optimizer;
  PX_TRY(px_group_await(&self->wait, optimizer->of.group, node, err));
  double divisor = 0;
  for (uint32_t rank = 0; rank < optimizer->of.group->size; rank++)
    divisor += optimizer->row_weights[rank];
  const float rate = (float)(self->rate * px_lr_factor(self->schedule, node->set->step.number));
  optimizer->rule =
      px_update_rule_for(&optimizer->of.table->spec, rate, divisor, optimizer->rule.n_steps + 1);
  return PX_OK;
}

/* -> i64 (owned blocks, 1): each one's px_update_outcome. */
static px_shape update_shape(const px_kernel_args *args) {
  return px_matrix(PX_I64, (int64_t)((const px_dense_optimizer *)args->attributes)->n_owned, 1);
}

static int64_t update_tile(const px_kernel_args *args) { return (void)args, TILE_BLOCKS; }

static px_status run_update(const px_kernel_args *args, int64_t begin, int64_t end) {
  int64_t *outcomes = args->out->data;
  for (int64_t place = begin; place < end; place++)
    outcomes[place] = px_dense_optimizer_update(args->attributes, (size_t)place);
  return PX_OK;
}

static px_status await_weights(px_node *node, px_error *err) {
  waiter *self = node->state;
  PX_TRY(px_group_await(&self->wait, self->optimizer->of.group, node, err));
  self->optimizer->is_lent = false;
  return PX_OK;
}

/* Input: the update's outcomes. */
static px_status gather(px_node *node, px_error *err) {
  const px_dense_optimizer *optimizer = ((const waiter *)node->state)->optimizer;
  px_group *group = optimizer->of.group;
  const int64_t *outcomes = node->in[0]->data;
  int64_t worst = PX_UPDATED;
  for (int64_t i = 0; i < px_rows(node->in[0]); i++) worst = PX_MAX(worst, outcomes[i]);
  if (worst == PX_GRADIENT_NOT_FINITE)
    return px_error_gradient(node->set->step.number, "dense weights", err);
  if (worst == PX_UPDATE_OVERFLOWED) return px_error_overflow(err);
  float *weights = optimizer->of.weights;
  for (uint32_t bucket = 0; bucket < optimizer->n_buckets; bucket++) {
    const px_block_range mine = slice_of(optimizer, bucket, group->rank);
    EACH_OTHER(rank, group) {
      const px_block_range theirs = slice_of(optimizer, bucket, rank);
      const px_parcel parcel = {weights + mine.first * PX_DENSE_BLOCK, floats_in(mine),
                                weights + theirs.first * PX_DENSE_BLOCK, floats_in(theirs)};
      PX_TRY(px_group_swap(group, rank, WEIGHTS_TAG + bucket * TAGS_A_BUCKET, parcel, err));
    }
  }
  return await_weights(node, err);
}

static px_status add_send(px_set *set, const px_dense_step *step, sender state, px_node **out,
                          px_error *err) {
  static const px_kind kind = {.name = "send", .fire = send_bucket, .link = PX_SENDS};
  const px_dense_optimizer *optimizer = step->optimizer;
  const px_block_range all = px_dense_slice(optimizer, state.bucket, 0, optimizer->of.group->size);
  uint32_t first = 0, end = 0;
  for (int64_t offset = 0; end < step->n_gradients && offset < (int64_t)all.end * PX_DENSE_BLOCK;) {
    offset += px_weight_room(&step->shapes[end++]);
    if (offset <= (int64_t)all.first * PX_DENSE_BLOCK) first = end, state.first_offset = offset;
  }
  char name[PX_NAME_BYTES];
  snprintf(name, sizeof name, "bucket %u", state.bucket + 1);
  PX_TRY(px_set_add(set, (px_node_spec){&kind, name, end - first, 0, sizeof state}, out, err));
  *(sender *)(*out)->state = state;
  (*out)->channel = optimizer;
  for (uint32_t i = first; i < end; i++) PX_TRY(step->feed(step->context, *out, i - first, i, err));
  return PX_OK;
}

static px_status add_sends(px_set *set, const px_dense_step *step, const px_node *recv,
                           px_error *err) {
  static const px_kind kind = {.name = "send", .fire = send_row_weights, .link = PX_SENDS};
  px_dense_optimizer *optimizer = step->optimizer;
  sender state = {.optimizer = optimizer};
  px_node *opening = NULL, *send = NULL;
  PX_TRY(px_set_add(set, (px_node_spec){&kind, "divisor", 1, 0, sizeof state}, &opening, err));
  *(sender *)opening->state = state;
  opening->channel = optimizer;
  PX_TRY(px_set_feed(step->row_weights, opening, 0, err));
  if (optimizer->of.device) return px_set_order(opening, recv, err);
  for (; state.bucket < optimizer->n_buckets; state.bucket++) {
    PX_TRY(add_send(set, step, state, &send, err));
    PX_TRY(px_set_order(opening, send, err));
    PX_TRY(px_set_order(send, recv, err));
    const px_block_range mine = slice_of(optimizer, state.bucket, optimizer->of.group->rank);
    state.first_place += mine.end - mine.first;
  }
  return PX_OK;
}

static px_status add_update(px_set *set, const px_dense_step *step, px_node **out, px_error *err) {
  static const px_kernel on_host = {"update", update_shape, update_tile, .run = run_update};
  const px_dense_optimizer *optimizer = step->optimizer;
  px_device *device = optimizer->of.device;
  px_kernel_spec spec = {device ? &px_update_kernel : &on_host,
                         "update",
                         device ? (const void *)&optimizer->device_update : optimizer,
                         .n_inputs = device != NULL,
                         step->shapes,
                         .device = device};
  spec.output = spec.kernel->shape(&(px_kernel_args){.attributes = spec.attributes});
  PX_TRY(px_kernel_add(set, spec, out, err));
  return device ? step->feed(step->context, *out, 0, 0, err) : PX_OK;
}

px_status px_dense_actors_add(px_set *set, const px_dense_step *step, px_node **recv,
                              px_error *err) {
  static const px_kind recv_kind = {.name = "recv",
                                    .fire = receive,
                                    .resume = receive,
                                    .link = PX_RECEIVES,
                                    .waits = PX_FOR_NETWORK},
                       gather_kind = {.name = "all-gather",
                                      .fire = gather,
                                      .resume = await_weights,
                                      .waits = PX_FOR_NETWORK};
  px_node *update = NULL, *last = NULL;
  PX_TRY(px_set_add(set, (px_node_spec){&recv_kind, "slices", 0, 0, sizeof(waiter)}, recv, err));
  (*recv)->channel = step->optimizer;
  PX_TRY(add_sends(set, step, *recv, err));
  PX_TRY(add_update(set, step, &update, err));
  PX_TRY(px_set_add(set, (px_node_spec){&gather_kind, "dense weights", 1, 0, sizeof(waiter)}, &last,
                    err));
  *(waiter *)(*recv)->state = *(waiter *)last->state =
      (waiter){step->optimizer, step->rate, .schedule = step->schedule};
  PX_TRY(px_set_order(*recv, update, err));
  return px_set_feed((px_port){update, 0}, last, 0, err);
}
