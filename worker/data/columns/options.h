/* What the user said about the data; the rest is inferred. */
#pragma once

#include "actors/base/options.h"
#include "worker/spec/schema.h"

typedef struct {
  uint32_t format, task, decimal, pooling, quote, escape;
  bool header;
  bool format_given, task_given, header_given, decimal_given, quote_given, escape_given;
  bool label_optional; /* the data is only to be looked at */
  bool scoring;        /* every record is to get a prediction, so none may be left out */
  bool follows;        /* the data is a stream, whose sample may lack a label */
  bool has_no_titles;  /* above a table with no header, as it may be a later part of a stream */
  bool carries_item;   /* the columns of --item take the place of `carry` */
  const char *separator, *label, *positive, *classes, *categorical, *numeric, *ignore;
  const char *list, *list_separator, *share, *cross, *weight, *group, *carry;
  const char *vector, *time, *missing, *eval_after, *labels, *sequence, *item;
  uint64_t buckets, fields, skip_bad_rows, max_length;
  px_files inputs; /* NAME=COLS */
  px_log *log;     /* for warnings; may be NULL */
  /* For an imported model: called once the columns' types are inferred, and before the task is. */
  px_status (*fit)(void *context, px_schema *schema, px_error *err);
  void *fit_context;
  size_t base_bytes; /* unless 0, so many at the start of each path name the folder of a stream */
  bool fits_buckets; /* `buckets` was not given, so each column gets what suits it */
} px_data_options;
