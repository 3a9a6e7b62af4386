/* Checks and stores option values, and reads them from the command line. */
#include "actors/base/options.h"

#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static void *value_of(const px_options *options, const px_option *option) {
  return (char *)options->values + option->offset;
}

static size_t index_of(const px_options *options, const void *value) {
  size_t i = 0;
  while (i < options->n_options && value_of(options, &options->table[i]) != value) i++;
  assert(i < options->n_options);
  return i;
}

bool px_options_given(const px_options *options, const void *value) {
  return options->given[index_of(options, value)];
}

bool px_options_settle(px_options *options, const void *value) {
  bool *given = &options->given[index_of(options, value)];
  const bool open = !*given;
  *given = true;
  return open;
}

px_status px_options_keep(px_options *options, const char *text, const char **out, px_error *err) {
  PX_RESERVE(options->owned, options->owned_capacity, options->n_owned + 1, err);
  char *copy = strdup(text);
  if (!copy) return PX_OUT_OF_MEMORY(err);
  *out = options->owned[options->n_owned++] = copy;
  return PX_OK;
}

px_status px_options_find(const px_options *options, const char *name, const char *dashes,
                          const px_option **out, px_error *err) {
  char dashed[64];
  px_text_copy(dashed, sizeof dashed, px_span_of(name));
  for (char *c = dashed; (c = strchr(c, '_'));) *c = '-';
  px_nearest nearest = {.typed = px_span_of(dashed)};
  for (size_t i = 0; i < options->n_options; i++) {
    *out = &options->table[i];
    const bool taken = (*out)->commands & options->command;
    if (strcmp((*out)->name, dashed) == 0)
      return taken ? PX_OK
                   : PX_FAIL(err, PX_INVALID, "this command does not take %s%s", dashes, name);
    if (taken) px_nearest_offer(&nearest, (*out)->name);
  }
  px_error_set(err, PX_INVALID, "unknown option %s%s\n  ", dashes, name);
  if (nearest.best)
    px_error_append(err, "Did you mean %s%s?", dashes, nearest.best);
  else
    px_error_append(err, "--help lists the options.");
  return PX_INVALID;
}

static px_status store_switch(bool *value, px_span text, px_error *err) {
  static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
  for (size_t i = 0; i < PX_COUNT(words); i++) {
    if (!px_span_is_caseless(text, words[i])) continue;
    *value = i % 2;
    return PX_OK;
  }
  return PX_FAIL(err, PX_INVALID, "\"%s\" is neither true nor false", text.at);
}

static px_status store_choice(const px_option *option, uint32_t *value, px_span text,
                              px_error *err) {
  for (*value = 0; option->choices[*value]; ++*value)
    if (px_span_is_caseless(text, option->choices[*value])) return PX_OK;
  px_error_set(err, PX_INVALID, "\"%s\" is not one of", text.at);
  for (size_t i = 0; option->choices[i]; i++)
    px_error_append(err, "%s %s", i ? "," : "", option->choices[i]);
  return PX_INVALID;
}

static px_status store_number(const px_option *option, void *value, px_span text, px_error *err) {
  const bool whole = option->type == PX_OPTION_COUNT;
  if (whole ? px_parse_u64(text, value) : px_parse_double(text, value)) {
    const double number = whole ? (double)*(uint64_t *)value : *(double *)value;
    if (number >= option->min && number <= option->max) return PX_OK;
  }
  return PX_FAIL(err, PX_INVALID, "\"%s\" is not a %snumber from %.10g to %.10g", text.at,
                 whole ? "whole " : "", option->min, option->max);
}

px_status px_options_store(px_options *options, const px_option *option, const char *text,
                           px_error *err) {
  void *value = value_of(options, option);
  switch (option->type) {
  case PX_OPTION_SWITCH: return store_switch(value, px_span_of(text), err);
  case PX_OPTION_CHOICE: return store_choice(option, value, px_span_of(text), err);
  case PX_OPTION_TEXT: return px_options_keep(options, text, value, err);
  case PX_OPTION_FILES: {
    px_files *files = value;
    PX_RESERVE(files->paths, files->capacity, files->count + 1, err);
    return px_options_keep(options, text, &files->paths[files->count++], err);
  }
  default: return store_number(option, value, px_span_of(text), err);
  }
}

const char *px_options_text(const px_options *options, const px_option *option,
                            char number[PX_NUMBER_TEXT_BYTES]) {
  const void *value = value_of(options, option);
  if (!options->given[option - options->table] && !option->fallback) return NULL;
  switch (option->type) {
  case PX_OPTION_SWITCH: return *(const bool *)value ? "true" : "false";
  case PX_OPTION_CHOICE: return option->choices[*(const uint32_t *)value];
  case PX_OPTION_TEXT: return *(const char *const *)value;
  case PX_OPTION_COUNT:
    snprintf(number, PX_NUMBER_TEXT_BYTES, "%" PRIu64, *(const uint64_t *)value);
    return number;
  case PX_OPTION_REAL:
    for (int digits = 15; digits <= 17; digits++) { /* the fewest that read back the same */
      snprintf(number, PX_NUMBER_TEXT_BYTES, "%.*g", digits, *(const double *)value);
      if (strtod(number, NULL) == *(const double *)value) break;
    }
    return number;
  default: return NULL;
  }
}

