/* Claims a run's folder and writes its records. */
#include "worker/train/run_folder.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/checkpoint/directory.h"
#include "worker/eval/metric_text.h"
#include "worker/train/replacement.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUN_LOCK ".paramux-lock"

static const char *const own_files[] = {"summary.json",  "report.html",  "checkpoints", "job.yaml",
                                        "metrics.jsonl", PX_EVENTS_FILE, PX_TRIALS_FILE};

enum { N_FINAL_FILES = 2 }; /* the first ones, which only a finished run has */

/* A copy that was made with a wildcard lacks the lock. */
bool px_is_run(const char *folder) {
  uint64_t steps = 0;
  px_error unlisted;
  return px_folder_has(folder, RUN_LOCK) ||
         (px_folder_has(folder, "job.yaml") &&
          px_checkpoints_newest(folder, UINT64_MAX, &steps, &unlisted) == PX_OK && steps);
}

static px_status taken(const char *path, px_error *err) {
  return PX_FAIL(err, PX_INVALID,
                 "%s exists already and is not empty\n  Choose another --out, continue the run "
                 "in it with --resume, or replace it with --overwrite.",
                 path);
}

static px_status check(const px_settings *settings, px_error *err) {
  DIR *listing = settings->out ? opendir(settings->out) : NULL;
  if (!listing) {
    if (!settings->out || errno == ENOENT) return PX_OK;
    return PX_FAIL(err, PX_INVALID, "cannot use %s as the run's folder: %s", settings->out,
                   strerror(errno));
  }
  bool empty = true;
  for (const struct dirent *entry; empty && (entry = readdir(listing));)
    empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
  closedir(listing);
  if (empty) return PX_OK;
  if (!settings->resume && !settings->overwrite) return taken(settings->out, err);
  if (px_is_run(settings->out)) return PX_OK;
  if (!settings->overwrite)
    return PX_FAIL(err, PX_INVALID,
                   "%s is not empty, and holds no run to resume\n  Choose another --out.",
                   settings->out);
  for (size_t i = 0; i < PX_COUNT(own_files); i++)
    if (px_folder_has(settings->out, own_files[i]))
      return PX_FAIL(err, PX_INVALID,
                     "%s is no run that --overwrite could replace, and its %s would be lost\n  "
                     "Choose another --out.",
                     settings->out, own_files[i]);
  return PX_OK;
}

