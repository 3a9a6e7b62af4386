/* Decides the task and its classes from the labels of a sample. */
#pragma once

#include "worker/data/columns/options.h"
#include "worker/data/reader/cells.h"

#include <math.h>

/* A row's label or weight as text, whatever type its reader gave it. Empty if it is missing. */
px_span px_target_text(const px_column_block *block, int64_t column, size_t row,
                       char spare[PX_NUMBER_TEXT_BYTES]);

/* Whether a label that is none of the classes stands for a missing one. */
bool px_label_is_missing(const px_schema *schema, const px_head *head, px_span name);

/* A running mean and spread that stay exact for large values close together (Welford). */
typedef struct {
  uint64_t count;
  double mean, squares;
} px_moments;

static inline void px_moments_add(px_moments *moments, double value) {
  const double step = value - moments->mean;
  moments->mean += step / (double)++moments->count;
  moments->squares += step * (value - moments->mean);
}

static inline double px_moments_deviation(const px_moments *moments) {
  return moments->count ? sqrt(moments->squares / (double)moments->count) : 0;
}

typedef struct {
  char name[PX_LABEL_BYTES];
  uint64_t hash, count;
} px_label_count;

/* Start it zeroed. */
typedef struct {
  uint64_t n_rows, n_words, n_fractions;
  px_moments numbers;
  px_label_count *distinct; /* stops growing past PX_MAX_CLASSES */
  size_t n_distinct, capacity;
} px_label_tally;

PX_MUST_CHECK px_status px_label_tally_add(px_label_tally *tally, px_span label, px_error *err);

/* Fills in the head's task, classes and label statistics. `whole` says that the sample was all
 * rows. */
PX_MUST_CHECK px_status px_label_tally_settle(px_label_tally *tally, const px_data_options *options,
                                              bool whole, const px_schema *schema, px_head *head,
                                              px_error *err);

void px_label_tally_free(px_label_tally *tally);

/* Gives a trained binary head the meaning of --positive. Its own labels must keep their sides. */
PX_MUST_CHECK px_status px_head_add_positives(px_head *head, const char *list, px_error *err);
