/* The hash table that holds one shard's rows of one table. A row is found by the hash of its key
 * (px_mix, a bijection, so the key itself is not stored).
 *
 * A row never moves. The table grows in small steps and never copies itself. Not thread-safe: it
 * belongs to its shard actor. */
#pragma once

#include "server/optim/row.h"
#include "server/store/budget.h"

typedef struct px_hash_table px_hash_table;

/* `stride` is the 32-bit words in a row. Behind them each row has a stamp. The budget never refuses
 * an empty table, so that a full server can still clear and drop. */
PX_MUST_CHECK px_status px_hash_table_new(uint32_t stride, px_budget *budget, px_hash_table **out,
                                          px_error *err);
void px_hash_table_free(px_hash_table **table);

/* Looks up many at once, which hides the memory latency. An unknown hash gives NULL. */
void px_hash_table_find(const px_hash_table *table, const uint64_t *hashes, size_t count,
                        float **rows);

/* Finds a row or adds one of zeros; `added` tells which. */
PX_MUST_CHECK px_status px_hash_table_add(px_hash_table *table, uint64_t hash, float **row,
                                          bool *added, px_error *err);

/* Returns whether there was such a row. Its memory serves a later one. */
bool px_hash_table_remove(px_hash_table *table, uint64_t hash);

typedef struct {
  uint64_t first, last; /* hashes */
  uint64_t since;       /* only rows with a later stamp; 0 for all */
  size_t limit;
} px_hash_table_page;

/* Lists a page's rows by rising hash, and returns how many. It stops at the limit, and also after a
 * bounded amount of work; page->last is then lowered to the last hash that it covered. */
size_t px_hash_table_scan(const px_hash_table *table, px_hash_table_page *page, uint64_t *hashes,
                          float **rows);

typedef struct {
  uint64_t hash;
  uint32_t stamp;
} px_row_age;

/* Lists all of a partition's rows, in no fixed order. */
void px_hash_table_list_ages(const px_hash_table *table, uint32_t partition, px_row_age *ages);

size_t px_hash_table_rows(const px_hash_table *table);
size_t px_hash_table_rows_in(const px_hash_table *table, uint32_t partition);

/* The memory in use, index included. */
size_t px_hash_table_bytes(const px_hash_table *table);

/* What it has taken from its budget. */
size_t px_hash_table_charge(const px_hash_table *table);

typedef struct {
  size_t least_bytes, most_bytes;
} px_charge_bounds;

/* What a new table would take for `n_rows` rows of evenly spread hashes. */
px_charge_bounds px_hash_table_charge_for(uint32_t stride, size_t n_rows);
