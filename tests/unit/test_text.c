#include "tests/support/check.h"
#include "worker/data/formats/csv.h"

SERIAL_SUITE(text);

static px_error err;

Test(text, numbers_parse_as_strtod_does) {
  dice d = {.seed = 2};
  for (int i = 0; i < 100000; i++) {
    char text[40] = "";
    for (uint32_t size = 1 + roll(&d, 20), at = 0; at < size; at++)
      text[at] = "0123456789012345678901234.-+e"[roll(&d, 29)];
    char *end = NULL;
    double found = 0;
    const double expected = strtod(text, &end);
    const bool valid = !*end && expected - expected == 0;
    if (px_parse_double(px_span_of(text), &found) != valid || (valid && found != expected))
      cr_assert_fail("\"%s\" read as %g", text, found);
  }
  double unused = 0;
  const char *const words[] = {"", "inf", "nan", "0x10", "1e999", "1 2", "12,5"};
  for (size_t i = 0; i < PX_COUNT(words); i++)
    cr_assert_not(px_parse_double(px_span_of(words[i]), &unused), "%s", words[i]);
  uint64_t whole = 0;
  cr_assert(px_parse_u64(px_span_of("18446744073709551615"), &whole) && whole == UINT64_MAX);
  cr_assert_not(px_parse_u64(px_span_of("18446744073709551616"), &whole));
}

Test(text, a_value_has_one_spelling) {
  const char *const cases[][2] = {{"260.0", "260"},   {"-3.000", "-3"}, {"260", "260"},
                                  {"2.50", "2.50"},   {"v1.0", "v1.0"}, {".0", ".0"},
                                  {"1.0.0", "1.0.0"}, {"NA", ""},       {"?", ""},
                                  {"Null", ""},       {"nano", "nano"}, {"0.0", "0"}};
  for (size_t i = 0; i < PX_COUNT(cases); i++)
    cr_assert(px_span_is(px_field_canonical(px_span_of(cases[i][0])), cases[i][1]), "%s",
              cases[i][0]);
}

/* Appends a random field to a row, and leaves what it means in `value`. */
static char *write_field(dice *d, bool may_quote, char *row, char value[16]) {
  const bool quoted = may_quote && roll(d, 2);
  const uint32_t size = roll(d, 12);
  memset(value, 0, 16);
  for (uint32_t i = 0; i < size; i++)
    value[i] = "ab7,\n\" "[roll(d, quoted && i && i + 1 < size ? 7 : 3)];
  if (!roll(d, 8)) *row++ = ' ';
  if (quoted) *row++ = '"';
  for (const char *c = value; *c; *row++ = *c++)
    if (*c == '"') *row++ = '"';
  if (quoted) *row++ = '"';
  if (!roll(d, 8)) *row++ = ' ';
  return row;
}

Test(text, any_row_reads_back_as_it_was_written) {
  const px_syntax comma = {.separator = ','};
  dice d = {.seed = 3};
  px_fields fields = {0};
  for (int trial = 0; trial < 20000; trial++) {
    char row[2048] = "", values[40][16], *end = row;
    const uint32_t count = 1 + roll(&d, 40);
    for (uint32_t i = 0; i < count; i++) {
      if (i) *end++ = ',';
      end = write_field(&d, trial % 2, end, values[i]);
    }
    if (trial % 3 == 0) *end++ = '\r';
    const char *stop = stpcpy(end, "\nnext,\"row\"\n");
    bool same =
        px_row_end(row, stop, comma) == end && px_row_end(row, end, comma) == NULL &&
        px_fields_split(&fields, (px_span){row, (size_t)(end - row)}, comma, &err) == PX_OK &&
        fields.count == count;
    for (uint32_t i = 0; same && i < count; i++) same = px_span_is(fields.items[i], values[i]);
    if (!same) cr_assert_fail("%s", row);
  }
  const char stray[64] = "5\" disk,\"Big\" sale,\"open";
  FAILS(px_fields_split(&fields, px_span_of(stray), comma, &err), PX_INVALID, "never closes");
  cr_assert(fields.count == 2 && px_span_is(fields.items[0], "5\" disk") &&
            px_span_is(fields.items[1], "\"Big\" sale"));
  px_fields_free(&fields);
}
