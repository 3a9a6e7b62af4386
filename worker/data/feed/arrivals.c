/* The folder is polled, since inotify does not see what other hosts write to a shared one. */
#include "worker/data/feed/arrivals.h"

#include "actors/base/memory.h"
#include "actors/base/system.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* A folder with very many files is listed less often, so that this takes a small share of a core.
 */
enum { POLL_NS = 50000000, POLL_COSTS = 20 };

static void warn_of_late_file(const px_arrivals *self, const px_listed_file *file) {
  const char *passed = self->passed.text + self->base_bytes;
  if (file->n_rows)
    px_log_warn(self->log,
                "%s changed after its turn: its first %" PRIu64
                " rows are trained on, and no others, as the stream has passed %s\n  Move "
                "finished files in. To train on the rest, put only those rows under a later name.",
                file->path, file->n_rows, passed);
  else
    px_log_warn(self->log,
                "%s came or changed after its turn, and is not read: the stream has passed %s\n"
                "  Move finished files in under rising names. If all its rows are new, rename it.",
                file->path, passed);
}

/* Takes over what the last listing knew of a file, and returns whether the file is new or has
 * changed. A resumed job has no such listing, and goes by the time of the last change that it saw.
 */
static bool recall(const px_arrivals *self, px_listed_file *file) {
  const px_listed_file *known = px_listing_find(&self->listing, file->path);
  const bool is_repacked = known && strcmp(known->path, file->path) != 0;
  if ((file->has_twin || is_repacked) && !(known && known->has_twin))
    px_log_line(self->log, "%s counts as one file with and without a compression suffix",
                file->path);
  if (!known) return self->is_listed || file->changed_ns > self->changed_ns;
  file->has_twin |= is_repacked || known->has_twin;
  file->is_late = known->is_late;
  file->n_rows = known->n_rows;
  return known->version != file->version && (!is_repacked || known->is_empty);
}

static void compare(px_arrivals *self, px_listing *now, size_t n_passed) {
  enum { MOST_NAMED = 10 };
  size_t n_late = 0;
  for (size_t i = 0; i < now->count; i++) {
    px_listed_file *file = &now->files[i];
    const bool is_new = recall(self, file);
    if (i >= n_passed || file->is_empty) continue;
    if (!px_stream_order(file->path, self->passed.text)) {
      self->repeats |= is_new || strcmp(file->path, self->passed.text) != 0;
    } else if (is_new && !file->is_late) {
      file->is_late = true;
      if (n_late++ < MOST_NAMED) warn_of_late_file(self, file);
    }
  }
  if (n_late > MOST_NAMED)
    px_log_warn(self->log, "%zu more files came or changed after their turn", n_late - MOST_NAMED);
  self->n_late += n_late;
}

static void hint_at_width(px_arrivals *self) {
  const px_listed_file *file = self->has_hinted ? NULL : px_listing_find_unpadded(&self->listing);
  if (!file) return;
  self->has_hinted = true;
  px_log_warn(self->log,
              "%s comes before %s, since names are compared as text\n  Pad the numbers with zeros "
              "to a fixed width, or files will miss their turn.",
              file[0].path, file[1].path);
}

/* Of two files that are moved in while the folder is being read, the listing may show only the
 * later one. So a file is safe to name only once an earlier listing has reached as far. */
static px_status list(px_arrivals *self, px_error *err) {
  const int64_t start_ns = px_now_ns();
  const bool is_marked = px_folder_has(self->folder, PX_END_MARK);
  px_listing now = {0}, *before = &self->listing;
  PX_TRY(px_listing_read(&now, self->folder, self->base_bytes, err));
  self->next = px_listing_count_up_to(&now, self->passed.text);
  self->n_safe =
      before->files ? px_listing_count_up_to(&now, before->files[before->count - 1].path) : 0;
  compare(self, &now, self->next);
  self->repeats &= px_listing_find(&now, self->passed.text) != NULL;
  self->next -= self->repeats;
  for (size_t i = 0; i < now.count; i++)
    self->changed_ns = PX_MAX(self->changed_ns, now.files[i].changed_ns);
  px_listing_free(before);
  self->listing = now;
  hint_at_width(self);
  self->is_listed = true;
  self->is_marked = is_marked;
  self->stale_at_ns = start_ns + PX_MAX(POLL_NS, POLL_COSTS * (px_now_ns() - start_ns));
  return PX_OK;
}

px_status px_arrivals_go_to(px_arrivals *self, const px_stream_place *place, px_error *err) {
  const char *path = self->passed.text;
  PX_TRY(px_path_format(&self->passed, err, "%.*s/%s", (int)self->base_bytes - 1, self->folder,
                        place->file));
  self->changed_ns = place->changed_ns;
  self->n_late = place->n_late_files;
  self->repeats = true;
  PX_TRY(list(self, err));
  const px_listed_file *file = px_listing_find(&self->listing, path);
  const size_t n_passed = px_listing_count_up_to(&self->listing, path);
  if (n_passed && place->folder && place->folder != px_stream_folder_id(self->folder))
    px_log_warn(self->log,
                "the run followed another folder, and has passed %s; so %zu file%s of %s with "
                "names up to that one count as trained on\n  If they are new, give them later "
                "names, or start a new run with --init-from.",
                place->file, n_passed, n_passed == 1 ? "" : "s", self->folder);
  if (place->file_done || !*place->file) return PX_OK;
  if (!file)
    return PX_FAIL(
        err, PX_INVALID,
        "cannot go on: only the first %" PRIu64
        " rows of %s were trained on, and it is gone\n  Put it back under that name, "
        "compressed or not. If it is lost, make an empty file of that name to go on with "
        "the next one.",
        place->file_rows, path);
  if (file->is_empty)
    px_log_warn(self->log, "%s is empty now, so its rows after the first %" PRIu64 " are lost",
                file->path, place->file_rows);
  return PX_OK;
}

/* An empty file does not have its turn, so it may still be filled until a later one is named. */
px_status px_arrivals_next(px_arrivals *self, int wait_ms, px_path *path, bool *ended,
                           px_error *err) {
  const px_listing *listing = &self->listing;
  const int64_t deadline_ns = px_now_ns() + (int64_t)wait_ms * 1000000;
  for (*path->text = '\0';;) {
    const bool has_next = self->next < listing->count;
    const int64_t now_ns = px_now_ns();
    if (now_ns >= self->stale_at_ns || (has_next && self->next >= self->n_safe))
      PX_TRY(list(self, err));
    const px_listed_file *file = self->next < self->n_safe ? &listing->files[self->next] : NULL;
    if (file && (self->is_marked || !px_is_half_written(file->path))) {
      self->next++;
      self->repeats = false;
      if (file->is_empty) continue;
      PX_TRY(px_path_format(&self->passed, err, "%s", file->path));
      return *path = self->passed, PX_OK;
    }
    if (!file && self->next < listing->count) continue;
    if ((*ended = self->is_marked) || now_ns >= deadline_ns) return PX_OK;
    usleep((useconds_t)((PX_MIN(deadline_ns, self->stale_at_ns) - now_ns) / 1000 + 1));
  }
}

void px_arrivals_count_rows(px_arrivals *self, const char *path, uint64_t n_rows) {
  px_listed_file *file = px_listing_find(&self->listing, path);
  if (file) file->n_rows = n_rows;
}

void px_arrivals_free(px_arrivals *self) { px_listing_free(&self->listing); }
