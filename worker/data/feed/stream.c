/* A batch may have rows of several pieces. So the buffer's data set is a view, whose files are
 * those of the pieces. */
#include "worker/data/feed/stream.h"

#include "actors/base/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_PIECES_AT_ONCE = 64 }; /* so that a backlog of tiny files does not hold up a save */

struct px_stream {
  px_inlet *inlet;
  px_dataset *pieces, view;
  size_t piece_capacity, file_capacity;
  uint64_t next_row; /* of the last piece: the first that is not in the buffer */
  uint64_t n_sampled;
  px_row_buffer buffer;
  px_error failure; /* of the inlet, behind the rows that are held */
};

static px_status is_folder(const char *path, bool *folder, px_error *err) {
  struct stat info;
  if (strcmp(path, "-") == 0) return PX_OK;
  if (stat(path, &info) != 0)
    return PX_FAIL(err, PX_INVALID,
                   "cannot follow %s: %s\n  Name a folder that exists, or - for "
                   "standard input.",
                   path, strerror(errno));
  if ((*folder = S_ISDIR(info.st_mode)) || S_ISFIFO(info.st_mode)) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "--follow takes a folder or a pipe, and %s is neither\n  For a file that grows, "
                 "pipe tail -n +1 -F FILE into --data -.",
                 path);
}

px_status px_stream_new(px_inlet_spec spec, px_stream **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  spec.options.has_no_titles = true;
  bool folder = false;
  if (spec.group->rank == 0) PX_TRY(is_folder(spec.path, &folder, err));
  PX_TRY(px_group_broadcast(spec.group, &folder, sizeof folder, 0, err));
  return (folder ? px_folder_inlet_new : px_pipe_inlet_new)(spec, &(*out)->inlet, err);
}

void px_stream_free(px_stream **stream) {
  px_stream *self = *stream;
  if (!self) return;
  for (size_t i = 0; i < self->view.n_files; i++) px_dataset_close(&self->pieces[i]);
  if (self->inlet) self->inlet->kind->free(self->inlet);
  px_row_buffer_free(&self->buffer);
  free(self->pieces);
  free(self->view.files);
  free(self);
  *stream = NULL;
}

px_status px_stream_sample(px_stream *self, int wait_ms, px_dataset *sample, px_error *err) {
  px_inlet *inlet = self->inlet;
  px_dataset piece = {0};
  const px_status status = inlet->kind->next(inlet, wait_ms, &piece, err);
  if (piece.n_rows) self->n_sampled += piece.n_rows - inlet->first_row;
  px_dataset_close(&piece);
  if (status != PX_OK || (self->n_sampled < inlet->spec.n_first_rows && !inlet->ended))
    return status;
  if (self->n_sampled) return inlet->kind->rewind(inlet, sample, err);
  return PX_FAIL(err, PX_INVALID, "the stream ended before its first row");
}

/* NULL for a piece of a pipe. */
static const char *name_in_folder(const px_stream *self, const px_dataset *piece) {
  const size_t base_bytes = self->inlet->spec.options.base_bytes;
  return base_bytes ? piece->files->source.path + base_bytes : NULL;
}

/* Takes the piece over, if it succeeds. */
static px_status add_piece(px_stream *self, px_dataset *piece, px_error *err) {
  px_dataset *view = &self->view;
  if (view->reader) PX_TRY(px_reader_check_same(view->reader, piece->reader, piece->files, err));
  PX_RESERVE(self->pieces, self->piece_capacity, view->n_files + 1, err);
  PX_RESERVE(view->files, self->file_capacity, view->n_files + 1, err);
  self->next_row = self->inlet->first_row;
  view->format = piece->format;
  view->reader = piece->reader;
  view->grouped = piece->grouped;
  view->files[view->n_files] = *piece->files;
  self->pieces[view->n_files++] = *piece;
  *piece = (px_dataset){0};
  return PX_OK;
}

static bool has_unread_rows(const px_stream *self) {
  return self->view.n_files && self->next_row < self->pieces[self->view.n_files - 1].n_rows;
}

static px_status load_block(px_stream *self, px_error *err) {
  px_row_buffer *buffer = &self->buffer;
  const size_t last = self->view.n_files - 1, before = buffer->n_rows;
  PX_TRY(px_row_buffer_add(buffer, &self->pieces[last], self->next_row / PX_BLOCK_ROWS,
                           self->next_row % PX_BLOCK_ROWS, PX_BLOCK_ROWS, err));
  buffer->data = &self->view;
  for (size_t i = before; i < buffer->n_rows; i++) buffer->rows[i].file = last & 0xffffffU;
  self->next_row += buffer->n_rows - before;
  return PX_OK;
}

