/* Loads blocks of rows, and has their reader decode them. */
#include "worker/data/reader/row_buffer.h"

#include "actors/base/memory.h"
#include "actors/base/numbers.h"
#include "actors/base/simd.h"

#include <inttypes.h>

/* Appends the rows of [position, end), which lie in one file. */
static px_status add_piece(px_row_buffer *buffer, const px_dataset *data, const px_data_file *file,
                           uint64_t position, uint64_t end, px_error *err) {
  const size_t at = buffer->size, size = end - position;
  PX_RESERVE(buffer->bytes, buffer->capacity, at + size + PX_TEXT_PADDING, err);
  PX_TRY(px_source_read(&file->source, file->begin + position - file->position, buffer->bytes + at,
                        size, err));
  buffer->size += size;
  memset(buffer->bytes + buffer->size, 0, PX_TEXT_PADDING);
  const px_row first = {
      .at = at, .position = position, .file = (uint32_t)(file - data->files) & 0xffffffU};
  return data->reader->cut(buffer, file, first, err);
}

/* Shuffled rows lie all over the buffer, so this starts loading one that is soon to come. */
PX_INLINE void prefetch_row(const px_row_buffer *buffer, const px_row *row, const px_row *end) {
  enum { AHEAD = 6, MOST_BYTES = 512 };
  if (end - row <= AHEAD) return;
  for (size_t at = 0; at < PX_MIN(row[AHEAD].size, MOST_BYTES) + PX_CACHE_LINE; at += PX_CACHE_LINE)
    __builtin_prefetch(buffer->bytes + row[AHEAD].at + at);
}

uint64_t px_row_buffer_fingerprint(const px_row_buffer *buffer, const px_row *rows, size_t n_rows) {
  uint64_t sum = 0;
  for (const px_row *row = rows; row < PX_END(rows, n_rows); row++) {
    prefetch_row(buffer, row, rows + n_rows);
    sum += px_row_fingerprint(&buffer->data->files[row->file], px_row_buffer_text(buffer, row),
                              row->label, row->number);
  }
  return sum;
}

/* Hashing every row again would slow each epoch, so that is done only in files that were touched.
 * They are asked after the read, so that a write during it shows too. */
static px_status add_stored_block(px_row_buffer *buffer, const px_dataset *data, uint64_t block,
                                  px_error *err) {
  const size_t before = buffer->n_rows;
  const px_block_start start = data->blocks[block], stop = data->blocks[block + 1];
  const px_source *touched = NULL;
  for (uint64_t position = start.position; position < stop.position;) {
    const px_data_file *file = px_dataset_file_at(data, position);
    const uint64_t piece_end = PX_MIN(stop.position, px_file_end(file));
    PX_TRY(add_piece(buffer, data, file, position, piece_end, err));
    if (px_source_was_touched(&file->labels)) touched = &file->labels;
    if (px_source_was_touched(&file->source)) touched = &file->source;
    position = piece_end;
  }
  for (size_t i = before; i < buffer->n_rows; i++)
    buffer->rows[i].number = block * PX_BLOCK_ROWS + i - before;
  const bool indexing = !data->fingerprint;
  if (buffer->n_rows - before ==
          PX_MIN(data->n_stored_rows - block * PX_BLOCK_ROWS, PX_BLOCK_ROWS) &&
      (!touched || indexing ||
       px_row_buffer_fingerprint(buffer, buffer->rows + before, buffer->n_rows - before) ==
           stop.fingerprint - start.fingerprint))
    return PX_OK;
  return px_source_changed(
      (touched ? touched : &px_dataset_file_at(data, start.position)->source)->path, err);
}

/* Appends `count` selected rows from the stored row `from` on, and keeps only their bytes. */
static px_status add_selected(px_row_buffer *buffer, const px_dataset *data, uint64_t from,
                              size_t count, px_error *err) {
  size_t n_bad_before = px_count_below(data->selection.bad, data->selection.n_bad, from);
  for (uint64_t block = 0; count; from = (block + 1) * PX_BLOCK_ROWS) {
    while (!px_selection_takes(&data->selection, from, &n_bad_before)) from++;
    block = from / PX_BLOCK_ROWS;
    const size_t before = buffer->n_rows;
    size_t size = buffer->size;
    PX_TRY(add_stored_block(buffer, data, block, err));
    const size_t n_read = buffer->n_rows - before;
    buffer->n_rows = before;
    for (size_t i = 0; i < n_read && count; i++) {
      px_row row = buffer->rows[before + i];
      if (row.number < from || !px_selection_takes(&data->selection, row.number, &n_bad_before))
        continue;
      memmove(buffer->bytes + size, buffer->bytes + row.at, row.size);
      row.at = size;
      size += row.size;
      buffer->rows[buffer->n_rows++] = row;
      count--;
    }
    buffer->size = size;
  }
  return PX_OK;
}

px_status px_row_buffer_add(px_row_buffer *buffer, const px_dataset *data, uint64_t block,
                            size_t first, size_t end, px_error *err) {
  buffer->data = data;
  const size_t before = buffer->n_rows,
               count = PX_MIN(PX_MIN(data->n_rows - block * PX_BLOCK_ROWS, PX_BLOCK_ROWS), end);
  const uint64_t *starts = data->selection.block_starts;
  PX_TRY(starts ? add_selected(buffer, data, starts[block], count, err)
                : add_stored_block(buffer, data, block, err));
  buffer->n_rows = before + count - first;
  if (first)
    memmove(buffer->rows + before, buffer->rows + before + first, (count - first) * sizeof(px_row));
  return PX_OK;
}

