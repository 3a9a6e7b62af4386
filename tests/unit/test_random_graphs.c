/* Random graphs under random passes, schedules and devices. PARAMUX_TRIALS raises the count for a
 * soak. */
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/kinds/kernel.h"
#include "actors/kinds/queue_source.h"
#include "actors/schedule/compile.h"
#include "actors/schedule/dump.h"
#include "actors/set/run.h"
#include "tests/support/check.h"
#include "tests/support/slow_device.h"

SUITE(random_graphs);

enum {
  MAX_VALUES = 24,
  MAX_INPUTS = 3,
  MAX_ROWS = 6,
  MAX_WIDTH = 40,
  STEPS = 5,
  FIRST_LOOP = 2,
  SLOTS = 3,
  RESULTS = 3
};

/* Value 0 is the source's batch, value 1 is in the store, and each other is a kernel's output. */
enum { BATCH, STORED, FIRST_KERNEL };

typedef struct trial trial;

typedef struct {
  trial *owner;
  uint32_t id, n_inputs, inputs[MAX_INPUTS], unread;
  int64_t width;
  px_node *node;
  /* While it is live: its bytes, and the rows that readers have yet to go through. */
  const char *begin, *end;
  int64_t n_rows_written, n_reads_left;
} value;

struct trial {
  dice d;
  value values[MAX_VALUES];
  uint32_t n_values, results[RESULTS];
  uint32_t batches[SLOTS][MAX_ROWS * MAX_WIDTH], stored[MAX_ROWS * MAX_WIDTH];
  px_pool *pool;
  px_store *store;
  px_set *set;
  px_device *devices[3];
  px_monitor monitor;
  bool overlapped;
};

static px_error err;

static int64_t rows_in(uint64_t step) { return 1 + (int64_t)(step * 5 % MAX_ROWS); }

static px_shape shape_of(const px_kernel_args *args) {
  return px_matrix(PX_U32, px_rows(args->in[0]), ((const value *)args->attributes)->width);
}

static int64_t two_rows(const px_kernel_args *args) { return (void)args, 2; }

/* Every item depends on the whole row of every input that is read. */
static void compute(const value *self, const px_tensor *const *in, int64_t row, uint32_t *out) {
  uint64_t hash = self->id;
  for (uint32_t i = 0; i < self->n_inputs; i++)
    if (!(self->unread >> i & 1))
      hash = px_hash_bytes((const uint32_t *)in[i]->data + row * px_width(in[i]),
                           (size_t)px_width(in[i]) * 4, hash);
  for (int64_t i = 0; i < self->width; i++)
    out[row * self->width + i] = (uint32_t)px_random(hash, (uint64_t)i);
}

/* Counts only kernels on the same device that were not dropped; the results check the other
 * readers. */
static int64_t count_reads(const value *self) {
  int64_t count = 0;
  for (const value *it = self + 1; it < self->owner->values + self->owner->n_values; it++)
    for (uint32_t i = 0; i < it->n_inputs; i++)
      count += it->inputs[i] == self->id && !(it->unread >> i & 1) && it->node->id != PX_NO_NODE &&
               it->node->device == self->node->device;
  return count;
}

static px_status run_kernel(const px_kernel_args *args, int64_t first, int64_t stop) {
  trial *t = ((const value *)args->attributes)->owner;
  value *self = &t->values[((const value *)args->attributes)->id];
  px_lock(&t->monitor);
  if (!self->n_rows_written) {
    self->begin = args->out->data;
    self->end = self->begin + px_shape_bytes(&args->out->shape);
    self->n_reads_left =
        (count_reads(self) + 1) * px_rows(args->out); /* its own writing counts too */
    for (const value *other = t->values + FIRST_KERNEL; other < t->values + t->n_values; other++)
      t->overlapped |= other != self && other->n_reads_left && other->begin < self->end &&
                       self->begin < other->end;
  }
  self->n_rows_written = (self->n_rows_written + stop - first) % px_rows(args->out);
  px_unlock(&t->monitor);
  for (int64_t row = first; row < stop; row++) compute(self, args->in, row, args->out->data);
  px_lock(&t->monitor);
  self->n_reads_left -= stop - first;
  for (uint32_t i = 0; i < self->n_inputs; i++) {
    value *input = &t->values[self->inputs[i]];
    if (input->id >= FIRST_KERNEL && !(self->unread >> i & 1) &&
        input->node->device == self->node->device)
      input->n_reads_left -= stop - first;
  }
  px_unlock(&t->monitor);
  return PX_OK;
}

