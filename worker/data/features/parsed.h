/* The parsed rows of a built-in model, kept in memory for jobs that read them many times. Batches
 * that are made from them have the bits of the parser's. */
#pragma once

#include "worker/data/features/id_batch.h"
#include "worker/data/reader/row_buffer.h"

/* Start it zeroed. */
typedef struct px_parsed {
  const px_signature *signature;
  size_t *starts; /* of each stored row's record */
  char *records;
  size_t size, capacity;
} px_parsed;

/* Parses all rows of `data`, and has it use them. It leaves `data` as it is if the model is
 * imported, or if they would take more than `most_bytes`. Calls px_group_at_work. */
PX_MUST_CHECK px_status px_parsed_attach(px_parsed *self, px_dataset *data, const px_schema *schema,
                                         size_t most_bytes, px_group *group, px_error *err);
void px_parsed_free(px_parsed *self);

/* The memory of one batch. Start it zeroed. */
typedef struct {
  float *floats;
  uint64_t *words;
  size_t float_capacity, word_capacity;
  px_id_batch ids;
} px_replayed;

/* As px_parser_run. Thread-safe. */
PX_MUST_CHECK px_status px_parsed_batch(const px_parsed *self, const px_row *rows, size_t n_rows,
                                        px_replayed *batch, px_tensor *tensors, px_error *err);
void px_replayed_free(px_replayed *batch);
