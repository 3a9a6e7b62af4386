#include "actors/base/file.h"
#include "actors/base/json.h"
#include "tests/support/check.h"

#include <locale.h>
#include <math.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

SERIAL_SUITE(json);

static px_error err;
static px_json json;
static char written[512];

static void begin(px_json_style style) {
  FILE *to = fmemopen(written, sizeof written, "w");
  cr_assert_not_null(to);
  px_json_start(&json, to, style);
}

static void expect(const char *text) {
  OK(px_json_finish(&json, &err));
  cr_assert_eq(fclose(json.to), 0);
  cr_assert_str_eq(written, text);
}

static void check_numbers(void) {
  begin(PX_JSON_COMPACT);
  px_json_array(&json, NULL);
  px_json_u64(&json, NULL, UINT64_MAX);
  px_json_double(&json, NULL, 1.0 / 3);
  px_json_fixed(&json, NULL, 2.5, 3);
  px_json_double(&json, NULL, NAN);
  px_json_fixed(&json, NULL, -INFINITY, 0);
  px_json_end(&json);
  expect("[18446744073709551615,0.333333333,2.500,null,null]");
  const px_json_path paths[] = {{{"loss"}}, {{"eval", "loss"}}, {{"auc"}}, {{"eval", "auc"}}};
  double read[4];
  px_json_read_numbers("{\"eval\":{\"loss\":1.25e-3,\"auc\":null}, \"loss\" : 0.5}\n", paths, 4,
                       read);
  cr_assert(read[0] == 0.5 && read[1] == 1.25e-3 && isnan(read[2]) && isnan(read[3]));
  const char *const broken[] = {"", "[1]", "{\"loss\": 0.5, \"eval\": {\"au",
                                "{\"loss\": 0.5, \"a\"}"};
  for (size_t i = 0; i < PX_COUNT(broken); i++) {
    px_json_read_numbers(broken[i], paths, 1, read);
    cr_assert(isnan(read[0]), "%s", broken[i]);
  }
}

Test(json, numbers_keep_their_digits) { check_numbers(); }

Test(json, numbers_ignore_a_locale_with_a_decimal_comma) {
  if (!px_folder_has("/usr/share/i18n/locales", "de_DE"))
    cr_skip_test("the package locales is not installed");
  char folder[] = "/tmp/paramux-locale-XXXXXX";
  px_path path;
  cr_assert(mkdtemp(folder) && setenv("LOCPATH", folder, 1) == 0);
  OK(px_path_format(&path, &err, "%s/comma", folder));
  char *const words[] = {"localedef", "-i", "de_DE", "-f", "ISO-8859-1", path.text, NULL};
  pid_t child = 0;
  cr_assert(posix_spawnp(&child, *words, NULL, NULL, words, environ) == 0);
  waitpid(child, NULL, 0);
  const bool loaded = setlocale(LC_NUMERIC, "comma");
  OK(px_remove_tree(folder, &err));
  cr_assert(loaded);
  check_numbers();
  cr_assert_str_eq(localeconv()->decimal_point, ",");
}

Test(json, white_space_goes_between_values_and_never_into_strings) {
  begin(PX_JSON_SPACED);
  px_json_array(&json, NULL);
  for (int i = 0; i < 2; i++) {
    px_json_record(&json);
    px_json_string(&json, ",", "\":\n{");
    px_json_bool(&json, "", i);
    px_json_end(&json);
  }
  px_json_end(&json);
  expect("[\n{\",\": \"\\\":\\n{\", \"\": false},\n{\",\": \"\\\":\\n{\", \"\": true}]");
}

Test(json, bytes_that_are_not_utf8_are_replaced) {
  const char *const cases[][2] = {
      {"\u00e9\u20ac\U0010ffff", "\"\u00e9\u20ac\U0010ffff\""},
      {"caf\xe9!", "\"caf\ufffd!\""},                       /* Latin-1 */
      {"\xe2\x82", "\"\ufffd\ufffd\""},                     /* cut short */
      {"\xc0\xaf", "\"\ufffd\ufffd\""},                     /* overlong */
      {"\xed\xa0\x80", "\"\ufffd\ufffd\ufffd\""},           /* a surrogate */
      {"\xf4\x90\x80\x80", "\"\ufffd\ufffd\ufffd\ufffd\""}, /* past U+10FFFF */
  };
  for (size_t i = 0; i < PX_COUNT(cases); i++) {
    begin(PX_JSON_COMPACT);
    px_json_string(&json, NULL, cases[i][0]);
    expect(cases[i][1]);
  }
}
