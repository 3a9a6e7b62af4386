/* Both ways of filling an id input, against a search of all its ids. */
#include "comm/wire/partition.h"
#include "tests/support/check.h"
#include "worker/data/features/id_batch.h"

SERIAL_SUITE(id_batch);

static px_error err;

enum { FIELDS = 5, MOST_ROWS = 300 };

static void check_links(const px_id_batch *batch, const uint64_t *given, uint32_t n_fields) {
  const uint32_t n_servers = batch->n_servers ? batch->n_servers : PX_PARTITIONS;
  size_t n_wrong = 0, n_linked = 0;
  for (uint32_t key = 0; key < batch->n_keys; key++) {
    uint32_t use = batch->key_spans[key].begin;
    for (uint32_t i = 0; n_fields && i < batch->n_ids; i++) {
      if (given[i] != batch->keys[key]) continue;
      const px_id forward = {key, i % n_fields, 1}, back = {i / n_fields, i % n_fields, 1};
      n_wrong += !same_bits(&batch->ids[i], &forward, sizeof forward) ||
                 !same_bits(&batch->uses[use++], &back, sizeof back);
      n_linked++;
    }
    n_wrong += use != batch->key_spans[key].end || use == batch->key_spans[key].begin;
    n_wrong += key && px_server_of_hash(px_mix(batch->keys[key - 1]), n_servers) >
                          px_server_of_hash(px_mix(batch->keys[key]), n_servers);
  }
  cr_assert(!n_wrong && n_linked == batch->n_ids);
}

static void fill(px_id_batch *batch, const uint64_t *keys, uint32_t n_rows, uint32_t n_fields,
                 bool by_field) {
  OK(by_field ? px_id_batch_begin_fields(batch, n_rows, n_fields, &err)
              : px_id_batch_begin(batch, n_rows, &err));
  for (uint32_t row = 0, at = 0; row < n_rows; row++) {
    if (!by_field) OK(px_id_batch_add_row(batch, row, n_fields, &err));
    for (uint32_t field = 0; field < n_fields; field++, at++) {
      if (by_field)
        px_id_batch_column(batch, field)[row] = keys[at];
      else
        px_id_batch_put(batch, at, keys[at], field, 1);
    }
  }
  OK(px_id_batch_finish(batch, &err));
}

/* Keys are numbered, or differ only in their high bits, and some fields have keys in common. */
Test(id_batch, every_key_is_listed_once_with_its_uses_in_order) {
  dice d = {.seed = 17};
  for (uint32_t trial = 0; trial < 120; trial++) {
    const uint32_t n_fields = roll(&d, FIELDS + 1), shift = 17 * roll(&d, 4),
                   apart = trial % 3 ? 1000 : 3;
    px_id_batch batch = {.n_servers = roll(&d, 4)};
    for (uint32_t again = 0; again < 3; again++) {
      const uint32_t n_rows = roll(&d, roll(&d, 2) ? MOST_ROWS : 3), range = 1 + roll(&d, 400);
      uint64_t keys[MOST_ROWS * FIELDS] = {0};
      for (uint32_t i = 0; i < n_rows * n_fields; i++)
        keys[i] = (uint64_t)(i % n_fields * apart + roll(&d, range)) << shift;
      fill(&batch, keys, n_rows, n_fields, trial % 4);
      check_links(&batch, keys, n_fields);
      cr_assert(apart < 1000 || !batch.fields_overlap);
    }
    px_id_batch_free(&batch);
  }
}