static px_status fill(void *context, uint32_t slot, uint64_t batch, px_tensor *tensors,
                      px_error *unused) {
  (void)unused;
  trial *t = context;
  for (size_t i = 0; i < PX_COUNT(t->batches[slot]); i++)
    t->batches[slot][i] = (uint32_t)px_random(batch, i);
  tensors[0] =
      (px_tensor){px_matrix(PX_U32, rows_in(batch), t->values[BATCH].width), t->batches[slot]};
  return PX_OK;
}

static px_shape plan_of(const trial *t, uint32_t id) {
  return id == STORED ? px_store_find(t->store, "stored", NULL).tensor->shape
                      : t->values[id].node->outputs[0].max_shape;
}

/* Mostly recent values, so that there are long chains as well as wide fans. */
static uint32_t pick_earlier(trial *t, uint32_t id, bool may_be_stored) {
  const uint32_t picked = id - 1 - roll(&t->d, roll(&t->d, 3) ? PX_MIN(id, 3) : id);
  return picked == STORED && !may_be_stored ? BATCH : picked;
}

/* A batch may be read where it was uploaded to, from any device. */
static px_port port_of(trial *t, uint32_t id) {
  px_node *node = t->values[id].node;
  return id == BATCH && node->stream && roll(&t->d, 4) ? px_queue_source_upload(node, 0)
                                                       : (px_port){node, 0};
}

static void add_kernel(trial *t, value *self, uint32_t n_devices) {
  px_shape max_shapes[MAX_INPUTS] = {{0}};
  self->n_inputs = 1 + roll(&t->d, MAX_INPUTS);
  for (uint32_t i = 0; i < self->n_inputs; i++) {
    max_shapes[i] = plan_of(t, self->inputs[i] = pick_earlier(t, self->id, i > 0));
    if (i && !roll(&t->d, 5)) self->unread |= 1U << i;
  }
  char name[16];
  snprintf(name, sizeof name, "k%u", self->id);
  const px_shape output = px_matrix(PX_U32, roll(&t->d, 8) ? MAX_ROWS : PX_UNBOUNDED, self->width);
  const px_kernel kernel = {"mix", shape_of, two_rows, run_kernel, .unread = self->unread};
  OK(px_kernel_add(t->set,
                   (px_kernel_spec){&kernel, name, self, self->n_inputs, max_shapes,
                                    .output = output, .device = t->devices[roll(&t->d, n_devices)]},
                   &self->node, &err));
  for (uint32_t i = 0; i < self->n_inputs; i++) {
    if (self->inputs[i] == STORED)
      self->node->inputs[i].store_key = "stored";
    else
      OK(px_set_connect(port_of(t, self->inputs[i]), self->node, i, &err));
  }
  if (!roll(&t->d, 6))
    OK(px_set_order(t->values[pick_earlier(t, self->id, false)].node, self->node, &err));
}

