/* Settings are compared as text, by their flags' names. */
#include "worker/train/saved_settings.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/data/reader/cell_text.h"

#include <inttypes.h>

#define INIT_FROM "init-from"

/* The model and the meaning of the columns, which --init-from takes over. */
static const char *const fixed[] = {
    "model",    "task",       "dim",    "hidden",      "buckets",      "label",          "positive",
    "classes",  "numeric",    "ignore", "categorical", "list",         "list-separator", "pooling",
    "share",    "cross",      "weight", "fields",      "cross-layers", "bottom",         "input",
    "scale",    "loss",       "train",  "vector",      "time",         "cross-rank",     "labels",
    "sequence", "max-length", "item",   "experts",     "temperature"};

/* Only in an imported model does --freeze decide which weights there are. */
static bool is_fixed(const px_option *option, const px_manifest *saved) {
  if (option->offset == offsetof(px_settings, freeze)) return saved->model.kind == PX_MODEL_ONNX;
  for (size_t i = 0; i < PX_COUNT(fixed); i++)
    if (strcmp(fixed[i], option->name) == 0) return true;
  return false;
}

/* These may name new columns, or a stream's new labels, so a warm start checks what they mean and
 * not how they are written. */
static bool names_columns(const px_options *options, const px_option *option,
                          const px_manifest *saved) {
  if (option->offset == offsetof(px_settings, reading.positive))
    return ((const px_settings *)options->values)->follow &&
           saved->schema.signature.head.task == PX_BINARY;
  const char *flags = saved->model.kind == PX_MODEL_ONNX
                          ? "weight"
                          : "weight,numeric,ignore,categorical,list,vector,time";
  return px_field_is_among(px_span_of(option->name), flags);
}

/* A long value is cut, and its hash stands for the rest. */
static px_saved_setting make_setting(const char *name, const char *text) {
  enum { SHOWN_BYTES = 200 };
  px_saved_setting setting = {"", ""};
  px_text_copy(setting.name, sizeof setting.name, px_span_of(name));
  if (text && !px_text_copy(setting.value, sizeof setting.value, px_span_of(text)))
    snprintf(setting.value, sizeof setting.value, "%.*s... (%016" PRIx64 ")", SHOWN_BYTES, text,
             px_hash_bytes(text, strlen(text), 0));
  return setting;
}

static px_saved_setting setting_of(const px_options *options, const px_option *option) {
  char number[PX_NUMBER_TEXT_BYTES];
  const char *text = px_options_text(options, option, number);
  const px_files *inputs = &((const px_settings *)options->values)->reading.inputs;
  px_error joined = {PX_OK, ""};
  for (size_t i = 0; option->offset == offsetof(px_settings, reading.inputs) && i < inputs->count;
       i++, text = joined.text)
    px_error_append(&joined, "%s%s", i ? " " : "", inputs->paths[i]);
  return make_setting(option->name, text);
}

static px_status init_from_of(const px_settings *settings, px_saved_setting *setting,
                              px_error *err) {
  px_path path = {""};
  if (settings->init_from) PX_TRY(px_path_absolute(&path, settings->init_from, err));
  *setting = make_setting(INIT_FROM, path.text);
  return PX_OK;
}

/* A model's file may move. Its contents are compared where it is read. */
static bool is_imported_model(const px_options *options, const px_option *option,
                              const px_manifest *saved) {
  const px_settings *settings = options->values;
  return option->offset == offsetof(px_settings, model) && saved->model.kind == PX_MODEL_ONNX &&
         settings->model && px_settings_model(settings) == PX_MODEL_ONNX;
}

static bool decides_model(const px_options *options, const px_option *option) {
  const px_settings *settings = options->values;
  if (option->offset == offsetof(px_settings, loop_steps))
    return settings->staleness || (settings->patience && settings->eval_every);
  if (option->offset == offsetof(px_settings, eval_every)) return settings->patience;
  if (option->offset == offsetof(px_settings, epochs)) return settings->decay;
  return (option->commands & options->command) && !option->per_process && !option->may_change;
}

px_status px_settings_record(const px_options *options, const px_restore *from, bool resumed,
                             px_saved_setting list[PX_MAX_OPTIONS], uint32_t *count,
                             px_error *err) {
  for (const px_option *option = options->table;
       option < PX_END(options->table, options->n_options); option++) {
    px_saved_setting setting = setting_of(options, option);
    if (from->found && from->manifest.version > 1 && is_fixed(option, &from->manifest) &&
        (resumed || !setting.value[0] || !names_columns(options, option, &from->manifest)))
      setting = make_setting(option->name, px_manifest_setting(&from->manifest, option->name));
    if (decides_model(options, option) && setting.value[0]) list[(*count)++] = setting;
  }
  PX_TRY(init_from_of(options->values, &list[*count], err));
  *count += list[*count].value[0] != '\0';
  return PX_OK;
}

