/* The inputs that a model takes in a request, by name.
 *
 * Those of a table are its columns, but for labels, weights and ignored ones. A column with no name
 * of its own goes by its number. An .npz gives its arrays, IDX images are "pixels", and a LIBSVM or
 * libffm row is the text "features". */
#pragma once

#include "actors/base/json.h"
#include "worker/data/reader/cells.h"

typedef struct {
  char name[PX_LABEL_BYTES];
  uint32_t column; /* of a px_column_block */
} px_served_input;

/* Zeroed until it is listed. */
typedef struct {
  const px_schema *schema;
  px_served_input *items;    /* in the order of the columns */
  px_served_input **by_name; /* sorted */
  uint32_t count, n_columns;
  px_cell_type *types; /* by column */
  uint32_t *field_of;  /* for a px_table_file that has every column in its own place */
} px_served_inputs;

PX_MUST_CHECK px_status px_served_inputs_list(px_served_inputs *self, const px_schema *schema,
                                              px_error *err);

/* NULL if the model takes none such. */
const px_served_input *px_served_input_named(const px_served_inputs *self, px_span name);

/* Adds "inputs" to a model's metadata. */
void px_served_inputs_describe(const px_served_inputs *self, px_json *json);

/* Opens a tensor's object in metadata or in a reply. PX_UNBOUNDED is written as -1. */
void px_json_tensor(px_json *json, const char *name, const char *datatype, const px_shape *shape);

void px_served_inputs_free(px_served_inputs *self);
