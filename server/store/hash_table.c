/* Extendible hashing. The top bits of a hash pick a segment through a directory; inside it, buckets
 * of one cache line are probed in turn. A full segment gains a page of buckets, and at the most
 * pages it splits in two. So growth is a few microseconds at a time, and a large index is always
 * from 66% to 83% full. A segment covers a run of hashes, so a scan can go on from any hash. */
#include "server/store/hash_table.h"

#include "actors/base/memory.h"
#include "comm/wire/partition.h"
#include "server/store/slab.h"

enum {
  BUCKET_SLOTS = 5,
  PAGE_BUCKETS = 128,
  MAX_PAGES = 7,
  PAGE_FILL = PAGE_BUCKETS * BUCKET_SLOTS * 5 / 6,
  MAX_FILL = MAX_PAGES * PAGE_FILL,
  MAX_DEPTH = 28,
  PREFETCH_AHEAD = 24,
  FOUND_AT_ONCE = 256,
  SEGMENTS_A_SCAN = 128 /* a few milliseconds, however few rows have changed */
};

typedef struct __attribute__((packed, aligned(4))) {
  uint64_t hash;
  uint32_t row; /* its number plus one */
} entry;

/* Its slots from `count` on are zeros. Entries lie beyond their home only past full buckets. */
typedef struct {
  uint64_t hashes[BUCKET_SLOTS];
  uint32_t rows[BUCKET_SLOTS];
  uint16_t count;
  uint16_t n_passed; /* the entries that found it full, and lie further on */
} bucket;

_Static_assert(sizeof(bucket) == PX_CACHE_LINE, "most look-ups read one line");

typedef struct {
  bucket *pages[MAX_PAGES];
  uint16_t n_pages, depth; /* all its hashes share their top `depth` bits */
  uint32_t count;
} segment;

struct px_hash_table {
  segment **directory;
  uint32_t depth;
  px_slab segments, pages, rows;
  uint32_t first_free; /* as in an entry; each free row starts with the next */
  size_t n_rows;
  uint32_t partition_rows[PX_PARTITIONS];
};

static px_status add_page(px_hash_table *table, bucket **page, px_error *err) {
  return (*page = px_slab_add(&table->pages, err)) ? PX_OK : err->status;
}

static void start_slabs(px_hash_table *table, uint32_t stride, px_budget *budget) {
  table->segments = px_slab_of(sizeof(segment), budget);
  table->pages = px_slab_of(PAGE_BUCKETS * sizeof(bucket), budget);
  table->rows = px_slab_of(stride * sizeof(float) + sizeof(uint32_t), budget);
}

px_status px_hash_table_new(uint32_t stride, px_budget *budget, px_hash_table **out,
                            px_error *err) {
  PX_ALLOC(*out, 1, err);
  px_hash_table *table = *out;
  start_slabs(table, stride, budget);
  px_slab_prepay(&table->segments);
  px_slab_prepay(&table->pages);
  PX_ALLOC(table->directory, 1, err);
  if (!(table->directory[0] = px_slab_add(&table->segments, err))) return err->status;
  table->directory[0]->n_pages = 1;
  return add_page(table, table->directory[0]->pages, err);
}

void px_hash_table_free(px_hash_table **table) {
  if (!*table) return;
  px_slab_free(&(*table)->segments);
  px_slab_free(&(*table)->pages);
  px_slab_free(&(*table)->rows);
  free((*table)->directory);
  free(*table);
  *table = NULL;
}

static size_t top_bits(uint64_t hash, uint32_t count) { return hash >> 1 >> (63 - count); }

static segment *segment_of(const px_hash_table *table, uint64_t hash) {
  return table->directory[top_bits(hash, table->depth)];
}

static size_t buckets_in(const segment *in) { return (size_t)in->n_pages * PAGE_BUCKETS; }

static size_t home_of(const segment *in, uint64_t hash) {
  return (hash * PX_GOLDEN >> 32) * buckets_in(in) >> 32;
}

static size_t after(const segment *in, size_t at) { return at + 1 == buckets_in(in) ? 0 : at + 1; }

static bucket *bucket_at(const segment *in, size_t at) {
  return &in->pages[at / PAGE_BUCKETS][at % PAGE_BUCKETS];
}

/* As in an entry, or 0. It has no branch, since none could be predicted. */
PX_INLINE uint32_t row_in(const bucket *here, uint64_t hash) {
  uint32_t row = 0;
  for (size_t i = 0; i < BUCKET_SLOTS; i++)
    row |= here->rows[i] & -(uint32_t)(here->hashes[i] == hash);
  return row;
}

