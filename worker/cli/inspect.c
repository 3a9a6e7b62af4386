/* The inspect command. It reads every byte: of a run's checkpoints, oldest first, or of data. */
#include "worker/checkpoint/rows.h"
#include "worker/cli/commands.h"
#include "worker/data/features/checks.h"
#include "worker/data/features/profile.h"
#include "worker/data/formats/formats.h"
#include "worker/train/inputs.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

typedef struct {
  px_log out;
  px_checkpoint_list checkpoints;
  px_chain chain;
  uint64_t verified;     /* the checksum of the manifest that was last found whole */
  uint64_t newest_whole; /* in steps */
  unsigned n_shown, n_unusable;
  px_dataset data;
  px_schema schema;
} inspector;

static px_status verify(inspector *self, const char *folder, px_error *err) {
  px_group alone = px_group_single();
  px_chain_free(&self->chain);
  PX_TRY(px_chain_read(&self->chain, folder, err));
  for (const px_checkpoint *item = self->chain.items;
       item < self->chain.items + self->chain.count && item->manifest.checksum != self->verified;
       item++)
    PX_TRY(px_rows_read(item, (px_share){.count = 1}, &alone, NULL, NULL, err));
  self->verified = self->chain.items->manifest.checksum;
  return PX_OK;
}

static bool is_removed(const char *folder) {
  struct stat info;
  return lstat(folder, &info) != 0 && errno == ENOENT;
}

static void show(inspector *self, const char *folder, uint64_t steps) {
  px_error damage;
  const bool whole = verify(self, folder, &damage) == PX_OK;
  if (!whole && is_removed(folder)) return; /* by a job that is still training */
  if (!self->n_shown++)
    px_log_line(&self->out, "%10s  %-8s %14s %12s %10s  %s", "step", "kind", "rows trained",
                "id rows", "MB", "state");
  if (!whole) {
    self->n_unusable++;
    px_log_line(&self->out, "%10" PRIu64 "  unusable: %.*s", steps, (int)strcspn(damage.text, "\n"),
                damage.text);
    return;
  }
  const px_manifest *manifest = &self->chain.items->manifest;
  self->newest_whole = manifest->steps;
  px_log_line(&self->out, "%10" PRIu64 "  %-8s %14" PRIu64 " %12" PRIu64 " %10.1f  whole%s%s",
              manifest->steps,
              manifest->base.steps          ? "changes"
              : manifest->progress.finished ? "final"
                                            : "full",
              manifest->progress.rows_trained, px_manifest_id_rows(manifest),
              (double)px_manifest_bytes(manifest) / 1e6, manifest->digest[0] ? ", digest " : "",
              manifest->digest);
  if (!manifest->progress.stream.rows) return;
  px_error place = {PX_OK, ""};
  px_stream_place_describe(&manifest->progress.stream, &place);
  px_log_line(&self->out, "%10s  %s", "", place.text);
}

static px_status show_all(inspector *self, const char *run, px_error *err) {
  px_path folder;
  PX_TRY(px_checkpoints_find(run, &folder, err));
  PX_TRY(px_checkpoints_list(&self->checkpoints, run, "", err));
  if (!self->checkpoints.count) show(self, folder.text, 0);
  for (size_t i = self->checkpoints.count; i--;) {
    PX_TRY(px_checkpoints_path(run, self->checkpoints.steps[i], "", &folder, err));
    show(self, folder.text, self->checkpoints.steps[i]);
  }
  return PX_OK;
}

static px_status inspect_run(inspector *self, const char *run, px_log *log, px_error *err) {
  while (!self->n_shown) PX_TRY(show_all(self, run, err));
  if (self->chain.count) px_schema_warn_of_keys(&self->chain.items->manifest.schema, run, log);
  if (!self->n_unusable) return PX_OK;
  px_error_set(err, PX_INVALID, "%u checkpoint%s cannot be used", self->n_unusable,
               self->n_unusable > 1 ? "s" : "");
  if (self->newest_whole)
    px_error_append(err, "\n  The newest whole one is of step %" PRIu64 ".", self->newest_whole);
  return PX_INVALID;
}

static px_status inspect_data(inspector *self, px_worker *worker, px_options *options,
                              px_error *err) {
  const px_settings *settings = options->values;
  const px_files paths = {&options->operand, 1, 1};
  PX_TRY(px_dataset_open_first(&self->data, &paths, &settings->reading, &self->schema, err));
  PX_TRY(px_inputs_settle(worker, settings, &self->data, &self->schema, true, NULL, err));
  if (!px_worker_leads(worker)) return PX_OK;
  px_dataset_describe(&self->data, "data", &self->out);
  PX_TRY(px_dataset_profile(&self->data, &self->schema, &self->out, err));
  return px_check_sample(&self->data, &self->schema, &worker->log, err);
}

static bool is_run(const char *folder) {
  return px_folder_has(folder, "checkpoints") || px_folder_has(folder, "manifest") ||
         px_folder_has(folder, "metrics.jsonl");
}

px_status px_inspect(px_worker *worker, px_options *options, px_error *err) {
  if (options->more_operands.count)
    return px_worker_finish(
        worker, px_worker_leads(worker) ? px_compare_runs(options, &worker->log, err) : PX_OK, err);
  inspector self = {.out = px_log_open(stdout, "")};
  const char *named = options->operand;
  const px_status status = !is_run(named)            ? inspect_data(&self, worker, options, err)
                           : px_worker_leads(worker) ? inspect_run(&self, named, &worker->log, err)
                                                     : PX_OK;
  px_chain_free(&self.chain);
  free(self.checkpoints.steps);
  px_dataset_close(&self.data);
  px_schema_free(&self.schema);
  return px_worker_finish(worker, status, err);
}
