#include "comm/partition.h"
#include "server/table.h"
#include "tests/support/check.h"

SUITE(table);

static px_error err;

static float *add_new(px_table *table, uint64_t hash) {
  float *row = NULL;
  bool added = false;
  if (px_table_add(table, hash, &row, &added, &err) != PX_OK || !added)
    cr_assert_fail("not added: %s", err.text);
  return row;
}

Test(table, keys_that_differ_only_in_far_bits_stay_distinct) {
  const uint64_t keys[] = {0,          2, (UINT64_C(1) << 32) + 2, UINT64_MAX, px_unmix(UINT64_MAX),
                           px_unmix(1)};
  px_table *table = NULL;
  OK(px_table_new(1, &table, &err));
  uint64_t hashes[PX_COUNT(keys)];
  float *rows[PX_COUNT(keys)];
  for (size_t i = 0; i < PX_COUNT(keys); i++) {
    hashes[i] = px_mix(keys[i]);
    cr_assert_eq(px_unmix(hashes[i]), keys[i]);
    px_table_find(table, &hashes[i], 1, rows);
    cr_assert_null(rows[0]);
    *add_new(table, hashes[i]) = (float)i;
  }
  px_table_find(table, hashes, PX_COUNT(keys), rows);
  for (size_t i = 0; i < PX_COUNT(keys); i++) cr_assert_eq(*rows[i], (float)i);
  px_table_free(&table);
}

Test(table, rows_survive_growth_and_a_paged_scan_lists_each_once_in_order) {
  enum { COUNT = 600000, PAGE = 777 };
  px_table *table = NULL;
  OK(px_table_new(3, &table, &err));
  for (uint64_t key = 0; key < COUNT; key++) add_new(table, px_mix(key))[2] = (float)key;
  cr_assert_eq(px_table_rows(table), COUNT);
  size_t n_seen = 0, n_wrong = 0;
  uint64_t hashes[PAGE], from = 0;
  float *rows[PAGE], *found[PAGE];
  for (px_table_page page = {0}; page.last != UINT64_MAX; from = page.last + 1) {
    page = (px_table_page){from, UINT64_MAX, 0, PAGE};
    const size_t count = px_table_scan(table, &page, hashes, rows);
    n_seen += count;
    px_table_find(table, hashes, count, found);
    for (size_t i = 0; i < count; from = hashes[i++] + 1)
      n_wrong +=
          hashes[i] < from || rows[i] != found[i] || rows[i][2] != (float)px_unmix(hashes[i]);
  }
  cr_assert_eq(n_seen, COUNT);
  cr_assert_eq(n_wrong, 0);
  px_table_free(&table);
}

Test(table, a_scan_for_changes_lists_only_those_in_its_range_and_does_bounded_work) {
  enum { COUNT = 1000000, PAGE = 1000 };
  const uint64_t first = UINT64_MAX / 5, last = UINT64_MAX / 5 * 4;
  px_table *table = NULL;
  OK(px_table_new(1, &table, &err));
  size_t n_expected = 0, n_seen = 0, n_pages = 0;
  for (uint64_t key = 0; key < COUNT; key++) {
    const uint64_t hash = px_mix(key);
    px_row_stamp(add_new(table, hash), 1, key % 5000 ? (uint32_t)(key % 8) : 8);
    n_expected += key % 5000 == 0 && hash >= first && hash <= last;
  }
  uint64_t hashes[PAGE];
  float *rows[PAGE];
  for (px_table_page page = {.last = first - 1}; page.last != last; n_pages++) {
    page = (px_table_page){page.last + 1, last, 7, PAGE};
    const size_t count = px_table_scan(table, &page, hashes, rows);
    for (size_t i = 0; i < count; i++) cr_assert_eq(px_unmix(hashes[i]) % 5000, 0);
    n_seen += count;
  }
  cr_assert_eq(n_seen, n_expected);
  cr_assert_gt(n_pages, 1);
  px_table_free(&table);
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
