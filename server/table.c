/* Extendible hashing. The top bits of a hash pick a segment through a directory; inside it, probing
 * is linear. A full segment splits in two, so growth is a few microseconds at a time. A segment
 * covers a run of hashes, so a partition is a run of segments and a scan can go on from any hash.
 * Segments and rows come from slabs on huge pages. */
#include "server/table.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"

#include <string.h>

enum {
  SLOT_BITS = 11,
  SLOTS = 1 << SLOT_BITS,
  MAX_FILL = SLOTS * 4 / 5,
  MAX_DEPTH = 28,
  PREFETCH_AHEAD = 24,
  SEGMENTS_A_SCAN = 256, /* a few milliseconds, however few rows have changed */
  MIN_BLOCK_BYTES = 4 << 20
};

/* Items of one size, by number. */
typedef struct {
  size_t item_bytes, count;
  unsigned block_bits;
  char **blocks;
  size_t n_blocks, block_capacity;
} slab;

typedef struct __attribute__((packed, aligned(4))) {
  uint64_t hash;
  uint32_t row; /* its number plus one; 0 in an empty slot */
} entry;

typedef struct {
  entry slots[SLOTS];
  uint32_t count, depth; /* all its hashes share their top `depth` bits */
} segment;

struct px_table {
  segment **directory;
  uint32_t depth;
  slab segments, rows;
};

static slab slab_of(size_t item_bytes) {
  slab self = {.item_bytes = item_bytes};
  while (item_bytes << self.block_bits < MIN_BLOCK_BYTES) self.block_bits++;
  return self;
}

static void *slab_item(const slab *self, size_t number) {
  return self->blocks[number >> self->block_bits] +
         (number & (((size_t)1 << self->block_bits) - 1)) * self->item_bytes;
}

static px_status slab_add(slab *self, void **item, px_error *err) {
  if (self->count == self->n_blocks << self->block_bits) {
    PX_RESERVE(self->blocks, self->block_capacity, self->n_blocks + 1, err);
    /* The first block is on small pages, so that a small table stays small. */
    self->blocks[self->n_blocks] =
        px_pages_map(self->item_bytes << self->block_bits, self->n_blocks > 0);
    if (!self->blocks[self->n_blocks])
      return PX_FAIL(err, PX_NO_MEMORY, "no memory left for more rows\n  Use more servers.");
    self->n_blocks++;
  }
  *item = slab_item(self, self->count++);
  return PX_OK;
}

static void slab_free(slab *self) {
  for (size_t i = 0; i < self->n_blocks; i++)
    px_pages_unmap(self->blocks[i], self->item_bytes << self->block_bits);
  free(self->blocks);
}

px_status px_table_new(uint32_t stride, px_table **out, px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_table *table = *out;
  table->segments = slab_of(sizeof(segment));
  table->rows = slab_of(stride * sizeof(float) + sizeof(uint32_t));
  PX_ALLOC(table->directory, 1, err);
  void *first = NULL;
  PX_TRY(slab_add(&table->segments, &first, err));
  table->directory[0] = first;
  return PX_OK;
}

void px_table_free(px_table **table) {
  if (!*table) return;
  slab_free(&(*table)->segments);
  slab_free(&(*table)->rows);
  free((*table)->directory);
  free(*table);
  *table = NULL;
}

static size_t top_bits(uint64_t hash, uint32_t count) { return hash >> 1 >> (63 - count); }

static segment *segment_of(const px_table *table, uint64_t hash) {
  return table->directory[top_bits(hash, table->depth)];
}

static size_t home_slot(uint64_t hash) { return hash * PX_GOLDEN >> (64 - SLOT_BITS); }

/* The hash's entry, or the empty one where it belongs. */
static entry *probe(segment *in, uint64_t hash) {
  size_t slot = home_slot(hash);
  while (in->slots[slot].hash != hash && in->slots[slot].row) slot = (slot + 1) % SLOTS;
  return &in->slots[slot];
}

void px_table_find(const px_table *table, const uint64_t *hashes, size_t count, float **rows) {
  for (size_t i = 0; i < count; i++) {
    if (i + PREFETCH_AHEAD < count) {
      const uint64_t ahead = hashes[i + PREFETCH_AHEAD];
      const char *slot = (const char *)&segment_of(table, ahead)->slots[home_slot(ahead)];
      __builtin_prefetch(slot);
      __builtin_prefetch(slot + 3 * sizeof(entry));
    }
    const uint32_t row = probe(segment_of(table, hashes[i]), hashes[i])->row;
    rows[i] = row ? slab_item(&table->rows, row - 1) : NULL;
  }
}

