/* Items are known by a 64-bit hash, in a table with linear probing that is at most half full. */
#include "worker/data/features/catalogue.h"

#include "actors/base/memory.h"
#include "worker/data/features/cell_hash.h"
#include "worker/data/reader/walk.h"

#include <math.h>

/* 0 if all its values are missing. */
static uint64_t hash_item(const px_column_block *block, size_t row) {
  uint64_t hash = 0, any = 0;
  for (uint32_t i = 0; i < block->schema->n_columns; i++) {
    const px_column *column = &block->schema->columns[i];
    if (!column->of_item || column->role == PX_IGNORED) continue;
    const uint64_t own = px_cell_hash(block, i, px_cells(block, i)[row]);
    hash = px_random(hash, own);
    any |= own;
  }
  return any ? hash : 0;
}

bool px_row_has_item(const px_column_block *block, size_t row) { return hash_item(block, row); }

static uint32_t *slot_of(const px_catalogue *self, uint64_t hash) {
  size_t at = hash & (self->n_slots - 1);
  while (self->slots[at] && self->entries[self->slots[at] - 1].hash != hash)
    at = (at + 1) & (self->n_slots - 1);
  return &self->slots[at];
}

static px_status make_room(px_catalogue *self, px_error *err) {
  if (2 * self->n_items < self->n_slots) return PX_OK;
  free(self->slots);
  PX_ALLOC(self->slots, self->n_slots = PX_MAX(2 * self->n_slots, 1024), err);
  for (size_t i = 0; i < self->n_items; i++)
    *slot_of(self, self->entries[i].hash) = (uint32_t)i + 1;
  return PX_OK;
}

static px_status keep_row(px_row_buffer *part, const px_row_buffer *from, px_row row,
                          px_error *err) {
  PX_RESERVE(part->rows, part->row_capacity, part->n_rows + 1, err);
  PX_RESERVE(part->bytes, part->capacity, part->size + row.size + PX_TEXT_PADDING, err);
  memset(mempcpy(part->bytes + part->size, from->bytes + row.at, row.size), 0, PX_TEXT_PADDING);
  row.at = part->size;
  part->size += row.size + 1;
  part->rows[part->n_rows++] = row;
  return PX_OK;
}

static px_status add_row(px_catalogue *self, uint64_t hash, const px_row_buffer *from, px_row row,
                         px_error *err) {
  if (!hash) return PX_OK;
  PX_TRY(make_room(self, err));
  uint32_t *slot = slot_of(self, hash);
  if (!*slot) {
    if (self->n_items == PX_MAX_CATALOGUE)
      return PX_FAIL(err, PX_INVALID,
                     "there are more than %d distinct items\n  Leave columns that vary within an "
                     "item out of --item.",
                     PX_MAX_CATALOGUE);
    PX_RESERVE(self->entries, self->entry_capacity, self->n_items + 1, err);
    PX_TRY(keep_row(&self->parts[self->n_parts - 1], from, row, err));
    self->entries[self->n_items++] = (struct px_catalogue_entry){hash, 0};
    *slot = (uint32_t)self->n_items;
  }
  self->entries[*slot - 1].count += self->n_parts == 1;
  return PX_OK;
}

static px_status add_rows(void *self, const px_decoded *decoded, px_error *err) {
  for (size_t i = 0; i < decoded->block->n_rows; i++)
    PX_TRY(add_row(self, hash_item(decoded->block, i), decoded->buffer, decoded->rows[i], err));
  return PX_OK;
}

static px_status settle_shares(px_catalogue *self, px_error *err) {
  free(self->log_shares);
  PX_ALLOC(self->log_shares, self->n_items, err);
  double total = 0;
  for (size_t i = 0; i < self->n_items; i++) total += (double)self->entries[i].count;
  for (size_t i = 0; i < self->n_items; i++)
    self->log_shares[i] = (float)log(fmax((double)self->entries[i].count, 0.5) / total);
  return PX_OK;
}

px_status px_catalogue_add(px_catalogue *self, const px_dataset *data, const px_schema *schema,
                           px_group *group, px_error *err) {
  self->parts[self->n_parts++].data = data;
  PX_TRY(px_walk_rows((px_row_walk){data, schema, .drops_bad = true}, group, add_rows, self, err));
  return settle_shares(self, err);
}

float px_catalogue_find(const px_catalogue *self, const px_column_block *block, size_t row) {
  const uint32_t slot = self->n_items ? *slot_of(self, hash_item(block, row)) : 0;
  return slot ? (float)(slot - 1) : NAN;
}

void px_catalogue_free(px_catalogue *self) {
  for (size_t i = 0; i < PX_COUNT(self->parts); i++) px_row_buffer_free(&self->parts[i]);
  free(self->log_shares);
  free(self->entries);
  free(self->slots);
  *self = (px_catalogue){0};
}
