/* A table's columns: defined by the first training file, and found again in every other. */
#pragma once

#include "worker/data/formats/sniff.h"
#include "worker/data/reader/dataset.h"

/* Reads the file's layout and fills in the schema's columns. */
PX_MUST_CHECK px_status px_columns_define(px_data_file *file, px_sniffer *head,
                                          const px_data_options *options, px_schema *schema,
                                          px_error *err);

/* Whether the training data's separator splits these rows into its columns. */
bool px_columns_fit_training(px_sniffer *head, const px_schema *schema);

/* Reads the file's layout, and matches its columns by name, or by position when either side has no
 * names. Only the label and ignored columns may be absent. */
PX_MUST_CHECK px_status px_columns_match(px_data_file *file, px_sniffer *head,
                                         const px_data_options *options, const px_schema *schema,
                                         px_error *err);
