/* A piece is one file. The first member names it, and all open it and index it together. A file
 * that is named again gives the rows that it has gained. */
#include "actors/base/memory.h"
#include "worker/data/feed/arrivals.h"
#include "worker/data/feed/inlet.h"
#include "worker/data/reader/index.h"
#include "worker/data/reader/paths.h"
#include "worker/data/reader/row_buffer.h"

#include <inttypes.h>
#include <string.h>

/* How far a file has been read. */
typedef struct {
  char name[PX_STREAM_NAME_BYTES];
  uint64_t n_rows, fingerprint;
  bool is_done;
} reach;

typedef struct {
  px_inlet inlet;
  px_arrivals arrivals; /* the first member's */
  reach reached;        /* in the last file */
  bool sampling;
  px_files sampled;
  size_t n_repeated; /* of those, since the rewind */
} folder_inlet;

typedef struct {
  px_path path;
  bool ended;
  uint64_t changed_ns, n_late;
} news;

static reach reach_of(const px_stream_place *place) {
  reach found = {"", place->file_rows, place->fingerprint, place->file_done};
  memcpy(found.name, place->file, sizeof found.name);
  return found;
}

/* A collective that fails in all members if one has failed. */
static px_status share_failure(px_inlet *inlet, px_status status, px_error *err) {
  uint64_t n_failed = status != PX_OK;
  px_error lost;
  if (px_group_sum_counts(inlet->spec.group, &n_failed, 1, &lost) != PX_OK)
    return status != PX_OK ? status : (*err = lost).status;
  inlet->failed_together = n_failed > 0;
  return n_failed && status == PX_OK ? PX_FAIL(err, PX_ABORTED, "another worker failed") : status;
}

static px_status open_file(const px_inlet_spec *spec, const char *path, px_schema_use use,
                           px_dataset *piece, px_error *err) {
  if (strlen(path + spec->options.base_bytes) >= PX_STREAM_NAME_BYTES)
    return PX_FAIL(err, PX_INVALID, "the name %.200s... has more than %d bytes", path,
                   PX_STREAM_NAME_BYTES - 1);
  PX_TRY(
      px_dataset_open_as(piece, &(px_files){&path, 1, 1}, &spec->options, spec->schema, use, err));
  if (piece->format == PX_FORMAT_IDX)
    return PX_FAIL(err, PX_INVALID,
                   "%s: --follow does not read IDX, whose labels come in files of their own", path);
  PX_TRY(px_dataset_need_labels(piece, err));
  return px_dataset_need_weights(piece, err);
}

