/* Claims a run's folder and writes its records. */
#include "worker/train/run_folder.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/checkpoint/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const own_files[] = {"summary.json", "report.html", "checkpoints", "job.yaml",
                                        "metrics.jsonl"};

enum { N_FINAL_FILES = 2 }; /* the first ones, which only a finished run has */

static const char lock_name[] = ".paramux-lock";

static px_status taken(const char *path, px_error *err) {
  return PX_FAIL(err, PX_INVALID,
                 "%s exists already and is not empty\n  Choose another --out, go on with the run "
                 "in it with --resume, or replace it with --overwrite.",
                 path);
}

px_status px_run_folder_check(const px_settings *settings, px_error *err) {
  DIR *listing = settings->out ? opendir(settings->out) : NULL;
  if (!listing) {
    if (!settings->out || errno == ENOENT) return PX_OK;
    return PX_FAIL(err, PX_INVALID, "cannot use %s as the run's folder: %s", settings->out,
                   strerror(errno));
  }
  bool empty = true, is_run = false, has_checkpoints = false;
  for (const struct dirent *entry; (entry = readdir(listing));) {
    empty &= strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    is_run |= strcmp(entry->d_name, "job.yaml") == 0 || strcmp(entry->d_name, lock_name) == 0;
    has_checkpoints |= strcmp(entry->d_name, "checkpoints") == 0;
  }
  closedir(listing);
  if (settings->resume && is_run) return PX_OK;
  if (settings->resume && !empty && !settings->overwrite)
    return PX_FAIL(err, PX_INVALID,
                   "%s is not empty, and holds no run to resume\n  Choose another --out.",
                   settings->out);
  if (!empty && !settings->overwrite) return taken(settings->out, err);
  if (has_checkpoints && !is_run)
    return PX_FAIL(err, PX_INVALID,
                   "%s has checkpoints but no job.yaml, so it is no run that --overwrite could "
                   "replace\n  Choose another --out.",
                   settings->out);
  return PX_OK;
}

