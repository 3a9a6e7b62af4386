#include "tests/support/check.h"
#include "worker/eval/ranking.h"

#include <math.h>

SERIAL_SUITE(ranking);

static px_error err;

static px_ranking_result finish(px_ranking *ranking, bool grouped) {
  px_group alone = px_group_single();
  px_ranking_result result;
  OK(px_ranking_finish(ranking, grouped, &alone, &result, &err));
  return result;
}

/* Over all pairs within a group, or of all rows if `group` is UINT64_MAX. */
static double area_by_pairs(const px_ranked_row *rows, size_t count, uint64_t group,
                            double *weight) {
  double ordered = 0, all = 0;
  *weight = 0;
  for (const px_ranked_row *a = rows; a < rows + count; a++) {
    if (group != UINT64_MAX && a->group != group) continue;
    *weight += fabsf(a->weight);
    for (const px_ranked_row *b = rows; a->weight > 0 && b < rows + count; b++) {
      if (b->weight > 0 || (group != UINT64_MAX && b->group != group)) continue;
      all -= (double)a->weight * b->weight;
      ordered -= (double)a->weight * b->weight *
                 (a->score > b->score    ? 1
                  : a->score == b->score ? 0.5
                                         : 0);
    }
  }
  return ordered / all;
}

Test(ranking, areas_are_the_weighted_share_of_ordered_pairs_with_ties_as_half) {
  enum { ROWS = 1500, GROUPS = 400 };
  dice d = {.seed = 3};
  px_ranked_row rows[ROWS];
  px_ranking ranking = {0};
  for (px_ranked_row *row = rows; row < rows + ROWS; row++) {
    const bool positive = roll(&d, 3) == 0;
    const float weight = (float)(1 + roll(&d, 4)) / 2,
                score = (float)(roll(&d, 40) + 9 * positive) - 20;
    *row = (px_ranked_row){roll(&d, GROUPS), roll(&d, 2) ? score : -(0 - score),
                           positive ? weight : -weight};
    OK(px_ranking_add(&ranking, row->group, row->score, positive, weight, &err));
  }
  const px_ranking_result result = finish(&ranking, true);
  double weight = 0, sum = 0, total = 0;
  cr_assert(fabs(result.auc - area_by_pairs(rows, ROWS, UINT64_MAX, &weight)) < 1e-12);
  uint64_t n_groups = 0;
  for (uint64_t group = 0; group < GROUPS; group++) {
    const double area = area_by_pairs(rows, ROWS, group, &weight);
    if (!isnan(area)) sum += area * weight, total += weight, n_groups++;
  }
  cr_assert(result.n_groups == n_groups && n_groups < GROUPS);
  cr_assert(fabs(result.group_auc - sum / total) < 1e-12);
}

Test(ranking, a_million_scores_one_bit_apart_are_not_taken_for_ties) {
  enum { ROWS = 1000000 };
  px_ranking ranking = {0};
  float score = 1;
  for (int i = 0; i < ROWS; i++)
    OK(px_ranking_add(&ranking, 0, score = nextafterf(score, 2), i % 2, 1, &err));
  const px_ranking_result result = finish(&ranking, false);
  cr_assert(fabs(result.auc - (0.5 + 1.0 / ROWS)) < 1e-13);
  cr_assert(result.n_roc == PX_ROC_POINTS && result.n_calibration == PX_CALIBRATION_BINS);
  cr_assert(result.roc[PX_ROC_POINTS - 1].x == 0 && fabs(result.roc[24].y - 0.75) < 1e-5);
  cr_assert(fabs(result.calibration[3].y - 0.5) < 1e-4 &&
            fabs(result.calibration[0].x - 0.7316) < 1e-3);
}

Test(ranking, one_class_or_no_row_has_no_area) {
  px_ranking ranking = {0};
  cr_assert(isnan(finish(&ranking, true).auc));
  OK(px_ranking_add(&ranking, 0, 1, true, 1, &err));
  OK(px_ranking_add(&ranking, 0, 0, false, 0, &err));
  cr_assert(isnan(finish(&ranking, true).auc));
}
