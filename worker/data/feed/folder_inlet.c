/* A piece is one file. The first member names it, and all open it and index it together. */
#include "actors/base/memory.h"
#include "worker/data/feed/arrivals.h"
#include "worker/data/feed/inlet.h"
#include "worker/data/reader/index.h"
#include "worker/data/reader/paths.h"
#include "worker/data/reader/row_buffer.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

typedef struct {
  px_inlet inlet;
  px_arrivals arrivals; /* the first member's */
  px_path unfinished;   /* likewise: the file in which a resumed job goes on */
  bool sampling;
  px_files sampled;
  size_t n_repeated; /* of those, since the rewind */
} folder_inlet;

typedef struct {
  px_path path;
  bool ended;
} news;

static px_status open_piece(px_inlet_spec *spec, const char *path, px_dataset *piece,
                            px_error *err) {
  if (strlen(path + spec->options.base_bytes) >= PX_STREAM_NAME_BYTES)
    return PX_FAIL(err, PX_INVALID, "the name %.200s... has more than %d bytes", path,
                   PX_STREAM_NAME_BYTES - 1);
  PX_TRY(px_dataset_open_as(piece, &(px_files){&path, 1, 1}, &spec->options, spec->schema,
                            spec->use, err));
  spec->use = PX_SCHEMA_MATCH;
  if (piece->format == PX_FORMAT_IDX)
    return PX_FAIL(err, PX_INVALID,
                   "%s: --follow does not read IDX, whose labels come in files of their own", path);
  PX_TRY(px_dataset_need_labels(piece, err));
  uint64_t size = piece->size;
  PX_TRY(px_group_broadcast(spec->group, &size, sizeof size, 0, err));
  if (size != piece->size)
    return PX_FAIL(err, PX_IO,
                   "worker %u sees another %s than worker 0\n  All workers must see the same "
                   "folder, and a file must be finished before it is moved in.",
                   spec->group->rank, path);
  piece->n_threads = spec->n_threads;
  return px_dataset_index(piece, spec->group, err);
}

static px_status check_trained_rows(const px_dataset *piece, const px_stream_place *place,
                                    px_error *err) {
  px_block_start start = {0};
  if (piece->n_rows >= place->file_rows)
    PX_TRY(px_dataset_find_row(piece, place->file_rows, &start, err));
  if (start.fingerprint == place->fingerprint) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "cannot resume: %s has changed in its first %" PRIu64
                 " rows, which were trained on\n  Undo that, or empty the file to go on with the "
                 "next one.",
                 piece->files->source.path, place->file_rows);
}

static px_status next(px_inlet *inlet, int wait_ms, px_dataset *piece, px_error *err) {
  folder_inlet *self = PX_CONTAINER(inlet, folder_inlet, inlet);
  px_inlet_spec *spec = &inlet->spec;
  if (!self->sampling && self->n_repeated < self->sampled.count)
    return open_piece(spec, self->sampled.paths[self->n_repeated++], piece, err);
  news came = {.path = self->unfinished};
  if (spec->group->rank == 0 && !*came.path.text)
    PX_TRY(px_arrivals_next(&self->arrivals, wait_ms, &came.path, &came.ended, err));
  *self->unfinished.text = '\0';
  inlet->changed_ns = self->arrivals.changed_ns;
  PX_TRY(px_group_broadcast(spec->group, &came, sizeof came, 0, err));
  inlet->ended = came.ended;
  if (!*came.path.text) return PX_OK;
  if (self->sampling) PX_TRY(px_paths_add(&self->sampled, came.path.text, err));
  PX_TRY(open_piece(spec, came.path.text, piece, err));
  const px_stream_place *place = spec->resumed;
  return place && strcmp(came.path.text + spec->options.base_bytes, place->file) == 0
             ? check_trained_rows(piece, place, err)
             : PX_OK;
}

static px_status rewind_folder(px_inlet *inlet, px_dataset *sample, px_error *err) {
  folder_inlet *self = PX_CONTAINER(inlet, folder_inlet, inlet);
  self->sampling = inlet->ended = false;
  return px_dataset_open(sample, &self->sampled, &inlet->spec.options, inlet->spec.schema, err);
}

static void free_folder(px_inlet *inlet) {
  folder_inlet *self = PX_CONTAINER(inlet, folder_inlet, inlet);
  px_arrivals_free(&self->arrivals);
  px_paths_free(&self->sampled);
  free(self);
}

static px_status go_to(folder_inlet *self, const px_stream_place *place, px_error *err) {
  px_arrivals *arrivals = &self->arrivals;
  const char *path = arrivals->passed.text;
  PX_TRY(px_path_format(&arrivals->passed, err, "%.*s/%s", (int)arrivals->base_bytes - 1,
                        arrivals->folder, place->file));
  arrivals->changed_ns = place->changed_ns;
  if (!place->file_rows) return PX_OK;
  struct stat info;
  if (stat(path, &info) != 0)
    return PX_FAIL(err, PX_INVALID,
                   "cannot resume: only the first %" PRIu64 " rows of %s were trained on: %s\n  "
                   "Put it back, or make an empty file of that name to go on with the next one.",
                   place->file_rows, path, strerror(errno));
  arrivals->is_passed_checked = true;
  if (info.st_size) self->unfinished = arrivals->passed;
  if (!info.st_size)
    px_log_warn(arrivals->log, "%s is empty now, so its rows after the first %" PRIu64 " are lost",
                path, place->file_rows);
  return PX_OK;
}

px_status px_folder_inlet_new(px_inlet_spec spec, px_inlet **out, px_error *err) {
  static const px_inlet_kind kind = {next, rewind_folder, free_folder};
  folder_inlet *self = NULL;
  PX_ALLOC(self, 1, err);
  *out = &self->inlet;
  const size_t size = strlen(spec.path);
  spec.options.base_bytes = size + (spec.path[size - 1] != '/');
  self->inlet = (px_inlet){&kind, .spec = spec};
  self->arrivals = (px_arrivals){spec.path, spec.options.base_bytes, .log = spec.log};
  self->sampling = !spec.resumed;
  return spec.resumed && spec.group->rank == 0 ? go_to(self, spec.resumed, err) : PX_OK;
}
