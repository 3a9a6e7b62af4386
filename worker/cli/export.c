/* The export command. Under mpirun all workers load the model, and the first one writes it. */
#include "actors/base/memory.h"
#include "worker/cli/commands.h"
#include "worker/export/formats.h"
#include "worker/infer/scorer.h"

#include <inttypes.h>
#include <strings.h>

static bool ends_with(const char *path, const char *ending) {
  return strlen(path) > strlen(ending) &&
         strcasecmp(path + strlen(path) - strlen(ending), ending) == 0;
}

static void describe(const px_harvest *harvest, const char *path, px_log *log) {
  size_t size = 0;
  bool external = false;
  for (const px_crop *crop = harvest->crops; crop < PX_END(harvest->crops, harvest->count);
       crop++) {
    size += px_shape_bytes(&crop->shape);
    external |= crop->initializer && crop->initializer->n_external_data;
  }
  px_log_line(log, "wrote the model of step %" PRIu64 " to %s: %zu trained tensors, %.1f MB",
              harvest->manifest->steps, path, harvest->count, (double)size / 1e6);
  if (external)
    px_log_line(log, "  the large ones are in %s.data, which must stay beside it", path);
}

static px_status export(px_scorer *scorer, px_harvest *harvest, px_worker *worker, px_error *err) {
  const char *path = worker->settings.to;
  const bool onnx = ends_with(path, ".onnx");
  if (!onnx && !ends_with(path, ".safetensors"))
    return PX_FAIL(err, PX_INVALID, "--to: \"%s\" ends in neither .onnx nor .safetensors", path);
  PX_TRY(px_scorer_open(scorer, worker, err));
  PX_TRY(px_scorer_load(scorer, err));
  if (px_worker_leads(worker)) {
    *harvest = (px_harvest){&scorer->model.manifest, worker->process.client,
                            .group = px_worker_group(worker)};
    PX_TRY(px_harvest_list(harvest, err));
    PX_TRY((onnx ? px_write_onnx : px_write_safetensors)(harvest, path, err));
    describe(harvest, path, &worker->log);
  }
  return px_group_done(px_worker_group(worker), err);
}

px_status px_export(px_worker *worker) {
  px_scorer scorer = {0};
  px_harvest harvest = {0};
  px_error err = {PX_OK, ""};
  const px_status status = px_worker_finish(worker, export(&scorer, &harvest, worker, &err), &err);
  px_process_stop(&worker->process);
  px_harvest_free(&harvest);
  px_scorer_free(&scorer);
  return status;
}
