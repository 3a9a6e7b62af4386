/* The area under the ROC curve, in bounded memory, from counts of scores.
 *
 * Up to 65,536 distinct scores it is exact. Beyond that, scores are merged by dropping as few of
 * their low bits as it takes. That depends only on the set of scores, so the result is the same in
 * any order and for any split among workers. */
#pragma once

#include "comm/group.h"

typedef struct {
  uint32_t rank;      /* rises with the score */
  uint64_t counts[2]; /* negatives, positives */
} px_auc_bin;

/* Start it zeroed. */
typedef struct {
  px_auc_bin *bins, *spare;
  uint32_t n_bins, dropped_bits;
} px_auc;

PX_MUST_CHECK px_status px_auc_add(px_auc *auc, float score, bool positive, px_error *err);

/* Adds another tally's counts. */
PX_MUST_CHECK px_status px_auc_merge(px_auc *auc, const px_auc *other, px_error *err);

/* A collective that leaves rank 0 with everyone's counts. */
PX_MUST_CHECK px_status px_auc_gather(px_auc *auc, px_group *group, px_error *err);

/* A tie counts as half. NaN unless both classes were seen. */
double px_auc_value(px_auc *auc);

void px_auc_free(px_auc *auc);