px_status px_row_buffer_read(px_row_buffer *buffer, const px_dataset *data, uint64_t block,
                             px_error *err) {
  buffer->size = buffer->n_rows = 0;
  return px_row_buffer_add(buffer, data, block, 0, PX_BLOCK_ROWS, err);
}

px_status px_dataset_find_row(const px_dataset *data, uint64_t row, px_block_start *start,
                              px_error *err) {
  const uint64_t block = row / PX_BLOCK_ROWS, n_before = row % PX_BLOCK_ROWS;
  *start = data->blocks[row == data->n_stored_rows ? px_dataset_blocks(data) : block];
  if (!n_before || row == data->n_stored_rows) return PX_OK;
  px_row_buffer buffer = {0};
  const px_status status = px_row_buffer_read(&buffer, data, block, err);
  if (status == PX_OK && buffer.rows)
    *start = (px_block_start){buffer.rows[n_before].position,
                              start->fingerprint +
                                  px_row_buffer_fingerprint(&buffer, buffer.rows, n_before)};
  px_row_buffer_free(&buffer);
  return status;
}

px_status px_dataset_keep_first(px_dataset *data, uint64_t n_rows, px_error *err) {
  if (n_rows >= data->n_rows) return PX_OK;
  px_block_start end;
  PX_TRY(px_dataset_find_row(data, n_rows, &end, err));
  data->n_rows = data->n_stored_rows = n_rows;
  data->blocks[px_dataset_blocks(data)] = end;
  data->fingerprint = end.fingerprint;
  return PX_OK;
}

void px_row_buffer_shuffle(px_row_buffer *buffer, uint64_t seed, uint64_t first) {
  for (size_t i = 1; i < buffer->n_rows; i++) {
    px_row *other = &buffer->rows[px_random_below(px_random(seed, first + i), i + 1)];
    const px_row moved = *other;
    *other = buffer->rows[i];
    buffer->rows[i] = moved;
  }
}

size_t px_rows_drop_bad(const px_dataset *data, px_row *rows, size_t n_rows) {
  if (!data->selection.bad_in_place) return n_rows;
  size_t n_good = 0;
  for (size_t i = 0; i < n_rows; i++)
    if (!px_selection_is_bad(&data->selection, rows[i].number)) rows[n_good++] = rows[i];
  return n_good;
}

void px_row_buffer_free(px_row_buffer *buffer) {
  free(buffer->bytes);
  free(buffer->rows);
  free(buffer->dealt);
  *buffer = (px_row_buffer){0};
}

px_status px_row_locate(const px_row_buffer *buffer, const px_row *row, px_error *err) {
  const px_data_file *file = &buffer->data->files[row->file];
  const char *name = buffer->data->reader->row_name;
  const uint64_t offset = row->position - file->position;
  if (name)
    px_error_prefix(err, "%s: %s %" PRIu64 ": ", file->source.path, name,
                    row->number - file->first_row + 1);
  else
    px_source_locate(&file->source, file->begin + offset, err);
  return err->status;
}

px_status px_column_block_new(px_column_block *block, const px_reader *reader,
                              const px_schema *schema, bool raw, px_error *err) {
  enum { CACHED_CELLS = 2048 };
  *block = (px_column_block){schema, reader, .raw = raw};
  block->label_type = reader->type_of(block, PX_LABEL_COLUMN);
  while (reader->type_of(block, block->n_columns) != PX_NO_CELL) block->n_columns++;
  PX_ALLOC(block->types, block->n_columns, err);
  for (uint32_t i = 0; i < block->n_columns; i++) block->types[i] = reader->type_of(block, i);
  const size_t width = (size_t)(block->n_columns - (int64_t)PX_LABEL_COLUMN);
  block->capacity = PX_MIN(CACHED_CELLS / width + 1, PX_MAX_DECODED_ROWS);
  PX_ALLOC(block->cells, width * block->capacity, err);
  PX_ALLOC(block->scratch, reader->scratch_bytes * block->capacity, err);
  return PX_OK;
}

static void free_scratch(px_column_block *block) {
  for (size_t i = 0; block->scratch && block->reader->free_scratch && i < block->capacity; i++)
    block->reader->free_scratch(block->scratch + i * block->reader->scratch_bytes);
  free(block->scratch);
}

void px_column_block_free(px_column_block *block) {
  free_scratch(block);
  free(block->floats);
  free(block->types);
  free(block->cells);
  free(block->items);
  free(block->pairs);
  px_heap_free(&block->unescaped);
}

px_status px_column_block_decode(px_column_block *block, const px_row_buffer *buffer,
                                 const px_row *rows, size_t n_rows, px_error *err) {
  block->has_moved_columns = false;
  if (block->reader != buffer->data->reader) { /* the readers of tables give the same types */
    free_scratch(block);
    block->reader = buffer->data->reader;
    PX_ALLOC(block->scratch, block->reader->scratch_bytes * block->capacity, err);
  }
  block->n_rows = block->n_items = block->n_pairs = block->n_floats = 0;
  px_heap_free(&block->unescaped);
  for (const px_row *row = rows; block->n_rows < PX_MIN(n_rows, block->capacity); row++) {
    prefetch_row(buffer, row, rows + n_rows);
    PX_TRY(block->reader->decode(block, &buffer->data->files[row->file], row,
                                 px_row_buffer_text(buffer, row), err));
    block->n_rows++;
  }
  return PX_OK;
}