/* The same for a segment. Leaves `at` at the last bucket that it read. */
PX_INLINE uint32_t probe(const segment *in, uint64_t hash, size_t *at) {
  for (*at = home_of(in, hash);; *at = after(in, *at)) {
    const uint32_t row = row_in(bucket_at(in, *at), hash);
    if (row || !bucket_at(in, *at)->n_passed) return row;
  }
}

PX_INLINE void append(bucket *to, entry item) {
  to->hashes[to->count] = item.hash;
  to->rows[to->count++] = item.row;
}

PX_INLINE void insert(segment *in, entry item) {
  size_t at = home_of(in, item.hash);
  for (; bucket_at(in, at)->count == BUCKET_SLOTS; at = after(in, at))
    bucket_at(in, at)->n_passed++;
  append(bucket_at(in, at), item);
  in->count++;
}

static float *row_of(const px_hash_table *table, uint32_t row) {
  return px_slab_item(&table->rows, row - 1);
}

/* A loop of these keeps many loads in flight; prefetches so close together would be dropped. */
PX_INLINE void load(const bucket *ahead) { (void)*(const volatile uint16_t *)&ahead->count; }

/* Each round loads one bucket for every hash that is not settled, and only then reads them. */
static void find_some(const px_hash_table *table, const uint64_t *hashes, size_t count,
                      float **rows) {
  const bucket *buckets[FOUND_AT_ONCE];
  const segment *segments[FOUND_AT_ONCE];
  uint32_t numbers[FOUND_AT_ONCE], places[FOUND_AT_ONCE], unsettled[FOUND_AT_ONCE];
  for (uint32_t i = 0; i < count; i++) {
    const segment *in = segments[i] = segment_of(table, hashes[i]);
    buckets[i] = bucket_at(in, places[i] = (uint32_t)home_of(in, hashes[i]));
    unsettled[i] = i;
  }
  for (size_t n_left = count; n_left;) {
    const size_t n_read = n_left;
    for (size_t j = 0; j < n_read; j++) load(buckets[j]);
    n_left = 0;
    for (size_t j = 0; j < n_read; j++) {
      const uint32_t i = unsettled[n_left] = unsettled[j];
      numbers[i] = row_in(buckets[j], hashes[i]);
      n_left += !numbers[i] & (buckets[j]->n_passed > 0);
    }
    for (size_t j = 0; j < n_left; j++) {
      const uint32_t i = unsettled[j];
      buckets[j] = bucket_at(segments[i], places[i] = (uint32_t)after(segments[i], places[i]));
    }
  }
  for (size_t i = 0; i < count; i++) {
    float *const choices[2] = {NULL, row_of(table, PX_MAX(numbers[i], 1))};
    rows[i] = choices[numbers[i] > 0];
  }
}

void px_hash_table_find(const px_hash_table *table, const uint64_t *hashes, size_t count,
                        float **rows) {
  for (size_t i = 0; i < count && !table->n_rows; i++) rows[i] = NULL;
  for (size_t i = 0; i < count && table->n_rows; i += FOUND_AT_ONCE)
    find_some(table, hashes + i, PX_MIN(count - i, FOUND_AT_ONCE), rows + i);
}

/* Lists a segment's entries with hashes from `first` to `last`. `items` holds MAX_FILL + 1. */
static size_t list_entries(const segment *in, uint64_t first, uint64_t last, entry *items) {
  size_t count = 0;
  for (size_t page = 0; page < in->n_pages; page++)
    for (const bucket *here = in->pages[page]; here < in->pages[page] + PAGE_BUCKETS; here++)
      for (size_t i = 0; i < BUCKET_SLOTS; i++) {
        items[count] = (entry){here->hashes[i], here->rows[i]};
        count += (here->rows[i] != 0) & (here->hashes[i] - first <= last - first);
      }
  return count;
}