static px_status remove_own_files(const px_run_folder *folder, size_t count, px_error *err) {
  for (size_t i = 0; i < count; i++) {
    px_path path;
    PX_TRY(px_path_format(&path, err, "%s/%s", folder->path.text, own_files[i]));
    PX_TRY(px_remove_tree(path.text, err));
  }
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
  PX_TRY(px_path_format(&path, err, "%s/%s", settings->out, lock_name));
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

px_status px_run_folder_hold(px_run_folder *folder, const px_settings *settings, px_error *err) {
  px_path path;
  const char *const signs[] = {lock_name, "job.yaml"};
  for (size_t i = 0; i < PX_COUNT(signs); i++) {
    PX_TRY(px_path_format(&path, err, "%s/%s", settings->out, signs[i]));
    if (access(path.text, F_OK) == 0) return lock(folder, settings, err);
  }
  return PX_OK;
}

/* Cuts off the lines of later loops, and one that a crash left half written. */
static px_status rewind_metrics(px_run_folder *folder, uint64_t steps, px_error *err) {
  static const char start[] = "{\"steps\": ";
  if (!(folder->metrics = fopen(folder->metrics_path.text, "a+e")))
    return px_file_error("open", folder->metrics_path.text, err);
  char *line = NULL;
  size_t capacity = 0;
  off_t kept = 0;
  for (ssize_t size; (size = getline(&line, &capacity, folder->metrics)) > 0; kept += size)
    if (line[size - 1] != '\n' || strncmp(line, start, sizeof start - 1) != 0 ||
        strtoull(line + sizeof start - 1, NULL, 10) > steps)
      break;
  free(line);
  if (fseek(folder->metrics, 0, SEEK_END) != 0 || ftruncate(fileno(folder->metrics), kept) != 0)
    return px_file_error("write", folder->metrics_path.text, err);
  return PX_OK;
}

static px_status rewind_run(px_run_folder *folder, uint64_t steps, bool finished, px_error *err) {
  PX_TRY(remove_own_files(folder, N_FINAL_FILES, err));
  PX_TRY(px_shelf_rewind(folder->path.text, steps, err));
  return rewind_metrics(folder, finished ? UINT64_MAX : steps, err);
}

static px_status begin_run(px_run_folder *folder, const px_settings *settings, px_error *err) {
  if (settings->overwrite) PX_TRY(remove_own_files(folder, PX_COUNT(own_files), err));
  /* Of two jobs that want the same folder at once, only one can create this file. */
  folder->metrics = fopen(folder->metrics_path.text, "wxe");
  if (!folder->metrics)
    return errno == EEXIST ? taken(folder->path.text, err)
                           : px_file_error("create", folder->metrics_path.text, err);
  folder->claimed = true;
  return PX_OK;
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

/* So that the job file works from any folder. */
static px_status make_absolute(px_options *options, const px_files *files, px_error *err) {
  px_path here, path;
  if (!getcwd(here.text, sizeof here.text)) return px_file_error("find", "the working folder", err);
  for (size_t i = 0; i < files->count; i++) {
    if (files->paths[i][0] == '/' || strcmp(files->paths[i], "-") == 0) continue;
    PX_TRY(px_path_format(&path, err, "%s/%s", here.text, files->paths[i]));
    PX_TRY(px_options_keep(options, path.text, &files->paths[i], err));
  }
  return PX_OK;
}

static px_status replace_file(const px_run_folder *folder, const char *name, const char *text,
                              px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/%s", folder->path.text, name));
  return px_file_replace(path.text, text, strlen(text), err);
}

px_status px_run_folder_open(px_run_folder *folder, px_options *options, uint64_t first_step,
                             bool finished, px_error *err) {
  px_settings *settings = options->values;
  PX_TRY(make_absolute(options, &settings->data, err));
  PX_TRY(make_absolute(options, &settings->eval, err));
  PX_TRY(make_absolute(options, &(px_files){&settings->init_from, settings->init_from != NULL, 1},
                       err));
  PX_TRY(px_run_folder_check(settings, err));
  PX_TRY(make_folder(folder, options, err));
  PX_TRY(px_path_format(&folder->metrics_path, err, "%s/metrics.jsonl", folder->path.text));
  const bool held = folder->lock != NULL;
  if (!held) PX_TRY(lock(folder, settings, err));
  PX_TRY(held ? rewind_run(folder, first_step, finished, err) : begin_run(folder, settings, err));
  char *job = NULL;
  px_status status = px_options_to_yaml(options, &job, err);
  if (status == PX_OK) status = replace_file(folder, "job.yaml", job, err);
  free(job);
  return status;
}

static void print_totals(const px_progress *progress, FILE *to) {
  fprintf(to,
          "{\"steps\": %" PRIu64 ", \"rows_trained\": %" PRIu64
          ", \"train_seconds\": %.6f, \"table_rows\": %" PRIu64,
          progress->steps, progress->rows_trained, progress->train_seconds, progress->table_rows);
}

static void print_eval_and_end(const px_progress *progress, FILE *to) {
  if (progress->eval) fputs(", \"eval\": ", to), px_metrics_print_json(progress->eval, to);
  fputs("}\n", to);
}

px_status px_run_folder_record_loop(px_run_folder *folder, const px_progress *progress,
                                    px_error *err) {
  folder->has_results = true;
  print_totals(progress, folder->metrics);
  fprintf(folder->metrics,
          ", \"epoch\": %" PRIu64 ", \"rows_per_second\": %.0f, \"loss\": ", progress->epoch,
          progress->rows_per_second);
  px_json_number(folder->metrics, progress->loss);
  print_eval_and_end(progress, folder->metrics);
  return fflush(folder->metrics) == 0 ? PX_OK
                                      : px_file_error("write", folder->metrics_path.text, err);
}

px_status px_run_folder_summarise(px_run_folder *folder, const px_progress *progress,
                                  const char *digest, uint64_t n_skipped, px_error *err) {
  char text[1024] = "";
  FILE *to = fmemopen(text, sizeof text - 1, "w");
  if (!to) return PX_OUT_OF_MEMORY(err);
  print_totals(progress, to);
  fprintf(to, ", \"model_digest\": \"%s\", \"rows_skipped\": %" PRIu64, digest, n_skipped);
  print_eval_and_end(progress, to);
  fclose(to);
  return replace_file(folder, "summary.json", text, err);
}

void px_run_folder_close(px_run_folder *folder) {
  if (folder->metrics) fclose(folder->metrics);
  px_error ignored;
  px_path lock_path;
  if (folder->claimed && !folder->has_results &&
      remove_own_files(folder, PX_COUNT(own_files), &ignored) == PX_OK &&
      px_path_format(&lock_path, &ignored, "%s/%s", folder->path.text, lock_name) == PX_OK &&
      unlink(lock_path.text) == 0 && folder->made)
    rmdir(folder->path.text);
  if (folder->lock) fclose(folder->lock);
  *folder = (px_run_folder){0};
}
