/* The file is small, so it is always written whole: whole trials first, and by rising loss. */
#include "worker/tune/journal.h"

#include "actors/base/memory.h"

#include <inttypes.h>

static bool read_line(px_journal *self, char *line, px_trial *trial) {
  enum { JOB, NUMBER, LOSS, SHORT_ROWS, ROWS, BEST_EPOCH, SECONDS, FIRST_VALUE };
  char *cells[FIRST_VALUE + PX_SEARCHED], *elapsed = NULL;
  line[strcspn(line, "\n")] = '\0';
  for (size_t i = 0; i < PX_COUNT(cells); i++)
    if (!(cells[i] = strsep(&line, "\t"))) return false;
  if (strtoull(cells[JOB], &elapsed, 16) != self->job) return false;
  self->elapsed_s = strtod(elapsed + (*elapsed == '@'), NULL);
  const uint64_t n_rows = strtoull(cells[ROWS], NULL, 10);
  *trial = (px_trial){strtoull(cells[NUMBER], NULL, 10),
                      .short_rows = strcmp(cells[SHORT_ROWS], "whole") ? n_rows : 0,
                      true,
                      strtof(cells[LOSS], NULL),
                      n_rows,
                      strtoull(cells[BEST_EPOCH], NULL, 10),
                      strtod(cells[SECONDS], NULL)};
  for (size_t i = 0; i < PX_SEARCHED; i++)
    px_text_copy(trial->candidate.values[i], PX_NUMBER_TEXT_BYTES,
                 px_span_of(cells[FIRST_VALUE + i]));
  return true;
}

static px_status read_lines(px_journal *self, FILE *file, px_error *err) {
  for (char line[1024]; fgets(line, sizeof line, file);) {
    PX_RESERVE(self->trials, self->capacity, self->count + 1, err);
    self->count += read_line(self, line, &self->trials[self->count]);
  }
  return ferror(file) ? px_file_error("read", self->path.text, err) : PX_OK;
}

px_status px_journal_open(px_journal *self, const char *folder, uint64_t job, bool resuming,
                          px_error *err) {
  self->job = job;
  PX_TRY(px_path_format(&self->path, err, "%s/" PX_TRIALS_FILE, folder));
  FILE *file = resuming ? fopen(self->path.text, "re") : NULL;
  if (!file) return px_remove_tree(self->path.text, err);
  const px_status status = read_lines(self, file, err);
  fclose(file);
  return status;
}

static const px_trial *find(const px_journal *self, const px_trial *trial) {
  for (const px_trial *it = self->trials; it < PX_END(self->trials, self->count); it++)
    if (it->number == trial->number && it->short_rows == trial->short_rows &&
        px_candidates_match(&it->candidate, &trial->candidate))
      return it;
  return NULL;
}

void px_journal_look_up(const px_journal *self, px_trial *trial) {
  const px_trial *found = find(self, trial);
  if (found) *trial = *found;
}

static void write_lines(const px_journal *self, FILE *to) {
  fputs("search\ttrial\tloss\tlength\trows\tbest_epoch\tseconds", to);
  for (size_t i = 0; i < PX_SEARCHED; i++) fprintf(to, "\t%s", px_searched_names[i]);
  for (const px_trial *it = self->trials; it < self->trials + self->count; it++) {
    fprintf(to, "\n%016" PRIx64 "@%.1f\t%" PRIu64 "\t%.9g\t%s\t%" PRIu64 "\t%" PRIu64 "\t%.2f",
            self->job, self->elapsed_s, it->number, it->loss, it->short_rows ? "short" : "whole",
            it->short_rows ? it->short_rows : it->rows_trained, it->best_epoch, it->seconds);
    for (size_t i = 0; i < PX_SEARCHED; i++) fprintf(to, "\t%s", it->candidate.values[i]);
  }
  fputc('\n', to);
}

static bool comes_before(const px_trial *a, const px_trial *b) {
  return !a->short_rows != !b->short_rows ? !a->short_rows : a->loss < b->loss;
}

px_status px_journal_add(px_journal *self, const px_trial *trial, double elapsed_s, px_error *err) {
  if (find(self, trial)) return PX_OK;
  PX_RESERVE(self->trials, self->capacity, self->count + 1, err);
  size_t at = self->count++;
  for (; at && comes_before(trial, &self->trials[at - 1]); at--)
    self->trials[at] = self->trials[at - 1];
  self->trials[at] = *trial;
  self->elapsed_s = elapsed_s;
  px_new_file file;
  const px_status status = px_new_file_open(&file, self->path.text, err);
  if (status == PX_OK) write_lines(self, file.stream);
  return px_new_file_close(&file, status, err);
}
