#include "tests/support/check.h"
#include "worker/train/auc.h"

#include <math.h>

SUITE(auc);

typedef struct {
  float score;
  bool positive;
} example;

static int by_score(const void *a, const void *b) {
  const float x = ((const example *)a)->score, y = ((const example *)b)->score;
  return (x > y) - (x < y);
}

/* Mann and Whitney's U, with tied scores sharing their ranks. */
static double exact_auc(example *examples, size_t count) {
  qsort(examples, count, sizeof *examples, by_score);
  double rank_sum = 0, n_positive = 0;
  for (size_t first = 0, end = 0; first < count; first = end) {
    double tied = 0;
    for (; end < count && examples[end].score == examples[first].score; end++)
      tied += examples[end].positive;
    rank_sum += tied * (double)(first + end + 1) / 2;
    n_positive += tied;
  }
  return (rank_sum - n_positive * (n_positive + 1) / 2) /
         (n_positive * ((double)count - n_positive));
}

/* Scores round `centre`, rounded to multiples of `grain` unless that is 0. One shard has only
 * positives, one only negatives, and one nothing. */
static void compare(size_t count, float centre, float spread, float grain, double tolerance) {
  px_error err;
  dice d = {.seed = count};
  example *examples = must_alloc(count, sizeof *examples);
  px_auc whole = {0}, shards[4] = {{0}};
  for (size_t i = 0; i < count; i++) {
    const bool positive = roll(&d, 5) == 0;
    float score = roll_float(&d);
    score = centre + spread * (score + roll_float(&d) + (positive ? 0.7F : 0));
    examples[i] = (example){grain > 0 ? roundf(score / grain) * grain : score, positive};
    if (px_auc_add(&whole, examples[i].score, positive, &err) != PX_OK ||
        px_auc_add(&shards[i % 2 ? 0 : 1 + positive], examples[i].score, positive, &err) != PX_OK)
      cr_assert_fail("%s", err.text);
  }
  for (size_t i = 1; i < 4; i++) {
    cr_assert(isnan(px_auc_value(&shards[i])));
    OK(px_auc_merge(&shards[0], &shards[i], &err));
  }
  const double expected = exact_auc(examples, count), found = px_auc_value(&whole);
  cr_assert(fabs(found - expected) <= tolerance, "%.9f, not %.9f", found, expected);
  cr_assert_eq(px_auc_value(&shards[0]), found);
  for (size_t i = 0; i < 4; i++) px_auc_free(&shards[i]);
  px_auc_free(&whole);
  free(examples);
}

Test(auc, is_exact_for_few_distinct_scores_with_ties_and_signed_zeros) {
  compare(50000, 0, 1, 0, 1e-12);
  compare(500000, 0, 1, 0.5F, 1e-12);
  compare(1000, 3, 0, 0, 0);
}

Test(auc, stays_close_for_millions_of_scores) { compare(3000000, 0, 3, 0, 1e-6); }

Test(auc, stays_close_when_all_scores_crowd_together) { compare(2000000, -7, 0.05F, 0, 1e-6); }
