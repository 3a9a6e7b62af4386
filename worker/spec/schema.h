/* What the columns and labels mean. It is inferred once and saved with the model, so that training,
 * evaluation and prediction read every row alike. */
#pragma once

#include "actors/base/log.h"
#include "actors/base/tensor.h"
#include "actors/base/text.h"
#include "comm/wire/codec.h"

typedef enum {
  PX_FORMAT_CSV,
  PX_FORMAT_CRITEO,
  PX_FORMAT_LIBSVM,
  PX_FORMAT_IDX,
  PX_FORMAT_LIBFFM,
  PX_FORMAT_NPZ
} px_format;
typedef enum { PX_BINARY, PX_MULTICLASS, PX_REGRESSION, PX_OWN_LOSS } px_task_type;
typedef enum { PX_POOL_MEAN, PX_POOL_SUM } px_pooling;
typedef enum {
  PX_IGNORED,
  PX_LABEL,
  PX_CATEGORICAL,
  PX_NUMERIC_COLUMN,
  PX_LIST,
  PX_WEIGHT,
  PX_INTEGER /* enters an imported model as it is */
} px_role;

/* What all of a column's values in the sample were. A first row that is otherwise is a header. */
typedef enum { PX_ANY_TEXTS, PX_TEXTS_WITH_DIGITS, PX_NUMBER_TEXTS } px_texts;

extern const char *const px_format_names[], *const px_task_names[], *const px_role_names[],
                                                                        *const px_pooling_names[];

enum { PX_LABEL_BYTES = 256, PX_MAX_CLASSES = 10000, PX_MAX_CROSSED = 8 };

typedef struct {
  char name[256];     /* empty without a header */
  uint32_t role;      /* a px_role */
  double mean, scale; /* a number x enters as (signed log1p(x) - mean) * scale */
  uint32_t shares;    /* unless 0, its keys are those of the column with this number */
  uint32_t texts;     /* a px_texts */
  uint32_t input,
      item;      /* unless 0, the number of the imported model's input that it feeds; where */
  bool unscaled; /* its numbers enter an imported model as they are, as a label's must */
  /* Unless empty, a whole number that the imported model takes for "no id". This text and the empty
   * one enter as that number, and every other as half its key, which is never negative. */
  char padding[24];
  /* Of the sample, and not saved: it held whole numbers alone, and their bounds. */
  bool whole;
  double least, most;
} px_column;

typedef struct {
  uint32_t column; /* from 0 */
} px_crossed;

typedef struct {
  uint32_t n_members;
  px_crossed members[PX_MAX_CROSSED];
} px_cross;

typedef struct {
  char name[PX_LABEL_BYTES];
  bool positive;
} px_class;

typedef struct {
  uint64_t size; /* 0 until the data has settled it */
} px_axis;

/* One of an imported model's. A batch has the items of all float inputs in one matrix, and those of
 * the integer inputs in another. */
typedef struct {
  char name[PX_LABEL_BYTES];
  uint32_t type; /* ONNX's */
  bool integers;
  bool for_loss;  /* predictions do without it */
  uint32_t first; /* of its columns in that matrix */
  uint32_t n_axes;
  px_axis axes[PX_MAX_RANK - 1]; /* behind the batch's */
} px_model_input;

/* An integer item that names a row, once `offset` is added to it. */
typedef struct {
  uint32_t item, offset;
} px_lookup;

/* One of an imported model's tables on the servers. They are numbered from 1. */
typedef struct {
  uint64_t rows; /* in the file; their keys are their numbers */
  uint32_t width;
  uint32_t n_lookups; /* those of the schema, after the earlier tables' */
  bool averaged;      /* one row of running statistics, which every step reads */
  bool grows;         /* its keys are hashes, and it starts empty */
  float random_limit; /* for new rows */
  uint32_t random_width;
} px_keyed_table;

enum { PX_MAX_KEYED_TABLES = 127 };

