/* Paths, syncs and renames. */
#include "actors/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

px_status px_path_format(px_path *path, px_error *err, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const int size = vsnprintf(path->text, sizeof path->text, format, args);
  va_end(args);
  if (size >= 0 && (size_t)size < sizeof path->text) return PX_OK;
  return PX_FAIL(err, PX_INVALID, "the path %.100s... is too long", path->text);
}

px_status px_file_error(const char *verb, const char *path, px_error *err) {
  return PX_FAIL(err, PX_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

px_status px_make_parents(const char *path, unsigned mode, px_error *err) {
  px_path copy;
  PX_TRY(px_path_format(&copy, err, "%s", path));
  for (char *slash = copy.text; *slash && (slash = strchr(slash + 1, '/'));) {
    if (!slash[strspn(slash, "/")]) break;
    *slash = '\0';
    if (mkdir(copy.text, mode) != 0 && errno != EEXIST)
      return px_file_error("create", copy.text, err);
    *slash = '/';
  }
  return PX_OK;
}

px_status px_file_close_synced(FILE **file, const char *path, px_error *err) {
  const bool written = fflush(*file) == 0 && !ferror(*file) && fsync(fileno(*file)) == 0;
  px_status status = written ? PX_OK : px_file_error("write", path, err);
  if (fclose(*file) != 0 && written) status = px_file_error("write", path, err);
  *file = NULL;
  return status;
}

px_status px_folder_sync(const char *path, px_error *err) {
  const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return px_file_error("open", path, err);
  /* EINVAL: this file system has no such operation. */
  const px_status status =
      fsync(folder) == 0 || errno == EINVAL ? PX_OK : px_file_error("sync", path, err);
  close(folder);
  return status;
}

px_status px_rename_synced(const char *from, const char *to, px_error *err) {
  px_path copy;
  PX_TRY(px_path_format(&copy, err, "%s", to));
  if (rename(from, to) != 0) return px_file_error("create", to, err);
  return px_folder_sync(dirname(copy.text), err);
}

px_status px_file_replace(const char *path, const void *bytes, size_t size, px_error *err) {
  px_path partial;
  PX_TRY(px_path_format(&partial, err, "%s.partial", path));
  FILE *file = fopen(partial.text, "we");
  if (!file) return px_file_error("create", path, err);
  fwrite(bytes, 1, size, file);
  px_status status = px_file_close_synced(&file, path, err);
  if (status == PX_OK) status = px_rename_synced(partial.text, path, err);
  if (status != PX_OK) unlink(partial.text);
  return status;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *position) {
  (void)info, (void)type, (void)position;
  return remove(path);
}

px_status px_remove_tree(const char *path, px_error *err) {
  if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT) return PX_OK;
  return px_file_error("remove", path, err);
}
