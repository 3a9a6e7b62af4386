/* Turns rows of any format into a batch for any model. All hashing and scaling is here;
 * docs/data.md defines both. */
#pragma once

#include "worker/data/reader/row_buffer.h"
#include "worker/spec/batch.h"

/* One thread's tools and the batch it last made. */
typedef struct px_parser px_parser;

/* With `labels_optional`, a label that is missing or unknown reads as NaN instead of failing. */
PX_MUST_CHECK px_status px_parser_new(const px_schema *schema, bool labels_optional,
                                      px_parser **out, px_error *err);
void px_parser_free(px_parser **parser);

/* `tensors` stay valid until the next call. A bad row's error names its file, line and column. */
PX_MUST_CHECK px_status px_parser_run(px_parser *self, const px_row_buffer *buffer,
                                      const px_row *rows, size_t n_rows, px_tensor *tensors,
                                      px_error *err);

/* Finds how many of the rows parse before one fails. The error does not yet name its line. */
PX_MUST_CHECK px_status px_parser_check(px_parser *self, const px_row_buffer *buffer,
                                        const px_row *rows, size_t n_rows, size_t *n_good,
                                        px_error *err);

/* From now on, it groups a batch's keys for so many servers; see px_id_batch. */
void px_parser_group_keys(px_parser *self, uint32_t n_servers);

/* From now on, each row gets this column's value from a row beside it in the batch. */
void px_parser_permute(px_parser *self, uint32_t column);

/* After either: the labels of those rows, and the block in which the last of them were decoded. */
const float *px_parser_labels(const px_parser *self);
const px_column_block *px_parser_block(const px_parser *self);

/* With `labels_optional`: the labelled rows so far whose weight was no weight, and so read as 1. */
uint64_t px_parser_bad_weights(const px_parser *self);
