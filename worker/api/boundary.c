/* The library's one piece of state outside its objects is each thread's last error. */
#include "worker/api/boundary.h"

#include "actors/base/memory.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

static _Thread_local px_error last_error;

const char *px_version(void) { return PX_VERSION; }

const char *px_last_error(void) { return last_error.text; }

px_code px_publish(px_status status, const px_error *err) {
  if (status == PX_OK) return PX_DONE;
  if (status == PX_PENDING) return PX_NOT_YET;
  last_error = *err;
  switch (status) {
  case PX_INVALID:
  case PX_NUMERIC: return PX_BAD_INPUT;
  case PX_TIMEOUT:
  case PX_PEER:
  case PX_DENIED:
  case PX_ABORTED: return PX_UNREACHABLE;
  default: return PX_FAILED;
  }
}

px_status px_check_owner(pid_t owner, px_error *err) {
  if (getpid() == owner) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "this object was made before a fork, and only the parent can use it\n  Make "
                 "another in the child.");
}

static px_status store_word(px_options *options, char *word, px_error *err) {
  char *value = strchr(word, '=');
  if (!value) return PX_FAIL(err, PX_INVALID, "the option \"%.60s\" is not NAME=VALUE", word);
  *value++ = '\0';
  const px_option *option = NULL;
  if (px_options_find(options, word, "", &option, err) != PX_OK) {
    px_error_set(err, PX_INVALID, "unknown option \"%.60s\"\n  The options are", word);
    for (size_t i = 0; i < options->n_options; i++)
      px_error_append(err, "%s %s", i ? "," : "", options->table[i].name);
    return px_error_append(err, "."), PX_INVALID;
  }
  options->given[option - options->table] = true;
  if (px_options_store(options, option, value, err) == PX_OK) return PX_OK;
  return px_error_prefix(err, "%s: ", word);
}

px_status px_options_read_words(px_options *options, const char *words, px_error *err) {
  PX_TRY(px_options_parse(options, 0, NULL, err));
  if (!words) return PX_OK;
  char *word = NULL;
  PX_ALLOC(word, strlen(words) + 1, err);
  px_status status = PX_OK;
  while (status == PX_OK && *words) {
    size_t size = 0;
    for (; *words && !isspace((unsigned char)*words); words++) {
      words += *words == '\\' && words[1];
      word[size++] = *words;
    }
    word[size] = '\0';
    if (size)
      status = store_word(options, word, err);
    else
      words++;
  }
  free(word);
  return status;
}
