/* Checks the settings against each other, and turns them into what the engine takes. */
#include "worker/train/settings.h"

#include "actors/base/memory.h"

#include <unistd.h>

static px_status parse_layers(const char *flag, const char *text, px_layer *layers, uint32_t *count,
                              px_error *err) {
  const char *list = text;
  *count = 0;
  for (px_span item; px_list_next(&list, &item);) {
    uint64_t units = 0;
    if (!px_parse_u64(item, &units) || units < 1 || units > PX_MAX_UNITS || *count == PX_MAX_LAYERS)
      return PX_FAIL(err, PX_INVALID,
                     "%s: \"%s\" is not a comma list of up to %d numbers from 1 to %d", flag, text,
                     PX_MAX_LAYERS, PX_MAX_UNITS);
    layers[(*count)++].units = (uint32_t)units;
  }
  return PX_OK;
}

static bool parse_time(const char *text, double *seconds) {
  return px_parse_measure(px_span_of(text), "smh", (const double[]){1, 60, 3600}, seconds);
}

static px_status parse_interval(px_settings *settings, px_error *err) {
  const px_span text = px_span_of(settings->checkpoint_every);
  if (px_parse_u64(text, &settings->checkpoint_steps) ||
      parse_time(text.at, &settings->checkpoint_seconds))
    return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "--checkpoint-every: \"%s\" is neither a number of steps nor a time such as 30s, 10m or 2h",
      text.at);
}

uint32_t px_settings_model(const px_settings *settings) {
  uint32_t kind = 0;
  while (kind < PX_MODEL_ONNX &&
         !px_span_is_caseless(px_span_of(settings->model), px_model_names[kind]))
    kind++;
  return kind;
}

static px_status check_model(const px_options *options, px_error *err) {
  px_settings *s = options->values;
  const bool imported = s->model && px_settings_model(s) == PX_MODEL_ONNX;
  if (imported && !strpbrk(s->model, "./") && access(s->model, F_OK) != 0) {
    px_error_set(err, PX_INVALID, "--model: \"%s\" is not one of", s->model);
    for (uint32_t kind = 0; kind < PX_MODEL_ONNX; kind++)
      px_error_append(err, "%s %s", kind ? "," : "", px_model_names[kind]);
    return px_error_append(err, ", and no ONNX file"), PX_INVALID;
  }
  if (s->model && !imported) s->model = px_model_names[px_settings_model(s)];
  if (s->reading.task == PX_OWN_LOSS && !s->loss && !s->init_from)
    return PX_FAIL(err, PX_INVALID,
                   "--task own needs the model's loss\n  Name that output with --loss.");
  if (s->loss && (s->reading.positive || s->reading.classes ||
                  (s->reading.task_given && s->reading.task != PX_OWN_LOSS)))
    return PX_FAIL(
        err, PX_INVALID,
        "--loss takes the place of --task, --positive and --classes\n  Leave those out.");
  if (!imported && !s->init_from && (s->loss || s->train || s->reading.inputs.count || !s->scale))
    return PX_FAIL(err, PX_INVALID,
                   "--input, --no-scale, --loss and --train are for --model FILE.onnx");
  for (size_t i = 0; i < s->pretrained.count; i++) {
    const char *given = s->pretrained.paths[i];
    const px_assignment parts = px_assignment_of(given);
    if (!parts.name.size || !parts.value || !*parts.value)
      return PX_FAIL(err, PX_INVALID, "--pretrained: \"%.100s\" is not COL=FILE", given);
  }
  if (imported && (s->reading.labels || s->reading.item))
    return PX_FAIL(
        err, PX_INVALID,
        "--labels and --item are for the built-in models\n  Let the model work out its loss from "
        "its inputs, and name that with --loss. predict --output prints any of its outputs.");
  if (imported && (s->reading.vector || s->reading.time))
    return PX_FAIL(err, PX_INVALID, "--vector and --time are for the built-in models");
  if (imported && (s->reading.cross || s->dropout > 0 || s->hidden || s->init_std > 0))
    return PX_FAIL(err, PX_INVALID,
                   "--cross, --hidden and --dropout are for the built-in models, as is --init-std");
  return PX_OK;
}