/* An option that is newer than the checkpoint had its default there. */
static const char *saved_value(const px_manifest *manifest, const px_option *option) {
  const char *value = px_manifest_setting(manifest, option->name);
  return value ? value : option->fallback ? option->fallback : "";
}

static void describe_change(const px_saved_setting *now, const char *before, px_error *err) {
  px_error_append(err, "\n  --%s was %.80s, and is now %.80s", now->name,
                  *before ? before : "not given", now->value[0] ? now->value : "not given");
}

px_status px_settings_check_resume(const px_options *options, uint64_t n_rows,
                                   const px_restore *from, px_error *err) {
  const px_manifest *saved = &from->manifest;
  px_error_set(err, PX_INVALID, "cannot resume from %s: the job has changed", from->folder.text);
  const size_t unchanged = strlen(err->text);
  const bool inherits = ((const px_settings *)options->values)->init_from != NULL;
  if (n_rows != saved->data.n_rows)
    px_error_append(err, "\n  the training data had %" PRIu64 " rows, and now has %" PRIu64,
                    saved->data.n_rows, n_rows);
  const size_t with_rows = strlen(err->text);
  for (const px_option *option = options->table;
       option < PX_END(options->table, options->n_options); option++) {
    const px_saved_setting setting = setting_of(options, option);
    if (is_imported_model(options, option, saved) || (inherits && is_fixed(option, saved)))
      continue;
    if (decides_model(options, option) && strcmp(setting.value, saved_value(saved, option)) != 0)
      describe_change(&setting, saved_value(saved, option), err);
  }
  if (strlen(err->text) == unchanged) return PX_OK;
  if (n_rows < saved->data.n_rows && strlen(err->text) == with_rows)
    px_error_append(err,
                    "\n  A bad row must keep its line: fix it there, or give --skip-bad-rows.");
  px_error_append(err, "\n  Undo that, or start a new run with --init-from.");
  return PX_INVALID;
}

static px_status check_unchanged(const px_options *options, const px_restore *from,
                                 const px_option *option, px_log *log, px_error *err) {
  const px_saved_setting now = setting_of(options, option);
  const px_manifest *saved = &from->manifest;
  if (!options->given[option - options->table] || is_imported_model(options, option, saved) ||
      strcmp(now.value, saved_value(saved, option)) == 0)
    return PX_OK;
  if (!saved->settings_complete && !px_manifest_setting(saved, option->name)) {
    px_log_warn(log,
                "%s has no record of --%s, which is ignored; the columns keep the meaning "
                "that they have there",
                from->folder.text, option->name);
    return PX_OK;
  }
  px_error_set(err, PX_INVALID, "the model and the columns of %s cannot change", from->folder.text);
  describe_change(&now, saved_value(&from->manifest, option), err);
  px_error_append(err, "\n  Leave it out.");
  return PX_INVALID;
}

px_status px_settings_adopt(px_options *options, const px_manifest *saved, const char *name,
                            px_error *err) {
  const px_option *option = NULL;
  PX_TRY(px_options_find(options, name, "--", &option, err));
  const char *value = px_manifest_setting(saved, name);
  if (!value || !px_options_settle(options, (char *)options->values + option->offset)) return PX_OK;
  return px_options_store(options, option, value, err);
}

/* A rate suits only the optimizer that it was chosen for. A job that names one of its own leaves
 * fitted defaults (defaults.c) behind, as a new job does; they come with an --embedding-l2. */
static px_status inherit_optimizers(px_options *options, const px_manifest *saved, px_error *err) {
  const px_settings *s = options->values;
  const bool rate_given = px_options_given(options, &s->lr);
  if (px_manifest_setting(saved, "embedding-l2") &&
      rate_given != px_options_given(options, &s->optimizer))
    return PX_OK;
  PX_TRY(px_settings_adopt(options, saved, "initial-accumulator", err));
  PX_TRY(px_settings_adopt(options, saved, "init-std", err));
  if (!px_options_given(options, &s->optimizer))
    PX_TRY(px_settings_adopt(options, saved, "sparse-optimizer", err));
  PX_TRY(px_settings_adopt(options, saved, "optimizer", err));
  const uint32_t sparse =
      px_options_given(options, &s->sparse_optimizer) ? s->sparse_optimizer : s->optimizer;
  if (s->optimizer == px_manifest_optimizer(saved, false))
    PX_TRY(px_settings_adopt(options, saved, "lr", err));
  if (sparse == px_manifest_optimizer(saved, true) && (!rate_given || sparse != s->optimizer))
    PX_TRY(px_settings_adopt(options, saved, "sparse-lr", err));
  return sparse == PX_ADAGRAD ? px_settings_adopt(options, saved, "embedding-l2", err) : PX_OK;
}

