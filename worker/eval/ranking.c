/* Each worker sorts its rows. They then merge them a page at a time, and every worker sweeps over
 * the whole order. */
#include "worker/eval/ranking.h"

#include "actors/base/memory.h"
#include "worker/ops/link.h"

#include <string.h>

enum { ROWS_A_ROUND = 1 << 16, MIN_PAGE_ROWS = 256 };

px_status px_ranking_add(px_ranking *ranking, uint64_t group, float score, bool positive,
                         float weight, px_error *err) {
  PX_RESERVE(ranking->rows, ranking->capacity, ranking->count + 1, err);
  if (weight > 0)
    ranking->rows[ranking->count++] = (px_ranked_row){group, score, positive ? weight : -weight};
  return PX_OK;
}

void px_ranking_free(px_ranking *ranking) {
  free(ranking->rows);
  *ranking = (px_ranking){0};
}

static int in_order(const void *a, const void *b) {
  const px_ranked_row *left = a, *right = b;
  if (left->group != right->group) return left->group < right->group ? -1 : 1;
  return (left->score > right->score) - (left->score < right->score);
}

typedef struct {
  double negatives, positives;
} weights;

/* Takes rows by rising group and score. */
typedef struct {
  px_ranked_row last;
  weights tied, below; /* at the last score and under it, in the last group */
  double ordered;      /* the weight of that group's pairs that are in order */
  double area_sum, area_weight;
  uint64_t n_areas;

  px_ranking_result *curves; /* NULL if none are wanted */
  weights all, bin;
  double predicted; /* the bin's sum */
} sweep;

static double sum_of(weights both) { return both.negatives + both.positives; }

static void extend_curves(sweep *self, bool at_end) {
  px_ranking_result *out = self->curves;
  const double done = at_end ? 2 : sum_of(self->below) / sum_of(self->all);
  self->bin.negatives += self->tied.negatives;
  self->bin.positives += self->tied.positives;
  self->predicted += px_sigmoid(self->last.score) * sum_of(self->tied);
  if (done * PX_ROC_POINTS >= out->n_roc + 1 && out->n_roc + !at_end < PX_ROC_POINTS &&
      self->all.negatives > 0 && self->all.positives > 0)
    out->roc[out->n_roc++] = (px_point){1 - self->below.negatives / self->all.negatives,
                                        1 - self->below.positives / self->all.positives};
  if (done * PX_CALIBRATION_BINS < out->n_calibration + 1 ||
      out->n_calibration + !at_end >= PX_CALIBRATION_BINS)
    return;
  out->calibration[out->n_calibration++] =
      (px_point){self->predicted / sum_of(self->bin), self->bin.positives / sum_of(self->bin)};
  self->bin = (weights){0};
  self->predicted = 0;
}

static void end_tie(sweep *self, bool ends_group) {
  if (sum_of(self->tied) == 0) return;
  self->ordered += self->tied.positives * (self->below.negatives + self->tied.negatives / 2);
  self->below.negatives += self->tied.negatives;
  self->below.positives += self->tied.positives;
  if (self->curves) extend_curves(self, ends_group);
  self->tied = (weights){0};
  if (!ends_group) return;
  if (self->below.negatives > 0 && self->below.positives > 0) {
    self->area_sum +=
        sum_of(self->below) * self->ordered / (self->below.negatives * self->below.positives);
    self->area_weight += sum_of(self->below);
    self->n_areas++;
  }
  self->below = (weights){0};
  self->ordered = 0;
}

typedef px_status row_taker(void *context, const px_ranked_row *row, px_error *err);

static px_status take_row(void *context, const px_ranked_row *row, px_error *err) {
  (void)err;
  sweep *self = context;
  if (in_order(row, &self->last) != 0) end_tie(self, row->group != self->last.group);
  *(row->weight > 0 ? &self->tied.positives : &self->tied.negatives) += fabsf(row->weight);
  self->last = *row;
  return PX_OK;
}

/* A page ends early with a row of no weight. Nobody has shown the rows behind a full page, so a
 * round takes only those up to the lowest end of one. `pages` has one for each member, and one
 * spare. */
static px_status merge(const px_ranking *ranking, px_group *group, px_ranked_row *pages,
                       size_t page_rows, row_taker *take, void *context, px_error *err) {
  px_ranked_row *mine = pages + group->size * page_rows;
  for (size_t next = 0;;) {
    const size_t count = PX_MIN(page_rows, ranking->count - next);
    memset(mine, 0, page_rows * sizeof *mine);
    if (ranking->rows) memcpy(mine, ranking->rows + next, count * sizeof *mine);
    PX_TRY(px_group_gather(group, mine, page_rows * sizeof *mine, pages, err));
    px_ranked_row bound = {UINT64_MAX, INFINITY, 0};
    for (const px_ranked_row *last = pages + page_rows - 1; last < mine; last += page_rows)
      if (last->weight != 0 && in_order(last, &bound) < 0) bound = *last;
    size_t n_taken = 0;
    for (size_t i = 0; i < group->size * page_rows; i++) {
      if (pages[i].weight == 0 || in_order(&pages[i], &bound) > 0) continue;
      next += i / page_rows == group->rank;
      pages[n_taken++] = pages[i];
    }
    if (!n_taken) break;
    if (group->size > 1) qsort(pages, n_taken, sizeof *pages, in_order);
    for (size_t i = 0; i < n_taken; i++) PX_TRY(take(context, &pages[i], err));
  }
  return PX_OK;
}