static trial *begin(uint64_t seed, uint32_t n_devices, uint64_t device_fails_at) {
  trial *t = must_alloc(1, sizeof *t);
  t->d.seed = seed;
  px_monitor_init(&t->monitor);
  for (uint32_t i = 1; i < n_devices; i++)
    t->devices[i] = &slow_device_new(i == 1 ? "left" : "right", seed, device_fails_at)->device;
  OK(px_pool_new(1 + roll(&t->d, 4), seed % 4 ? seed : 0, &t->pool, &err));
  t->n_values = FIRST_KERNEL + 1 + roll(&t->d, MAX_VALUES - FIRST_KERNEL);
  for (uint32_t id = 0; id < t->n_values; id++)
    t->values[id] = (value){t, id, .width = 1 + roll(&t->d, MAX_WIDTH)};
  for (size_t i = 0; i < PX_COUNT(t->stored); i++) t->stored[i] = roll(&t->d, 1000);
  OK(px_store_put(&t->store, "stored", NULL,
                  (px_tensor){px_matrix(PX_U32, MAX_ROWS, t->values[STORED].width), t->stored},
                  &err));
  OK(px_set_new(t->pool, t->store, &t->set, &err));
  const px_shape plan = px_matrix(PX_U32, MAX_ROWS, t->values[BATCH].width);
  OK(px_queue_source_add(
      t->set,
      (px_queue_spec){&plan, 1, SLOTS, 0, 1, 1, fill, t, t->devices[roll(&t->d, n_devices)]},
      &t->values[BATCH].node, &err));
  for (uint32_t id = FIRST_KERNEL; id < t->n_values; id++) add_kernel(t, &t->values[id], n_devices);
  for (uint32_t i = 0; i < RESULTS; i++) {
    t->results[i] = i ? pick_earlier(t, t->n_values, false) : t->n_values - 1;
    OK(px_set_result(port_of(t, t->results[i]), i, &err));
  }
  px_compile_options options = {.skipped = roll(&t->d, 2) ? 0 : roll(&t->d, PX_ALL_PASSES + 1)};
  options.debug.check_numerics = !roll(&t->d, 10);
  OK(px_set_compile(t->set, &options, &err));
  return t;
}

/* Returns whether a device came to the operation that was to fail. */
static bool end(trial *t, slow_device_counts *total) {
  px_pool_stop(t->pool);
  px_set_free(&t->set);
  px_pool_free(&t->pool);
  px_store_free(&t->store);
  bool any_failed = false;
  for (size_t i = 1; i < PX_COUNT(t->devices) && t->devices[i]; i++) {
    bool failed = false;
    px_accelerator *device = PX_CONTAINER(t->devices[i], px_accelerator, device);
    const slow_device_counts counts = slow_device_count(device, &failed);
    device->close(device);
    cr_assert_eq(counts.n_live_blocks, 0);
    total->n_copies += counts.n_copies;
    total->n_launches += counts.n_launches;
    any_failed |= failed;
  }
  cr_assert_not(t->overlapped, "seed %d: two live tensors overlapped", (int)t->d.seed);
  px_monitor_destroy(&t->monitor);
  free(t);
  return any_failed;
}

/* One step, value by value, with no actors. Compares it with the results from `row` on. */
static bool matches_sequential_run(const trial *t, uint64_t step, const px_results *results,
                                   int64_t row) {
  static uint32_t memory[MAX_VALUES][MAX_ROWS * MAX_WIDTH];
  px_tensor tensors[MAX_VALUES];
  for (size_t i = 0; i < PX_COUNT(t->stored); i++)
    memory[BATCH][i] = (uint32_t)px_random(step, i), memory[STORED][i] = t->stored[i];
  for (const value *it = t->values; it < t->values + t->n_values; it++) {
    tensors[it->id] = (px_tensor){px_matrix(PX_U32, rows_in(step), it->width), memory[it->id]};
    const px_tensor *in[MAX_INPUTS] = {&tensors[it->inputs[0]], &tensors[it->inputs[1]],
                                       &tensors[it->inputs[2]]};
    for (int64_t r = 0; it->id >= FIRST_KERNEL && r < rows_in(step); r++)
      compute(it, in, r, memory[it->id]);
  }
  bool same = true;
  for (size_t i = 0; i < RESULTS; i++) {
    const int64_t width = t->values[t->results[i]].width;
    same = same && row + rows_in(step) <= px_rows(&results->tensors[i]) &&
           same_bits((uint32_t *)results->tensors[i].data + row * width, memory[t->results[i]],
                     (size_t)(rows_in(step) * width) * 4);
  }
  return same;
}

