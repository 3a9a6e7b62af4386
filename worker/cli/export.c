/* The export command. Under mpirun all workers load the model, and the first one writes it. */
#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "worker/cli/commands.h"
#include "worker/export/tensors.h"
#include "worker/infer/scorer.h"

#include <inttypes.h>

static void describe(const px_export_tensors *exported, const char *path, px_log *log) {
  size_t size = 0;
  bool external = false;
  for (const px_named_tensor *named = exported->items;
       named < PX_END(exported->items, exported->count); named++) {
    size += px_shape_bytes(&named->shape);
    external |= named->initializer && named->initializer->n_external_data;
  }
  px_log_line(log, "wrote the model of step %" PRIu64 " to %s: %zu trained tensors, %.1f MB",
              exported->manifest->steps, path, exported->count, (double)size / 1e6);
  if (external)
    px_log_line(log, "  the large ones are in %s.data, which must stay beside it", path);
}

static px_status export(px_scorer *scorer, px_export_tensors *exported, px_worker *worker,
                        const px_settings *settings, px_error *err) {
  const char *path = settings->to;
  const bool onnx = px_has_extension(path, ".onnx");
  if (!onnx && !px_has_extension(path, ".safetensors"))
    return PX_FAIL(err, PX_INVALID, "--to: \"%s\" ends in neither .onnx nor .safetensors", path);
  PX_TRY(px_scorer_open(scorer, worker, settings->from, &settings->reading, err));
  PX_TRY(px_scorer_load(scorer, err));
  if (px_worker_leads(worker)) {
    PX_TRY(px_export_tensors_list(exported, &scorer->model.manifest, &scorer->params, worker, err));
    PX_TRY((onnx ? px_write_onnx : px_write_safetensors)(exported, path, err));
    describe(exported, path, &worker->log);
  }
  return px_group_done(px_worker_group(worker), err);
}

px_status px_export(px_worker *worker, px_options *options, px_error *err) {
  px_scorer scorer = {0};
  px_export_tensors exported = {0};
  const px_status status =
      px_worker_finish(worker, export(&scorer, &exported, worker, options->values, err), err);
  px_export_tensors_free(&exported);
  px_scorer_free(&scorer);
  return status;
}