static px_status take_in_order(px_ranking *ranking, px_group *group, row_taker *take, void *context,
                               px_error *err) {
  const size_t page_rows = PX_MAX(ROWS_A_ROUND / group->size, MIN_PAGE_ROWS);
  px_ranked_row *pages = NULL;
  PX_ALLOC(pages, (group->size + 1) * page_rows, err);
  if (ranking->rows) qsort(ranking->rows, ranking->count, sizeof *ranking->rows, in_order);
  const px_status status = merge(ranking, group, pages, page_rows, take, context, err);
  free(pages);
  return status;
}

static px_status sort_and_sweep(px_ranking *ranking, px_group *group, sweep *self, double *area,
                                px_error *err) {
  PX_TRY(take_in_order(ranking, group, take_row, self, err));
  end_tie(self, true);
  *area = self->n_areas ? self->area_sum / self->area_weight : NAN;
  return PX_OK;
}

px_status px_ranking_finish(px_ranking *ranking, bool grouped, px_group *group,
                            px_ranking_result *out, px_error *err) {
  *out = (px_ranking_result){.group_auc = NAN};
  sweep by_group = {0};
  if (grouped) PX_TRY(sort_and_sweep(ranking, group, &by_group, &out->group_auc, err));
  out->n_groups = by_group.n_areas;
  double totals[2] = {0};
  for (px_ranked_row *row = ranking->rows; row && row < PX_END(ranking->rows, ranking->count);
       row++) {
    totals[row->weight > 0] += fabsf(row->weight);
    row->group = 0;
  }
  PX_TRY(px_group_sum(group, totals, 2, err));
  PX_TRY(sort_and_sweep(ranking, group, &(sweep){.curves = out, .all = {totals[0], totals[1]}},
                        &out->auc, err));
  px_ranking_free(ranking);
  return PX_OK;
}

/* Collects one group at a time. Its result holds sums until the end. */
typedef struct {
  px_ranking rows;
  px_list_result *out;
  double n_rows;
} list_sweep;

static double gain_of(const px_ranked_row *row) { return px_gain_of(row->weight - 1); }

/* Of rows by rising score. */
static double discounted_gain(const px_ranking *list, uint32_t top) {
  double sum = 0;
  for (size_t rank = 0, end = 0; rank < PX_MIN(list->count, top); rank = end) {
    const px_ranked_row *first = &list->rows[list->count - 1];
    double gain = 0, discount = 0;
    for (; end < list->count && (first - end)->score == (first - rank)->score; end++) {
      gain += gain_of(first - end);
      if (end < top) discount += 1 / log2((double)end + 2);
    }
    sum += gain / (double)(end - rank) * discount;
  }
  return sum;
}

static void end_list(list_sweep *self) {
  px_ranking *list = &self->rows;
  double gain = 0, gained_scores = 0, total = 0;
  for (size_t i = 0; i < list->count; i++) {
    const double score = (double)list->rows[i].score - list->rows[list->count - 1].score;
    gain += gain_of(&list->rows[i]);
    gained_scores += gain_of(&list->rows[i]) * score;
    total += exp(score);
  }
  const double count = (double)list->count;
  self->n_rows += count;
  if (list->rows && gain > 0) {
    const double found = discounted_gain(list, self->out->top);
    for (size_t i = 0; i < list->count; i++) list->rows[i].score = list->rows[i].weight;
    qsort(list->rows, list->count, sizeof *list->rows, in_order);
    self->out->ndcg += found / discounted_gain(list, self->out->top);
    self->out->loss += count * (log(total) - gained_scores / gain);
    self->out->baseline_loss += count * log(count);
    self->out->n_groups++;
  }
  list->count = 0;
}

static px_status take_listed(void *context, const px_ranked_row *row, px_error *err) {
  list_sweep *self = context;
  if (self->rows.count && self->rows.rows->group != row->group) end_list(self);
  return px_ranking_add(&self->rows, row->group, row->score, true, row->weight, err);
}

px_status px_ranking_finish_lists(px_ranking *ranking, px_group *group, px_list_result *out,
                                  px_error *err) {
  *out = (px_list_result){.top = out->top};
  list_sweep self = {.out = out};
  const px_status status = take_in_order(ranking, group, take_listed, &self, err);
  end_list(&self);
  out->ndcg /= (double)out->n_groups;
  out->loss /= self.n_rows;
  out->baseline_loss /= self.n_rows;
  px_ranking_free(&self.rows);
  px_ranking_free(ranking);
  return status;
}