static px_status wait_for_lock(px_run_folder *folder, const px_settings *settings, px_error *err) {
  const int64_t deadline_ms = px_now_ms() + (int64_t)(settings->timeout * 1000);
  /* Any other error means that the file system has no locks, which is no reason to stop. */
  while (flock(fileno(folder->lock), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (px_now_ms() > deadline_ms)
      return PX_FAIL(err, PX_IO,
                     "another job is running in %s\n  Stop it first, or choose another --out.",
                     settings->out);
    usleep(20000);
  }
  return PX_OK;
}

/* The file also holds a random number. With the folder's real path it makes the run's id, which a
 * copy of the folder does not share. */
static px_status lock(px_run_folder *folder, const px_settings *settings, px_error *err) {
  px_path path, real;
  PX_TRY(px_path_format(&path, err, "%s/" RUN_LOCK, settings->out));
  if (!(folder->lock = fopen(path.text, "a+e"))) return px_file_error("create", path.text, err);
  PX_TRY(wait_for_lock(folder, settings, err));
  uint64_t number = 0;
  const int descriptor = fileno(folder->lock);
  if (pread(descriptor, &number, sizeof number, 0) != sizeof number) {
    PX_TRY(px_random_id(&number, err));
    if (ftruncate(descriptor, 0) != 0 || write(descriptor, &number, sizeof number) != sizeof number)
      return px_file_error("write", path.text, err);
  }
  if (!realpath(settings->out, real.text)) return px_file_error("find", settings->out, err);
  folder->id = px_hash_bytes(real.text, strlen(real.text), number);
  return PX_OK;
}

static px_status work_in(px_run_folder *folder, const char *run, bool replacing, px_error *err) {
  folder->replacing = replacing;
  PX_TRY(px_path_format(&folder->work, err, "%s%s", run, replacing ? "/" PX_NEXT_RUN : ""));
  return px_path_format(&folder->metrics_path, err, "%s/metrics.jsonl", folder->work.text);
}

px_status px_run_folder_hold(px_run_folder *folder, const px_settings *settings, px_error *err) {
  PX_TRY(check(settings, err));
  const char *run = settings->out;
  if (!(settings->resume || settings->overwrite) || !run || !px_is_run(run)) return PX_OK;
  PX_TRY(px_path_format(&folder->path, err, "%s", run));
  PX_TRY(lock(folder, settings, err));
  PX_TRY(px_replacement_recover(run, err));
  /* With both flags, what is resumed is a replacement that has begun, or else the run. */
  const bool replacing = settings->overwrite && px_folder_has(run, "checkpoints") &&
                         (!settings->resume || px_folder_has(run, PX_NEXT_RUN));
  PX_TRY(work_in(folder, run, replacing, err));
  if (replacing && !settings->resume) PX_TRY(px_run_remove(folder->work.text, PX_TRIALS_FILE, err));
  return replacing ? px_replacement_begin(run, err) : PX_OK;
}

/* Cuts off the lines of later loops, and one that a crash left half written. */
static px_status rewind_metrics(px_run_folder *folder, uint64_t steps, px_error *err) {
  if (!(folder->metrics = fopen(folder->metrics_path.text, "a+e")))
    return px_file_error("open", folder->metrics_path.text, err);
  char *line = NULL;
  size_t capacity = 0;
  off_t kept = 0;
  for (ssize_t size; (size = getline(&line, &capacity, folder->metrics)) > 0; kept += size) {
    double line_steps = NAN;
    if (line[size - 1] == '\n')
      px_json_read_numbers(line, &(px_json_path){{"steps"}}, 1, &line_steps);
    if (isnan(line_steps) || line_steps > (double)steps) break;
  }
  free(line);
  if (fseek(folder->metrics, 0, SEEK_END) != 0 || ftruncate(fileno(folder->metrics), kept) != 0)
    return px_file_error("write", folder->metrics_path.text, err);
  return PX_OK;
}

static px_status rewind_run(px_run_folder *folder, uint64_t steps, bool finished, px_error *err) {
  for (size_t i = 0; i < N_FINAL_FILES; i++)
    PX_TRY(px_run_remove(folder->path.text, own_files[i], err));
  PX_TRY(px_replacement_abandon(folder->path.text, err));
  PX_TRY(px_checkpoints_rewind(folder->path.text, steps, err));
  return rewind_metrics(folder, finished ? UINT64_MAX : steps, err);
}

static px_status make_folder(px_run_folder *folder, px_options *options, px_error *err) {
  px_settings *settings = options->values;
  for (unsigned number = 1; !folder->made; number++) {
    PX_TRY(settings->out ? px_path_format(&folder->path, err, "%s", settings->out)
                         : px_path_format(&folder->path, err, "runs/%u", number));
    PX_TRY(px_make_parents(folder->path.text, 0777, err));
    folder->made = mkdir(folder->path.text, 0777) == 0;
    if (!folder->made && errno != EEXIST) return px_file_error("create", folder->path.text, err);
    if (settings->out) break;
  }
  if (px_options_settle(options, &settings->out)) settings->out = folder->path.text;
  return PX_OK;
}

static px_status make_absolute(px_options *options, const char **paths, size_t count,
                               px_error *err) {
  for (size_t i = 0; i < count; i++) {
    px_path path;
    if (!paths[i] || strcmp(paths[i], "-") == 0) continue;
    PX_TRY(px_path_absolute(&path, paths[i], err));
    PX_TRY(px_options_keep(options, path.text, &paths[i], err));
  }
  return PX_OK;
}

static px_status make_pretrained_absolute(px_options *options, const char **given, px_error *err) {
  const char *file = px_assignment_of(*given).value;
  px_path path, whole;
  PX_TRY(px_path_absolute(&path, file, err));
  PX_TRY(px_path_format(&whole, err, "%.*s%s", (int)(file - *given), *given, path.text));
  return px_options_keep(options, whole.text, given, err);
}

/* With absolute paths, so that the file works from any folder. The caller frees *text. */
static px_status job_file_text(px_options *options, char **text, px_error *err) {
  px_settings *s = options->values;
  PX_TRY(make_absolute(options, s->data.paths, s->data.count, err));
  PX_TRY(make_absolute(options, s->eval.paths, s->eval.count, err));
  for (size_t i = 0; i < s->pretrained.count; i++)
    PX_TRY(make_pretrained_absolute(options, &s->pretrained.paths[i], err));
  PX_TRY(make_absolute(options, &s->init_from, 1, err));
  PX_TRY(make_absolute(options, &s->out, 1, err));
  /* A model that came from a checkpoint keeps the name that it has there. */
  if (s->model && px_settings_model(s) == PX_MODEL_ONNX && !s->init_from &&
      access(s->model, F_OK) == 0)
    PX_TRY(make_absolute(options, &s->model, 1, err));
  return px_options_to_yaml(options, text, err);
}

static px_status claim(px_run_folder *folder, px_options *options, px_error *err) {
  const px_settings *settings = options->values;
  PX_TRY(check(settings, err));
  /* Another job has made a run there since this one looked. */
  if (settings->out && px_is_run(settings->out)) return taken(settings->out, err);
  PX_TRY(make_folder(folder, options, err));
  PX_TRY(work_in(folder, folder->path.text, false, err));
  PX_TRY(lock(folder, settings, err));
  /* Of two jobs that want the same folder at once, only one can create this file. */
  folder->metrics = fopen(folder->metrics_path.text, "wxe");
  if (!folder->metrics)
    return errno == EEXIST ? taken(folder->path.text, err)
                           : px_file_error("create", folder->metrics_path.text, err);
  folder->claimed = true;
  return PX_OK;
}

px_status px_run_folder_open(px_run_folder *folder, px_options *options, uint64_t first_step,
                             bool finished, px_error *err) {
  const bool is_open = folder->metrics != NULL;
  if (!folder->lock)
    PX_TRY(claim(folder, options, err));
  else if (!folder->replacing && !is_open)
    PX_TRY(rewind_run(folder, first_step, finished, err));
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/job.yaml", folder->work.text));
  char *job = NULL;
  px_status status = job_file_text(options, &job, err);
  if (status == PX_OK) status = px_file_replace(path.text, job, strlen(job), err);
  free(job);
  /* A replacement with other files and no job file would count as committed. */
  return status == PX_OK && folder->replacing && !is_open ? rewind_metrics(folder, 0, err) : status;
}

px_status px_run_folder_note_checkpoint(px_run_folder *folder, px_error *err) {
  if (!folder->replacing) return PX_OK;
  PX_TRY(work_in(folder, folder->path.text, false, err));
  return px_replacement_commit(folder->path.text, err);
}

/* A line of metrics.jsonl and summary.json begin and end alike. */
static void begin_record(px_json *json, const px_loop_record *record, FILE *to) {
  px_json_start(json, to, PX_JSON_SPACED);
  px_json_object(json, NULL);
  px_json_u64(json, "steps", record->steps);
  px_json_u64(json, "rows_trained", record->rows_trained);
  px_json_fixed(json, "train_seconds", record->train_seconds, 6);
  px_json_u64(json, "table_rows", record->table_rows);
}

static px_status end_record(px_json *json, const px_loop_record *record, px_error *err) {
  if (record->progressive) px_metrics_write_json(record->progressive, json, "progressive");
  if (record->eval) px_metrics_write_json(record->eval, json, "eval");
  if (record->validation) px_metrics_write_json(record->validation, json, "validation");
  px_json_end(json);
  fputc('\n', json->to);
  return px_json_finish(json, err);
}

px_status px_run_folder_record_loop(px_run_folder *folder, const px_loop_record *record,
                                    px_error *err) {
  folder->has_results = true;
  px_json json;
  begin_record(&json, record, folder->metrics);
  px_json_u64(&json, "epoch", record->epoch);
  px_json_fixed(&json, "rows_per_second", record->rows_per_second, 0);
  px_json_double(&json, "loss", record->loss);
  PX_TRY(end_record(&json, record, err));
  if (fflush(folder->metrics) != 0) return px_file_error("write", folder->metrics_path.text, err);
  return folder->replacing
             ? PX_OK
             : px_events_catch_up(&folder->events, folder->path.text, record->train_seconds, err);
}

static px_status keep_last_lines(const char *path, char *tail, size_t size, px_error *err) {
  FILE *file = fopen(path, "re");
  const bool is_read =
      file && fseeko(file, -(off_t)size, SEEK_END) == 0 && fread(tail, 1, size, file) == size;
  if (file) fclose(file);
  if (!is_read) return px_file_error("read", path, err);
  const char *cut = memchr(tail, '\n', size);
  const size_t first = cut ? (size_t)(cut - tail) + 1 : size;
  return px_file_replace(path, tail + first, size - first, err);
}

px_status px_run_folder_trim_metrics(px_run_folder *folder, px_error *err) {
  enum { MOST_BYTES = 4 << 20 };
  if (ftello(folder->metrics) < MOST_BYTES) return PX_OK;
  const char *path = folder->metrics_path.text;
  char *tail = NULL;
  PX_ALLOC(tail, MOST_BYTES / 2, err);
  const px_status status = keep_last_lines(path, tail, MOST_BYTES / 2, err);
  free(tail);
  PX_TRY(status);
  px_events_close(&folder->events);
  folder->events = (px_events){0};
  fclose(folder->metrics);
  return rewind_metrics(folder, UINT64_MAX, err);
}

px_status px_run_folder_summarise(px_run_folder *folder, const px_report *report,
                                  uint64_t n_skipped, px_error *err) {
  const px_manifest *saved = report->saved;
  const px_loop_record *record = &(px_loop_record){.steps = saved->steps,
                                                   .rows_trained = saved->progress.rows_trained,
                                                   .table_rows = px_manifest_id_rows(saved),
                                                   .train_seconds = saved->progress.train_seconds,
                                                   .eval = report->eval,
                                                   .validation = report->validation};
  PX_TRY(px_events_catch_up(&folder->events, folder->path.text, record->train_seconds, err));
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/summary.json", folder->work.text));
  px_new_file file;
  const px_status status = px_new_file_open(&file, path.text, err);
  if (status != PX_OK) return px_new_file_close(&file, status, err);
  px_json json;
  begin_record(&json, record, file.stream);
  px_json_string(&json, "model_digest", saved->digest);
  px_json_u64(&json, "rows_skipped", n_skipped);
  px_review_write_json(report->review, &saved->schema, &json);
  return px_new_file_close(&file, end_record(&json, record, err), err);
}

void px_run_folder_close(px_run_folder *folder, px_status status) {
  px_error ignored;
  if (folder->replacing && px_status_exit_code(status) == 2)
    px_replacement_abandon(folder->path.text, &ignored);
  if (folder->metrics) fclose(folder->metrics);
  px_events_close(&folder->events);
  bool undone = folder->claimed && !folder->has_results;
  for (size_t i = 0; undone && i < PX_COUNT(own_files); i++)
    undone = px_run_remove(folder->path.text, own_files[i], &ignored) == PX_OK;
  if (undone && px_run_remove(folder->path.text, RUN_LOCK, &ignored) == PX_OK && folder->made)
    rmdir(folder->path.text);
  if (folder->lock) fclose(folder->lock);
  *folder = (px_run_folder){0};
}
