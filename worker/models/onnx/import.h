/* From a model's file to a schema and a config that a job can train and save. */
#pragma once

#include "worker/graph/model.h"
#include "worker/models/onnx/trainable.h"
#include "worker/spec/schema.h"

/* Start it with the members up to `log`. */
typedef struct {
  const char *path, *loss, *freeze, *train;
  px_model_config *config;
  px_log *log;

  px_heap heap;
  px_onnx_model *model;    /* as the file has it */
  px_onnx_model *prepared; /* a copy without the trained items */
  uint64_t hash;
  px_initializer_role *roles;
  px_error misread_ids;   /* see px_ids_fit */
  bool hides_probability; /* its output may be one, and would be taken for a logit */
} px_import;

PX_MUST_CHECK px_status px_import_load(px_import *self, px_error *err);

/* Before the data is opened: refuses what is not supported, and lists the inputs in the schema. */
PX_MUST_CHECK px_status px_import_draft(px_import *self, px_schema *schema, px_error *err);

/* For px_data_options: finds the tables, and completes the schema's inputs and the config. */
PX_MUST_CHECK px_status px_import_fit(void *import, px_schema *schema, px_error *err);

/* describe.c: says what is trained and what is not, and warns of the exporters' traps. */
void px_import_describe(const px_import *self, const px_schema *schema);

void px_import_free(px_import *self);
