#include "actors/kinds/host_source.h"
#include "actors/kinds/kernel.h"
#include "actors/kinds/queue_source.h"
#include "actors/schedule/compile.h"
#include "actors/set/run.h"
#include "tests/support/check.h"

SUITE(set);

static px_error err;
static px_pool *pool;
static px_set *set;
static px_results results;

static void begin(uint32_t n_threads) {
  OK(px_pool_new(n_threads, 0, &pool, &err));
  OK(px_set_new(pool, NULL, &set, &err));
}

static void end(void) {
  px_pool_stop(pool);
  px_set_free(&set);
  px_pool_free(&pool);
  px_results_free(&results);
}

static px_shape like_input(const px_kernel_args *args) { return args->in[0]->shape; }
static int64_t three_rows(const px_kernel_args *args) { return (void)args, 3; }

/* Twice the sum of the inputs. A negative input fails. */
static px_status run_twice(const px_kernel_args *args, int64_t first, int64_t stop) {
  for (int64_t row = first; row < stop; row++) {
    float sum = 0;
    for (uint32_t i = 0; i < args->n_in; i++) sum += ((const float *)args->in[i]->data)[row];
    if (sum < 0) return PX_NUMERIC;
    ((float *)args->out->data)[row] = 2 * sum;
  }
  return PX_OK;
}

static px_port twice(const char *name, px_port a, const px_port *b) {
  static const px_kernel kernel = {"twice", like_input, three_rows, .run = run_twice};
  const px_shape shape = a.node->outputs[a.output].max_shape, shapes[] = {shape, shape};
  px_node *node = NULL;
  OK(px_kernel_add(set, (px_kernel_spec){&kernel, name, NULL, b ? 2 : 1, shapes, .output = shape},
                   &node, &err));
  OK(px_set_connect(a, node, 0, &err));
  if (b) OK(px_set_connect(*b, node, 1, &err));
  return (px_port){node, 0};
}

static px_node *host_source(int64_t max_rows) {
  const px_shape max_shape = px_matrix(PX_F32, max_rows, 1);
  px_node *source = NULL;
  OK(px_host_source_add(set, &max_shape, 1, &source, &err));
  return source;
}

static px_status push(px_node *source, float *values, int64_t count) {
  return px_host_source_push(source, &(px_tensor){px_matrix(PX_F32, count, 1), values}, &err);
}

static px_status run(uint64_t first_step, uint64_t n_steps, px_results *into) {
  return px_set_run(set, (px_loop){first_step, n_steps, 60000}, into, &err);
}

static float result(const px_results *from, uint32_t position, int64_t row) {
  return ((const float *)from->tensors[position].data)[row];
}

Test(set, a_diamond_gathers_every_steps_rows_in_order) {
  for (int64_t max_rows = PX_UNBOUNDED; max_rows <= 100; max_rows += 101) {
    begin(4);
    px_node *source = host_source(max_rows);
    const px_port left = twice("left", (px_port){source, 0}, NULL),
                  right = twice("right", (px_port){source, 0}, NULL);
    OK(px_set_result(twice("join", left, &right), 0, &err));
    OK(px_set_compile(set, NULL, &err));
    float values[151];
    for (size_t i = 0; i < PX_COUNT(values); i++) values[i] = (float)i;
    OK(push(source, values, 100));
    OK(push(source, values, 0));
    OK(push(source, values + 100, 51));
    OK(run(0, 3, &results));
    cr_assert_eq(px_rows(&results.tensors[0]), 151);
    for (int64_t i = 0; i < 151; i++) cr_assert_eq(result(&results, 0, i), 8 * (float)i);
    end();
  }
}

Test(set, the_next_loop_leaves_gathered_results_alone) {
  begin(2);
  px_node *source = host_source(2);
  const px_port doubled = twice("doubled", (px_port){source, 0}, NULL);
  OK(px_set_result(doubled, 0, &err));
  OK(px_set_result(doubled, 1, &err));
  OK(px_set_result((px_port){source, 0}, 2, &err));
  OK(px_set_compile(set, NULL, &err));
  float input[] = {1, 2};
  OK(push(source, input, 2));
  px_results first = {0};
  OK(run(0, 1, &first));
  for (uint64_t loop = 1; loop < 4; loop++) {
    input[1] += 10;
    OK(push(source, input, 2));
    OK(run(loop, 1, &results));
    cr_assert_eq(result(&results, 1, 1), 2 * input[1]);
    cr_assert(result(&first, 0, 1) == 4 && result(&first, 1, 1) == 4 && result(&first, 2, 1) == 2);
  }
  px_results_free(&first);
  end();
}