typedef struct {
  uint32_t format; /* a px_format */
  uint32_t task;   /* a px_task_type */
  uint32_t n_columns;
  px_column *columns; /* as in the first training file; none for LIBSVM and IDX */
  uint32_t n_crosses;
  px_cross *crosses; /* each is a field of ids, after those of the columns */
  char list_separator[2];
  uint32_t pooling;  /* of lists: a px_pooling */
  bool salted;       /* see keys.h; false in a model that was first trained before format 4 */
  char separator[2]; /* of the training data; empty in such a model */
  bool respells;     /* see px_text_style */
  uint32_t decimal;  /* of the training data: a px_decimal */
  uint32_t fields;   /* in LIBFFM data */
  uint32_t buckets;  /* to each doubling */
  uint32_t pixels;   /* in an IDX image */
  double value_mean, value_scale; /* for pixels and LIBSVM values */
  uint32_t n_classes;
  px_class *classes;
  bool others_negative; /* binary: a label that is not among the classes is no error */
  /* The label's mean, which for a binary task is the share of positives. A regression label y is
   * trained on as (y - mean) / deviation. */
  double label_mean, label_deviation;

  /* For an imported model. */
  uint32_t n_inputs, n_lookups, n_tables;
  px_model_input *inputs;
  px_lookup *lookups;
  px_keyed_table *tables;
  uint32_t n_scores; /* in a row of its output; 0 if only running it would tell */
  bool unscaled;     /* numbers enter as they are */
  bool shares_given; /* --share says which columns share ids, so the graph does not; not saved */
  char label_array[PX_LABEL_BYTES], weight_array[PX_LABEL_BYTES]; /* in an .npz */
} px_schema;

extern const px_field px_schema_fields[];

void px_schema_free(px_schema *schema);

/* Checks one that was loaded. */
PX_MUST_CHECK px_status px_schema_check(const px_schema *schema, px_error *err);

static inline bool px_format_has_columns(uint32_t format) {
  return format == PX_FORMAT_CSV || format == PX_FORMAT_CRITEO;
}

static inline bool px_format_has_pairs(uint32_t format) {
  return format == PX_FORMAT_LIBSVM || format == PX_FORMAT_LIBFFM;
}

/* Its rows all have one size. */
static inline bool px_format_is_binary(uint32_t format) {
  return format == PX_FORMAT_IDX || format == PX_FORMAT_NPZ;
}

uint32_t px_schema_count(const px_schema *schema, px_role role);

/* Older models know less of how their training data was written. They go on taking the rows that
 * they always took, or their stopped runs could not resume. */
static inline bool px_schema_knows_dialect(const px_schema *schema) { return schema->separator[0]; }

/* Only data that is just looked at may have none, or that of a model with a loss of its own. */
static inline bool px_schema_has_label(const px_schema *schema) {
  return schema->task != PX_OWN_LOSS &&
         (!px_format_has_columns(schema->format) || px_schema_count(schema, PX_LABEL) == 1);
}

/* The label, or a column that only an imported model's loss needs. A file to predict on may leave
 * these out. */
static inline bool px_column_is_target(const px_schema *schema, const px_column *column) {
  return column->role == PX_LABEL || (column->input && schema->inputs[column->input - 1].for_loss);
}

/* Whether a row of this many fields is one without the targets. */
bool px_schema_is_unlabelled(const px_schema *schema, size_t n_fields);

/* What a model sees of a row: scaled numbers, and fields of ids. */
uint32_t px_schema_numbers(const px_schema *schema);
uint32_t px_schema_id_fields(const px_schema *schema);

/* Sizes that are not settled count as 1. Stops growing past PX_MAX_ROW_BYTES. */
uint32_t px_input_items(const px_model_input *input);
px_shape px_input_shape(const px_model_input *input, int64_t rows);

/* The items of an imported model's integer inputs, or of its float ones. */
uint32_t px_schema_items(const px_schema *schema, bool integers);

/* The scores that a model gives for a row. */
static inline uint32_t px_schema_outputs(const px_schema *schema) {
  return schema->task == PX_MULTICLASS ? schema->n_classes
         : schema->task == PX_OWN_LOSS ? schema->n_scores
                                       : 1;
}

/* Adds `column "price"` or `column 3` to a message. */
void px_schema_name_column(const px_schema *schema, uint32_t column, px_error *text);

/* Tells the user how their data will be read. */
void px_schema_describe(const px_schema *schema, px_log *log);
void px_schema_describe_label(const px_schema *schema, px_log *log);

/* Warns if the model in `folder` has the keys of an older format, and ids that they can merge. */
void px_schema_warn_of_keys(const px_schema *schema, const char *folder, px_log *log);

/* A label's one spelling: 1 for +1 and 1.0, true for TRUE. */
px_span px_label_canonical(px_span label);

/* Whether two labels differ at most in letter case and in the punctuation behind them. */
bool px_labels_alike(px_span a, px_span b);

/* signed log1p */
double px_squash(double value);
