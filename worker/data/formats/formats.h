/* Opens data in any format: finds out which it is, and gives it that format's reader. */
#pragma once

#include "worker/data/columns/options.h"
#include "worker/data/reader/dataset.h"

const px_reader *px_reader_of(uint32_t format);

/* Fails unless a file's reader is that of the files before it. */
PX_MUST_CHECK px_status px_reader_check_same(const px_reader *before, const px_reader *reader,
                                             const px_data_file *file, px_error *err);

/* Opens the files that a model is trained on. The first one's columns go into `schema`, with the
 * roles that the options or the format fix. */
PX_MUST_CHECK px_status px_dataset_open_first(px_dataset *data, const px_files *paths,
                                              const px_data_options *options, px_schema *schema,
                                              px_error *err);

/* Opens files that must fit a known schema. */
PX_MUST_CHECK px_status px_dataset_open(px_dataset *data, const px_files *paths,
                                        const px_data_options *options, const px_schema *schema,
                                        px_error *err);

typedef enum {
  PX_SCHEMA_DEFINE, /* as px_dataset_open_first */
  PX_SCHEMA_MATCH,  /* as px_dataset_open */
  PX_SCHEMA_GROW    /* for --init-from: the first file may add columns to it, and lack some */
} px_schema_use;

/* With NULL for `paths`, it opens the source that the data set has taken. */
PX_MUST_CHECK px_status px_dataset_open_as(px_dataset *data, const px_files *paths,
                                           const px_data_options *options, px_schema *schema,
                                           px_schema_use use, px_error *err);
PX_MUST_CHECK px_status px_dataset_take_source(px_dataset *data, px_source source, px_error *err);

/* Opens a source in the caller's memory, which must outlive the data set. */
PX_MUST_CHECK px_status px_dataset_open_source(px_dataset *data, px_source source,
                                               const px_data_options *options,
                                               const px_schema *schema, px_error *err);
