/* The report's sections on columns, slices and trials. Each prints nothing if it has no rows. */
#pragma once

#include "worker/report/review.h"

void px_print_labels(const px_metrics *metrics, FILE *to);
void px_print_importances(const px_review *review, const px_schema *schema, FILE *to);
void px_print_slices(const px_review *review, FILE *to);

/* From a file of tab-separated values whose first column is not shown. */
void px_print_trials(const char *path, FILE *to);
