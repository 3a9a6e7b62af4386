/* Completes a draft schema from a sample of rows. The sample is chosen by row number, so every
 * worker reaches the same schema on its own. It also settles the style of each file's numbers. */
#pragma once

#include "worker/data/columns/options.h"
#include "worker/data/reader/dataset.h"

PX_MUST_CHECK px_status px_schema_infer(px_schema *schema, px_dataset *data,
                                        const px_data_options *options, px_error *err);
