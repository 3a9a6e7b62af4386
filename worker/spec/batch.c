/* The shapes of a batch's tensors. */
#include "worker/spec/batch.h"

void px_batch_shapes(const px_signature *signature, int64_t n_rows, px_shape *shapes) {
  shapes[PX_BATCH_LABELS] = px_matrix(PX_F32, n_rows, px_head_targets(&signature->head));
  shapes[PX_BATCH_WEIGHTS] = px_matrix(PX_F32, n_rows, 1);
  shapes[PX_BATCH_NUMBERS] = px_matrix(PX_F32, n_rows, signature->n_numbers);
  shapes[PX_BATCH_INTEGERS] = px_matrix(PX_I64, n_rows, signature->n_integers);
  shapes[PX_BATCH_GROUPS] = px_matrix(PX_U64, n_rows, 1);
  shapes[PX_BATCH_RNG_SEED] = px_matrix(PX_U64, 1, 1);
}

void px_id_shapes(int64_t n_rows, int64_t n_ids, int64_t n_keys, px_shape shapes[PX_ID_TENSORS]) {
  enum { FIRST = PX_BATCH_ROW_SPANS };
  shapes[0] = px_matrix(PX_U32, n_rows, 2);
  shapes[PX_BATCH_IDS - FIRST] = shapes[PX_BATCH_USES - FIRST] = px_matrix(PX_U32, n_ids, 3);
  shapes[PX_BATCH_KEYS - FIRST] = px_matrix(PX_U64, n_keys, 1);
  shapes[PX_BATCH_KEY_SPANS - FIRST] = px_matrix(PX_U32, n_keys, 2);
}

void px_batch_max_shapes(const px_signature *signature, uint64_t max_rows, px_shape *shapes) {
  /* A worker has no rows if there are more workers than rows. */
  const int64_t n_rows = max_rows ? (int64_t)max_rows : 1;
  px_batch_shapes(signature, n_rows, shapes);
  for (uint32_t i = 0; i < px_id_inputs(signature); i++) {
    const px_keyed_table *table = px_is_imported(signature) ? &signature->tables[i] : NULL;
    const int64_t n_ids = signature->ragged ? PX_UNBOUNDED
                          : !table          ? n_rows * signature->n_fields
                          : table->averaged ? 1
                                            : n_rows * table->n_lookups;
    px_id_shapes(n_rows, n_ids, n_ids, shapes + px_id_tensor(i + 1, PX_BATCH_ROW_SPANS));
  }
}
