/* Makes, stores and loads keys. No message here ever shows one. */
#include "comm/net/keys.h"

#include "actors/base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

px_status px_key_draw(px_key *key, px_error *err) {
  uint8_t bytes[32];
  if (getentropy(bytes, sizeof bytes) != 0)
    return PX_FAIL(err, PX_IO, "cannot get random bytes: %s", strerror(errno));
  zmq_z85_encode(key->text, bytes, sizeof bytes);
  return PX_OK;
}

bool px_key_equal(const px_key *a, const px_key *b) {
  volatile int difference = 0;
  for (size_t i = 0; i < sizeof a->text; i++) difference |= a->text[i] ^ b->text[i];
  return difference == 0;
}

px_status px_key_pair_make(px_key_pair *pair, px_error *err) {
  if (zmq_curve_keypair(pair->public_key.text, pair->secret_key.text) == 0) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "cannot make a key: this libzmq was built without CURVE");
}

px_status px_key_pair_parse(const char *digits, px_key_pair *pair, px_error *err) {
  uint8_t secret[32];
  if (strlen(digits) != 2 * sizeof secret || digits[strspn(digits, "0123456789abcdefABCDEF")])
    return PX_FAIL(err, PX_INVALID, "a key must be 64 hexadecimal digits");
  for (size_t i = 0; i < sizeof secret; i++)
    secret[i] = (uint8_t)strtoul((const char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
  zmq_z85_encode(pair->secret_key.text, secret, sizeof secret);
  if (zmq_curve_public(pair->public_key.text, pair->secret_key.text) == 0) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "cannot use a key: this libzmq was built without CURVE");
}

static px_status default_path(px_path *path, px_error *err) {
  const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
  if (config && *config) return px_path_format(path, err, "%s/paramux/key", config);
  if (home && *home) return px_path_format(path, err, "%s/.config/paramux/key", home);
  return PX_FAIL(err, PX_INVALID,
                 "neither XDG_CONFIG_HOME nor HOME is set\n  Name the key with --key-file.");
}

/* Servers that start at once must end up with one key, so the whole file is linked into place and
 * only the first link wins. */
static px_status create_file(const char *path, px_error *err) {
  px_key_pair pair;
  px_path partial;
  PX_TRY(px_key_pair_make(&pair, err));
  PX_TRY(px_make_parents(path, 0700, err));
  PX_TRY(px_path_format(&partial, err, "%s.XXXXXX", path));
  const int descriptor = mkstemp(partial.text);
  if (descriptor < 0) return px_file_error("create the key file", path, err);
  const bool made = dprintf(descriptor, "%s\n", pair.secret_key.text) == PX_KEY_TEXT_BYTES &&
                    fsync(descriptor) == 0 && (link(partial.text, path) == 0 || errno == EEXIST);
  const px_status status = made ? PX_OK : px_file_error("create the key file", path, err);
  close(descriptor);
  unlink(partial.text);
  return status;
}

px_status px_key_pair_load(const char *path, bool create, px_key_pair *pair, px_path *used,
                           px_error *err) {
  PX_TRY(path ? px_path_format(used, err, "%s", path) : default_path(used, err));
  path = used->text;
  if (create && access(path, F_OK) != 0) PX_TRY(create_file(path, err));
  FILE *file = fopen(path, "re");
  if (!file)
    return PX_FAIL(err, PX_INVALID,
                   "cannot open the key file %s: %s\n  paramux-server makes it on its first start. "
                   "Copy that file here, or name it with --key-file.",
                   path, strerror(errno));
  struct stat info;
  char line[128] = "";
  const bool read = fstat(fileno(file), &info) == 0 && fgets(line, sizeof line, file);
  fclose(file);
  if (read && (info.st_mode & (S_IRWXG | S_IRWXO)))
    return PX_FAIL(err, PX_INVALID, "other users can open the key file %s\n  Run chmod 600 on it.",
                   path);
  const px_span text = px_span_trim((px_span){line, strcspn(line, "\n")});
  px_text_copy(pair->secret_key.text, PX_KEY_TEXT_BYTES, text);
  if (text.size != PX_KEY_TEXT_BYTES - 1 ||
      zmq_curve_public(pair->public_key.text, pair->secret_key.text) != 0)
    return PX_FAIL(err, PX_INVALID,
                   "%s is not a key file: it must hold one line of 40 Z85 characters", path);
  return PX_OK;
}
