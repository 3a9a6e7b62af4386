/* Settings are compared as text, by their flags' names. */
#include "worker/train/lineage.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"

#include <inttypes.h>

/* A long value is cut, and its hash stands for the rest. */
static px_saved_setting setting_of(const px_options *options, const px_option *option) {
  enum { SHOWN_BYTES = 200 };
  char number[PX_NUMBER_TEXT_BYTES];
  const char *text = px_options_text(options, option, number);
  px_saved_setting setting = {"", ""};
  const px_files *inputs = &((const px_settings *)options->values)->reading.inputs;
  px_error joined = {PX_OK, ""};
  for (size_t i = 0; option->offset == offsetof(px_settings, reading.inputs) && i < inputs->count;
       i++, text = joined.text)
    px_error_append(&joined, "%s%s", i ? " " : "", inputs->paths[i]);
  px_text_copy(setting.name, sizeof setting.name, px_span_of(option->name));
  if (text && !px_text_copy(setting.value, sizeof setting.value, px_span_of(text)))
    snprintf(setting.value, sizeof setting.value, "%.*s... (%016" PRIx64 ")", SHOWN_BYTES, text,
             px_hash_bytes(text, strlen(text), 0));
  return setting;
}

static bool decides_model(const px_options *options, const px_option *option) {
  const px_settings *settings = options->values;
  if (option->offset == offsetof(px_settings, loop_steps))
    return settings->staleness || (settings->patience && settings->eval_every);
  if (option->offset == offsetof(px_settings, eval_every)) return settings->patience;
  if (option->offset == offsetof(px_settings, epochs)) return settings->decay;
  return (option->commands & PX_TRAIN) && !option->per_process && !option->may_change;
}

px_status px_lineage_record(const px_options *options, px_manifest *manifest, px_error *err) {
  PX_ALLOC(manifest->settings, options->n_options, err);
  for (const px_option *option = options->table;
       option < PX_END(options->table, options->n_options); option++) {
    const px_saved_setting setting = setting_of(options, option);
    if (decides_model(options, option) && setting.value[0])
      manifest->settings[manifest->n_settings++] = setting;
  }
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

px_status px_lineage_check(const px_options *options, const px_manifest *now,
                           const px_restore *from, px_error *err) {
  const px_manifest *saved = &from->manifest;
  px_error_set(err, PX_INVALID, "cannot resume from %s: the job has changed", from->folder.text);
  const size_t unchanged = strlen(err->text);
  if (now->data_rows != saved->data_rows)
    px_error_append(err, "\n  the training data had %" PRIu64 " rows, and now has %" PRIu64,
                    saved->data_rows, now->data_rows);
  else if (now->data_fingerprint != saved->data_fingerprint)
    px_error_append(err, "\n  the training data has as many rows, but their text or order differs");
  else if (now->eval_fingerprint != saved->eval_fingerprint)
    px_error_append(err, "\n  the held-out rows, by which --patience judges, differ");
  for (const px_option *option = options->table;
       option < PX_END(options->table, options->n_options); option++) {
    const px_saved_setting setting = setting_of(options, option);
    if (decides_model(options, option) && strcmp(setting.value, saved_value(saved, option)) != 0)
      describe_change(&setting, saved_value(saved, option), err);
  }
  if (strlen(err->text) == unchanged) return PX_OK;
  px_error_append(err, "\n  Undo that, or go on in a new run with --init-from.");
  return PX_INVALID;
}

static px_status check_unopposed(const px_options *options, const px_restore *from,
                                 const char *name, px_error *err) {
  const px_option *option = NULL;
  PX_TRY(px_options_find(options, name, "--", &option, err));
  const px_saved_setting now = setting_of(options, option);
  /* Format 1 kept only the model's settings. */
  const bool known = from->manifest.version > 1 || px_manifest_setting(&from->manifest, name);
  if (!options->given[option - options->table] || !known ||
      strcmp(now.value, saved_value(&from->manifest, option)) == 0)
    return PX_OK;
  px_error_set(err, PX_INVALID, "the model and the columns of %s cannot change", from->folder.text);
  describe_change(&now, saved_value(&from->manifest, option), err);
  px_error_append(err, "\n  Leave it out.");
  return PX_INVALID;
}

static px_status adopt(px_options *options, const px_manifest *saved, const char *name,
                       px_error *err) {
  const px_option *option = NULL;
  PX_TRY(px_options_find(options, name, "--", &option, err));
  const char *value = px_manifest_setting(saved, name);
  if (!value || !px_options_settle(options, (char *)options->values + option->offset)) return PX_OK;
  return px_options_store(options, option, value, err);
}

/* A rate suits only the optimizer that it was chosen for. */
static px_status inherit_optimizers(px_options *options, const px_manifest *saved, px_error *err) {
  const px_settings *s = options->values;
  const bool rate_given = px_options_given(options, &s->lr);
  if (!px_options_given(options, &s->optimizer))
    PX_TRY(adopt(options, saved, "sparse-optimizer", err));
  PX_TRY(adopt(options, saved, "optimizer", err));
  const uint32_t sparse =
      px_options_given(options, &s->sparse_optimizer) ? s->sparse_optimizer : s->optimizer;
  if (s->optimizer == saved->tables->spec.optimizer) PX_TRY(adopt(options, saved, "lr", err));
  if (sparse == saved->tables[px_manifest_model_tables(saved) - 1].spec.optimizer &&
      (!rate_given || sparse != s->optimizer))
    PX_TRY(adopt(options, saved, "sparse-lr", err));
  return PX_OK;
}

px_status px_lineage_inherit(px_options *options, const px_restore *from, px_error *err) {
  static const char *const fixed[] = {
      "model",   "task",    "dim",    "hidden",      "buckets",      "label",          "positive",
      "classes", "numeric", "ignore", "categorical", "list",         "list-separator", "pooling",
      "share",   "cross",   "weight", "fields",      "cross-layers", "bottom",         "input",
      "scale",   "loss",    "freeze", "train"};
  static const char *const adopted[] = {"model",        "dim",    "hidden",   "buckets",
                                        "l1",           "l2",     "momentum", "initial-accumulator",
                                        "cross-layers", "bottom", "pooling",  "min-count",
                                        "max-rows",     "ttl",    "row-type", "loss",
                                        "freeze",       "train",  "scale"};
  for (size_t i = 0; i < PX_COUNT(fixed); i++)
    PX_TRY(check_unopposed(options, from, fixed[i], err));
  for (size_t i = 0; i < PX_COUNT(adopted); i++)
    PX_TRY(adopt(options, &from->manifest, adopted[i], err));
  return inherit_optimizers(options, &from->manifest, err);
}
