/* The settings that tune may choose, and how it draws new values for them. */
#pragma once

#include "worker/train/job.h"

enum { PX_SEARCHED = 11 };

/* A value for each searched option, as a user would type it. An empty one is not set. */
typedef struct {
  char values[PX_SEARCHED][PX_NUMBER_TEXT_BYTES];
} px_candidate;

extern const char *const px_searched_names[PX_SEARCHED];

typedef struct {
  bool is_open[PX_SEARCHED]; /* the user has not given it, and it applies to the job */
  bool has_choices;
  bool has_pairs; /* of ids, for the models that need them */
  bool is_retrieval;
  uint32_t own_model; /* one that only this kind of data suits; else PX_MODEL_ONNX */
  uint64_t n_rows;
} px_space;

/* Notes what was given, before the defaults are settled. */
PX_MUST_CHECK px_status px_space_open(px_space *space, const px_options *options, px_error *err);

/* Once they are: closes what does not apply, and gives the defaults as a candidate. */
PX_MUST_CHECK px_status px_space_settle(px_space *space, const px_training_job *job,
                                        px_candidate *defaults, px_error *err);

/* A candidate near another, as a function of the seed. It finds its own length if the job does. */
px_candidate px_space_draw(const px_space *space, const px_candidate *near,
                           const px_settings *settings, uint64_t seed);

/* Makes a candidate train for this many epochs, with rates that fall to 0. Returns false if the
 * user has settled either. */
bool px_space_fix_length(const px_space *space, px_candidate *candidate, uint64_t n_epochs);

/* Stores a candidate's values as if they had been given. */
PX_MUST_CHECK px_status px_candidate_apply(const px_candidate *candidate, px_options *options,
                                           px_error *err);

bool px_candidates_match(const px_candidate *a, const px_candidate *b);

/* As flags. */
void px_candidate_describe(const px_candidate *candidate, px_error *text);
