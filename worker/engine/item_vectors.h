/* The vectors that a two-tower model gives the items of a catalogue, for a program to search. */
#pragma once

#include "worker/engine/program.h"

/* Zeroed until it is opened. */
typedef struct {
  const px_catalogue *catalogue;
  size_t dim;
  float *vectors; /* (items, dim) */
  px_program program;
  px_parser *parser;
} px_item_vectors;

/* `spec` names a scoring program's schema, model and parameters. */
PX_MUST_CHECK px_status px_item_vectors_open(px_item_vectors *self, const px_worker *worker,
                                             px_program_spec spec, const px_catalogue *catalogue,
                                             px_error *err);

/* Works them out from the parameters as they are now. It calls px_group_at_work. */
PX_MUST_CHECK px_status px_item_vectors_refresh(px_item_vectors *self, px_worker *worker,
                                                px_error *err);

/* After px_process_stop. */
void px_item_vectors_free(px_item_vectors *self);