static px_status double_directory(px_hash_table *table, px_error *err) {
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

/* Shares an emptied segment's pages, and as many more as it takes, with a new upper half. A shard's
 * hashes may all lie in one half, and then the other needs only one page. */
static px_status split(px_hash_table *table, segment *low, const entry *items, size_t count,
                       px_error *err) {
  const uint64_t upper_bit = UINT64_C(1) << (63 - low->depth);
  size_t n_upper = 0;
  for (size_t i = 0; i < count; i++) n_upper += (items[i].hash & upper_bit) != 0;
  const size_t n_high = PX_MIN(n_upper / PAGE_FILL + 1, MAX_PAGES),
               n_low = PX_MIN((count - n_upper) / PAGE_FILL + 1, MAX_PAGES);
  bucket *pages[2 * MAX_PAGES];
  memcpy(pages, low->pages, sizeof low->pages);
  for (size_t i = MAX_PAGES; i < n_low + n_high; i++) PX_TRY(add_page(table, &pages[i], err));
  if (low->depth == table->depth) PX_TRY(double_directory(table, err));
  segment *high = px_slab_add(&table->segments, err);
  if (!high) return err->status;
  memcpy(high->pages, pages + n_low, n_high * sizeof *pages);
  high->n_pages = (uint16_t)n_high;
  low->n_pages = (uint16_t)n_low;
  const size_t half = (size_t)1 << (table->depth - low->depth - 1),
               first = top_bits(items->hash, low->depth) * 2 * half;
  high->depth = ++low->depth;
  for (size_t i = 0; i < half; i++) table->directory[first + half + i] = high;
  return PX_OK;
}

/* A failure leaves the segment as it was. */
static px_status make_room(px_hash_table *table, segment *in, px_error *err) {
  entry items[MAX_FILL + 1];
  bucket *old_pages[MAX_PAGES];
  const size_t count = list_entries(in, 0, UINT64_MAX, items), n_old = in->n_pages;
  memcpy(old_pages, in->pages, sizeof old_pages);
  PX_TRY(n_old < MAX_PAGES ? add_page(table, &in->pages[n_old], err)
                           : split(table, in, items, count, err));
  if (n_old < MAX_PAGES) in->n_pages++;
  for (size_t i = 0; i < n_old; i++) memset(old_pages[i], 0, PAGE_BUCKETS * sizeof(bucket));
  in->count = 0;
  for (size_t i = 0; i < count; i++) insert(segment_of(table, items[i].hash), items[i]);
  return PX_OK;
}

static px_status take_row(px_hash_table *table, uint32_t *row, px_error *err) {
  if ((*row = table->first_free)) {
    memcpy(&table->first_free, row_of(table, *row), sizeof *row);
    memset(row_of(table, *row), 0, table->rows.item_bytes);
    return PX_OK;
  }
  if (table->rows.count == UINT32_MAX)
    return PX_FAIL(err, PX_FULL, "a shard holds 2^32 rows of one table\n  Use more servers.");
  if (!px_slab_add(&table->rows, err)) return err->status;
  *row = (uint32_t)table->rows.count;
  return PX_OK;
}

px_status px_hash_table_add(px_hash_table *table, uint64_t hash, float **row, bool *added,
                            px_error *err) {
  segment *in = segment_of(table, hash);
  size_t at = 0;
  uint32_t number = probe(in, hash, &at);
  *added = !number;
  if (*added) {
    for (; in->count >= (uint32_t)in->n_pages * PAGE_FILL; in = segment_of(table, hash))
      PX_TRY(make_room(table, in, err));
    PX_TRY(take_row(table, &number, err));
    insert(in, (entry){hash, number});
    table->n_rows++;
    table->partition_rows[px_partition_of_hash(hash)]++;
  }
  *row = row_of(table, number);
  return PX_OK;
}

/* Takes an entry out of bucket `at`, and its marks off the buckets from `first` up to there. */
static entry take_out(const segment *in, size_t first, size_t at, size_t slot) {
  for (; first != at; first = after(in, first)) bucket_at(in, first)->n_passed--;
  bucket *from = bucket_at(in, at);
  const entry taken = {from->hashes[slot], from->rows[slot]};
  const size_t last = --from->count;
  from->hashes[slot] = from->hashes[last];
  from->rows[slot] = from->rows[last];
  from->hashes[last] = from->rows[last] = 0;
  return taken;
}

/* Moves back an entry that passed the bucket with the gap, and returns where that leaves one. */
static size_t fill_gap(const segment *in, size_t gap) {
  for (size_t at = after(in, gap);; at = after(in, at))
    for (size_t slot = 0; slot < bucket_at(in, at)->count; slot++) {
      const size_t home = home_of(in, bucket_at(in, at)->hashes[slot]);
      if (gap < at ? home > gap && home <= at : home > gap || home <= at) continue;
      append(bucket_at(in, gap), take_out(in, gap, at, slot));
      return at;
    }
}

bool px_hash_table_remove(px_hash_table *table, uint64_t hash) {
  segment *in = segment_of(table, hash);
  size_t at = 0, slot = 0;
  const uint32_t row = probe(in, hash, &at);
  if (!row) return false;
  memcpy(row_of(table, row), &table->first_free, sizeof row);
  table->first_free = row;
  while (bucket_at(in, at)->rows[slot] != row) slot++;
  take_out(in, home_of(in, hash), at, slot);
  while (bucket_at(in, at)->n_passed) at = fill_gap(in, at);
  in->count--;
  table->n_rows--;
  table->partition_rows[px_partition_of_hash(hash)]--;
  return true;
}

static int by_hash(const void *a, const void *b) {
  const uint64_t left = ((const entry *)a)->hash, right = ((const entry *)b)->hash;
  return (left > right) - (left < right);
}

/* Reads the stamp of items[i], and starts loading a later one. */
PX_INLINE uint32_t read_stamp(const px_hash_table *table, const entry *items, size_t i,
                              size_t count) {
  const size_t offset = table->rows.item_bytes - sizeof(uint32_t);
  if (i + PREFETCH_AHEAD < count)
    __builtin_prefetch((char *)row_of(table, items[i + PREFETCH_AHEAD].row) + offset);
  uint32_t stamp;
  memcpy(&stamp, (char *)row_of(table, items[i].row) + offset, sizeof stamp);
  return stamp;
}

static size_t keep_changed(const px_hash_table *table, uint64_t since, entry *items, size_t count) {
  size_t n_kept = 0;
  for (size_t i = 0; i < count; i++) {
    const uint32_t stamp = read_stamp(table, items, i, count);
    items[n_kept] = items[i];
    n_kept += stamp > since || stamp == UINT32_MAX;
  }
  return n_kept;
}

static uint64_t last_hash_of(const segment *in, uint64_t any) {
  return any | UINT64_MAX >> in->depth;
}

size_t px_hash_table_scan(const px_hash_table *table, px_hash_table_page *page, uint64_t *hashes,
                          float **rows) {
  size_t n_listed = 0;
  for (uint64_t from = page->first, n_segments = 1; from <= page->last; n_segments++) {
    const segment *in = segment_of(table, from);
    entry sorted[MAX_FILL + 1];
    size_t count = list_entries(in, from, page->last, sorted);
    if (page->since) count = keep_changed(table, page->since, sorted, count);
    qsort(sorted, count, sizeof *sorted, by_hash);
    for (size_t i = 0; i < count && n_listed < page->limit; i++) {
      hashes[n_listed] = sorted[i].hash;
      rows[n_listed++] = row_of(table, sorted[i].row);
    }
    const uint64_t covered =
        n_listed == page->limit ? hashes[n_listed - 1] : last_hash_of(in, from);
    if (covered >= page->last || n_listed == page->limit || n_segments == SEGMENTS_A_SCAN) {
      page->last = PX_MIN(page->last, covered);
      break;
    }
    from = covered + 1;
  }
  return n_listed;
}

void px_hash_table_list_ages(const px_hash_table *table, uint32_t partition, px_row_age *ages) {
  const uint64_t last = px_partition_start(partition + 1) - 1;
  for (uint64_t from = px_partition_start(partition);;) {
    const segment *in = segment_of(table, from);
    entry items[MAX_FILL + 1];
    const size_t count = list_entries(in, from, last, items);
    for (size_t i = 0; i < count; i++)
      *ages++ = (px_row_age){items[i].hash, read_stamp(table, items, i, count)};
    if (last_hash_of(in, from) >= last) return;
    from = last_hash_of(in, from) + 1;
  }
}

size_t px_hash_table_rows(const px_hash_table *table) { return table->n_rows; }

size_t px_hash_table_rows_in(const px_hash_table *table, uint32_t partition) {
  return table->partition_rows[partition];
}

size_t px_hash_table_bytes(const px_hash_table *table) {
  return table->rows.count * table->rows.item_bytes + table->pages.count * table->pages.item_bytes +
         table->segments.count * sizeof(segment) + (sizeof(void *) << table->depth);
}

size_t px_hash_table_charge(const px_hash_table *table) {
  return table->segments.charged_bytes + table->pages.charged_bytes + table->rows.charged_bytes;
}

/* Each segment has at most one page that its rows do not fill. A segment that came of a split has
 * about half of MAX_FILL rows or more, but for up to two at each depth at the edges of a shard. */
px_charge_bounds px_hash_table_charge_for(uint32_t stride, size_t n_rows) {
  px_hash_table sizes;
  start_slabs(&sizes, stride, NULL);
  const size_t n_full_pages = n_rows / PAGE_FILL,
               most_segments = n_rows <= MAX_FILL ? 1 : n_rows / (3 * PAGE_FILL) + 2 * MAX_DEPTH,
               row_bytes = px_slab_charge_for(&sizes.rows, n_rows);
  return (px_charge_bounds){row_bytes + px_slab_charge_for(&sizes.pages, n_full_pages),
                            row_bytes +
                                px_slab_charge_for(&sizes.pages, n_full_pages + most_segments) +
                                px_slab_charge_for(&sizes.segments, most_segments)};
}
