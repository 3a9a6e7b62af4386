#include "tests/support/check.h"
#include "worker/data/feed/mixer.h"
#include "worker/data/formats/formats.h"
#include "worker/data/reader/index.h"

#include <unistd.h>

SERIAL_SUITE(order);

static px_error err;

/* A LIBSVM file whose row i has the label i, followed by `padding` spaces. */
static void open_numbered(px_dataset *data, uint64_t n_rows, int padding) {
  char path[] = "/tmp/paramux-order-XXXXXX";
  FILE *file = fdopen(mkstemp(path), "w");
  for (uint64_t i = 0; i < n_rows; i++) fprintf(file, "%d 1:1%*s\n", (int)i, padding, "");
  fclose(file);
  px_schema schema = {0};
  px_group alone = px_group_single();
  *data = (px_dataset){0};
  OK(px_dataset_open_first(data, &(px_files){(const char *[]){path}, 1, 1}, &(px_data_options){0},
                           &schema, &err));
  unlink(path);
  data->files->source.path = "numbered";
  OK(px_dataset_index(data, &alone, &err));
  cr_assert_eq(data->n_rows, n_rows);
}

static bool goes_on(void *context) { return !context; }

/* Writes the rows of some steps of one epoch as they are trained: step by step, and rank by rank
 * within a step. */
static void list_steps(px_order order, const px_dataset *data, px_position from, uint64_t end_step,
                       long *listed) {
  const uint64_t n_steps = px_order_steps(&order);
  uint64_t *filled = must_alloc(n_steps, sizeof *filled);
  px_row_buffer buffer = {0};
  for (order.rank = 0; order.rank < order.n_workers; order.rank++) {
    px_mixer mixer = {&order, data, 1 << 20, .goes_on = goes_on};
    for (px_position at = from, end; at.step < end_step; at = end) {
      uint64_t last = px_order_round_end(&order, at).step;
      OK(order.mixed ? px_mixer_load(&mixer, at, &buffer, &last, &err)
                     : px_order_load(&order, data, at, &buffer, &err));
      end = px_order_advance(&order, at, last);
      for (uint64_t step = at.step; step < PX_MIN(end.step, end_step); step++) {
        size_t count = 0;
        const px_row *rows = px_order_batch(&order, &buffer, step - at.step, &count);
        for (size_t i = 0; i < count; i++)
          listed[step % n_steps * order.batch_size + filled[step % n_steps]++] =
              strtol(buffer.bytes + rows[i].at, NULL, 10);
      }
    }
    px_mixer_free(&mixer);
  }
  for (uint64_t step = from.step; step < end_step; step++)
    if (filled[step % n_steps] !=
        PX_MIN(order.batch_size, order.n_rows - step % n_steps * order.batch_size))
      cr_assert_fail("step %d has %d rows", (int)step, (int)filled[step % n_steps]);
  px_row_buffer_free(&buffer);
  free(filled);
}

static void list_epoch(px_order order, const px_dataset *data, uint64_t epoch, long *listed) {
  const uint64_t n_steps = px_order_steps(&order);
  list_steps(order, data, px_order_advance(&order, px_order_start(&order), epoch * n_steps),
             (epoch + 1) * n_steps, listed);
}