static px_status check_labels(const px_settings *s, px_error *err) {
  const px_data_options *given = &s->reading;
  const uint32_t task = given->task_given ? given->task : UINT32_MAX;
  const bool two_towers = s->model && px_settings_model(s) == PX_MODEL_TWO_TOWER,
             inherits = s->init_from || s->resume;
  if (given->item && (given->label || given->labels || given->positive || given->classes ||
                      (given->task_given && task != PX_RETRIEVAL)))
    return PX_FAIL(err, PX_INVALID,
                   "--item learns from positive pairs, with no label or task\n  Keep only the "
                   "positive rows, and name the label in --ignore.");
  if (given->item && s->model && !two_towers)
    return PX_FAIL(err, PX_INVALID, "--item is for --model two-tower");
  if (!given->item && (two_towers || task == PX_RETRIEVAL) && !inherits)
    return PX_FAIL(
        err, PX_INVALID,
        "two-tower needs to know which columns are the item's\n  Name them with --item.");
  if (given->labels && (given->label || given->positive || given->classes))
    return PX_FAIL(err, PX_INVALID,
                   "--labels takes the place of --label, --positive and --classes\n  Write each as "
                   "COL[=POSITIVE][:TASK][:WEIGHT].");
  if (given->labels && given->task_given && task > PX_REGRESSION && task != PX_MULTITASK)
    return PX_FAIL(err, PX_INVALID,
                   "each of --labels is binary, multiclass or regression, and not %s",
                   px_task_names[task]);
  if (!given->labels && task == PX_MULTITASK && !inherits)
    return PX_FAIL(err, PX_INVALID,
                   "--task multitask needs its labels\n  Name them with --labels.");
  return PX_OK;
}

static px_status refuse_on_stream(const char *what, const char *why, px_error *err) {
  return PX_FAIL(err, PX_INVALID, "--follow cannot go with %s\n  %s", what, why);
}

px_status px_settings_refuse_towers(px_error *err) {
  return refuse_on_stream("two-tower", "It needs all items and their shares before its first step.",
                          err);
}

px_status px_settings_refuse_lists(px_error *err) {
  return refuse_on_stream("a loss over groups, as of --task rank",
                          "A stream does not tell when a group is whole.", err);
}

static px_status check_stream(const px_options *options, px_error *err) {
  static const char measured[] =
      "Every row of a stream is scored before it is trained on; --eval adds held-out files.";
  px_settings *s = options->values;
  if (!s->follow)
    return px_options_given(options, &s->sample_rows)
               ? PX_FAIL(err, PX_INVALID, "--sample-rows is for --follow")
               : PX_OK;
  const struct {
    bool holds;
    const char *what, *why;
  } conflicts[] = {
      {options->command == PX_TUNE, "tune",
       "Tune on some of the files, and follow with the settings that win."},
      {s->data.count > 1, "several --data", "Name one folder, or - for standard input."},
      {px_options_given(options, &s->epochs), "--epochs", "A stream is read once, until it ends."},
      {s->shuffle && px_options_given(options, &s->shuffle), "--shuffle",
       "A stream is trained on in its own order."},
      {s->decay != PX_DECAY_NONE, "--decay", "A stream has no last step to decay towards."},
      {s->patience > 0, "--patience", "A stream has no best model to go back to."},
      {s->eval_split > 0, "--eval-split", measured},
      {s->reading.eval_after != NULL, "--eval-after", measured},
      {s->negative_share < 1, "--negative-share",
       "Thin the negatives on their way, and give their factor in --weight."}};
  for (size_t i = 0; i < PX_COUNT(conflicts); i++)
    if (conflicts[i].holds) return refuse_on_stream(conflicts[i].what, conflicts[i].why, err);
  if (s->reading.item) return px_settings_refuse_towers(err);
  if (s->reading.task_given && s->reading.task == PX_RANK) return px_settings_refuse_lists(err);
  s->shuffle = false;
  return PX_OK;
}

const char *const px_device_names[] = {"cpu", "cuda", "test", NULL};

