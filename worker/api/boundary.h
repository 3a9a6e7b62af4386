/* What every public function needs: error codes, the check after a fork, and option strings. */
#pragma once

#include "actors/base/options.h"
#include "worker/api/paramux.h"

#include <sys/types.h>

/* The public code of a status. A failure's message is kept for px_last_error. */
px_code px_publish(px_status status, const px_error *err);

/* Fails in any process but the one that made the object: its threads are not there. */
PX_MUST_CHECK px_status px_check_owner(pid_t owner, px_error *err);

/* Stores the defaults and then an option string. */
PX_MUST_CHECK px_status px_options_read_words(px_options *options, const char *words,
                                              px_error *err);

/* The rows of an option table for the px_process_options named `process` in `type`. */
#define PX_PROCESS_OPTIONS(type)                                                                   \
  {"threads", PX_OPTION_COUNT, offsetof(type, process.threads), 1, .min = 1, .max = 1024},         \
      {"key", PX_OPTION_TEXT, offsetof(type, process.key), .commands = 1},                         \
      {"key-file", PX_OPTION_TEXT, offsetof(type, process.key_file), .commands = 1}, {             \
    "encrypt", PX_OPTION_SWITCH, offsetof(type, process.encrypt), .commands = 1                    \
  }
