/* yajl does the syntax. Numbers go in and out of it as text, because its own conversions follow the
 * locale and have no unsigned integers. */
#include "actors/base/json.h"

#include "actors/base/memory.h"

#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <string.h>
#include <yajl/yajl_gen.h>
#include <yajl/yajl_tree.h>

/* yajl hands over each punctuation mark as a piece of its own. White space is added here. */
static void write_piece(void *context, const char *piece, size_t size) {
  px_json *self = context;
  const int mark = size == 1 ? *piece : 0;
  if (self->newline_due && mark == '{')
    fputc('\n', self->to);
  else if (self->space_due)
    fputc(' ', self->to);
  fwrite(piece, 1, size, self->to);
  self->in_string ^= mark == '"';
  self->space_due =
      self->style == PX_JSON_SPACED && !self->in_string && (mark == ',' || mark == ':');
}

void px_json_start(px_json *json, FILE *to, px_json_style style) {
  *json = (px_json){.generator = yajl_gen_alloc(NULL), .to = to, .style = style};
  if (json->generator) yajl_gen_config(json->generator, yajl_gen_print_callback, write_piece, json);
}

static void drop_generator(px_json *json) {
  if (json->generator) yajl_gen_free(json->generator);
  json->generator = NULL;
}

px_status px_json_finish(px_json *json, px_error *err) {
  const px_status status = json->generator ? PX_OK : PX_OUT_OF_MEMORY(err);
  drop_generator(json);
  return status;
}

/* yajl's own check of UTF-8 lets overlong forms and surrogates through, which others refuse. */
static void write_string(px_json *json, const char *text) {
  static const char replacement[3] = {'\xef', '\xbf', '\xbd'};
  unsigned char *valid = malloc(sizeof replacement * strlen(text) + 1), *end = valid;
  if (!valid) drop_generator(json);
  while (valid && *text) {
    const size_t size = px_utf8_size(text);
    end = size ? mempcpy(end, text, size) : mempcpy(end, replacement, sizeof replacement);
    text += size ? size : 1;
  }
  if (json->generator) yajl_gen_string(json->generator, valid, (size_t)(end - valid));
  free(valid);
}

/* Returns whether the value can follow. */
static bool write_key(px_json *json, const char *key) {
  if (key) write_string(json, key);
  return json->generator != NULL;
}

void px_json_object(px_json *json, const char *key) {
  if (write_key(json, key)) yajl_gen_map_open(json->generator);
  json->open_arrays <<= 1;
}

void px_json_array(px_json *json, const char *key) {
  if (write_key(json, key)) yajl_gen_array_open(json->generator);
  json->open_arrays = json->open_arrays << 1 | 1;
}

void px_json_record(px_json *json) {
  json->newline_due = true;
  px_json_object(json, NULL);
  json->newline_due = false;
}

void px_json_end(px_json *json) {
  if (json->generator)
    (json->open_arrays & 1 ? yajl_gen_array_close : yajl_gen_map_close)(json->generator);
  json->open_arrays >>= 1;
}

void px_json_string(px_json *json, const char *key, const char *text) {
  if (write_key(json, key)) write_string(json, text);
}

void px_json_bool(px_json *json, const char *key, bool value) {
  if (write_key(json, key)) yajl_gen_bool(json->generator, value);
}

static void write_verbatim(px_json *json, const char *key, px_span text) {
  if (write_key(json, key)) yajl_gen_number(json->generator, text.at, text.size);
}

void px_json_u64(px_json *json, const char *key, uint64_t value) {
  char text[24];
  snprintf(text, sizeof text, "%" PRIu64, value);
  write_verbatim(json, key, px_span_of(text));
}

static void write_double(px_json *json, const char *key, const char *format, int precision,
                         double value) {
  char text[DBL_MAX_10_EXP + 32] = "null";
  const locale_t neutral = newlocale(LC_ALL_MASK, "C", NULL); /* built in, so it costs nothing */
  if (!neutral) {
    drop_generator(json);
    return;
  }
  const locale_t before = uselocale(neutral);
  if (isfinite(value)) snprintf(text, sizeof text, format, precision, value);
  uselocale(before);
  freelocale(neutral);
  write_verbatim(json, key, px_span_of(text));
}

void px_json_double(px_json *json, const char *key, double value) {
  write_double(json, key, "%.*g", 9, value);
}

void px_json_digits(px_json *json, const char *key, double value, int n_digits) {
  write_double(json, key, "%.*g", n_digits, value);
}

void px_json_fixed(px_json *json, const char *key, double value, int n_decimals) {
  write_double(json, key, "%.*f", n_decimals, value);
}

void px_json_extend(px_json *json, px_span array) {
  write_verbatim(json, NULL, (px_span){array.at + 1, array.size - 2});
}

void px_json_read_numbers(const char *text, const px_json_path *paths, size_t count,
                          double *numbers) {
  yajl_val root = yajl_tree_parse(text, NULL, 0);
  for (size_t i = 0; i < count; i++) {
    yajl_val found = yajl_tree_get(root, (const char **)paths[i].keys, yajl_t_number);
    if (!found || !px_parse_double(px_span_of(YAJL_GET_NUMBER(found)), &numbers[i]))
      numbers[i] = NAN;
  }
  yajl_tree_free(root);
}

bool px_json_unquote(char *text) {
  yajl_val root = yajl_tree_parse(text, NULL, 0);
  const char *plain = YAJL_GET_STRING(root); /* never longer */
  if (plain) memcpy(text, plain, strlen(plain) + 1);
  const bool is_string = plain;
  yajl_tree_free(root);
  return is_string;
}