static px_status double_directory(px_table *table, px_error *err) {
  if (table->depth == MAX_DEPTH)
    return PX_FAIL(err, PX_FULL, "too many keys of a table share the top bits of their hash");
  const size_t size = (size_t)2 << table->depth;
  segment **directory = NULL;
  PX_ALLOC(directory, size, err);
  for (size_t i = 0; i < size; i++) directory[i] = table->directory[i / 2];
  free(table->directory);
  table->directory = directory;
  table->depth++;
  return PX_OK;
}

static px_status split(px_table *table, uint64_t hash, px_error *err) {
  segment *low = segment_of(table, hash);
  if (low->depth == table->depth) PX_TRY(double_directory(table, err));
  void *added = NULL;
  PX_TRY(slab_add(&table->segments, &added, err));
  segment *high = added;
  const segment old = *low;
  memset(low, 0, sizeof *low);
  low->depth = high->depth = old.depth + 1;
  const size_t half = (size_t)1 << (table->depth - high->depth),
               first = top_bits(hash, old.depth) * 2 * half;
  for (size_t i = 0; i < half; i++) table->directory[first + half + i] = high;
  for (const entry *item = old.slots; item < old.slots + SLOTS; item++) {
    if (!item->row) continue;
    segment *to = segment_of(table, item->hash);
    *probe(to, item->hash) = *item;
    to->count++;
  }
  return PX_OK;
}

px_status px_table_add(px_table *table, uint64_t hash, float **row, bool *added, px_error *err) {
  while (segment_of(table, hash)->count >= MAX_FILL) PX_TRY(split(table, hash, err));
  segment *in = segment_of(table, hash);
  entry *item = probe(in, hash);
  *added = !item->row;
  if (*added) {
    if (table->rows.count == UINT32_MAX)
      return PX_FAIL(err, PX_FULL, "a shard holds 2^32 rows of one table\n  Use more servers.");
    void *unused = NULL;
    PX_TRY(slab_add(&table->rows, &unused, err));
    *item = (entry){hash, (uint32_t)table->rows.count};
    in->count++;
  }
  *row = slab_item(&table->rows, item->row - 1);
  return PX_OK;
}

static int by_hash(const void *a, const void *b) {
  const uint64_t left = ((const entry *)a)->hash, right = ((const entry *)b)->hash;
  return (left > right) - (left < right);
}

static const char *stamp_at(const px_table *table, const entry *item) {
  return (char *)slab_item(&table->rows, item->row - 1) + table->rows.item_bytes - sizeof(uint32_t);
}

static size_t keep_changed(const px_table *table, uint64_t since, entry *items, size_t count) {
  size_t n_kept = 0;
  for (size_t i = 0; i < count; i++) {
    if (i + PREFETCH_AHEAD < count) __builtin_prefetch(stamp_at(table, &items[i + PREFETCH_AHEAD]));
    uint32_t stamp;
    memcpy(&stamp, stamp_at(table, &items[i]), sizeof stamp);
    items[n_kept] = items[i];
    n_kept += stamp > since || stamp == UINT32_MAX;
  }
  return n_kept;
}

size_t px_table_scan(const px_table *table, px_table_page *page, uint64_t *hashes, float **rows) {
  size_t n_listed = 0;
  for (uint64_t from = page->first, n_segments = 1;; n_segments++) {
    const segment *in = segment_of(table, from);
    entry sorted[MAX_FILL];
    size_t count = 0;
    for (const entry *item = in->slots; item < in->slots + SLOTS; item++)
      if (item->row && item->hash >= from && item->hash <= page->last) sorted[count++] = *item;
    if (page->since) count = keep_changed(table, page->since, sorted, count);
    qsort(sorted, count, sizeof *sorted, by_hash);
    for (size_t i = 0; i < count && n_listed < page->limit; i++) {
      hashes[n_listed] = sorted[i].hash;
      rows[n_listed++] = slab_item(&table->rows, sorted[i].row - 1);
    }
    const uint64_t covered =
        n_listed == page->limit ? hashes[n_listed - 1] : from | UINT64_MAX >> in->depth;
    if (covered >= page->last || n_listed == page->limit || n_segments == SEGMENTS_A_SCAN) {
      page->last = PX_MIN(page->last, covered);
      return n_listed;
    }
    from = covered + 1;
  }
}

size_t px_table_rows(const px_table *table) { return table->rows.count; }

size_t px_table_bytes(const px_table *table) {
  return table->rows.count * table->rows.item_bytes + table->segments.count * sizeof(segment) +
         (sizeof(void *) << table->depth);
}
