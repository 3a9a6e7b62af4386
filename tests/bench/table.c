/* Grows one shard's table in steps of 10,000 new keys, and prints its memory and its slowest step.
 * Usage: paramux-bench-table ROWS [MAX_ROWS] */
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "actors/base/text.h"
#include "server/optim/optimizer.h"
#include "server/store/table_shard.h"

enum { STEP_ROWS = 10000, COUNTED_FROM_ROWS = 5000000 };

static px_status run_step(px_table_shard *part, const px_table_spec *spec, uint64_t step,
                          px_error *err) {
  uint64_t hashes[STEP_ROWS];
  float *rows[STEP_ROWS];
  for (size_t i = 0; i < STEP_ROWS; i++) hashes[i] = px_mix(step * STEP_ROWS + i);
  px_hash_table_find(part->rows, hashes, STEP_ROWS, rows);
  for (size_t i = 0; i < STEP_ROWS; i++) {
    bool added = false;
    PX_TRY(px_hash_table_add(part->rows, hashes[i], &rows[i], &added, err));
    px_row_initialise(spec, hashes[i], rows[i]);
    px_row_stamp(rows[i], px_table_spec_values(spec), (uint32_t)step);
  }
  return spec->max_rows ? px_table_shard_evict(part, spec, step, err) : PX_OK;
}

static px_status measure(px_table_shard *part, const px_table_spec *spec, uint64_t n_steps,
                         px_error *err) {
  const double before = (double)px_resident_bytes(), value_bytes = 4.0 * px_table_spec_values(spec);
  double slowest_ms = 0, total_ms = 0, beyond = 0, most_beyond = 0, used = 0, most_used = 0,
         largest_rise = 0;
  PX_TRY(px_table_shard_open(part, spec, 0, NULL, err));
  for (uint64_t step = 1; step <= n_steps; step++) {
    const int64_t start_ns = px_now_ns();
    PX_TRY(run_step(part, spec, step, err));
    const double ms = (double)(px_now_ns() - start_ns) / 1e6,
                 now = (double)px_resident_bytes() - before,
                 n_rows = (double)px_hash_table_rows(part->rows);
    slowest_ms = PX_MAX(slowest_ms, ms);
    total_ms += ms;
    largest_rise = PX_MAX(largest_rise, now - used);
    used = now;
    most_used = PX_MAX(most_used, used);
    beyond = used / n_rows - value_bytes;
    if (n_rows >= COUNTED_FROM_ROWS) most_beyond = PX_MAX(most_beyond, beyond);
  }
  printf(
      "%zu rows; %.1f bytes a row beyond its values (at most %.1f from 5 M rows on); peak %.0f MB, "
      "largest rise %.1f MB; a step takes %.2f ms, the slowest %.1f ms\n",
      px_hash_table_rows(part->rows), beyond, most_beyond, most_used / 1e6, largest_rise / 1e6,
      total_ms / (double)n_steps, slowest_ms);
  return PX_OK;
}

int main(int argc, char **argv) {
  px_table_spec spec = {.width = 2, .random_width = 2, .random_limit = 1, .optimizer = PX_ADAGRAD};
  uint64_t n_rows = 0;
  if (argc < 2 || !px_parse_u64(px_span_of(argv[1]), &n_rows) || n_rows < STEP_ROWS ||
      (argc > 2 && !px_parse_u64(px_span_of(argv[2]), &spec.max_rows)))
    return fputs("usage: paramux-bench-table ROWS [MAX_ROWS]\n", stderr), 2;
  px_table_shard part = {0};
  px_error err;
  const px_status status = measure(&part, &spec, n_rows / STEP_ROWS, &err);
  if (status != PX_OK) fprintf(stderr, "%s\n", err.text);
  px_table_shard_close(&part);
  return px_status_exit_code(status);
}