Test(set, a_failed_tile_ends_the_loop_and_names_its_operator) {
  begin(4);
  px_node *source = host_source(20);
  OK(px_set_result(twice("picky", (px_port){source, 0}, NULL), 0, &err));
  OK(px_set_compile(set, NULL, &err));
  float values[20] = {[17] = -1};
  FAILS(push(source, values, 21), PX_INVALID, "must fit f32[20,1]");
  OK(push(source, values, 20));
  FAILS(run(0, 1, &results), PX_NUMERIC, "\"picky\"");
  FAILS(run(1, 1, &results), PX_NUMERIC, "\"picky\"");
  end();
}

static px_status never_finish(px_node *node, px_error *unused) {
  return (void)node, (void)unused, PX_PENDING;
}

Test(set, a_stalled_step_says_who_waits_for_whom) {
  static const px_kind kind = {.name = "stuck", .fire = never_finish};
  begin(1);
  px_node *stuck = NULL;
  OK(px_set_add(set, (px_node_spec){&kind, "stuck", 0, 1, 0}, &stuck, &err));
  stuck->outputs[0].max_shape = px_matrix(PX_F32, 1, 1);
  OK(px_set_result(twice("patient", (px_port){stuck, 0}, NULL), 0, &err));
  OK(px_set_compile(set, NULL, &err));
  FAILS(px_set_run(set, (px_loop){0, 1, 300}, &results, &err), PX_TIMEOUT,
        "\"patient\" waits for input 0 from \"stuck\"");
  end();
}

Test(set, a_surplus_input_is_an_error_and_not_a_hang) {
  static const px_kind kind = {.name = "stuck", .fire = never_finish};
  begin(1);
  px_node *stuck = NULL;
  OK(px_set_add(set, (px_node_spec){&kind, "stuck", 0, 0, 0}, &stuck, &err));
  OK(px_set_compile(set, &(px_compile_options){.skipped = PX_ALL_PASSES}, &err));
  px_signal extra = {.to = stuck};
  px_node_post(stuck, &extra.message);
  FAILS(run(0, 1, &results), PX_INTERNAL, "\"stuck\" got more than its 1 inputs");
  end();
}

enum { SLOTS = 3, BAD_BATCH = 50 };

static px_status fill_with_number(void *context, uint32_t slot, uint64_t batch, px_tensor *tensors,
                                  px_error *failure) {
  float *memory = (float *)context + slot;
  *memory = (float)batch;
  tensors[0] = (px_tensor){px_matrix(PX_F32, 1, 1), memory};
  return batch < BAD_BATCH ? PX_OK : PX_FAIL(failure, PX_INVALID, "batch %d is bad", (int)batch);
}

Test(set, the_queue_source_keeps_order_previews_and_reports_the_first_bad_batch) {
  begin(4);
  float memory[SLOTS];
  const px_shape max_shape = px_matrix(PX_F32, 1, 1);
  px_node *source = NULL;
  OK(px_queue_source_add(
      set, (px_queue_spec){&max_shape, 1, SLOTS, 0, 1, 1, fill_with_number, .context = memory},
      &source, &err));
  OK(px_set_result((px_port){source, 0}, 0, &err));
  OK(px_set_result((px_port){source, 1}, 1, &err));
  OK(px_set_compile(set, NULL, &err));
  px_queue_source_allow(source, 1000);
  for (int64_t first = 0; first < BAD_BATCH; first += 10) {
    OK(run((uint64_t)first, 10, &results));
    cr_assert_eq(px_rows(&results.tensors[1]), 9);
    for (int64_t i = 0; i < 10; i++) cr_assert_eq(result(&results, 0, i), (float)(first + i));
    for (int64_t i = 0; i < 9; i++) cr_assert_eq(result(&results, 1, i), (float)(first + i + 1));
  }
  FAILS(run(BAD_BATCH, 10, &results), PX_INVALID, "batch 50 is bad");
  end();
}