/* Two loops. The first one's results are compared only after the second has run. */
static px_status run_and_compare(trial *t) {
  px_results loops[2] = {{0}};
  px_queue_source_allow(t->values[BATCH].node, STEPS);
  px_status status = px_set_run(t->set, (px_loop){0, FIRST_LOOP, 30000}, &loops[0], &err);
  if (status == PX_OK)
    status = px_set_run(t->set, (px_loop){FIRST_LOOP, STEPS - FIRST_LOOP, 30000}, &loops[1], &err);
  int64_t rows[2] = {0};
  for (uint64_t step = 0; status == PX_OK && step < STEPS; step++) {
    const size_t loop = step >= FIRST_LOOP;
    if (!matches_sequential_run(t, step, &loops[loop], rows[loop]))
      cr_assert_fail("seed %d, step %d", (int)t->d.seed, (int)step);
    rows[loop] += rows_in(step);
  }
  px_results_free(&loops[0]);
  px_results_free(&loops[1]);
  return status;
}

static uint64_t n_trials(uint64_t usual) {
  const char *more = getenv("PARAMUX_TRIALS");
  return more ? strtoull(more, NULL, 10) : usual;
}

Test(random_graphs, give_the_results_of_a_sequential_run_and_never_overlap_live_tensors) {
  slow_device_counts total = {0};
  size_t n_tight = 0;
  for (uint64_t seed = 1; seed <= n_trials(2000); seed++) {
    trial *t = begin(seed, 1, 0);
    px_set_costs costs;
    px_ancestry ancestry = {0};
    OK(px_set_measure(t->set, &ancestry, &costs, &err));
    px_ancestry_free(&ancestry);
    cr_assert_geq(costs.arena_bytes, costs.lower_bound_bytes);
    n_tight += costs.arena_bytes == costs.lower_bound_bytes;
    OK(run_and_compare(t));
    end(t, &total);
  }
  cr_assert_gt(n_tight, n_trials(2000) / 4);
}

Test(random_graphs, do_so_across_devices_too) {
  slow_device_counts total = {0};
  for (uint64_t seed = 1; seed <= n_trials(600); seed++) {
    trial *t = begin(seed, 2 + seed % 2, 0);
    OK(run_and_compare(t));
    end(t, &total);
  }
  cr_assert(total.n_copies > 1000 && total.n_launches > 1000);
}

static const px_kind *real_kind;
static unsigned n_steps_to_live;

static px_status fire_or_fail(px_node *node, px_error *failure) {
  if (n_steps_to_live-- == 0) return PX_FAIL(failure, PX_FULL, "planted in %s", node->name);
  return real_kind->fire ? real_kind->fire(node, failure) : PX_OK;
}

Test(random_graphs, end_with_the_error_of_any_actor_that_fails_and_leak_nothing) {
  slow_device_counts total = {0};
  for (uint64_t seed = 1; seed <= n_trials(800); seed++) {
    trial *t = begin(seed, 1 + (uint32_t)(seed % 3), 0);
    px_node *victim = t->set->nodes[roll(&t->d, t->set->n_nodes)];
    px_kind failing = *(real_kind = victim->kind);
    failing.fire = fire_or_fail;
    victim->kind = &failing;
    n_steps_to_live = roll(&t->d, STEPS);
    FAILS(run_and_compare(t), PX_FULL, victim->name);
    end(t, &total);
  }
}

Test(random_graphs, end_with_the_error_of_any_device_operation_that_fails) {
  slow_device_counts total = {0};
  uint64_t n_failed = 0;
  for (uint64_t seed = 1; seed <= n_trials(400); seed++) {
    trial *t = begin(seed, 2, 1 + seed % 37);
    const px_status status = run_and_compare(t);
    cr_assert_eq(end(t, &total), status != PX_OK, "seed %d", (int)seed);
    if (status != PX_OK)
      cr_assert((status == PX_IO || status == PX_NO_MEMORY) && strstr(err.text, "the left"), "%s",
                err.text);
    n_failed += status != PX_OK;
  }
  cr_assert_gt(n_failed, n_trials(400) / 2);
}
