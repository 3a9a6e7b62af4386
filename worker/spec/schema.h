/* What the columns of the data are, and how each becomes a feature. It is inferred once and saved
 * with the model, so that training, evaluation and prediction read every row alike. */
#pragma once

#include "actors/base/log.h"
#include "actors/base/text.h"
#include "comm/wire/codec.h"
#include "worker/spec/signature.h"

typedef enum {
  PX_FORMAT_CSV,
  PX_FORMAT_CRITEO,
  PX_FORMAT_LIBSVM,
  PX_FORMAT_IDX,
  PX_FORMAT_LIBFFM,
  PX_FORMAT_NPZ
} px_format;
typedef enum { PX_POOL_MEAN, PX_POOL_SUM } px_pooling;
typedef enum {
  PX_IGNORED,
  PX_LABEL,
  PX_CATEGORICAL,
  PX_NUMERIC_COLUMN,
  PX_LIST,
  PX_WEIGHT,
  PX_INTEGER, /* enters an imported model as it is */
  PX_TIME,    /* two fields: its hour and its weekday */
  PX_VECTOR
} px_role;

typedef enum {
  PX_DECIMAL_PLAIN, /* 1234.5, and nothing is rewritten */
  PX_DECIMAL_POINT, /* 1,234.5 and 1 234.5 too */
  PX_DECIMAL_COMMA  /* 1234,5, 1.234,5 and 1 234,5 */
} px_decimal;

typedef enum { PX_QUOTE_DOUBLE, PX_QUOTE_NONE } px_quote;
typedef enum { PX_ESCAPE_NONE, PX_ESCAPE_BACKSLASH } px_escape;

/* A column that goes under --init-from keeps its place in the model, and reads as missing. */
typedef enum {
  PX_PRESENT,
  PX_GONE,   /* until the training data has it; if it is ignored, until it has values */
  PX_DROPPED /* by --ignore, until an option gives it its type again */
} px_presence;

/* What all of a column's values in the sample were. A first row that is otherwise is a header. */
typedef enum { PX_ANY_TEXTS, PX_TEXTS_WITH_DIGITS, PX_NUMBER_TEXTS } px_texts;

extern const char *const px_format_names[], *const px_role_names[], *const px_pooling_names[];
extern const char *const px_decimal_names[], *const px_quote_names[], *const px_escape_names[];

enum {
  PX_MAX_ROW_BYTES = 16 << 20,
  PX_MAX_COLUMNS = 65536,
  PX_MAX_CROSSED = 8,
  PX_MAX_VECTOR = 65536,
  PX_MAX_SEQUENCE = 4096
};

typedef struct {
  char name[256];     /* empty without a header */
  uint32_t role;      /* a px_role */
  double mean, scale; /* a number x enters as (signed log1p(x) - mean) * scale */
  /* Unless 0, a number's id is not its bucket but its bin, of this many to each deviation. */
  uint32_t bins;
  uint32_t width;      /* of a vector, whose items x enter as (x - mean) * scale */
  uint32_t max_length; /* unless 0, the list is a sequence, of which the last so many ids count */
  bool of_item;        /* see px_feature */
  uint32_t presence;   /* a px_presence */
  uint32_t shares;     /* unless 0, its keys are those of the column with this number */
  uint32_t texts;      /* a px_texts */
  uint32_t input,
      item;      /* unless 0, the number of the imported model's input that it feeds; where */
  bool unscaled; /* its numbers enter an imported model as they are, as a label's must */
  bool hashed;   /* of a list that feeds an input: its ids enter as keys, and not as numbers */
  /* Unless empty, a whole number that the imported model takes for "no id". Where ids are hashed,
   * this text and the empty one enter as that number, and every other as half its key, which is
   * never negative. A short list is filled up with it. */
  char padding[24];
  /* Of the sample, and not saved: it held whole numbers alone, and their bounds. */
  bool whole;
  double least, most;
  bool inherited;   /* not saved: its type and its weights are those of the model of --init-from */
  bool is_optional; /* not saved: see px_schema_expect_side */
} px_column;

typedef struct {
  uint32_t column; /* from 0 */
} px_crossed;

typedef struct {
  uint32_t n_members;
  px_crossed members[PX_MAX_CROSSED];
} px_cross;

