/* Whatever comes from the user's data or options goes through px_html_text. */
#include "worker/report/report.h"

#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "worker/report/chart.h"
#include "worker/report/curves.h"
#include "worker/report/tables.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_POINTS = 400 };

static const char head[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<style>:root{color-scheme:light dark}"
    "body{font:15px/1.4 system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 "
    "1em;overflow-wrap:anywhere}"
    "h2{margin-top:1.6em}dl{display:flex;flex-wrap:wrap;gap:1em "
    "2.5em}dt{opacity:.7}dd{margin:0;font-size:1.5em}"
    "section{display:grid;grid-template-columns:repeat(auto-fill,minmax(20em,1fr));gap:1.5em}"
    "figure{margin:0}figcaption{font-weight:600}figcaption span{font-weight:400;margin-left:.6em}"
    "svg "
    "text{font-size:13px;fill:currentColor;opacity:.75}path{fill:none;stroke-width:2;stroke-"
    "linejoin:round}"
    ".grid{stroke:#8884;stroke-width:1}.even{stroke:#888;stroke-dasharray:4}.dots{stroke-width:6;"
    "stroke-linecap:round}"
    ".s0{stroke:#2b7bd6;color:#2b7bd6}.s1{stroke:#d9690a;color:#d9690a}"
    ".s2{stroke:#2f9e5b;color:#2f9e5b}.wide{overflow-x:auto;white-space:nowrap}#trials{font-size:"
    "13px}"
    "table{border-collapse:collapse}td,th{text-align:left;padding:.15em 1.2em .15em "
    "0;border-bottom:1px solid #8883}"
    "figure td{white-space:nowrap}.bar{background:#2b7bd6;height:.8em}</style>\n";

static px_status add_point(px_series *to, px_point point, px_error *err) {
  if (isnan(point.x) || isnan(point.y)) return PX_OK;
  PX_RESERVE(to->points, to->capacity, to->count + 1, err);
  to->points[to->count++] = point;
  return PX_OK;
}

/* Averages neighbours, so that the page stays small however long the run was. */
static void thin_out(px_series *self) {
  const size_t run = PX_CEIL_DIV(self->count, MOST_POINTS), count = self->count;
  self->count = 0;
  for (size_t first = 0; first < count; first += run) {
    px_point mean = {0};
    const size_t n = PX_MIN(run, count - first);
    for (size_t i = first; i < first + n; i++)
      mean = (px_point){mean.x + self->points[i].x / (double)n,
                        mean.y + self->points[i].y / (double)n};
    self->points[self->count++] = mean;
  }
}

static px_status read_curves(px_series *curves, const char *run, px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/metrics.jsonl", run));
  FILE *file = fopen(path.text, "re");
  if (!file) return px_file_error("open", path.text, err);
  px_status status = PX_OK;
  for (char line[PX_METRICS_LINE_BYTES]; status == PX_OK && fgets(line, sizeof line, file);) {
    double values[PX_CURVES];
    px_json_read_numbers(line, px_curve_paths, PX_CURVES, values);
    for (size_t i = PX_CURVE_LOSS; status == PX_OK && i < PX_CURVES; i++)
      status = add_point(&curves[i], (px_point){values[PX_CURVE_STEPS], values[i]}, err);
  }
  fclose(file);
  for (size_t i = 0; i < PX_CURVES; i++) thin_out(&curves[i]);
  return status;
}

static void print_figure(const char *name, const char *format, double value, FILE *to) {
  if (isnan(value)) return;
  fprintf(to, "<div><dt>%s<dd>", name);
  fprintf(to, format, value);
  fputs("</div>", to);
}

static void print_headline(const char *run, const px_report *report, const px_metrics *eval,
                           FILE *to) {
  const px_manifest *saved = report->saved;
  fputs("<title>", to);
  px_html_text(run, to);
  fprintf(to, "</title><h1>%s: ", px_model_names[saved->model.kind]);
  px_html_text(run, to);
  fprintf(to, "</h1><p>The model of step %" PRIu64 "%s, digest <code>%s</code>.<dl>", saved->steps,
          saved->progress.best.steps != saved->steps ? ""
          : report->validation                       ? ", which had the lowest validation loss"
                                                     : ", which had the lowest held-out loss",
          saved->digest);
  if (eval) {
    print_figure(report->eval ? "held-out loss" : "validation loss", "%.5g", eval->loss, to);
    print_figure(eval->task == PX_RETRIEVAL ? "loss of popularity alone" : "loss of a constant",
                 "%.5g", eval->baseline_loss, to);
    char at_top[32];
    snprintf(at_top, sizeof at_top, "%s@%u", eval->task == PX_RANK ? "NDCG" : "recall", eval->top);
    print_figure(at_top, "%.4f", eval->task == PX_RANK ? eval->ndcg : eval->recall, to);
    print_figure("AUC", "%.4f", eval->ranks.auc, to);
    print_figure("AUC by group", "%.4f", eval->ranks.group_auc, to);
    print_figure("predicted / observed", "%.3f", eval->calibration, to);
    print_figure("RMSE", "%.5g", eval->rmse, to);
    print_figure("accuracy", "%.2f%%", 100 * eval->accuracy, to);
    print_figure(report->eval ? "held-out rows" : "validation rows", "%.0f", (double)eval->rows,
                 to);
  }
  print_figure("rows trained", "%.0f", (double)saved->progress.rows_trained, to);
  print_figure("id rows", "%.0f", (double)px_manifest_id_rows(saved), to);
  print_figure("training time", "%.1f s", saved->progress.train_seconds, to);
  fputs(report->eval ? "</dl>\n"
        : eval ? "</dl><p>These rows chose when to stop, so their figures are a little optimistic; "
                 "--eval or --eval-split holds out others.\n"
               : "</dl><p>No rows were held out; --eval or --eval-split does that.\n",
        to);
}

static void print_quality(const px_metrics *eval, const px_series *curves, FILE *to) {
  fputs("<h2>Quality</h2><section>\n", to);
  px_chart_print(&(px_chart){"Loss", "step",
                             .series = {curves[PX_CURVE_LOSS], curves[PX_CURVE_EVAL_LOSS],
                                        curves[PX_CURVE_VALIDATION_LOSS]}},
                 to);
  px_chart_print(&(px_chart){"AUC", "step",
                             .series = {curves[PX_CURVE_AUC], curves[PX_CURVE_GROUP_AUC],
                                        curves[PX_CURVE_VALIDATION_AUC]}},
                 to);
  px_chart_print(
      &(px_chart){"Progressive AUC", "step", .series = {curves[PX_CURVE_PROGRESSIVE_AUC]}}, to);
  px_chart_print(&(px_chart){"Progressive calibration", "step",
                             .series = {curves[PX_CURVE_PROGRESSIVE_CALIBRATION]}},
                 to);
  px_chart_print(&(px_chart){"NDCG", "step",
                             .series = {curves[PX_CURVE_NDCG], curves[PX_CURVE_VALIDATION_NDCG]}},
                 to);
  px_chart_print(
      &(px_chart){"Recall", "step",
                  .series = {curves[PX_CURVE_RECALL], curves[PX_CURVE_VALIDATION_RECALL]}},
      to);
  px_chart_print(&(px_chart){"Accuracy", "step", .series = {curves[PX_CURVE_ACCURACY]}}, to);
  px_chart_print(&(px_chart){"RMSE", "step", .series = {curves[PX_CURVE_RMSE]}}, to);
  if (eval) {
    px_ranking_result ranks = eval->ranks;
    px_point corners[PX_ROC_POINTS + 1] = {{1, 1}};
    memcpy(corners + 1, ranks.roc, sizeof ranks.roc);
    const px_series roc = {.points = corners, .count = ranks.n_roc ? ranks.n_roc + 1 : 0},
                    bins = {.points = ranks.calibration, .count = ranks.n_calibration};
    px_chart_print(
        &(px_chart){"ROC: true positive rate", "false positive rate", {roc}, .diagonal = true}, to);
    px_chart_print(
        &(px_chart){"Calibration: observed rate", "predicted rate", {bins}, .diagonal = true}, to);
  }
  fputs("</section>", to);
}

static void print_cost(const px_manifest *saved, const px_time_split *time, const px_series *curves,
                       FILE *to) {
  fputs("<h2>Cost</h2><section>\n", to);
  if (saved->schema.signature.n_fields)
    px_chart_print(
        &(px_chart){
            "Id rows on the servers", "step", {curves[PX_CURVE_TABLE_ROWS]}, .from_zero = true},
        to);
  px_chart_print(&(px_chart){"Rows a second", "step", {curves[PX_CURVE_SPEED]}, .from_zero = true},
                 to);
  const double *seconds = time->seconds, total = px_time_split_total(time);
  if (total > 0) fputs("<figure><figcaption>Where the time went</figcaption><table>", to);
  for (size_t i = 0; total > 0 && i < PX_TIME_PARTS; i++)
    fprintf(
        to,
        "<tr><td>%s<td>%.2f s<td>%.0f%%<td width=40%%><div class=bar style='width:%.1f%%'></div>",
        px_time_part_names[i], seconds[i], 100 * seconds[i] / total, 100 * seconds[i] / total);
  fputs(total > 0 ? "</table></figure></section>\n" : "</section>\n", to);
}

static void print_job(const px_manifest *job, FILE *to) {
  const px_schema *schema = &job->schema;
  const px_head *labels = &schema->signature.head;
  fputs("<h2>The job</h2><section><div><table><tr><th>setting<th>value", to);
  for (uint32_t i = 0; i < job->n_settings; i++) {
    fprintf(to, "<tr><td>%s<td>", job->settings[i].name);
    px_html_text(job->settings[i].value, to);
  }
  fputs("</table></div>", to);
  if (schema->n_columns) fputs("<div><table><tr><th>column<th>name<th>type", to);
  for (uint32_t i = 0; i < schema->n_columns; i++) {
    fprintf(to, "<tr><td>%u<td>", i + 1);
    px_html_text(schema->columns[i].name, to);
    fprintf(to, "<td>%s%s%s", px_column_type(&schema->columns[i]),
            schema->columns[i].presence == PX_PRESENT
                ? schema->columns[i].of_item ? ", of the item" : ""
                : ", no longer read",
            i + 1 == schema->n_columns ? "</table></div>" : "");
  }
  if (labels->n_classes) fputs("<div><table><tr><th>label<th>", to);
  for (uint32_t i = 0; i < labels->n_classes; i++) {
    fputs("<tr><td>", to);
    px_html_text(labels->classes[i].name, to);
    fprintf(to, "<td>%s%s", labels->classes[i].positive ? "positive" : "",
            i + 1 == labels->n_classes ? "</table></div>" : "");
  }
  fputs("</section></html>\n", to);
}

px_status px_report_write(const char *run, const px_report *report, px_error *err) {
  const px_manifest *saved = report->saved;
  const px_metrics *eval = report->eval ? report->eval : report->validation;
  px_path path, trials;
  PX_TRY(px_path_format(&trials, err, "%s/" PX_TRIALS_FILE, run));
  PX_TRY(px_path_format(&path, err, "%s/report.html", run));
  px_series curves[PX_CURVES] = {[PX_CURVE_LOSS].name = "training",
                                 [PX_CURVE_EVAL_LOSS].name = "held out",
                                 [PX_CURVE_AUC].name = "held out",
                                 [PX_CURVE_GROUP_AUC].name = "by group",
                                 [PX_CURVE_VALIDATION_LOSS].name = "validation",
                                 [PX_CURVE_VALIDATION_AUC].name = "validation",
                                 [PX_CURVE_NDCG].name = "held out",
                                 [PX_CURVE_RECALL].name = "held out",
                                 [PX_CURVE_VALIDATION_NDCG].name = "validation",
                                 [PX_CURVE_VALIDATION_RECALL].name = "validation"};
  px_new_file page;
  px_status status = px_new_file_open(&page, path.text, err);
  if (status == PX_OK) status = read_curves(curves, run, err);
  if (status == PX_OK) {
    fputs(head, page.stream);
    print_headline(run, report, eval, page.stream);
    if (*report->warnings) {
      fputs("<h2>Warnings</h2><p style='white-space:pre-wrap'>", page.stream);
      px_html_text(report->warnings, page.stream);
    }
    print_quality(eval, curves, page.stream);
    if (eval) px_print_labels(eval, page.stream);
    px_print_importances(report->review, &saved->schema, page.stream);
    px_print_slices(report->review, page.stream);
    px_print_trials(trials.text, page.stream);
    print_cost(saved, report->time, curves, page.stream);
    print_job(saved, page.stream);
  }
  for (size_t i = 0; i < PX_CURVES; i++) free(curves[i].points);
  return px_new_file_close(&page, status, err);
}
