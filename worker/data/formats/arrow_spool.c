/* A row group can be read only from its start, while an epoch takes blocks of rows from everywhere.
 * So the files are decoded once, into a spool of records.
 *
 * The members of the group take the pieces in turn, and then send each other their records. A
 * member's threads each take its next piece; when none is left they help with the others' batches.
 * Records lie in the spool in the order in which they were made, and extents put them in order. */
#include "actors/base/memory.h"
#include "actors/base/system.h"
#include "worker/data/arrow/transpose.h"
#include "worker/data/formats/arrow_file.h"
#include "worker/data/reader/spool.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { MAX_THREADS = 16, SENT_BYTES = 4 << 20, MAX_EXPANSION = 1000, BUSY_MS = 100 };
#define FREE_EXPANSION_BYTES (UINT64_C(1) << 30)

const char *const px_arrow_format_names[] = {"Parquet", "Arrow", "Arrow", "ORC", "Arrow"};

typedef struct {
  uint64_t file, piece, first_row; /* the row counts within its piece */
  uint64_t n_rows, offset, size;
} stretch;

typedef struct spooler spooler;

/* One thread, and the piece that it has open. */
typedef struct {
  spooler *shared;
  px_thread thread;
  px_records records;
  px_monitor monitor; /* for the rest */
  const px_data_file *file;
  px_arrow_file *handle;
  px_arrow_stream own, *batches; /* NULL once they have ended */
  px_arrow_leaves leaves;        /* those that are read */
  stretch next;
} decoder;

struct spooler {
  px_dataset *data;
  px_group *group;
  decoder decoders[MAX_THREADS];
  uint32_t n_decoders;
  bool in_memory;      /* the records stay there, as a caller's table is */
  bool has_few_pieces; /* too few to keep every thread busy with its own */
  px_monitor monitor;  /* for the rest */
  uint64_t next_file, next_piece, n_dealt;
  uint64_t size, *file_bytes;
  size_t room; /* of the data set's `records` */
  stretch *stretches;
  size_t n_stretches, capacity;
  uint32_t n_running;
  px_error failure;
};

px_status px_arrow_fail(const px_data_file *file, const char *message, px_error *err) {
  const px_arrow_layout *layout = file->layout;
  if (!message) message = "no reason was given";
  if (strstr(message, "MemoryPool bytes_allocated cap") || strstr(message, "ut of memory"))
    return PX_FAIL(err, PX_INVALID,
                   "%s expands past the limit of %" PRId64 " MB of memory for one batch\n  Write "
                   "it with shorter values, or smaller row groups or batches.",
                   file->source.path, layout->input.max_memory_bytes >> 20);
  return PX_FAIL(err, PX_INVALID, "%s is damaged or cut off, or is not %s: %.*s", file->source.path,
                 px_arrow_format_names[layout->input.format],
                 (int)PX_MIN(strcspn(message, "\n"), 400), message);
}

static px_status check_expansion(const px_data_file *file, double bytes, px_error *err) {
  if (file->source.batches ||
      bytes <= (double)FREE_EXPANSION_BYTES + MAX_EXPANSION * (double)file->source.size)
    return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "%s expands past the limit of 1 GB and %d times its size\n  If it is sound, write "
                 "it as several files.",
                 file->source.path, MAX_EXPANSION);
}

static px_status write_at(const spooler *self, const char *bytes, size_t size, uint64_t offset,
                          px_error *err) {
  for (size_t done = 0; done < size;) {
    const ssize_t count =
        pwrite(self->data->spool.descriptor, bytes + done, size - done, (off_t)(offset + done));
    if (count < 0 && errno != EINTR) return px_spool_fail(self->data->files->source.path, err);
    if (count > 0) done += (size_t)count;
  }
  return PX_OK;
}

/* Under the lock. Records that stay in memory are copied here, since growing moves them. */
static px_status place(spooler *self, stretch *made, const char *records, px_error *err) {
  if (self->failure.status != PX_OK) return (*err = self->failure).status;
  self->file_bytes[made->file] += made->size;
  PX_TRY(
      check_expansion(&self->data->files[made->file], (double)self->file_bytes[made->file], err));
  PX_RESERVE(self->stretches, self->capacity, self->n_stretches + 1, err);
  made->offset = self->size;
  self->size += made->size;
  self->stretches[self->n_stretches++] = *made;
  if (!self->in_memory) return PX_OK;
  PX_RESERVE(self->data->records, self->room, self->size, err);
  memcpy(self->data->records + made->offset, records, made->size);
  return PX_OK;
}