typedef struct {
  uint32_t format; /* a px_format */
  uint32_t n_columns;
  px_column *columns; /* as in the first training file; none for LIBSVM and IDX */
  uint32_t n_crosses;
  px_cross *crosses; /* each is a field of ids, after those of the columns */
  char list_separator[2];
  uint32_t pooling;       /* of lists: a px_pooling */
  bool salted;            /* see keys.h; false in a model that was first trained before format 4 */
  bool typed;             /* its cells are read by the rules of format 5; see cell_text.h */
  char separator[8];      /* of the training data, as in --separator; empty before format 4 */
  uint32_t quote, escape; /* likewise: a px_quote and a px_escape */
  char missing[256];      /* the words of --missing */
  bool reordered;         /* columns came or went, so that no file has them in this order */
  bool has_header;        /* the first training file had one; not saved */
  bool respells;          /* see px_dialect */
  uint32_t decimal;       /* of the training data: a px_decimal */
  uint32_t fields;        /* in LIBFFM data */
  uint32_t buckets;       /* to each doubling */
  uint32_t pixels;        /* in an IDX image */
  /* For an imported model: the LIBSVM index of its input's first item, 0 or 1; and the sample's
   * highest, which is not saved. */
  uint32_t first_index, last_index;
  double value_mean, value_scale; /* for pixels and LIBSVM values */
  bool unscaled;                  /* numbers enter an imported model as they are */
  bool shares_given; /* --share says which columns share ids, so the graph does not; not saved */
  char label_array[PX_LABEL_BYTES], weight_array[PX_LABEL_BYTES]; /* in an .npz */
  char group[PX_LABEL_BYTES]; /* unless empty, the --group whose rows stay together in a batch */

  px_signature signature; /* of the model that the columns feed */
} px_schema;

extern const px_field px_schema_fields[];

void px_schema_free(px_schema *schema);

/* Works out what a row holds for the model, once the columns have their types. */
PX_MUST_CHECK px_status px_schema_size_signature(px_schema *schema, px_error *err);

/* The same, and then checks one that was inferred or loaded. */
PX_MUST_CHECK px_status px_schema_complete(px_schema *schema, px_error *err);

static inline bool px_format_has_columns(uint32_t format) {
  return format == PX_FORMAT_CSV || format == PX_FORMAT_CRITEO;
}

static inline bool px_format_has_pairs(uint32_t format) {
  return format == PX_FORMAT_LIBSVM || format == PX_FORMAT_LIBFFM;
}

uint32_t px_schema_count(const px_schema *schema, px_role role);

/* What a column adds to a row of a built-in model. Both follow the order of the columns. */
uint32_t px_column_fields(const px_schema *schema, const px_column *column);
uint32_t px_column_numbers(const px_column *column);

/* Of a column that feeds an imported model: whether its ids enter as hashes of their text. */
static inline bool px_column_is_hashed(const px_column *column) {
  return column->role == PX_CATEGORICAL || (column->role == PX_LIST && column->hashed);
}

/* How many of its input's items it fills. */
static inline uint32_t px_column_items(const px_column *column) {
  return column->role == PX_LIST ? column->max_length : 1;
}

/* The first column with this role, or `n_columns`. */
uint32_t px_schema_find(const px_schema *schema, px_role role);

/* Older models know less of how their training data was written. They go on taking the rows that
 * they always took, or their stopped runs could not resume. */
static inline bool px_schema_knows_dialect(const px_schema *schema) { return schema->separator[0]; }

/* Only data that is just looked at may have none, or that of a model with a loss of its own, or
 * pairs for retrieval. */
static inline bool px_schema_has_label(const px_schema *schema) {
  return schema->signature.head.task != PX_OWN_LOSS &&
         schema->signature.head.task != PX_RETRIEVAL &&
         (!px_format_has_columns(schema->format) ||
          px_schema_count(schema, PX_LABEL) == px_label_heads(&schema->signature.head));
}

/* Whether it has neither a label nor an item, which in retrieval is the target. */
static inline bool px_schema_lacks_targets(const px_schema *schema) {
  return !px_schema_has_label(schema) && schema->signature.head.task != PX_RETRIEVAL;
}

/* A label, a column that only an imported model's loss needs, or one of the other side in
 * retrieval. A file to predict on may leave these out. */
static inline bool px_column_is_target(const px_schema *schema, const px_column *column) {
  return column->role == PX_LABEL || column->is_optional ||
         (column->input && schema->signature.inputs[column->input - 1].for_loss);
}

/* The head that reads a label column. */
const px_head *px_head_of_column(const px_schema *schema, const px_column *column);

typedef enum { PX_BOTH_SIDES, PX_QUERY_SIDE, PX_ITEM_SIDE } px_side;

/* For retrieval: the files that are opened next need only the columns of this side. */
void px_schema_expect_side(px_schema *schema, px_side side);

/* Whether a row of this many fields is one without the targets. */
bool px_schema_is_unlabelled(const px_schema *schema, size_t n_fields);

/* "sequence", or its role. */
const char *px_column_type(const px_column *column);

/* Adds `column "price"` or `column 3` to a message. */
void px_schema_name_column(const px_schema *schema, uint32_t column, px_error *text);

/* Tells the user how their data will be read. */
void px_schema_describe(const px_schema *schema, px_log *log);
void px_schema_describe_head(const px_schema *schema, const px_head *head, px_log *log);

/* Warns if the model in `folder` has the keys of an older format, and ids that they can merge. */
void px_schema_warn_of_keys(const px_schema *schema, const char *folder, px_log *log);

/* signed log1p */
double px_squash(double value);

/* For a list, the first categorical column that shares its ids. Without one, `column` itself. */
uint32_t px_candidate_column(const px_schema *schema, uint32_t column);
