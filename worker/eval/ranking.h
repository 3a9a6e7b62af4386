/* The metrics that need all workers' rows in order: the exact AUC, ROC curve and calibration curve
 * of a binary model, and the NDCG of a ranker. Each worker keeps 16 bytes for each of its own rows,
 * and no more. */
#pragma once

#include "comm/group/group.h"

enum { PX_ROC_POINTS = 100, PX_CALIBRATION_BINS = 20 };

typedef struct {
  uint64_t group;
  float score;
  float weight; /* below 0 for a negative row; for a ranker, its grade plus 1 */
} px_ranked_row;

/* Start it zeroed. */
typedef struct {
  px_ranked_row *rows;
  size_t count, capacity;
} px_ranking;

typedef struct {
  double x, y;
} px_point;

/* A tie counts as half. An area is NaN unless both classes were seen. */
typedef struct {
  double auc;
  double group_auc;  /* the mean over the groups that have both classes, by their weight */
  uint64_t n_groups; /* those */
  uint32_t n_roc, n_calibration;
  px_point roc[PX_ROC_POINTS]; /* false and true positive rates, from near (1, 1) to (0, 0) */
  px_point calibration[PX_CALIBRATION_BINS]; /* predicted and observed rates; bins weigh alike */
} px_ranking_result;

PX_MUST_CHECK px_status px_ranking_add(px_ranking *ranking, uint64_t group, float score,
                                       bool positive, float weight, px_error *err);

/* A collective that gives everyone the result, and empties the ranking. */
PX_MUST_CHECK px_status px_ranking_finish(px_ranking *ranking, bool grouped, px_group *group,
                                          px_ranking_result *out, px_error *err);

/* Of a ranker. Rows whose scores tie share their mean gain. */
typedef struct {
  uint32_t top;
  uint64_t n_groups; /* that have any gain */
  double ndcg;       /* their mean, at `top` */
  double loss,
      baseline_loss; /* the mean over rows of their group's; the second with equal scores */
} px_list_result;

/* As px_ranking_finish, for rows that were added as positives that weigh their grade plus 1. */
PX_MUST_CHECK px_status px_ranking_finish_lists(px_ranking *ranking, px_group *group,
                                                px_list_result *out, px_error *err);

void px_ranking_free(px_ranking *ranking);
