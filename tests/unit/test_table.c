#include "comm/wire/partition.h"
#include "server/store/table_shard.h"
#include "tests/support/check.h"

SERIAL_SUITE(table);

static px_error err;

static float *add_new(px_hash_table *table, uint64_t hash) {
  float *row = NULL;
  bool added = false;
  if (px_hash_table_add(table, hash, &row, &added, &err) != PX_OK || !added)
    cr_assert_fail("not added: %s", err.text);
  return row;
}

Test(table, keys_that_differ_only_in_far_bits_stay_distinct) {
  const uint64_t keys[] = {0,          2, (UINT64_C(1) << 32) + 2, UINT64_MAX, px_unmix(UINT64_MAX),
                           px_unmix(1)};
  px_hash_table *table = NULL;
  OK(px_hash_table_new(1, NULL, &table, &err));
  uint64_t hashes[PX_COUNT(keys)];
  float *rows[PX_COUNT(keys)];
  for (size_t i = 0; i < PX_COUNT(keys); i++) {
    hashes[i] = px_mix(keys[i]);
    cr_assert_eq(px_unmix(hashes[i]), keys[i]);
    px_hash_table_find(table, &hashes[i], 1, rows);
    cr_assert_null(rows[0]);
    *add_new(table, hashes[i]) = (float)i;
  }
  px_hash_table_find(table, hashes, PX_COUNT(keys), rows);
  for (size_t i = 0; i < PX_COUNT(keys); i++) cr_assert_eq(*rows[i], (float)i);
  px_hash_table_free(&table);
}

Test(table, rows_survive_growth_and_a_paged_scan_lists_each_once_in_order) {
  enum { COUNT = 600000, PAGE = 777 };
  px_hash_table *table = NULL;
  OK(px_hash_table_new(3, NULL, &table, &err));
  for (uint64_t key = 0; key < COUNT; key++) add_new(table, px_mix(key))[2] = (float)key;
  cr_assert_eq(px_hash_table_rows(table), COUNT);
  size_t n_seen = 0, n_wrong = 0;
  uint64_t hashes[PAGE], from = 0;
  float *rows[PAGE], *found[PAGE];
  for (px_hash_table_page page = {0}; page.last != UINT64_MAX; from = page.last + 1) {
    page = (px_hash_table_page){from, UINT64_MAX, 0, PAGE};
    const size_t count = px_hash_table_scan(table, &page, hashes, rows);
    n_seen += count;
    px_hash_table_find(table, hashes, count, found);
    for (size_t i = 0; i < count; from = hashes[i++] + 1)
      n_wrong +=
          hashes[i] < from || rows[i] != found[i] || rows[i][2] != (float)px_unmix(hashes[i]);
  }
  cr_assert_eq(n_seen, COUNT);
  cr_assert_eq(n_wrong, 0);
  px_hash_table_free(&table);
}

Test(table, a_scan_for_changes_lists_only_those_in_its_range_and_does_bounded_work) {
  enum { COUNT = 1000000, PAGE = 1000 };
  const uint64_t first = UINT64_MAX / 5, last = UINT64_MAX / 5 * 4;
  px_hash_table *table = NULL;
  OK(px_hash_table_new(1, NULL, &table, &err));
  size_t n_expected = 0, n_seen = 0, n_pages = 0;
  for (uint64_t key = 0; key < COUNT; key++) {
    const uint64_t hash = px_mix(key);
    px_row_stamp(add_new(table, hash), 1, key % 5000 ? (uint32_t)(key % 8) : 8);
    n_expected += key % 5000 == 0 && hash >= first && hash <= last;
  }
  uint64_t hashes[PAGE];
  float *rows[PAGE];
  for (px_hash_table_page page = {.last = first - 1}; page.last != last; n_pages++) {
    page = (px_hash_table_page){page.last + 1, last, 7, PAGE};
    const size_t count = px_hash_table_scan(table, &page, hashes, rows);
    for (size_t i = 0; i < count; i++) cr_assert_eq(px_unmix(hashes[i]) % 5000, 0);
    n_seen += count;
  }
  cr_assert_eq(n_seen, n_expected);
  cr_assert_gt(n_pages, 1);
  px_hash_table_free(&table);
}

Test(table, removing_and_adding_at_random_agrees_with_a_list_and_reuses_memory) {
  enum { KEYS = 40000 };
  px_hash_table *table = NULL;
  OK(px_hash_table_new(1, NULL, &table, &err));
  bool *present = must_alloc(KEYS, sizeof *present);
  dice d = {.seed = 4};
  size_t count = 0, n_wrong = 0;
  for (int turn = 0; turn < 1000000; turn++) {
    const uint32_t key = roll(&d, KEYS);
    const uint64_t hash = px_mix(key) >> (key % 2 * 9); /* half of them crowd into a few segments */
    float *row = NULL;
    px_hash_table_find(table, &hash, 1, &row);
    n_wrong += present[key] ? !row || *row != (float)key || !px_hash_table_remove(table, hash)
                            : row || px_hash_table_remove(table, hash);
    if (!present[key]) n_wrong += *(row = add_new(table, hash)) != 0, *row = (float)key;
    count += present[key] ? SIZE_MAX : 1;
    present[key] = !present[key];
  }
  cr_assert(n_wrong == 0 && px_hash_table_rows(table) == count);
  cr_assert_lt(px_hash_table_bytes(table), 35 * count);
  px_hash_table_free(&table);
  free(present);
}

