/* CURVE key pairs, and the key file that a stand-alone server shares with its clients. */
#pragma once

#include "actors/base/file.h"

enum { PX_KEY_TEXT_BYTES = 41 };

/* 32 bytes in Z85. */
typedef struct {
  char text[PX_KEY_TEXT_BYTES];
} px_key;

typedef struct {
  px_key public_key, secret_key;
} px_key_pair;

/* 32 random bytes. */
PX_MUST_CHECK px_status px_key_draw(px_key *key, px_error *err);

/* Takes the same time wherever the keys differ. */
bool px_key_equal(const px_key *a, const px_key *b);

PX_MUST_CHECK px_status px_key_pair_make(px_key_pair *pair, px_error *err);

/* From a secret of 64 hexadecimal digits. */
PX_MUST_CHECK px_status px_key_pair_parse(const char *digits, px_key_pair *pair, px_error *err);

/* Reads the secret key in `path`, or in the default file when that is NULL, and derives its public
 * half. With `create`, a missing file is made first, readable by its owner alone. `used` gets the
 * file's path. */
PX_MUST_CHECK px_status px_key_pair_load(const char *path, bool create, px_key_pair *pair,
                                         px_path *used, px_error *err);
