/* A time counts as its hour and its weekday. */
#include "worker/data/features/cell_hash.h"

#include "actors/base/hash.h"
#include "worker/data/reader/cell_time.h"

#include <math.h>

uint64_t px_cell_hash(const px_column_block *block, uint32_t column, px_cell cell) {
  uint64_t hash = 0;
  switch (block->types[column]) {
  case PX_CELL_TEXT:
    cell.text = px_id_text(block->schema->typed, cell.text);
    return cell.text.size ? px_hash_bytes(cell.text.at, cell.text.size, 0) : 0;
  case PX_CELL_TIME:
    return isnan(cell.real)
               ? 0
               : px_random(0, (uint64_t)(px_weekday_of(cell.real) * 24 + px_hour_of(cell.real)));
  case PX_CELL_LIST:
    for (size_t i = cell.run.first; i < cell.run.first + cell.run.count; i++)
      hash = px_hash_bytes(block->items[i].at, block->items[i].size, hash);
    return hash;
  case PX_CELL_VECTOR:
    return cell.run.count
               ? px_hash_bytes(block->floats + cell.run.first, cell.run.count * sizeof(float), 0)
               : 0;
  default:
    return block->types[column] == PX_CELL_REAL && isnan(cell.real)
               ? 0
               : px_hash_bytes(&cell, sizeof cell.real, 0);
  }
}

uint64_t px_group_hash(const px_column_block *block, size_t row) {
  px_span group = px_cells(block, PX_GROUP_COLUMN)[row].text;
  if (group.size) group = px_field_canonical(group);
  return group.size ? px_hash_bytes(group.at, group.size, 0) : 0;
}
