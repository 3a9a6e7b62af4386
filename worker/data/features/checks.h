/* Warnings about data that can be trained on, but gives a worse model or a better score than the
 * user expects. A clean file draws none. */
#pragma once

#include "worker/data/reader/dataset.h"

/* From a sample of training data: a class that is alone or very rare, and a column that is nearly
 * unique, constant, or a copy of the label. */
PX_MUST_CHECK px_status px_check_sample(const px_dataset *data, const px_schema *schema,
                                        px_log *log, px_error *err);

/* A held-out file that is also trained on, or is a copy of one that is. */
void px_check_held_out(const px_dataset *training, const px_dataset *held, px_log *log);
