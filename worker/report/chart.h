/* Line charts as inline SVG, and text that is safe in a page. */
#pragma once

#include "worker/eval/ranking.h"

#include <stdio.h>

typedef struct {
  const char *name;
  px_point *points; /* those that are not finite are left out */
  size_t count, capacity;
} px_series;

typedef struct {
  const char *title, *x_label;
  px_series series[3];
  bool diagonal; /* both axes span the same range, and the line y = x is drawn */
  bool from_zero;
} px_chart;

/* Prints a figure, or nothing if the chart has no points. */
void px_chart_print(const px_chart *chart, FILE *to);

void px_html_text(const char *text, FILE *to);
