/* Paths, syncs and renames. */
#include "actors/base/file.h"

#include "actors/base/system.h"
#include "actors/base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdarg.h>
#include <string.h>
#include <sys/file.h>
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

px_status px_path_absolute(px_path *path, const char *from, px_error *err) {
  if (from[0] == '/') return px_path_format(path, err, "%s", from);
  px_path here;
  if (!getcwd(here.text, sizeof here.text)) return px_file_error("find", "the working folder", err);
  return px_path_format(path, err, "%s/%s", here.text, from);
}

bool px_has_extension(const char *path, const char *extension) {
  const char *dot = strrchr(path, '.');
  return dot && px_span_is_caseless(px_span_of(dot), extension);
}

bool px_same_file(const char *a, const char *b) {
  struct stat first, second;
  return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

bool px_folder_has(const char *folder, const char *name) {
  px_path path;
  px_error too_long;
  return px_path_format(&path, &too_long, "%s/%s", folder, name) == PX_OK &&
         access(path.text, F_OK) == 0;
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

static bool is_synced(FILE *file) {
  return fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0;
}

px_status px_file_close_synced(FILE **file, const char *path, px_error *err) {
  const bool written = is_synced(*file);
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

/* NAME.partial-N, or NAME.partial as earlier releases wrote it. */
static bool is_partial_of(const char *entry, const char *name) {
  static const char mark[] = ".partial";
  if (strncmp(entry, name, strlen(name)) != 0) return false;
  const char *rest = entry + strlen(name);
  if (strncmp(rest, mark, sizeof mark - 1) != 0) return false;
  rest += sizeof mark - 1;
  return !*rest || (*rest == '-' && !rest[1 + strspn(rest + 1, "0123456789")]);
}

/* A writer holds a lock on its file for as long as it lives. */
static void remove_abandoned(const char *folder, const char *name) {
  DIR *listing = opendir(folder);
  if (!listing) return;
  for (const struct dirent *entry; (entry = readdir(listing));) {
    if (!is_partial_of(entry->d_name, name)) continue;
    const int descriptor = openat(dirfd(listing), entry->d_name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) unlinkat(dirfd(listing), entry->d_name, 0);
    close(descriptor);
  }
  closedir(listing);
}

px_status px_new_file_open(px_new_file *file, const char *path, px_error *err) {
  *file = (px_new_file){0};
  struct stat info;
  if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
    return PX_FAIL(err, PX_IO, "cannot write %s: it is not a regular file", path);
  uint64_t number = 0;
  PX_TRY(px_random_id(&number, err));
  PX_TRY(px_path_format(&file->path, err, "%s", path));
  PX_TRY(px_path_format(&file->partial, err, "%s.partial-%" PRIu32, path, (uint32_t)number));
  px_path for_folder = file->path, for_name = file->path;
  const char *folder = dirname(for_folder.text);
  remove_abandoned(folder, basename(for_name.text));
  /* Only through /proc can a file without a name be given one. */
  int descriptor =
      px_folder_has("/proc/self", "fd") ? open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666) : -1;
  if (descriptor < 0) {
    descriptor = open(file->partial.text, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    if (descriptor < 0) return px_file_error("create", path, err);
    file->named = true;
  }
  flock(descriptor, LOCK_EX | LOCK_NB); /* a file system without locks is no reason to stop */
  if ((file->stream = fdopen(descriptor, "w+"))) return PX_OK;
  const px_status status = px_file_error("create", path, err);
  close(descriptor);
  return status;
}

/* A link cannot replace a file, so a file without a name first gets its partial one. */
static px_status commit(px_new_file *file, px_error *err) {
  if (!is_synced(file->stream)) return px_file_error("write", file->path.text, err);
  char open_file[32];
  snprintf(open_file, sizeof open_file, "/proc/self/fd/%d", fileno(file->stream));
  if (!file->named &&
      linkat(AT_FDCWD, open_file, AT_FDCWD, file->partial.text, AT_SYMLINK_FOLLOW) != 0)
    return px_file_error("create", file->path.text, err);
  file->named = true;
  return px_rename_synced(file->partial.text, file->path.text, err);
}

px_status px_new_file_close(px_new_file *file, px_status status, px_error *err) {
  if (file->stream && status == PX_OK) status = commit(file, err);
  if (file->stream) fclose(file->stream);
  if (file->named && status != PX_OK) unlink(file->partial.text);
  *file = (px_new_file){0};
  return status;
}

px_status px_file_replace(const char *path, const void *bytes, size_t size, px_error *err) {
  px_new_file file;
  const px_status status = px_new_file_open(&file, path, err);
  if (file.stream) fwrite(bytes, 1, size, file.stream);
  return px_new_file_close(&file, status, err);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *position) {
  (void)info, (void)type, (void)position;
  return remove(path);
}

px_status px_remove_tree(const char *path, px_error *err) {
  if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT) return PX_OK;
  return px_file_error("remove", path, err);
}