px_status px_settings_check(const px_options *options, px_error *err) {
  px_settings *settings = options->values;
  PX_TRY(parse_interval(settings, err));
  settings->reading.format_given = px_options_given(options, &settings->reading.format);
  settings->reading.task_given = px_options_given(options, &settings->reading.task);
  settings->reading.header_given = px_options_given(options, &settings->reading.header);
  settings->reading.decimal_given = px_options_given(options, &settings->reading.decimal);
  settings->reading.quote_given = px_options_given(options, &settings->reading.quote);
  settings->reading.escape_given = px_options_given(options, &settings->reading.escape);
  settings->reading.fits_buckets = !px_options_given(options, &settings->reading.buckets);
  settings->process.encrypt_given = px_options_given(options, &settings->process.encrypt);
  settings->reading.follows = settings->follow;
  if (settings->slice) settings->reading.carry = settings->slice;
  if (settings->budget &&
      !(parse_time(settings->budget, &settings->budget_seconds) && settings->budget_seconds > 0))
    return PX_FAIL(err, PX_INVALID, "--budget: \"%s\" is not a time such as 30s, 10m or 2h",
                   settings->budget);
  PX_TRY(check_model(options, err));
  PX_TRY(check_labels(settings, err));
  PX_TRY(check_stream(options, err));
  if (px_passes_parse(settings->skip_passes, &settings->skipped_passes, err) != PX_OK)
    return px_error_prefix(err, "--skip-passes: "), PX_INVALID;
  px_model_config unused;
  PX_TRY(parse_layers("--bottom", settings->bottom, unused.bottom, &unused.n_bottom, err));
  return parse_layers("--hidden", settings->hidden, unused.hidden, &unused.n_hidden, err);
}

px_status px_settings_model_config(const px_settings *s, const px_schema *schema,
                                   px_model_config *model, px_error *err) {
  const uint32_t kind = px_settings_model(s);
  if (s->embedding_l2 > 0 && s->sparse_optimizer != PX_ADAGRAD)
    return PX_FAIL(
        err, PX_INVALID,
        "--embedding-l2 is for --sparse-optimizer adagrad\n  Give that, or --embedding-l2 0.");
  model->kind = kind;
  model->init_std = (float)s->init_std;
  model->dim = kind == PX_MODEL_ONNX ? 0 : (uint32_t)s->dim;
  if (s->dropout > 0 && !px_model_is_deep(kind))
    return PX_FAIL(err, PX_INVALID, "--dropout: %s has no hidden layers", px_model_names[kind]);
  const uint32_t task = schema->signature.head.task;
  if (s->reading.group && task != PX_BINARY && task != PX_MULTITASK && !*schema->group)
    return PX_FAIL(err, PX_INVALID,
                   "--group is for binary tasks and for --task rank, but the task is %s",
                   px_task_names[task]);
  model->n_experts = kind == PX_MODEL_MMOE ? (uint32_t)s->experts : 0;
  model->temperature = kind == PX_MODEL_TWO_TOWER ? (float)s->temperature : 0;
  model->cross_layers = kind == PX_MODEL_DCN ? (uint32_t)s->cross_layers : 0;
  model->cross_rank = kind == PX_MODEL_DCN ? (uint32_t)s->cross_rank : 0;
  PX_TRY(parse_layers("--bottom", kind == PX_MODEL_DLRM ? s->bottom : NULL, model->bottom,
                      &model->n_bottom, err));
  return parse_layers("--hidden", px_model_is_deep(kind) ? s->hidden : NULL, model->hidden,
                      &model->n_hidden, err);
}

px_training_spec px_settings_training(const px_settings *s, uint64_t n_rows, uint64_t n_steps) {
  const px_table_spec dense = {.seed = s->seed,
                               .optimizer = s->optimizer,
                               .l1 = (float)s->l1,
                               .l2 = (float)s->l2,
                               .beta1 = (float)s->momentum,
                               .beta2 = 0.999F,
                               .epsilon = 1e-8F,
                               .initial_accumulator = (float)s->initial_accumulator};
  px_table_spec sparse = dense;
  sparse.optimizer = s->sparse_optimizer;
  sparse.lazy_l2 = (float)(s->embedding_l2 / (double)n_rows);
  if (sparse.lazy_l2 > 0)
    sparse.lazy_steps = (uint32_t)PX_MIN(PX_CEIL_DIV(n_rows, s->batch_size), UINT32_MAX);
  sparse.row_type = s->row_type;
  sparse.max_rows = s->max_rows;
  sparse.ttl = s->ttl;
  sparse.min_count = s->min_count > 1 ? (uint32_t)s->min_count : 0;
  const px_optimizer_spec optimizer = {dense,
                                       sparse,
                                       (float)s->lr,
                                       (float)s->sparse_lr,
                                       .schedule = {s->warmup, n_steps, .decay = s->decay},
                                       px_settings_model(s) != PX_MODEL_ONNX,
                                       s->wire == PX_PRECISION_BF16};
  return (px_training_spec){optimizer,    (float)s->dropout, (float)s->clip, (uint32_t)s->staleness,
                            s->precision, s->follow};
}
