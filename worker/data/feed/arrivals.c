/* The folder is polled, since inotify does not see what other hosts write to a shared one. */
#include "worker/data/feed/arrivals.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "worker/data/reader/paths.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* A folder with very many files is listed less often, so that this takes a small share of a core.
 */
enum { POLL_NS = 50000000, POLL_COSTS = 20 };

/* Writers give these endings to a file or a folder until it is whole. */
static bool is_unfinished(const char *name) {
  static const char *const endings[] = {".tmp",       ".temp",       ".part", ".partial",
                                        "._COPYING_", ".inprogress", "~"};
  for (size_t i = 0; i < PX_COUNT(endings); i++)
    for (const char *at = name; (at = strcasestr(at, endings[i])); at++) {
      const char after = at[strlen(endings[i])];
      if (!after || after == '/') return true;
    }
  return false;
}

static uint64_t nanoseconds(struct timespec time) {
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

typedef struct {
  px_listing listing;
  size_t base_bytes;
} lister;

static px_status add_file(void *context, const char *path, const struct stat *info, px_error *err) {
  lister *self = context;
  px_listing *to = &self->listing;
  if ((!info && errno == ENOENT) || is_unfinished(path + self->base_bytes)) return PX_OK;
  if (!info) return px_file_error("look at", path, err);
  if (!S_ISREG(info->st_mode))
    return PX_FAIL(err, PX_INVALID, "%s is no regular file\n  Move it out of the folder.", path);
  PX_RESERVE(to->files, to->capacity, to->count + 1, err);
  const uint64_t signs[] = {info->st_ino, (uint64_t)info->st_size, nanoseconds(info->st_mtim)};
  to->files[to->count] = (px_listed_file){strdup(path), px_hash_bytes(signs, sizeof signs, 0),
                                          nanoseconds(info->st_ctim), !info->st_size};
  return to->files[to->count++].path ? PX_OK : PX_OUT_OF_MEMORY(err);
}

static void free_listing(px_listing *listing) {
  for (size_t i = 0; i < listing->count; i++) free(listing->files[i].path);
  free(listing->files);
  *listing = (px_listing){0};
}

static int by_path(const void *a, const void *b) {
  return strcmp(((const px_listed_file *)a)->path, ((const px_listed_file *)b)->path);
}

static size_t count_up_to(const px_listing *listing, const char *path) {
  size_t count = 0;
  while (count < listing->count && strcmp(listing->files[count].path, path) <= 0) count++;
  return count;
}

/* A resumed job has no earlier listing, and goes by the time of the last change that it saw. */
static bool is_new(const px_arrivals *self, const px_listed_file *file) {
  if (!self->is_listed)
    return file->changed_ns > self->changed_ns &&
           !(self->is_passed_checked && strcmp(file->path, self->passed.text) == 0);
  const px_listed_file *known =
      self->listing.count
          ? bsearch(file, self->listing.files, self->listing.count, sizeof *file, by_path)
          : NULL;
  return !known || known->version != file->version;
}

static void warn_of_late_files(const px_arrivals *self, const px_listed_file *passed,
                               size_t count) {
  enum { MOST_NAMED = 10 };
  size_t n_late = 0;
  for (size_t i = 0; i < count; i++)
    if (!passed[i].is_empty && is_new(self, &passed[i]) && n_late++ < MOST_NAMED)
      px_log_warn(self->log,
                  "%s came or changed after its turn, and is not read: the stream has passed %s\n"
                  "  Move finished files in under rising names. To train on this one, rename it.",
                  passed[i].path, self->passed.text + self->base_bytes);
  if (n_late > MOST_NAMED)
    px_log_warn(self->log, "the same holds for %zu more files", n_late - MOST_NAMED);
}

/* Of two files that are moved in while the folder is being read, the listing may show only the
 * later one. So a file is safe to name only once an earlier listing has reached as far. */
static px_status list(px_arrivals *self, px_error *err) {
  const int64_t start_ns = px_now_ns();
  const bool is_marked = px_folder_has(self->folder, PX_END_MARK);
  lister found = {.base_bytes = self->base_bytes};
  px_listing *now = &found.listing, *before = &self->listing;
  if (px_paths_walk(self->folder, add_file, &found, err) != PX_OK)
    return free_listing(now), err->status;
  if (now->count) qsort(now->files, now->count, sizeof *now->files, by_path);
  self->next = count_up_to(now, self->passed.text);
  self->n_safe = before->count ? count_up_to(now, before->files[before->count - 1].path) : 0;
  warn_of_late_files(self, now->files, self->next);
  for (size_t i = 0; i < now->count; i++)
    self->changed_ns = PX_MAX(self->changed_ns, now->files[i].changed_ns);
  free_listing(before);
  *before = *now;
  self->is_listed = true;
  self->is_marked = is_marked;
  self->stale_at_ns = start_ns + PX_MAX(POLL_NS, POLL_COSTS * (px_now_ns() - start_ns));
  return PX_OK;
}

px_status px_arrivals_next(px_arrivals *self, int wait_ms, px_path *path, bool *ended,
                           px_error *err) {
  const px_listing *listing = &self->listing;
  const int64_t deadline_ns = px_now_ns() + (int64_t)wait_ms * 1000000;
  for (*path->text = '\0';;) {
    const bool has_next = self->next < listing->count;
    const int64_t now_ns = px_now_ns();
    if (now_ns >= self->stale_at_ns || (has_next && self->next >= self->n_safe))
      PX_TRY(list(self, err));
    if (self->next < self->n_safe) {
      const px_listed_file *file = &listing->files[self->next++];
      PX_TRY(px_path_format(&self->passed, err, "%s", file->path));
      if (!file->is_empty) return *path = self->passed, PX_OK;
    } else if (self->next == listing->count) {
      if ((*ended = self->is_marked) || now_ns >= deadline_ns) return PX_OK;
      usleep((useconds_t)((PX_MIN(deadline_ns, self->stale_at_ns) - now_ns) / 1000 + 1));
    }
  }
}

void px_arrivals_free(px_arrivals *self) { free_listing(&self->listing); }
