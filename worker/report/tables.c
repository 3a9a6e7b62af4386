/* Whatever comes from the user's data or options goes through px_html_text. */
#include "worker/report/tables.h"

#include "actors/base/memory.h"
#include "worker/report/chart.h"

#include <inttypes.h>
#include <math.h>

void px_print_importances(const px_review *review, const px_schema *schema, FILE *to) {
  if (!review->n_importances) return;
  fprintf(to,
          "<h2>Importance</h2><p>How much the loss rises when a column is permuted among %" PRIu64
          " held-out rows.<table id=importance><tr><th>column<th>rise in loss<th>",
          review->n_sampled_rows);
  const double most = fmax(review->importances->loss_rise, 1e-30);
  for (const px_importance *it = review->importances;
       it < review->importances + review->n_importances; it++) {
    char spare[16];
    fputs("<tr><td>", to);
    px_html_text(px_review_column_name(schema, it->column, spare), to);
    fprintf(to, "<td>%.3g<td><div class=bar style='width:%.1fem'></div>", it->loss_rise,
            10 * fmax(it->loss_rise, 0) / most);
  }
  fputs("</table>\n", to);
}

static void print_cell(double value, FILE *to) {
  fputs("<td>", to);
  if (!isnan(value)) fprintf(to, "%.4g", value);
}

void px_print_labels(const px_metrics *metrics, FILE *to) {
  if (!metrics->n_labels) return;
  fputs("<h2>Labels</h2><div class=wide><table "
        "id=labels><tr><th>label<th>task<th>rows<th>loss<th>loss of a "
        "constant<th>AUC<th>predicted / observed<th>accuracy<th>RMSE",
        to);
  for (const px_label_metrics *it = metrics->labels; it < metrics->labels + metrics->n_labels;
       it++) {
    fputs("<tr><td>", to);
    px_html_text(it->name, to);
    fprintf(to, "<td>%s<td>%" PRIu64, px_task_names[it->task], it->rows);
    const double cells[] = {it->loss,        it->baseline_loss, it->auc,
                            it->calibration, it->accuracy,      it->rmse};
    for (size_t i = 0; i < PX_COUNT(cells); i++) print_cell(cells[i], to);
  }
  fputs("</table></div>\n", to);
}

static void print_slice(const px_review_slice *slice, FILE *to) {
  const px_metrics *metrics = &slice->metrics;
  fputs(slice->is_rest    ? "<tr><td><i>all others</i>"
        : slice->value[0] ? "<tr><td>"
                          : "<tr><td><i>missing</i>",
        to);
  px_html_text(slice->value, to);
  fprintf(to, "<td>%" PRIu64, metrics->rows);
  print_cell(metrics->loss, to);
  print_cell(metrics->baseline_loss, to);
  if (metrics->task == PX_BINARY)
    print_cell(metrics->ranks.auc, to), print_cell(metrics->calibration, to);
  const double figures[] = {[PX_BINARY] = metrics->accuracy,
                            [PX_MULTICLASS] = metrics->accuracy,
                            [PX_REGRESSION] = metrics->rmse,
                            [PX_OWN_LOSS] = NAN,
                            [PX_RANK] = metrics->ndcg,
                            [PX_RETRIEVAL] = metrics->recall,
                            [PX_MULTITASK] = NAN};
  print_cell(figures[metrics->task], to);
}

void px_print_slices(const px_review *review, FILE *to) {
  static const char *const heads[] = {[PX_BINARY] = "<th>AUC<th>predicted / observed<th>accuracy",
                                      [PX_MULTICLASS] = "<th>accuracy",
                                      [PX_REGRESSION] = "<th>RMSE",
                                      [PX_OWN_LOSS] = "<th>",
                                      [PX_RANK] = "<th>NDCG",
                                      [PX_RETRIEVAL] = "<th>recall",
                                      [PX_MULTITASK] = "<th>"};
  for (size_t i = 0; i < review->n_slices; i++) {
    const px_review_slice *slice = &review->slices[i];
    if (!i || slice->column != slice[-1].column) {
      char name[256];
      px_review_slice_name(review, slice, name);
      fputs(i ? "</table></div><br>" : "<h2>Slices</h2>", to);
      fputs("<div class=wide><table class=slices><tr><th>", to);
      px_html_text(name, to);
      fprintf(to, "<th>rows<th>loss<th>loss of a constant%s", heads[slice->metrics.task]);
    }
    print_slice(slice, to);
  }
  if (review->n_slices) fputs("</table></div>\n", to);
}

void px_print_trials(const char *path, FILE *to) {
  enum { MOST_LINES = 1000 };
  FILE *file = fopen(path, "re");
  if (!file) return;
  fputs("<h2>Trials</h2><p>The lowest loss of a whole trial won.<div class=wide><table id=trials>",
        to);
  char line[1024];
  for (size_t n = 0; n <= MOST_LINES && fgets(line, sizeof line, file); n++) {
    char *rest = line;
    fputs("<tr>", to);
    for (strsep(&rest, "\t"); rest;) {
      fputs(n ? "<td>" : "<th>", to);
      px_html_text(strsep(&rest, "\t"), to);
    }
  }
  fputs("</table></div>\n", to);
  fclose(file);
}
