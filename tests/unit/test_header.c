/* Matching a header's names with a schema's columns. */
#include "tests/support/check.h"
#include "worker/data/columns/roles.h"
#include "worker/data/formats/header.h"

SUITE(header);

enum { MOST = 12 };

static bool has_name(px_span field, const px_column *column, bool caseless) {
  return caseless
             ? px_spans_match_caseless(px_bare_name(field), px_bare_name(px_span_of(column->name)))
             : px_span_is(field, column->name);
}

Test(header, each_column_takes_the_first_free_field_of_its_name_and_then_of_any_case) {
  static const char *const names[] = {"", "a", "A", "#a", "ab", "aB", "b", "c", "d", "e"};
  for (uint64_t seed = 1; seed <= 500; seed++) {
    dice d = {.seed = seed};
    px_column columns[MOST] = {0};
    px_span items[MOST];
    const px_schema schema = {.columns = columns, .n_columns = (uint32_t)roll(&d, MOST)};
    const px_fields row = {.items = items, .count = (size_t)roll(&d, MOST)};
    uint32_t found[MOST], wanted[MOST];
    bool taken[MOST] = {false};
    for (size_t i = 0; i < MOST; i++) {
      px_text_copy(columns[i].name, sizeof columns[i].name,
                   px_span_of(names[roll(&d, PX_COUNT(names))]));
      items[i] = px_span_of(names[roll(&d, PX_COUNT(names))]);
      wanted[i] = PX_NO_COLUMN;
    }
    for (int caseless = 0; caseless < 2; caseless++)
      for (uint32_t i = 0; i < schema.n_columns; i++)
        for (uint32_t field = 0; field < row.count && wanted[i] == PX_NO_COLUMN; field++)
          if (!taken[field] && has_name(items[field], &columns[i], caseless))
            taken[wanted[i] = field] = true;
    px_error err;
    cr_assert(px_header_match(&row, &schema, found, &err) == PX_OK);
    cr_assert_arr_eq(found, wanted, schema.n_columns * sizeof *found, "seed %d", (int)seed);
  }
}
