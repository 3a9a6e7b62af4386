/* Inference with a saved model. All workers load it into the servers, and worker 0 scores the
 * rows. That one keeps the dense weights, so a batch pulls only the embeddings of its ids. */
#pragma once

#include "worker/checkpoint/restore.h"
#include "worker/data/columns/options.h"
#include "worker/data/features/parser.h"
#include "worker/engine/item_vectors.h"
#include "worker/eval/metrics.h"

/* Zeroed until it is opened. */
typedef struct {
  px_worker *worker;
  px_data_options reading;
  px_restore model;
  px_params params;
  px_program program;
  px_dataset data; /* the rows to score */
  px_row_buffer buffer;
  px_parser *parser;

  /* For a two-tower model. */
  px_dataset item_data;
  px_catalogue catalogue;
  px_item_vectors items;
  uint32_t top; /* unless 0, each row's scores are those of a search for so many of the items */
} px_scorer;

/* A collective. Joins the servers, and finds the model in `from`: a run or a checkpoint. */
PX_MUST_CHECK px_status px_scorer_open(px_scorer *self, px_worker *worker, const char *from,
                                       const px_data_options *reading, px_error *err);

/* A collective. Compiles the model and fills the servers. */
PX_MUST_CHECK px_status px_scorer_load(px_scorer *self, px_error *err);

/* Opens and indexes files to score. */
PX_MUST_CHECK px_status px_scorer_read(px_scorer *self, const px_files *paths, px_error *err);

/* Fails unless the model has two towers. The files that are read next need only that side. */
PX_MUST_CHECK px_status px_scorer_expect(px_scorer *self, px_side side, px_error *err);

/* Reads a catalogue, before px_scorer_load, which gives its items their vectors. Its files carry
 * the columns of --item. */
PX_MUST_CHECK px_status px_scorer_read_items(px_scorer *self, const px_files *paths, px_error *err);

/* As px_scorer_read, for a file's contents or a table in memory. The caller closes `data` before it
 * reads again. */
PX_MUST_CHECK px_status px_scorer_read_source(px_scorer *self, px_source source, px_error *err);

/* The rows lie in the scorer's buffer. `results` are a scoring program's. */
typedef px_status px_scored_batch(void *context, const px_row *rows, const px_tensor *results,
                                  px_error *err);

/* Visits every row, in input order. After a row that cannot be read it may be run again. */
PX_MUST_CHECK px_status px_scorer_run(px_scorer *self, px_scored_batch *visit, void *context,
                                      px_error *err);

/* After px_process_stop. */
void px_scorer_free(px_scorer *self);

/* From one row's scores to its px_head_outputs values: a probability, a value in the label's
 * unit, each class's probability, those of each label in turn, or for other tasks the scores as
 * they are. */
void px_scores_explain(const px_head *head, const float *scores, double *values);
