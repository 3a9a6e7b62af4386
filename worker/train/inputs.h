/* Indexes the training and validation sets, and infers their schema. Both are collectives. */
#pragma once

#include "worker/train/settings.h"

/* Indexes open training data, skips its bad rows, and moves those of --eval-split or --eval-after
 * to `held`. With `infer`, the schema is a draft and is completed from the rows that are left. Of
 * a stream's sample, only the rows of --sample-rows count. */
PX_MUST_CHECK px_status px_inputs_settle(px_worker *worker, const px_settings *settings,
                                         px_dataset *data, px_schema *schema, bool infer,
                                         px_dataset *held, px_error *err);

/* Then warns of what looks wrong with it, and leaves out the negatives of --negative-share. */
PX_MUST_CHECK px_status px_inputs_review(px_worker *worker, const px_settings *settings,
                                         px_dataset *data, const px_schema *schema, px_error *err);

/* Opens --eval, if it was given, and reads the held-out rows, so that a bad one shows before
 * training. With --patience it also takes their fingerprint. */
PX_MUST_CHECK px_status px_inputs_read_eval(px_worker *worker, const px_settings *settings,
                                            const px_dataset *data, const px_schema *schema,
                                            px_dataset *held, uint64_t *fingerprint, px_error *err);
