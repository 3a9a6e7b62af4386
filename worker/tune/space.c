/* Rates and penalties are multiplied by a random factor. Sizes move along a ladder. */
#include "worker/tune/space.h"

#include "actors/base/hash.h"
#include "actors/base/memory.h"
#include "worker/train/defaults.h"

#include <inttypes.h>
#include <math.h>

enum {
  MODEL,
  DIM,
  HIDDEN,
  DROPOUT,
  LR,
  SPARSE_LR,
  EMBEDDING_L2,
  BATCH_SIZE,
  TEMPERATURE,
  EPOCHS,
  DECAY
};

const char *const px_searched_names[] = {"model",       "dim",       "hidden",       "dropout",
                                         "lr",          "sparse-lr", "embedding-l2", "batch-size",
                                         "temperature", "epochs",    "decay"};

px_status px_space_open(px_space *space, const px_options *options, px_error *err) {
  for (size_t i = 0; i < PX_SEARCHED; i++) {
    const px_option *option = NULL;
    PX_TRY(px_options_find(options, px_searched_names[i], "--", &option, err));
    space->is_open[i] = !options->given[option - options->table];
  }
  return PX_OK;
}

px_status px_space_settle(px_space *space, const px_training_job *job, px_candidate *defaults,
                          px_error *err) {
  const px_options *options = job->options;
  const px_signature *signature = &job->schema.signature;
  const px_settings *settings = options->values;
  const uint32_t kind = px_settings_model(settings);
  const bool has_ids = signature->n_fields > 0, is_built_in = kind != PX_MODEL_ONNX;
  bool *open = space->is_open;
  space->n_rows = job->data.n_rows;
  space->is_retrieval = kind == PX_MODEL_TWO_TOWER;
  space->has_pairs = signature->n_fields > 1;
  open[MODEL] &= has_ids && kind != PX_MODEL_TWO_TOWER;
  open[TEMPERATURE] &= kind == PX_MODEL_TWO_TOWER;
  space->own_model = kind == PX_MODEL_DIN          ? kind
                     : signature->head.n_heads > 1 ? PX_MODEL_MMOE
                                                   : PX_MODEL_ONNX;
  open[DIM] &= has_ids && is_built_in && kind != PX_MODEL_LR;
  open[HIDDEN] &= px_model_is_deep(kind);
  open[DROPOUT] &= px_model_is_deep(kind);
  open[SPARSE_LR] &= has_ids;
  open[EMBEDDING_L2] &= has_ids && settings->sparse_optimizer == PX_ADAGRAD &&
                        px_worker_servers_speak(job->worker, PX_LAZY_L2_WIRE_VERSION);
  *defaults = (px_candidate){0};
  for (size_t i = 0; i < EPOCHS; i++) {
    const px_option *option = NULL;
    char number[PX_NUMBER_TEXT_BYTES];
    PX_TRY(px_options_find(options, px_searched_names[i], "--", &option, err));
    const char *text = px_options_text(options, option, number);
    if (open[i])
      px_text_copy(defaults->values[i], PX_NUMBER_TEXT_BYTES, px_span_of(text ? text : "0"));
    space->has_choices |= open[i];
  }
  return PX_OK;
}

/* One or two rungs up or down. */
static void climb(char *value, const char *const *ladder, int n_rungs, uint64_t random) {
  int rung = 0;
  while (rung < n_rungs - 1 && strcmp(ladder[rung], value) != 0) rung++;
  rung += (const int[]){-1, 1, 1, 2}[random % 4];
  px_text_copy(value, PX_NUMBER_TEXT_BYTES,
               px_span_of(ladder[PX_MIN(PX_MAX(rung, 0), n_rungs - 1)]));
}

static void scale(char *value, double most, uint64_t random) {
  const double before = strtod(value, NULL);
  snprintf(value, PX_NUMBER_TEXT_BYTES, "%g",
           px_two_digits((before > 0 ? before : 10) * pow(most, px_random_signed(random))));
}

