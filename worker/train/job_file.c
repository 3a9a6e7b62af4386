/* A run may have been copied or moved since it wrote its job file, and earlier releases wrote `out`
 * as it was typed. So that path may now name another run, which must come to no harm. */
#include "worker/train/job_file.h"

#include "worker/checkpoint/directory.h"

#include <libgen.h>
#include <unistd.h>

/* A copy that was made with a wildcard lacks the lock. */
bool px_is_run(const char *folder) {
  if (px_folder_has(folder, PX_RUN_LOCK)) return true;
  px_checkpoint_list checkpoints = {0};
  px_error unlisted;
  const bool has_checkpoints =
      px_checkpoints_list(&checkpoints, folder, &unlisted) == PX_OK && checkpoints.count;
  free(checkpoints.steps);
  return has_checkpoints && px_folder_has(folder, "job.yaml");
}

px_status px_job_file_read(px_options *options, px_error *err) {
  px_settings *settings = options->values;
  const bool out_is_flag = settings->out != NULL;
  PX_TRY(px_options_read_yaml(options, options->operand, err));
  px_path for_folder, for_name;
  PX_TRY(px_path_format(&for_folder, err, "%s", options->operand));
  for_name = for_folder;
  const char *home = dirname(for_folder.text);
  if (out_is_flag || !settings->out || strcmp(basename(for_name.text), "job.yaml") != 0 ||
      !px_is_run(home))
    return PX_OK;
  if (settings->resume || px_same_file(home, settings->out))
    return px_options_keep(options, home, &settings->out, err);
  if (!settings->overwrite || !px_is_run(settings->out)) return PX_OK;
  return PX_FAIL(err, PX_INVALID,
                 "%s lies in one run, and its out names another, %s\n  Name the one to replace "
                 "with --out.",
                 options->operand, settings->out);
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

px_status px_job_file_text(px_options *options, char **text, px_error *err) {
  px_settings *s = options->values;
  PX_TRY(make_absolute(options, s->data.paths, s->data.count, err));
  PX_TRY(make_absolute(options, s->eval.paths, s->eval.count, err));
  PX_TRY(make_absolute(options, &s->init_from, 1, err));
  PX_TRY(make_absolute(options, &s->out, 1, err));
  /* A model that came from a checkpoint keeps the name that it has there. */
  if (px_settings_model(s) == PX_MODEL_ONNX && !s->init_from && access(s->model, F_OK) == 0)
    PX_TRY(make_absolute(options, &s->model, 1, err));
  return px_options_to_yaml(options, text, err);
}
