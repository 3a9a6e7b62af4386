/* The page's style sheet gives the classes their looks. */
#include "worker/report/chart.h"

#include "actors/base/memory.h"

#include <math.h>

enum { WIDTH = 440, HEIGHT = 290, LEFT = 54, RIGHT = 420, TOP = 12, BOTTOM = 246, MOST_DOTS = 30 };

void px_html_text(const char *text, FILE *to) {
  for (; *text; text++)
    if (*text == '<' || *text == '>' || *text == '&' || *text == '"' || *text == '\'')
      fprintf(to, "&#%d;", *text);
    else
      fputc((unsigned char)*text < ' ' && *text != '\n' ? ' ' : *text, to);
}

typedef struct {
  double low, high, step;
} axis;

/* Widens the range to whole steps of 1, 2 or 5 times a power of ten. */
static axis round_axis(double low, double high) {
  if (high - low <= fabs(high) * 1e-6) high += fmax(fabs(high) / 100, 1e-6);
  const double rough = (high - low) / 5, power = pow(10, floor(log10(rough))),
               step = power * (rough > 5 * power   ? 10
                               : rough > 2 * power ? 5
                               : rough > power     ? 2
                                                   : 1);
  return (axis){floor(low / step + 1e-9) * step, ceil(high / step - 1e-9) * step, step};
}

static double place(axis along, double value, double start, double end) {
  return start + (value - along.low) / (along.high - along.low) * (end - start);
}

static void print_number(double value, FILE *to) {
  static const char *const units[] = {"", "k", "M", "G"};
  const int unit = (fabs(value) >= 1e4) + (fabs(value) >= 1e6) + (fabs(value) >= 1e9);
  fprintf(to, "%.5g%s</text>", value / pow(1000, unit), units[unit]);
}

static void print_axes(axis x, axis y, FILE *to) {
  for (long i = lround(y.low / y.step); i <= lround(y.high / y.step); i++) {
    const double at = place(y, (double)i * y.step, BOTTOM, TOP);
    fprintf(to, "<path class=grid d='M%d %.1fH%d'/><text x=%d y=%.1f text-anchor=end>", LEFT, at,
            RIGHT, LEFT - 6, at + 4);
    print_number((double)i * y.step, to);
  }
  for (long i = lround(x.low / x.step); i <= lround(x.high / x.step); i++) {
    fprintf(to, "<text x=%.1f y=%d text-anchor=middle>", place(x, (double)i * x.step, LEFT, RIGHT),
            BOTTOM + 18);
    print_number((double)i * x.step, to);
  }
}

static bool is_finite(px_point point) { return isfinite(point.x) && isfinite(point.y); }

static void print_series(const px_series *series, size_t index, axis x, axis y, FILE *to) {
  for (int dots = 0; dots <= (series->count <= MOST_DOTS); dots++) {
    fprintf(to, "<path class='s%zu%s' d='", index, dots ? " dots" : "");
    bool started = false;
    for (size_t i = 0; i < series->count; i++) {
      const px_point point = series->points[i];
      if (!is_finite(point)) continue;
      fprintf(to, "%c%.1f %.1f%s", started && !dots ? 'L' : 'M', place(x, point.x, LEFT, RIGHT),
              place(y, point.y, BOTTOM, TOP), dots ? "h0" : "");
      started = true;
    }
    fputs("'/>", to);
  }
}

void px_chart_print(const px_chart *chart, FILE *to) {
  px_point low = {0, chart->from_zero ? 0 : INFINITY}, high = {-INFINITY, -INFINITY};
  for (size_t s = 0; s < PX_COUNT(chart->series); s++)
    for (size_t i = 0; i < chart->series[s].count; i++) {
      const px_point point = chart->series[s].points[i];
      if (!is_finite(point)) continue;
      low.y = fmin(low.y, point.y);
      high = (px_point){fmax(high.x, point.x), fmax(high.y, point.y)};
    }
  if (!is_finite(high)) return;
  const axis x = round_axis(0, chart->diagonal ? fmax(high.x, high.y) : high.x),
             y = chart->diagonal ? x : round_axis(low.y, high.y);
  fprintf(to, "<figure><figcaption>%s", chart->title);
  for (size_t s = 0; s < PX_COUNT(chart->series); s++)
    if (chart->series[s].name && chart->series[s].count)
      fprintf(to, " <span class=s%zu>%s</span>", s, chart->series[s].name);
  fprintf(to, "</figcaption><svg viewBox='0 0 %d %d' role=img aria-label='%s'>", WIDTH, HEIGHT,
          chart->title);
  print_axes(x, y, to);
  if (chart->diagonal)
    fprintf(to, "<path class='grid even' d='M%d %dL%d %d'/>", LEFT, BOTTOM, RIGHT, TOP);
  for (size_t s = 0; s < PX_COUNT(chart->series); s++) print_series(&chart->series[s], s, x, y, to);
  fprintf(to, "<text x=%d y=%d text-anchor=middle>%s</text></svg></figure>\n", (LEFT + RIGHT) / 2,
          HEIGHT - 6, chart->x_label);
}