px_status px_stream_gather(px_stream *self, uint64_t n_needed, uint64_t n_wanted, int wait_ms,
                           px_error *err) {
  px_inlet *inlet = self->inlet;
  for (size_t n_taken = 0;; n_taken++) {
    while (self->buffer.n_rows < n_wanted && has_unread_rows(self)) PX_TRY(load_block(self, err));
    if (self->buffer.n_rows >= n_wanted || inlet->ended || self->failure.status ||
        n_taken == MOST_PIECES_AT_ONCE)
      return PX_OK;
    px_dataset piece = {0};
    const bool waits = !n_taken && self->buffer.n_rows < n_needed;
    px_status status = inlet->kind->next(inlet, waits ? wait_ms : 0, &piece, err);
    const bool has_come = piece.n_files;
    if (status == PX_OK && piece.n_rows > inlet->first_row) status = add_piece(self, &piece, err);
    px_dataset_close(&piece);
    if (status != PX_OK && (inlet->failed_together || inlet->spec.group->size == 1))
      return self->failure = *err, PX_OK;
    if (status != PX_OK || !has_come) return status;
  }
}

uint64_t px_stream_rows(const px_stream *self) { return self->buffer.n_rows; }

bool px_stream_ends(const px_stream *self) {
  return self->inlet->ended && !self->failure.status && !has_unread_rows(self);
}

const px_error *px_stream_failure(const px_stream *self) {
  return self->failure.status ? &self->failure : NULL;
}

void px_stream_note_late_files(const px_stream *self, px_stream_place *place) {
  if (!self->inlet->spec.options.base_bytes) return;
  place->changed_ns = self->inlet->changed_ns;
  place->n_late_files = self->inlet->n_late_files;
}

px_status px_stream_deal(px_stream *self, px_order order, uint64_t n_rows,
                         const px_row_buffer **dealt, px_error *err) {
  px_row_buffer *buffer = &self->buffer;
  PX_RESERVE(buffer->dealt, buffer->dealt_capacity, n_rows, err);
  order.n_rows = n_rows;
  buffer->n_dealt = 0;
  for (uint64_t i = 0; i < n_rows; i++)
    if (order.n_workers == 1 || px_order_seat(&order, 0, i).is_mine)
      buffer->dealt[buffer->n_dealt++] = buffer->rows[i];
  *dealt = buffer;
  return PX_OK;
}

static void drop_rows(px_row_buffer *buffer, size_t n_rows, size_t n_files) {
  const size_t n_bytes = n_rows < buffer->n_rows ? buffer->rows[n_rows].at : buffer->size;
  memmove(buffer->bytes, buffer->bytes + n_bytes, buffer->size -= n_bytes);
  buffer->n_rows -= n_rows;
  for (size_t i = 0; i < buffer->n_rows; i++) {
    px_row *row = &buffer->rows[i];
    *row = row[n_rows];
    row->at -= n_bytes;
    row->file = (row->file - n_files) & 0xffffffU;
  }
}

/* The lines of a pipe up to the end of a row, with those of earlier attempts. */
static uint64_t count_lines(const px_inlet *inlet, const px_source *text, px_row row) {
  uint64_t count = inlet->spec.start.lines + text->lines_before - inlet->n_header_lines + 1;
  const char *end = text->bytes + row.position + row.size;
  for (const char *at = text->bytes; (at = memchr(at, '\n', (size_t)(end - at))); at++) count++;
  return count;
}

px_status px_stream_advance(px_stream *self, uint64_t n_rows, px_stream_place *place,
                            px_error *err) {
  const px_row last = self->buffer.rows[n_rows - 1];
  const px_dataset *piece = &self->pieces[last.file];
  const bool is_through = last.number + 1 == piece->n_rows;
  const char *name = name_in_folder(self, piece);
  place->rows += n_rows;
  if (name) {
    px_block_start next = {0};
    PX_TRY(px_dataset_find_row(piece, last.number + 1, &next, err));
    px_text_copy(place->file, sizeof place->file, px_span_of(name));
    place->file_rows = last.number + 1;
    place->file_done = is_through;
    place->fingerprint = next.fingerprint;
    place->folder = self->inlet->folder;
  } else {
    place->lines = count_lines(self->inlet, &piece->files->source, last);
  }
  px_dataset *view = &self->view;
  const size_t n_done = (size_t)last.file + is_through;
  drop_rows(&self->buffer, n_rows, n_done);
  for (size_t i = 0; i < n_done; i++) px_dataset_close(&self->pieces[i]);
  view->n_files -= n_done;
  memmove(self->pieces, self->pieces + n_done, view->n_files * sizeof *self->pieces);
  memmove(view->files, view->files + n_done, view->n_files * sizeof *view->files);
  return PX_OK;
}