/* `start` is the place of the batch's first row. */
static px_status store_batch(decoder *self, const decoder *owner, const px_arrow_array *batch,
                             stretch start, px_error *err) {
  spooler *shared = self->shared;
  for (int64_t row = 0, first = 0; row < batch->length; first = row) {
    if (px_records_write(&self->records, &owner->leaves, batch, &row, err) != PX_OK)
      return px_error_prefix(err, "%s: row %" PRIu64 " of row group %" PRIu64 ": ",
                             owner->file->source.path, start.first_row + (uint64_t)row + 1,
                             start.piece + 1);
    stretch made = {start.file, start.piece, start.first_row + (uint64_t)first,
                    (uint64_t)(row - first), .size = self->records.size};
    px_lock(&shared->monitor);
    const px_status status = place(shared, &made, self->records.bytes, err);
    px_unlock(&shared->monitor);
    PX_TRY(status);
    if (!shared->in_memory)
      PX_TRY(write_at(shared, self->records.bytes, made.size, made.offset, err));
    if (self == shared->decoders) PX_TRY(px_group_at_work(shared->group, err));
  }
  return PX_OK;
}

/* Works on the piece that `owner` has open, until it ends. */
static px_status drain(decoder *self, decoder *owner, px_error *err) {
  for (px_status status = PX_OK;;) {
    px_arrow_array batch = {0};
    px_lock(&owner->monitor);
    const stretch start = owner->next;
    if (owner->batches && owner->batches->get_next(owner->batches, &batch) != 0)
      status = px_arrow_fail(owner->file, owner->batches->get_last_error(owner->batches), err);
    if (!batch.release) owner->batches = NULL;
    owner->next.first_row += (uint64_t)batch.length;
    px_unlock(&owner->monitor);
    if (!batch.release) return status;
    status = store_batch(self, owner, &batch, start, err);
    batch.release(&batch);
    PX_TRY(status);
  }
}

static void close_piece(decoder *self, bool with_file) {
  if (self->own.release) self->own.release(&self->own);
  if (!with_file || !self->handle) return;
  ((const px_arrow_layout *)self->file->layout)->module->close(self->handle);
  self->handle = NULL;
}

/* A stream may spell its types otherwise than its file did, so they are read from it. */
static px_status list_leaves(decoder *self, px_error *err) {
  px_arrow_schema schema = {0};
  if (self->batches->get_schema(self->batches, &schema) != 0)
    return px_arrow_fail(self->file, self->batches->get_last_error(self->batches), err);
  const px_status status = px_arrow_leaves_list(&self->leaves, &schema, err);
  schema.release(&schema);
  return status;
}

static px_status list_read_leaves(decoder *self, const px_arrow_layout *layout, px_error *err) {
  const px_arrow_leaves *all = layout->module ? &self->leaves : &layout->frame_leaves;
  if (layout->module) PX_TRY(list_leaves(self, err));
  if (all->count != layout->n_leaves)
    return px_arrow_fail(self->file, "its batches have other columns than its schema", err);
  PX_RESERVE(self->leaves.items, self->leaves.capacity, layout->n_leaves, err);
  self->leaves.count = 0;
  for (size_t i = 0; i < layout->n_leaves; i++)
    if (layout->read[i]) self->leaves.items[self->leaves.count++] = all->items[i];
  return PX_OK;
}

static px_status open_piece(decoder *self, stretch piece, px_error *err) {
  const px_data_file *file = &self->shared->data->files[piece.file];
  const px_arrow_layout *layout = file->layout;
  close_piece(self, file != self->file);
  self->file = file;
  self->next = piece;
  const char *message = NULL;
  if (layout->module && !self->handle) {
    px_arrow_contents contents;
    px_arrow_input input = layout->input;
    input.n_threads = self->shared->has_few_pieces ? (int)self->shared->n_decoders : 1;
    message = layout->module->open(&input, &self->handle, &contents);
    if (!message) contents.schema.release(&contents.schema);
  }
  if (layout->module && !message)
    message = layout->module->read(self->handle, (int64_t)piece.piece, layout->wanted, &self->own);
  if (message) return px_arrow_fail(file, message, err);
  self->batches = layout->module ? (self->own.release ? &self->own : NULL) : file->source.batches;
  const px_status status = self->batches ? list_read_leaves(self, layout, err) : PX_OK;
  if (status != PX_OK) self->batches = NULL;
  return status;
}

/* This member's next piece, if one is left. */
static bool deal(spooler *self, stretch *piece) {
  bool found = false;
  px_lock(&self->monitor);
  while (!found && self->next_file < self->data->n_files && self->failure.status == PX_OK) {
    const px_arrow_layout *layout = self->data->files[self->next_file].layout;
    if (layout && self->next_piece < (uint64_t)layout->n_pieces) {
      *piece = (stretch){self->next_file, .piece = self->next_piece++};
      found = self->n_dealt++ % self->group->size == self->group->rank;
    } else {
      self->next_file++, self->next_piece = 0;
    }
  }
  px_unlock(&self->monitor);
  return found;
}