Test(order, resuming_keeps_the_order_and_with_other_workers_still_every_row_once) {
  enum { ROWS = 150001 };
  px_dataset data;
  open_numbered(&data, ROWS, 0);
  long *whole = must_alloc(ROWS, sizeof *whole), *listed = must_alloc(ROWS, sizeof *listed);
  dice d = {.seed = 2};
  for (uint64_t trial = 0; trial < 24; trial++) {
    px_order order = {
        ROWS, 1 + roll(&d, trial % 3 ? 3000 : 9), 0, 1 + roll(&d, 3), true, trial, trial % 8 < 5,
        0};
    const uint64_t n_steps = px_order_steps(&order);
    list_epoch(order, &data, 0, whole);
    px_position at = px_order_start(&order);
    while (at.step < n_steps) {
      const uint64_t stride = roll(&d, 3) ? 1 + roll(&d, n_steps / 3)
                                          : px_order_round_end(&order, at).step - at.step,
                     stop = PX_MIN(at.step + stride, n_steps);
      list_steps(order, &data, at, stop, listed);
      at = px_order_advance(&order, at, stop);
      if (trial % 4) order.n_workers = 1 + roll(&d, 5);
      at = px_order_resume(&order, at);
    }
    cr_assert(at.plan_step == 0 && at.n_lanes == order.n_workers);
    if (trial % 4 == 0) cr_assert(same_bits(whole, listed, ROWS * sizeof *whole));
    memset(whole, 0, ROWS * sizeof *whole);
    for (size_t i = 0; i < ROWS; i++)
      if (whole[listed[i]]++) cr_assert_fail("trial %d repeats row %ld", (int)trial, listed[i]);
  }
  free(whole);
  free(listed);
  px_dataset_close(&data);
}

Test(order, every_row_comes_once_an_epoch_in_full_batches) {
  dice d = {.seed = 1};
  for (int trial = 0; trial < 200; trial++) {
    const uint64_t sizes[] = {4, 70, 3000, trial < 40 ? 150000 : 1100};
    px_order order = {.n_rows = 1 + roll(&d, sizes[trial % 4]), .seed = (uint64_t)trial};
    order.batch_size = 1 + roll(&d, trial % 5 ? 300 : 90000);
    order.n_workers = 1 + roll(&d, 7);
    order.shuffle = roll(&d, 4);
    order.mixed = order.shuffle && roll(&d, 3);
    px_dataset data;
    open_numbered(&data, order.n_rows, 0);
    long *listed = must_alloc(order.n_rows, sizeof *listed);
    bool *seen = must_alloc(order.n_rows, sizeof *seen);
    list_epoch(order, &data, (uint64_t)trial % 3, listed);
    for (uint64_t i = 0; i < order.n_rows; seen[listed[i++]] = true)
      if (seen[listed[i]] || (!order.shuffle && order.n_workers == 1 && listed[i] != (long)i))
        cr_assert_fail("trial %d, row %ld", trial, listed[i]);
    free(listed);
    free(seen);
    px_dataset_close(&data);
  }
}

Test(order, depends_on_seed_and_epoch_but_not_on_bytes_and_mixes_a_sorted_file) {
  enum { ROWS = 200000 };
  long *base = must_alloc(ROWS, sizeof *base), *other = must_alloc(ROWS, sizeof *other);
  for (int change = 0; change < 4; change++) {
    px_dataset data;
    open_numbered(&data, ROWS, change == 1 ? 13 : 0);
    list_epoch((px_order){ROWS, 256, 0, 2, true, change == 2, true, 0}, &data, change == 3,
               change ? other : base);
    if (change) cr_assert_eq(same_bits(base, other, ROWS * sizeof *base), change == 1);
    px_dataset_close(&data);
  }
  for (size_t first = 0; first + 256 <= ROWS; first += 256) {
    int n_early = 0;
    for (size_t i = 0; i < 256; i++) n_early += base[first + i] < ROWS / 2;
    cr_assert(n_early > 64 && n_early < 192);
  }
  /* Two rows at random are a third of an epoch apart, and so must neighbours in the file be. */
  for (long i = 0; i < ROWS; i++) other[base[i]] = i;
  for (size_t gap = 1; gap < 1000; gap *= 2) {
    double apart = 0;
    for (size_t i = gap; i < ROWS; i++) apart += (double)labs(other[i] - other[i - gap]) / ROWS;
    cr_assert_float_eq(apart / (double)(ROWS - gap), 1. / 3, 0.01, "gap %zu", gap);
  }
  free(base);
  free(other);
}