Test(table, a_row_costs_under_24_bytes_beyond_its_values_at_any_size) {
  px_hash_table *table = NULL;
  OK(px_hash_table_new(1, NULL, &table, &err));
  for (uint64_t key = 1; key < 900000; key++) {
    add_new(table, px_mix(key));
    if (key > 20000 && px_hash_table_bytes(table) > (4 + 24) * key)
      cr_assert_fail("at %d rows", (int)key);
  }
  px_hash_table_free(&table);
}

Test(table, the_coldest_and_the_expired_rows_go_and_their_keys_are_remembered) {
  enum { STEPS = 300, A_STEP = 400 };
  for (int by_age = 0; by_age < 2; by_age++) {
    const px_table_spec spec = {
        .width = 1, .max_rows = by_age ? 0 : 50000, .ttl = by_age ? 100 : 0};
    px_table_shard part;
    OK(px_table_shard_open(&part, &spec, 0, NULL, &err));
    for (uint32_t step = 1; step <= STEPS; step++) {
      for (uint64_t i = 0; i < A_STEP; i++)
        px_row_stamp(add_new(part.rows, px_mix(step * A_STEP + i)), 1, step);
      OK(px_table_shard_evict(&part, &spec, step, &err));
      cr_assert_leq(px_hash_table_rows(part.rows), 50000);
    }
    cr_assert_geq(px_hash_table_rows(part.rows), by_age ? 40000 : 44000);
    bool kept_one[PX_PARTITIONS] = {false};
    for (uint64_t step = 1; step <= STEPS; step++) {
      bool kept_now[PX_PARTITIONS] = {false};
      for (uint64_t key = step * A_STEP; key < (step + 1) * A_STEP; key++) {
        float *row = NULL;
        px_hash_table_find(part.rows, &(uint64_t){px_mix(key)}, 1, &row);
        kept_now[px_partition_of(key)] |= row != NULL;
        if (row ? by_age && step + 125 <= STEPS
                : kept_one[px_partition_of(key)] || (by_age && step + 100 > STEPS))
          cr_assert_fail("the row of step %d", (int)step);
      }
      for (size_t i = 0; i < PX_PARTITIONS; i++) kept_one[i] |= kept_now[i];
    }
    cr_assert(part.removals_known_since > 0 && px_hash_table_rows(part.removed) < 11000);
    px_table_shard_close(&part);
  }
}

Test(table, a_budget_refuses_growth_and_gets_all_back) {
  px_budget budget = {.limit_bytes = 1000000};
  px_hash_table *table = NULL;
  OK(px_hash_table_new(20, &budget, &table, &err));
  float *row = NULL;
  bool added = false;
  uint64_t count = 0;
  while (px_hash_table_add(table, px_mix(count), &row, &added, &err) == PX_OK) count++;
  cr_assert(strstr(err.text, "--max-memory") && count == px_hash_table_rows(table));
  cr_assert(px_hash_table_bytes(table) <= 1000000 && px_hash_table_bytes(table) > 800000);
  px_hash_table_free(&table);
  cr_assert_eq(budget.used_bytes, 0);
}

Test(table, its_charge_stays_within_the_bounds_that_a_load_relies_on) {
  for (uint64_t n_shards = 1; n_shards <= 7; n_shards += 6) {
    px_hash_table *table = NULL;
    OK(px_hash_table_new(2, NULL, &table, &err));
    float *row = NULL;
    bool added = false;
    for (size_t count = 1; count <= 300000; count++) {
      const uint64_t hash = px_mix(count) / n_shards + UINT64_MAX / n_shards * (n_shards / 2);
      if (px_hash_table_add(table, hash, &row, &added, &err) != PX_OK)
        cr_assert_fail("%s", err.text);
      const px_charge_bounds bounds = px_hash_table_charge_for(2, count);
      const size_t charge = px_hash_table_charge(table);
      if (charge < bounds.least_bytes || charge > bounds.most_bytes)
        cr_assert_fail("%zu rows take %zu bytes", count, charge);
    }
    px_hash_table_free(&table);
  }
}

Test(table, a_dense_vectors_blocks_lie_in_order_and_evenly_on_the_servers) {
  uint32_t counts[3] = {0};
  for (uint64_t block = 0, server = 0; block < 3000; block++) {
    const uint32_t partition = px_partition_of(px_block_key(block, 3000));
    cr_assert_geq(partition, px_first_partition((uint32_t)server, 3));
    while (partition >= px_first_partition((uint32_t)server + 1, 3)) server++;
    counts[server]++;
  }
  for (size_t i = 0; i < 3; i++) cr_assert(counts[i] > 990 && counts[i] < 1010);
}