/* Nobody helps before every piece is dealt or the work has failed, so a piece that has helpers is
 * never replaced. */
static px_status decode(decoder *self, px_error *err) {
  for (bool found = true; found;) {
    stretch piece;
    px_lock(&self->monitor);
    const px_status status =
        (found = deal(self->shared, &piece)) ? open_piece(self, piece, err) : PX_OK;
    px_unlock(&self->monitor);
    PX_TRY(status);
    PX_TRY(drain(self, self, err));
  }
  for (uint32_t i = 0; i < self->shared->n_decoders; i++)
    PX_TRY(drain(self, &self->shared->decoders[i], err));
  return PX_OK;
}

static void note_end(spooler *self, px_status status, const px_error *err, uint32_t n_ended) {
  px_lock(&self->monitor);
  if (status != PX_OK && self->failure.status == PX_OK) self->failure = *err;
  self->n_running -= n_ended;
  px_notify(&self->monitor);
  px_unlock(&self->monitor);
}

static void *run_decoder(void *argument) {
  decoder *self = argument;
  px_error err;
  note_end(self->shared, decode(self, &err), &err, 1);
  return NULL;
}

/* The caller's thread is the first decoder, and goes on telling the group that it is at work. */
static px_status run_decoders(spooler *self, px_error *err) {
  self->n_running = self->n_decoders;
  for (uint32_t i = 1; i < self->n_decoders; i++)
    if (px_thread_start(&self->decoders[i].thread, "px-decoder", run_decoder, &self->decoders[i],
                        err) != PX_OK)
      note_end(self, err->status, err, 1);
  run_decoder(self->decoders);
  for (bool running = true; running;) {
    px_lock(&self->monitor);
    if (self->n_running) px_wait_until(&self->monitor, px_now_ms() + BUSY_MS);
    running = self->n_running;
    const bool has_failed = self->failure.status != PX_OK;
    px_unlock(&self->monitor);
    if (!has_failed) note_end(self, px_group_at_work(self->group, err), err, 0);
  }
  for (uint32_t i = 1; i < self->n_decoders; i++) px_thread_join(&self->decoders[i].thread);
  if (self->failure.status != PX_OK) return (*err = self->failure).status;
  return px_group_done(self->group, err);
}

/* One member sends the records that it made, which are the start of its spool. */
static px_status share_records(spooler *self, uint32_t root, const uint64_t own[2], char *buffer,
                               px_error *err) {
  px_group *group = self->group;
  uint64_t counts[2] = {own[0], own[1]};
  PX_TRY(px_group_broadcast(group, counts, sizeof counts, root, err));
  const uint64_t n_stretches = counts[0], size = counts[1];
  const bool sends = root == group->rank;
  PX_RESERVE(self->stretches, self->capacity, self->n_stretches + n_stretches, err);
  stretch *theirs = self->stretches + (sends ? 0 : self->n_stretches);
  PX_TRY(px_group_broadcast(group, theirs, n_stretches * sizeof *theirs, root, err));
  for (uint64_t at = 0; at < size; at += SENT_BYTES) {
    const size_t count = PX_MIN(size - at, SENT_BYTES);
    if (sends) PX_TRY(px_source_read(&self->data->spool, at, buffer, count, err));
    PX_TRY(px_group_broadcast(group, buffer, count, root, err));
    if (!sends) PX_TRY(write_at(self, buffer, count, self->size + at, err));
  }
  if (sends) return PX_OK;
  for (uint64_t i = 0; i < n_stretches; i++) theirs[i].offset += self->size;
  self->n_stretches += n_stretches;
  self->size += size;
  return PX_OK;
}

static int by_row(const void *a, const void *b) {
  const stretch *x = a, *y = b;
  return x->file != y->file     ? (x->file > y->file) - (x->file < y->file)
         : x->piece != y->piece ? (x->piece > y->piece) - (x->piece < y->piece)
                                : (x->first_row > y->first_row) - (x->first_row < y->first_row);
}

