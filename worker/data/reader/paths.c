/* The order never depends on the locale, since it decides the model. */
#include "worker/data/reader/paths.h"

#include "actors/base/file.h"
#include "actors/base/memory.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <string.h>

enum { MAX_DEPTH = 16, MAX_FILES = 1 << 20 };

typedef struct {
  px_path_visit *visit;
  void *context;
} walker;

static px_status walk(const walker *self, const char *path, unsigned depth, px_error *err);

static px_status walk_folder(const walker *self, const char *path, unsigned depth, px_error *err) {
  if (depth == MAX_DEPTH)
    return PX_FAIL(err, PX_INVALID,
                   "%s lies %d folders deep\n  Look for a link that leads in a circle.", path,
                   MAX_DEPTH);
  DIR *listing = opendir(path);
  if (!listing && depth && errno == ENOENT) return self->visit(self->context, path, NULL, err);
  if (!listing) return PX_FAIL(err, PX_INVALID, "cannot open %s: %s", path, strerror(errno));
  px_status status = PX_OK;
  for (const struct dirent *entry; status == PX_OK && (entry = readdir(listing));) {
    if (entry->d_name[0] == '.' || entry->d_name[0] == '_') continue;
    px_path inside;
    status = px_path_format(&inside, err, "%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/",
                            entry->d_name);
    if (status == PX_OK) status = walk(self, inside.text, depth + 1, err);
  }
  closedir(listing);
  return status;
}

static px_status walk(const walker *self, const char *path, unsigned depth, px_error *err) {
  struct stat info;
  const bool exists = stat(path, &info) == 0;
  if (exists && S_ISDIR(info.st_mode)) return walk_folder(self, path, depth, err);
  return self->visit(self->context, path, exists ? &info : NULL, err);
}

px_status px_paths_walk(const char *folder, px_path_visit *visit, void *context, px_error *err) {
  return walk_folder(&(walker){visit, context}, folder, 0, err);
}

px_status px_paths_add(px_files *found, const char *path, px_error *err) {
  if (found->count == MAX_FILES)
    return PX_FAIL(err, PX_INVALID, "there are more than %d data files", MAX_FILES);
  PX_RESERVE(found->paths, found->capacity, found->count + 1, err);
  if (!(found->paths[found->count] = strdup(path))) return PX_OUT_OF_MEMORY(err);
  found->count++;
  return PX_OK;
}

/* A file that cannot be looked at is reported when it is opened. */
static px_status add_visited(void *found, const char *path, const struct stat *info,
                             px_error *err) {
  (void)info;
  return px_paths_add(found, path, err);
}

static px_status add_name(px_files *found, const char *path, px_error *err) {
  return walk(&(walker){add_visited, found}, path, 0, err);
}

static px_status add_matches(px_files *found, const char *pattern, px_error *err) {
  glob_t matches = {0};
  px_status status =
      glob(pattern, GLOB_NOSORT, NULL, &matches) == GLOB_NOSPACE ? PX_OUT_OF_MEMORY(err) : PX_OK;
  for (size_t i = 0; status == PX_OK && i < matches.gl_pathc; i++)
    status = add_name(found, matches.gl_pathv[i], err);
  globfree(&matches);
  return status;
}

static int by_bytes(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

px_status px_paths_expand(const px_files *names, px_files *found, px_error *err) {
  for (size_t i = 0; i < names->count; i++) {
    const char *name = names->paths[i];
    const size_t before = found->count;
    struct stat info;
    const bool is_pattern = strpbrk(name, "*?[") && lstat(name, &info) != 0;
    PX_TRY(is_pattern ? add_matches(found, name, err) : add_name(found, name, err));
    if (found->count == before)
      return PX_FAIL(err, PX_INVALID,
                     is_pattern ? "no file matches %s" : "the folder %s holds no files", name);
    qsort(found->paths + before, found->count - before, sizeof *found->paths, by_bytes);
  }
  return PX_OK;
}

void px_paths_free(px_files *found) {
  for (size_t i = 0; i < found->count; i++) free((char *)found->paths[i]);
  free(found->paths);
  *found = (px_files){0};
}

/* A folder's name counts whole, and a glob up to its first wildcard. */
size_t px_paths_base(const px_files *names) {
  const char *first = names->paths[0];
  size_t base = strcspn(first, "*?[");
  for (size_t i = 1; i < names->count; i++) {
    size_t same = 0;
    while (same < base && first[same] == names->paths[i][same]) same++;
    base = same;
  }
  if (names->count == 1 && !first[base]) return base;
  while (base && first[base - 1] != '/') base--;
  return base;
}

bool px_path_next_key(const char **path, px_span *key, px_span *value) {
  for (const char *slash; (slash = strchr(*path, '/'));) {
    const char *start = *path, *sign = memchr(start, '=', (size_t)(slash - start));
    *path = slash + 1;
    if (!sign || sign == start) continue;
    *key = (px_span){start, (size_t)(sign - start)};
    *value = (px_span){sign + 1, (size_t)(slash - sign - 1)};
    return true;
  }
  return false;
}

bool px_path_find_key(const char *path, px_span key, px_span *value) {
  bool found = false;
  for (px_span name, its; px_path_next_key(&path, &name, &its);)
    if (px_spans_match_caseless(name, key)) *value = its, found = true;
  return found;
}

char *px_path_unescape(px_span value) {
  char *text = calloc(value.size + 1, 1), *to = text;
  if (!text || px_span_is(value, "__HIVE_DEFAULT_PARTITION__")) return text;
  for (const char *c = value.at; c < PX_END(value.at, value.size); c++) {
    const bool escaped =
        *c == '%' && isxdigit((unsigned char)c[1]) && isxdigit((unsigned char)c[2]);
    *to++ = (char)(escaped ? strtol((const char[]){c[1], c[2], '\0'}, NULL, 16) : *c);
    c += escaped ? 2 : 0;
  }
  return text;
}
