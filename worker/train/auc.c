/* Bins are appended unsorted, and sorted and merged whenever the array is full. */
#include "worker/train/auc.h"

#include "actors/base/memory.h"

#include <math.h>
#include <string.h>

enum { MAX_BINS = 1 << 16, CAPACITY = 2 * MAX_BINS };

/* A radix sort, a byte a pass; an even number of passes ends in `bins`. */
static void sort_bins(px_auc *auc) {
  px_auc_bin *from = auc->bins, *to = auc->spare;
  for (unsigned shift = 0; shift < 32; shift += 8) {
    uint32_t next[257] = {0};
    for (uint32_t i = 0; i < auc->n_bins; i++) next[(from[i].rank >> shift & 255) + 1]++;
    for (size_t i = 1; i < 256; i++) next[i] += next[i - 1];
    for (uint32_t i = 0; i < auc->n_bins; i++) to[next[from[i].rank >> shift & 255]++] = from[i];
    px_auc_bin *sorted = to;
    to = from;
    from = sorted;
  }
}

static void compact(px_auc *auc) {
  sort_bins(auc);
  for (;; auc->dropped_bits++) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < auc->n_bins; i++) {
      const px_auc_bin bin = auc->bins[i];
      if (!count || (bin.rank ^ auc->bins[count - 1].rank) >> auc->dropped_bits)
        auc->bins[count++] = bin;
      else
        for (size_t c = 0; c < 2; c++) auc->bins[count - 1].counts[c] += bin.counts[c];
    }
    auc->n_bins = count;
    if (count <= MAX_BINS) return;
  }
}

static px_status add_bin(px_auc *auc, px_auc_bin bin, px_error *err) {
  if (!auc->bins) PX_ALLOC(auc->bins, CAPACITY, err);
  if (!auc->spare) PX_ALLOC(auc->spare, CAPACITY, err);
  if (auc->n_bins == CAPACITY) compact(auc);
  auc->bins[auc->n_bins++] = bin;
  return PX_OK;
}

px_status px_auc_add(px_auc *auc, float score, bool positive, px_error *err) {
  uint32_t bits = 0;
  if (score != 0) memcpy(&bits, &score, sizeof bits); /* -0 ties with 0 */
  return add_bin(auc, (px_auc_bin){bits >> 31 ? ~bits : bits | 1U << 31, {!positive, positive}},
                 err);
}

px_status px_auc_merge(px_auc *auc, const px_auc *other, px_error *err) {
  auc->dropped_bits = PX_MAX(auc->dropped_bits, other->dropped_bits);
  for (uint32_t i = 0; i < other->n_bins; i++) PX_TRY(add_bin(auc, other->bins[i], err));
  return PX_OK;
}

static px_status take_from(px_auc *auc, px_auc_bin *buffer, uint32_t rank, px_group *group,
                           px_error *err) {
  uint32_t sizes[2] = {auc->n_bins, auc->dropped_bits};
  PX_TRY(px_group_broadcast(group, sizes, sizeof sizes, rank, err));
  const px_auc theirs = {.bins = rank == group->rank ? auc->bins : buffer,
                         .n_bins = sizes[0],
                         .dropped_bits = sizes[1]};
  if (theirs.n_bins)
    PX_TRY(px_group_broadcast(group, theirs.bins, theirs.n_bins * sizeof *buffer, rank, err));
  return group->rank == 0 ? px_auc_merge(auc, &theirs, err) : PX_OK;
}

px_status px_auc_gather(px_auc *auc, px_group *group, px_error *err) {
  px_auc_bin *buffer = NULL;
  PX_ALLOC(buffer, MAX_BINS, err);
  compact(auc);
  px_status status = PX_OK;
  for (uint32_t rank = 1; rank < group->size && status == PX_OK; rank++)
    status = take_from(auc, buffer, rank, group, err);
  free(buffer);
  return status;
}

double px_auc_value(px_auc *auc) {
  compact(auc);
  double n_negative = 0, n_positive = 0, n_ordered = 0;
  for (uint32_t i = 0; i < auc->n_bins; i++) {
    const double negatives = (double)auc->bins[i].counts[0],
                 positives = (double)auc->bins[i].counts[1];
    n_ordered += positives * (n_negative + negatives / 2);
    n_negative += negatives;
    n_positive += positives;
  }
  return n_negative > 0 && n_positive > 0 ? n_ordered / (n_negative * n_positive) : NAN;
}

void px_auc_free(px_auc *auc) {
  free(auc->bins);
  free(auc->spare);
  *auc = (px_auc){0};
}
