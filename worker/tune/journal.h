/* RUN/trials.tsv: a line for each trial that has ended. A search that resumes draws the same trials
 * again, and takes their results from here. Only worker 0 touches it. */
#pragma once

#include "worker/tune/trial.h"

/* Start it zeroed. */
typedef struct {
  px_path path;
  uint64_t job; /* a hash of the rows and of the settings that are not searched */
  px_trial *trials;
  size_t count, capacity;
  double elapsed_s; /* of the search, when the last of them ended */
} px_journal;

/* With `resuming`, it reads the trials that `folder` has of the same job. */
PX_MUST_CHECK px_status px_journal_open(px_journal *self, const char *folder, uint64_t job,
                                        bool resuming, px_error *err);

/* Gives a trial its result, if it has been run. */
void px_journal_look_up(const px_journal *self, px_trial *trial);

/* Adds a trial that is done, unless it is there, and replaces the file. */
PX_MUST_CHECK px_status px_journal_add(px_journal *self, const px_trial *trial, double elapsed_s,
                                       px_error *err);