/* Each file's source becomes its part of the spool. */
static px_status adopt_records(spooler *self, px_error *err) {
  px_dataset *data = self->data;
  if (self->n_stretches) qsort(self->stretches, self->n_stretches, sizeof *self->stretches, by_row);
  PX_ALLOC(data->extents, self->n_stretches, err);
  data->size = 0;
  size_t at = 0;
  for (px_data_file *file = data->files; file < data->files + data->n_files; file++) {
    const px_arrow_layout *layout = file->layout;
    file->begin = file->position = data->size;
    file->first_row = data->n_rows;
    for (; at < self->n_stretches && data->files + self->stretches[at].file == file; at++) {
      data->extents[at] =
          (px_extent){data->size, self->stretches[at].offset, self->stretches[at].size};
      data->size += self->stretches[at].size;
      data->n_rows += self->stretches[at].n_rows;
    }
    if (layout && layout->n_rows && data->n_rows - file->first_row != (uint64_t)layout->n_rows)
      return px_arrow_fail(file, "it has another number of rows than it says", err);
    px_source_close(&file->source);
    file->source = (px_source){file->source.path,
                               data->records,
                               .extents = data->extents,
                               .n_extents = self->n_stretches,
                               .descriptor = data->spool.descriptor,
                               .size = data->size};
  }
  return PX_OK;
}

static px_status index_stretch(const spooler *self, px_indexer *indexer, size_t number,
                               px_error *err) {
  const px_data_file *file = &self->data->files[self->stretches[number].file];
  const px_extent extent = self->data->extents[number];
  PX_RESERVE(indexer->buffer, indexer->buffer_bytes, extent.size, err);
  PX_TRY(px_source_read(&file->source, extent.position, indexer->buffer, extent.size, err));
  for (uint64_t at = 0; at < extent.size;) {
    uint32_t size = 0;
    memcpy(&size, indexer->buffer + at, sizeof size);
    PX_TRY(px_index_note_row(indexer, extent.position + at, err));
    at += sizeof size;
    indexer->fingerprint +=
        px_row_fingerprint(file, (px_span){indexer->buffer + at, size}, 0, indexer->next_row - 1);
    at += size;
  }
  return px_group_at_work(self->group, err);
}

static px_status index_records(const spooler *self, px_indexer *indexer, px_error *err) {
  const px_group *group = self->group;
  indexer->noting = true;
  for (size_t i = 0; i < self->n_stretches; i++) {
    const size_t rank = i * group->size / self->n_stretches;
    indexer->shares[rank].n_rows += self->stretches[i].n_rows;
    if (rank < group->rank) indexer->next_row += self->stretches[i].n_rows;
    if (rank == group->rank) PX_TRY(index_stretch(self, indexer, i, err));
  }
  PX_TRY(px_group_done(self->group, err));
  return px_index_close(indexer, err);
}

static px_status spool_all(spooler *self, px_indexer *indexer, px_error *err) {
  px_dataset *data = self->data;
  const px_source *first = &data->files->source;
  int64_t n_pieces = 0;
  for (const px_data_file *file = data->files; file < data->files + data->n_files; file++) {
    const px_arrow_layout *layout = file->layout;
    n_pieces += layout ? layout->n_pieces : 0;
    if (layout)
      PX_TRY(check_expansion(
          file, (double)layout->n_rows * (double)(sizeof(uint32_t) + layout->table.n_fields), err));
  }
  self->has_few_pieces = n_pieces < 2 * (int64_t)self->n_decoders * self->group->size;
  PX_ALLOC(self->file_bytes, data->n_files, err);
  self->in_memory = (first->bytes || first->batches) && self->group->size == 1;
  if (!self->in_memory) PX_TRY(px_spool_open_empty(&data->spool, err));
  PX_TRY(run_decoders(self, err));
  for (size_t i = 0; i < data->n_files; i++)
    PX_TRY(px_source_check_unwritten(&data->files[i].source, err));
  const uint64_t own[] = {self->n_stretches, self->size};
  if (self->group->size > 1) PX_RESERVE(indexer->buffer, indexer->buffer_bytes, SENT_BYTES, err);
  for (uint32_t root = 0; self->group->size > 1 && root < self->group->size; root++)
    PX_TRY(share_records(self, root, own, indexer->buffer, err));
  PX_TRY(adopt_records(self, err));
  return index_records(self, indexer, err);
}

px_status px_arrow_index(px_indexer *indexer, px_group *group, px_error *err) {
  spooler self = {indexer->data, group,
                  .n_decoders = PX_MIN(PX_MAX(indexer->data->n_threads, 1), MAX_THREADS)};
  px_monitor_init(&self.monitor);
  for (decoder *it = self.decoders; it < self.decoders + self.n_decoders; it++) {
    it->shared = &self;
    px_monitor_init(&it->monitor);
  }
  const px_status status = spool_all(&self, indexer, err);
  for (decoder *it = self.decoders; it < self.decoders + self.n_decoders; it++) {
    close_piece(it, true);
    px_records_free(&it->records);
    free(it->leaves.items);
    px_monitor_destroy(&it->monitor);
  }
  px_monitor_destroy(&self.monitor);
  free(self.file_bytes);
  free(self.stretches);
  return status;
}
