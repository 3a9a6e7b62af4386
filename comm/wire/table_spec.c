/* The encoding and the limits of a table's description. */
#include "comm/wire/table_spec.h"

const char *const px_optimizer_names[] = {"sgd", "momentum", "adagrad", "adam", "ftrl", NULL};

const char *const px_row_type_names[] = {"f32", "f16", "bf16", NULL};

const px_field px_table_spec_fields[] = {
    PX_FIELD("id", px_table_spec, id, U32),
    PX_FIELD("width", px_table_spec, width, U32),
    PX_FIELD("random_width", px_table_spec, random_width, U32),
    PX_FIELD("random_limit", px_table_spec, random_limit, F32),
    PX_FIELD("seed", px_table_spec, seed, U64),
    PX_NAME_FIELD("optimizer", px_table_spec, optimizer, px_optimizer_names),
    PX_FIELD("l1", px_table_spec, l1, F32),
    PX_FIELD("l2", px_table_spec, l2, F32),
    PX_FIELD("lazy_l2", px_table_spec, lazy_l2, F32),
    PX_FIELD("lazy_steps", px_table_spec, lazy_steps, U32),
    PX_FIELD("linear_width", px_table_spec, linear_width, U32),
    PX_FIELD("beta1", px_table_spec, beta1, F32),
    PX_FIELD("beta2", px_table_spec, beta2, F32),
    PX_FIELD("epsilon", px_table_spec, epsilon, F32),
    PX_FIELD("initial_accumulator", px_table_spec, initial_accumulator, F32),
    PX_FIELD("root_epsilon", px_table_spec, root_epsilon, F32),
    PX_NAME_FIELD("row_type", px_table_spec, row_type, px_row_type_names),
    PX_FIELD("max_rows", px_table_spec, max_rows, U64),
    PX_FIELD("ttl", px_table_spec, ttl, U64),
    PX_FIELD("min_count", px_table_spec, min_count, U32),
    PX_FIELD("counter", px_table_spec, counter, U32),
    PX_FIELD("counts", px_table_spec, counts, BOOL),
    {0},
};

uint32_t px_table_spec_values(const px_table_spec *spec) {
  static const uint32_t n_arrays[] = {
      [PX_SGD] = 0, [PX_MOMENTUM] = 1, [PX_ADAGRAD] = 1, [PX_ADAM] = 2, [PX_FTRL] = 2};
  return px_weight_words(spec->row_type, spec->width) + spec->width * n_arrays[spec->optimizer];
}

const char *px_table_spec_difference(const px_table_spec *a, const px_table_spec *b) {
  for (const px_field *field = px_table_spec_fields; field->name; field++)
    if (memcmp((const char *)a + field->offset, (const char *)b + field->offset, field->size) != 0)
      return field->name;
  return NULL;
}

px_status px_table_spec_check(const px_table_spec *spec, px_error *err) {
  if (spec->id >= PX_MAX_TABLES)
    return PX_FAIL(err, PX_INVALID, "table id %u is not below %d", spec->id, PX_MAX_TABLES);
  if (spec->width < 1 || spec->width > PX_MAX_ROW_WIDTH || spec->random_width > spec->width)
    return PX_FAIL(err, PX_INVALID,
                   "the width must be from 1 to %d and at least random_width (%u), but is %u",
                   PX_MAX_ROW_WIDTH, spec->random_width, spec->width);
  if (spec->l1 < 0 || spec->l2 < 0 || spec->beta1 < 0 || spec->beta1 >= 1 || spec->beta2 < 0 ||
      spec->beta2 >= 1)
    return PX_FAIL(err, PX_INVALID,
                   "l1 and l2 must not be negative, and beta1 and beta2 must be in [0, 1)");
  if (spec->counter >= PX_MAX_TABLES || spec->min_count > 1 << 24 || spec->ttl > UINT32_MAX ||
      (spec->counts && (px_table_spec_values(spec) != 1 || spec->width != 1 || spec->random_width ||
                        spec->row_type != PX_ROW_F32 || spec->min_count)))
    return PX_FAIL(err, PX_INVALID,
                   "min_count must be at most 2^24, and ttl below 2^32; a row in a table of counts "
                   "must be one f32 with no optimizer state");
  if (spec->lazy_l2 < 0 || (spec->lazy_l2 > 0 && spec->optimizer != PX_ADAGRAD))
    return PX_FAIL(err, PX_INVALID, "lazy_l2 must not be negative, and is for adagrad alone");
  if (spec->linear_width > spec->width)
    return PX_FAIL(err, PX_INVALID, "linear_width must be at most the width");
  /* Each keeps a divisor above zero when a gradient is zero. */
  if (spec->optimizer == PX_ADAM && spec->epsilon < 1e-30F)
    return PX_FAIL(err, PX_INVALID, "adam needs an epsilon above 0");
  if (spec->root_epsilon < 0) return PX_FAIL(err, PX_INVALID, "root_epsilon must not be negative");
  const bool padded = spec->optimizer == PX_ADAGRAD && spec->root_epsilon >= 1e-30F;
  if ((spec->optimizer == PX_ADAGRAD || spec->optimizer == PX_FTRL) &&
      spec->initial_accumulator < (padded ? 0 : 1e-30F))
    return PX_FAIL(err, PX_INVALID, "%s needs an initial_accumulator above 0",
                   px_optimizer_names[spec->optimizer]);
  return PX_OK;
}