static px_status open_indexed(px_inlet *inlet, const char *path, px_schema_use use,
                              px_dataset *piece, px_error *err) {
  const px_inlet_spec *spec = &inlet->spec;
  PX_TRY(share_failure(inlet, open_file(spec, path, use, piece, err), err));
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

/* Passes over the rows that were read before, or over all if those have changed. */
static px_status pass_known_rows(folder_inlet *self, const px_dataset *piece, px_error *err) {
  const reach *reached = &self->reached;
  const char *path = piece->files->source.path;
  px_block_start start = {0};
  if (piece->n_rows >= reached->n_rows)
    PX_TRY(px_dataset_find_row(piece, reached->n_rows, &start, err));
  const bool is_same = start.fingerprint == reached->fingerprint;
  self->inlet.first_row = is_same ? reached->n_rows : piece->n_rows;
  if (is_same) return PX_OK;
  if (!reached->is_done)
    return PX_FAIL(err, PX_INVALID,
                   "cannot go on: %s has changed in its first %" PRIu64
                   " rows, which were trained on\n  Undo that, or empty the file to go on with the "
                   "next one.",
                   path, reached->n_rows);
  self->arrivals.n_late++;
  px_log_warn(self->inlet.spec.log,
              "%s changed after its turn: the %" PRIu64
              " rows that it had are trained on, and no others\n  Move finished files in. To train "
              "on new rows, put only those under a later name.",
              path, reached->n_rows);
  return PX_OK;
}

/* A fingerprint depends on the columns. So the file that --init-from starts in is checked with the
 * old ones, and only then opened again to change them. */
static px_status change_columns(px_inlet *inlet, const char *path, px_dataset *piece,
                                px_error *err) {
  px_inlet_spec *spec = &inlet->spec;
  px_dataset_close(piece);
  *piece = (px_dataset){0};
  PX_TRY(open_indexed(inlet, path, spec->use, piece, err));
  if (piece->n_rows < inlet->first_row) return px_source_changed(path, err);
  px_block_start start = {0};
  PX_TRY(px_dataset_find_row(piece, spec->start.file_rows, &start, err));
  spec->start.fingerprint = start.fingerprint;
  return PX_OK;
}

static px_status open_piece(folder_inlet *self, const char *path, px_dataset *piece,
                            px_error *err) {
  px_inlet *inlet = &self->inlet;
  px_inlet_spec *spec = &inlet->spec;
  const char *name = path + spec->options.base_bytes;
  const bool is_known = !px_stream_order(name, self->reached.name);
  PX_TRY(open_indexed(inlet, path, is_known ? PX_SCHEMA_MATCH : spec->use, piece, err));
  inlet->first_row = 0;
  if (is_known) PX_TRY(pass_known_rows(self, piece, err));
  if (!is_known || inlet->first_row < piece->n_rows) {
    if (is_known && spec->use == PX_SCHEMA_GROW) PX_TRY(change_columns(inlet, path, piece, err));
    spec->use = PX_SCHEMA_MATCH;
    self->reached = (reach){"", piece->n_rows, piece->fingerprint, true};
    px_text_copy(self->reached.name, sizeof self->reached.name, px_span_of(name));
  }
  px_arrivals_count_rows(&self->arrivals, path, self->reached.n_rows);
  return PX_OK;
}

/* A file that has grown, or has been compressed, keeps its one entry. */
static px_status note_sampled(folder_inlet *self, const char *path, bool has_rows, px_error *err) {
  px_files *sampled = &self->sampled;
  const bool is_noted =
      sampled->count && !px_stream_order(path, sampled->paths[sampled->count - 1]);
  if (is_noted) free((char *)sampled->paths[--sampled->count]);
  return is_noted || has_rows ? px_paths_add(sampled, path, err) : PX_OK;
}

static px_status next(px_inlet *inlet, int wait_ms, px_dataset *piece, px_error *err) {
  folder_inlet *self = PX_CONTAINER(inlet, folder_inlet, inlet);
  px_inlet_spec *spec = &inlet->spec;
  if (!self->sampling && self->n_repeated < self->sampled.count)
    return open_piece(self, self->sampled.paths[self->n_repeated++], piece, err);
  news came = {0};
  px_status status = PX_OK;
  if (spec->group->rank == 0)
    status = px_arrivals_next(&self->arrivals, wait_ms, &came.path, &came.ended, err);
  PX_TRY(share_failure(inlet, status, err));
  came.changed_ns = self->arrivals.changed_ns;
  came.n_late = self->arrivals.n_late;
  PX_TRY(px_group_broadcast(spec->group, &came, sizeof came, 0, err));
  inlet->ended = came.ended;
  inlet->changed_ns = came.changed_ns;
  inlet->n_late_files = came.n_late;
  if (!*came.path.text) return PX_OK;
  PX_TRY(open_piece(self, came.path.text, piece, err));
  return self->sampling ? note_sampled(self, came.path.text, piece->n_rows > inlet->first_row, err)
                        : PX_OK;
}

static px_status rewind_folder(px_inlet *inlet, px_dataset *sample, px_error *err) {
  folder_inlet *self = PX_CONTAINER(inlet, folder_inlet, inlet);
  self->sampling = inlet->ended = false;
  self->reached = reach_of(&inlet->spec.start);
  return px_dataset_open(sample, &self->sampled, &inlet->spec.options, inlet->spec.schema, err);
}

static void free_folder(px_inlet *inlet) {
  folder_inlet *self = PX_CONTAINER(inlet, folder_inlet, inlet);
  px_arrivals_free(&self->arrivals);
  px_paths_free(&self->sampled);
  free(self);
}

px_status px_folder_inlet_new(px_inlet_spec spec, px_inlet **out, px_error *err) {
  static const px_inlet_kind kind = {next, rewind_folder, free_folder};
  folder_inlet *self = NULL;
  PX_ALLOC(self, 1, err);
  *out = &self->inlet;
  const size_t size = strlen(spec.path);
  spec.options.base_bytes = size + (spec.path[size - 1] != '/');
  self->inlet =
      (px_inlet){&kind, spec, .folder = px_stream_folder_id(spec.path),
                 .changed_ns = spec.start.changed_ns, .n_late_files = spec.start.n_late_files};
  self->arrivals = (px_arrivals){spec.path, spec.options.base_bytes, .log = spec.log};
  self->sampling = spec.samples;
  self->reached = reach_of(&spec.start);
  return *spec.start.file && spec.group->rank == 0
             ? px_arrivals_go_to(&self->arrivals, &spec.start, err)
             : PX_OK;
}