px_status px_settings_adopt_chosen(px_options *options, const px_manifest *saved, bool searched,
                                   px_error *err) {
  static const char *const names[] = {"dropout",
                                      "temperature",
                                      "model",
                                      "dim",
                                      "hidden",
                                      "cross-rank",
                                      "buckets",
                                      "batch-size",
                                      "optimizer",
                                      "lr",
                                      "sparse-optimizer",
                                      "sparse-lr",
                                      "embedding-l2",
                                      "initial-accumulator",
                                      "init-std",
                                      "precision",
                                      "wire"};
  enum { ONLY_SEARCHED = 3 };
  for (size_t i = searched && saved->model.kind != PX_MODEL_ONNX ? 0 : ONLY_SEARCHED;
       i < PX_COUNT(names); i++)
    PX_TRY(px_settings_adopt(options, saved, names[i], err));
  return searched ? px_settings_adopt(options, saved, "decay", err) : PX_OK;
}

px_status px_settings_inherit(px_options *options, const px_restore *from, bool resumed,
                              px_log *log, px_error *err) {
  static const char *const adopted[] = {
      "model",      "dim",          "hidden",      "buckets",   "l1",        "l2",
      "momentum",   "cross-layers", "bottom",      "pooling",   "min-count", "max-rows",
      "ttl",        "row-type",     "loss",        "train",     "scale",     "missing",
      "cross-rank", "experts",      "temperature", "max-length"};
  for (size_t i = 0; i < options->n_options; i++)
    if (is_fixed(&options->table[i], &from->manifest) &&
        (resumed || !from->manifest.schema.n_columns ||
         !names_columns(options, &options->table[i], &from->manifest)))
      PX_TRY(check_unchanged(options, from, &options->table[i], log, err));
  for (size_t i = 0; i < PX_COUNT(adopted); i++)
    PX_TRY(px_settings_adopt(options, &from->manifest, adopted[i], err));
  if (from->manifest.model.kind == PX_MODEL_ONNX)
    PX_TRY(px_settings_adopt(options, &from->manifest, "freeze", err));
  return inherit_optimizers(options, &from->manifest, err);
}

/* Before format 4, only the run's job file says where it began. Returns false if it cannot. */
static bool read_init_from(const px_options *like, const char *run, px_saved_setting *setting) {
  px_settings settings = {0};
  px_options options = {like->table, like->n_options, like->command, .values = &settings};
  px_path path;
  px_error unknown;
  const bool known = px_path_format(&path, &unknown, "%s/job.yaml", run) == PX_OK &&
                     px_options_read_yaml(&options, path.text, &unknown) == PX_OK &&
                     init_from_of(&settings, setting, &unknown) == PX_OK;
  px_options_free(&options);
  return known;
}

/* Of the manifest that --init-from would open now; 0 if there is none. */
static uint64_t checksum_at(const char *from) {
  px_path folder;
  px_manifest manifest = {0};
  px_error absent;
  const bool readable = px_checkpoints_find(from, &folder, &absent) == PX_OK &&
                        px_manifest_read(&manifest, folder.text, &absent) == PX_OK;
  const uint64_t checksum = readable ? manifest.checksum : 0;
  px_manifest_free(&manifest);
  return checksum;
}

px_status px_settings_check_init_from(const px_options *options, const px_restore *from,
                                      px_log *log, px_error *err) {
  const px_settings *settings = options->values;
  const px_manifest *saved = &from->manifest;
  px_saved_setting now, before = make_setting(INIT_FROM, px_manifest_setting(saved, INIT_FROM));
  PX_TRY(init_from_of(settings, &now, err));
  if (!settings->init_from ||
      (saved->version < 4 && !read_init_from(options, settings->out, &before)))
    return PX_OK;
  const uint64_t checksum = checksum_at(settings->init_from);
  if (checksum && checksum == saved->init_checksum) return PX_OK;
  if (strcmp(now.value, before.value) == 0 || px_same_file(settings->init_from, before.value)) {
    /* That run may have trained on, which must not keep this one from being restarted. */
    if (checksum && saved->init_checksum)
      px_log_warn(log, "%s now holds another model than this run began with; it is not read",
                  settings->init_from);
    return PX_OK;
  }
  return PX_FAIL(err, PX_INVALID,
                 "cannot resume from %s: the job has changed\n  --init-from was %s, and is now %s\n"
                 "  Leave it out to resume this run, or choose another --out.",
                 from->folder.text, before.value[0] ? before.value : "not given", now.value);
}
