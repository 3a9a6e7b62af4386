/* The inspect command with several runs: a column for each, from its newest checkpoint and its
 * summary. Of the settings it shows those that differ. */
#include "actors/base/json.h"
#include "actors/base/memory.h"
#include "worker/checkpoint/directory.h"
#include "worker/cli/commands.h"

#include <math.h>

enum { MOST_RUNS = 32, CELL_BYTES = 61 };

static const px_json_path paths[] = {{{"eval", "rows"}},          {{"eval", "loss"}},
                                     {{"eval", "baseline_loss"}}, {{"eval", "auc"}},
                                     {{"eval", "group_auc"}},     {{"eval", "accuracy"}},
                                     {{"eval", "rmse"}},          {{"eval", "calibration"}},
                                     {{"eval", "ndcg"}},          {{"eval", "recall"}},
                                     {{"validation", "rows"}},    {{"validation", "loss"}},
                                     {{"validation", "auc"}},     {{"steps"}},
                                     {{"rows_trained"}},          {{"table_rows"}},
                                     {{"train_seconds"}}};

typedef struct {
  const char *name;
  px_manifest manifest;
  double figures[PX_COUNT(paths)];
  char cell[CELL_BYTES];
  int width;
} run;

static px_status read_run(run *it, px_error *err) {
  px_path path;
  PX_TRY(px_checkpoints_find(it->name, &path, err));
  PX_TRY(px_manifest_read(&it->manifest, path.text, err));
  PX_TRY(px_path_format(&path, err, "%s/summary.json", it->name));
  FILE *file = fopen(path.text, "re");
  char *summary = NULL;
  const bool has_summary = file && getdelim(&summary, &(size_t){0}, '\0', file) > 0;
  px_json_read_numbers(has_summary ? summary : "{}", paths, PX_COUNT(paths), it->figures);
  free(summary);
  if (file) fclose(file);
  size_t width = PX_MAX(strlen(it->name), 12);
  for (uint32_t i = 0; i < it->manifest.n_settings; i++)
    if (strcmp(it->manifest.settings[i].name, "init-from") != 0)
      width = PX_MAX(width, strlen(it->manifest.settings[i].value));
  it->width = (int)PX_MIN(width, CELL_BYTES - 1);
  return PX_OK;
}

static void print_row(px_log *out, const char *label, const run *runs, size_t count) {
  char line[32 + MOST_RUNS * (CELL_BYTES + 2)];
  int size = snprintf(line, sizeof line, "%-20.30s", label);
  for (const run *it = runs; it < runs + count; it++)
    size += snprintf(line + size, sizeof line - (size_t)size, "  %*s", it->width, it->cell);
  px_log_line(out, "%s", line);
}

static void set_cell(run *it, const char *text) {
  px_text_copy(it->cell, sizeof it->cell, px_span_of(text ? text : "-"));
}

static void print_figures(px_log *out, run *runs, size_t count) {
  for (size_t i = 0; i < PX_COUNT(paths); i++) {
    bool any = false;
    for (run *it = runs; it < runs + count; it++) {
      const double figure = it->figures[i];
      snprintf(it->cell, sizeof it->cell, figure == floor(figure) ? "%.0f" : "%.5g", figure);
      if (isnan(figure)) set_cell(it, NULL);
      any |= !isnan(figure);
    }
    char label[32];
    snprintf(label, sizeof label, "%s %s", paths[i].keys[0],
             paths[i].keys[1] ? paths[i].keys[1] : "");
    if (any) print_row(out, label, runs, count);
  }
}

/* Prints a setting unless it is the same in all, or an earlier run than `first` has it. */
static void print_setting(px_log *out, const char *name, run *runs, size_t first, size_t count) {
  bool differs = false;
  for (size_t i = 0; i < count; i++) {
    const char *value = px_manifest_setting(&runs[i].manifest, name);
    if (value && i < first) return;
    differs |= !value || strcmp(value, px_manifest_setting(&runs[first].manifest, name)) != 0;
    set_cell(&runs[i], value);
  }
  char label[80];
  snprintf(label, sizeof label, "--%s", name);
  if (differs) print_row(out, label, runs, count);
}

static px_status compare(run *runs, size_t count, px_log *log, px_error *err) {
  px_log out = px_log_open(stdout, "");
  for (run *it = runs; it < runs + count; it++) PX_TRY(read_run(it, err));
  for (run *it = runs; it < runs + count; it++)
    set_cell(it, it->name + PX_MAX((int)strlen(it->name) - it->width, 0));
  print_row(&out, "run", runs, count);
  for (run *it = runs; it < runs + count; it++)
    set_cell(it, it->manifest.progress.finished ? "yes" : "no");
  print_row(&out, "finished", runs, count);
  print_figures(&out, runs, count);
  for (size_t i = 0; i < count; i++)
    for (uint32_t j = 0; j < runs[i].manifest.n_settings; j++)
      print_setting(&out, runs[i].manifest.settings[j].name, runs, i, count);
  for (const run *it = runs; it < runs + count; it++)
    if (fabs(it->figures[0] - runs->figures[0]) > 0 ||
        fabs(it->figures[2] / runs->figures[2] - 1) > 1e-5)
      px_log_warn(log, "the runs were not evaluated on the same rows");
  return PX_OK;
}

px_status px_compare_runs(const px_options *options, px_log *log, px_error *err) {
  const size_t count = 1 + options->more_operands.count;
  if (count > MOST_RUNS)
    return PX_FAIL(err, PX_INVALID, "inspect compares up to %d runs", MOST_RUNS);
  run *runs = NULL;
  PX_ALLOC(runs, count, err);
  for (size_t i = 0; i < count; i++)
    runs[i].name = i ? options->more_operands.paths[i - 1] : options->operand;
  const px_status status = compare(runs, count, log, err);
  for (size_t i = 0; i < count; i++) px_manifest_free(&runs[i].manifest);
  free(runs);
  return status;
}
