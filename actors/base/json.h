/* Writes JSON to a stream, and reads numbers out of JSON text. Neither depends on the locale, which
 * in the library is that of the host program.
 *
 * Each function that writes a value takes a `key`: its name inside an object, and otherwise NULL.
 * None of them returns a status; px_json_finish reports a lack of memory, and the stream's owner
 * checks for failed writes. */
#pragma once

#include "actors/base/status.h"
#include "actors/base/text.h"

#include <stdio.h>

typedef enum { PX_JSON_COMPACT, PX_JSON_SPACED /* after each comma and colon */ } px_json_style;

typedef struct {
  struct yajl_gen_t *generator; /* NULL once memory has run out */
  FILE *to;
  px_json_style style;
  uint64_t open_arrays; /* a bit for each open object or array, the innermost lowest */
  bool in_string, space_due, newline_due;
} px_json;

/* Starts one value, on one line. The writer must not move until it is finished. */
void px_json_start(px_json *json, FILE *to, px_json_style style);
PX_MUST_CHECK px_status px_json_finish(px_json *json, px_error *err);

/* Each is closed by px_json_end. They nest at most 64 deep. */
void px_json_object(px_json *json, const char *key);
void px_json_array(px_json *json, const char *key);
void px_json_record(px_json *json); /* an object in an array, on a new line */
void px_json_end(px_json *json);

/* Each byte that is not valid UTF-8 becomes U+FFFD. */
void px_json_string(px_json *json, const char *key, const char *text);
void px_json_bool(px_json *json, const char *key, bool value);
void px_json_u64(px_json *json, const char *key, uint64_t value);

/* With nine significant digits, or this many, or this many decimals. NaN and infinity become null.
 */
void px_json_double(px_json *json, const char *key, double value);
void px_json_digits(px_json *json, const char *key, double value, int n_digits);
void px_json_fixed(px_json *json, const char *key, double value, int n_decimals);

/* Adds to the open array the items of `array`, which another writer made and which is not empty. */
void px_json_extend(px_json *json, px_span array);

/* The keys that lead to a value in nested objects; NULL ends them. */
typedef struct {
  const char *keys[3];
} px_json_path;

/* Gives the number at each path, or NaN where there is none or the text is not JSON. */
void px_json_read_numbers(const char *text, const px_json_path *paths, size_t count,
                          double *numbers);

/* Replaces a JSON string, with its quotes, by its text. Returns false if it is not one. */
bool px_json_unquote(char *text);