static void change(const px_space *space, size_t setting, char *value, uint64_t random) {
  static const char *const models[] = {"deepfm", "deepfm", "wide-deep", "dcn", "dcn",
                                       "mlp",    "fm",     "lr",        "dlrm"},
                           *const dims[] = {"4", "8", "16", "32", "64", "128"},
                           *const dropouts[] = {"0", "0.1", "0.2", "0.3", "0.5"},
                           *const layers[] = {"32",      "64,32",       "128,64",
                                              "256,128", "256,256,128", "400,400,400"};
  if (setting == MODEL && space->own_model != PX_MODEL_ONNX && px_mix(random + 1) % 3 == 0)
    px_text_copy(value, PX_NUMBER_TEXT_BYTES, px_span_of(px_model_names[space->own_model]));
  else if (setting == MODEL)
    px_text_copy(value, PX_NUMBER_TEXT_BYTES,
                 px_span_of(models[random % (PX_COUNT(models) - !space->has_pairs)]));
  else if (setting == DIM)
    climb(value, dims, (int)PX_COUNT(dims) - !space->is_retrieval, random);
  else if (setting == HIDDEN)
    climb(value, layers, PX_COUNT(layers), random);
  else if (setting == DROPOUT)
    climb(value, dropouts, PX_COUNT(dropouts), random);
  else if (setting != BATCH_SIZE)
    scale(value, setting == EMBEDDING_L2 ? 8 : setting == TEMPERATURE ? 2 : 4, random);
  else {
    const uint64_t size = strtoull(value, NULL, 10),
                   larger = size * 32 <= space->n_rows ? 2 * size : size;
    snprintf(value, PX_NUMBER_TEXT_BYTES, "%" PRIu64, random % 3 ? larger : PX_MAX(size / 2, 16));
  }
}

bool px_candidates_match(const px_candidate *a, const px_candidate *b) {
  for (size_t i = 0; i < PX_SEARCHED; i++)
    if (strcmp(a->values[i], b->values[i]) != 0) return false;
  return true;
}

px_candidate px_space_draw(const px_space *space, const px_candidate *near,
                           const px_settings *settings, uint64_t seed) {
  px_candidate it = *near;
  it.values[EPOCHS][0] = it.values[DECAY][0] = '\0';
  const px_candidate start = it;
  for (uint64_t n = 0; px_candidates_match(&it, &start) && n < 100; n++) {
    for (size_t i = 0; i < EPOCHS; i++) {
      const uint64_t random = px_random(px_random(seed, n), i);
      if (space->is_open[i] && px_mix(random) % 5 < 2) change(space, i, it.values[i], random);
    }
    const uint32_t kind = px_settings_model(&(px_settings){.model = it.values[MODEL]});
    if (!it.values[MODEL][0] || px_model_is_deep(kind)) continue;
    if (settings->dropout > 0 || !space->is_open[HIDDEN] ||
        (kind == PX_MODEL_LR && settings->pretrained.count))
      px_text_copy(it.values[MODEL], PX_NUMBER_TEXT_BYTES, px_span_of(start.values[MODEL]));
    else if (space->is_open[DROPOUT])
      px_text_copy(it.values[DROPOUT], PX_NUMBER_TEXT_BYTES, px_span_of("0"));
  }
  return it;
}

bool px_space_fix_length(const px_space *space, px_candidate *candidate, uint64_t n_epochs) {
  if (!space->is_open[EPOCHS] || !space->is_open[DECAY]) return false;
  snprintf(candidate->values[EPOCHS], PX_NUMBER_TEXT_BYTES, "%" PRIu64, n_epochs);
  px_text_copy(candidate->values[DECAY], PX_NUMBER_TEXT_BYTES, px_span_of("linear"));
  return true;
}

px_status px_candidate_apply(const px_candidate *candidate, px_options *options, px_error *err) {
  for (size_t i = 0; i < PX_SEARCHED; i++) {
    const px_option *option = NULL;
    if (!candidate->values[i][0]) continue;
    PX_TRY(px_options_find(options, px_searched_names[i], "--", &option, err));
    PX_TRY(px_options_store(options, option, candidate->values[i], err));
    options->given[option - options->table] = true;
  }
  return PX_OK;
}

void px_candidate_describe(const px_candidate *candidate, px_error *text) {
  px_error_set(text, PX_OK, "%s", "");
  for (size_t i = 0; i < PX_SEARCHED; i++)
    if (candidate->values[i][0])
      px_error_append(text, "%s--%s %s", text->text[0] ? " " : "", px_searched_names[i],
                      candidate->values[i]);
}