static bool is_flag(const char *argument) { return strncmp(argument, "--", 2) == 0; }

/* Reads the flag at argv[*at] and leaves *at on the last argument that belongs to it. */
static px_status parse_flag(px_options *options, int argc, char *const *argv, int *at,
                            px_error *err) {
  const char *flag = argv[*at] + 2, *text = strchr(flag, '=');
  char name[64];
  px_text_copy(name, sizeof name, (px_span){flag, strcspn(flag, "=")});
  const px_option *option = NULL;
  if (!text && strncmp(name, "no-", 3) == 0 &&
      px_options_find(options, name + 3, "--", &option, err) == PX_OK &&
      option->type == PX_OPTION_SWITCH) {
    text = "false";
  } else {
    PX_TRY(px_options_find(options, name, "--", &option, err));
    if (text)
      text++;
    else if (option->type == PX_OPTION_SWITCH)
      text = "true";
    else if (*at + 1 < argc && !is_flag(argv[*at + 1]))
      text = argv[++*at];
    else
      return PX_FAIL(err, PX_INVALID, "--%s needs a value", name);
  }
  options->given[option - options->table] = true;
  px_status status = px_options_store(options, option, text, err);
  while (status == PX_OK && option->type == PX_OPTION_FILES && *at + 1 < argc &&
         !is_flag(argv[*at + 1]))
    status = px_options_store(options, option, argv[++*at], err);
  return status == PX_OK ? PX_OK : px_error_prefix(err, "--%s: ", name);
}

static px_status add_operand(px_options *options, const char *text, px_error *err) {
  px_files *more = &options->more_operands;
  if (!options->takes_more_operands)
    return PX_FAIL(err, PX_INVALID, "unexpected argument \"%s\"", text);
  PX_RESERVE(more->paths, more->capacity, more->count + 1, err);
  more->paths[more->count++] = text;
  return PX_OK;
}

px_status px_options_parse(px_options *options, int argc, char *const *argv, px_error *err) {
  assert(options->n_options <= PX_MAX_OPTIONS);
  for (size_t i = 0; i < options->n_options; i++)
    if (options->table[i].fallback)
      PX_TRY(px_options_store(options, &options->table[i], options->table[i].fallback, err));
  for (int at = 0; at < argc; at++)
    if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) options->help = true;
  for (int at = 0; at < argc && !options->help; at++) {
    if (is_flag(argv[at]))
      PX_TRY(parse_flag(options, argc, argv, &at, err));
    else if (!options->operand)
      options->operand = argv[at];
    else
      PX_TRY(add_operand(options, argv[at], err));
  }
  return PX_OK;
}

px_options px_options_borrow(const px_options *options, void *values) {
  px_options copy = {options->table, options->n_options, options->command, values, .borrows = true};
  memcpy(copy.given, options->given, sizeof copy.given);
  return copy;
}

void px_options_free(px_options *options) {
  for (size_t i = 0; !options->borrows && i < options->n_options; i++)
    if (options->table[i].type == PX_OPTION_FILES)
      free(((px_files *)value_of(options, &options->table[i]))->paths);
  for (size_t i = 0; i < options->n_owned; i++) free(options->owned[i]);
  free(options->owned);
  free(options->more_operands.paths);
  *options = (px_options){0};
}

static bool takes_flag(const px_options *options, px_span name, bool if_unknown) {
  const bool negated = name.size > 3 && memcmp(name.at, "no-", 3) == 0;
  if (negated) name.at += 3, name.size -= 3;
  for (size_t i = 0; i < options->n_options; i++)
    if (px_span_is(name, options->table[i].name))
      return options->table[i].commands & options->command;
  return if_unknown;
}

void px_options_trim_advice(const px_options *options, bool keep_unknown, px_error *err) {
  for (char *line = strchr(err->text, '\n'); line && *line;) {
    char *end = strchrnul(line + 1, '\n');
    bool applies = true;
    for (const char *at = line; (at = strstr(at, " --")) && at < end; at += 3) {
      const px_span name = {at + 3, strspn(at + 3, "abcdefghijklmnopqrstuvwxyz0123456789-")};
      applies &= !name.size || takes_flag(options, name, keep_unknown);
    }
    if (applies || memmem(line, (size_t)(end - line), "paramux-", 8))
      line = end;
    else
      memmove(line, end, strlen(end) + 1);
  }
}
