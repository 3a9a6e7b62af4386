/* A model's signature: the inputs that it takes from a batch, its embedding tables, and the head
 * that it predicts. Builders, the engine and the metrics see this alone, and nothing of files or
 * columns. */
#pragma once

#include "actors/base/tensor.h"

typedef enum {
  PX_BINARY,
  PX_MULTICLASS,
  PX_REGRESSION,
  PX_OWN_LOSS,
  PX_RANK,
  PX_RETRIEVAL,
  PX_MULTITASK /* several labels, each with one of the first three */
} px_task_type;

extern const char *const px_task_names[];

enum {
  PX_LABEL_BYTES = 256,
  PX_MAX_CLASSES = 10000,
  PX_MAX_HEADS = 16,
  PX_MAX_GRADE = 30,
  PX_MAX_KEYED_TABLES = 127,
  PX_MAX_ROW_ITEMS = 2 << 20
};

typedef struct {
  char name[PX_LABEL_BYTES];
  bool positive;
} px_class;

/* What a model predicts, and how a label becomes its target. */
typedef struct px_head {
  uint32_t task; /* a px_task_type */
  uint32_t n_classes;
  px_class *classes;
  bool others_negative; /* binary: a label that is not among the classes is no error */
  /* The label's mean, which for a binary task is the share of positives. A regression label y is
   * trained on as (y - mean) / deviation. */
  double label_mean, label_deviation;
  uint32_t n_scores; /* in a row of an imported model's output; 0 if only running it would tell */

  /* A multitask head is made of one for each label. Their scores lie side by side. */
  uint32_t n_heads;
  struct px_head *heads;
  char name[PX_LABEL_BYTES]; /* of such a label */
  uint32_t column;           /* of its labels, from 0 */
  double weight;             /* of its loss in the sum */
} px_head;

/* What a built-in model has to know of one of its fields or numbers. */
typedef struct {
  bool of_item;        /* in retrieval, it describes the item and not the query */
  uint32_t max_length; /* unless 0, the field is a sequence of up to so many ids */
  uint32_t candidate;  /* unless 0, the number of the field whose id attends to that sequence */
} px_feature;

typedef struct {
  uint64_t size; /* 0 until the data has settled it */
} px_axis;

/* A named input of an imported model. It is a run of columns of the batch's numbers or integers. */
typedef struct {
  char name[PX_LABEL_BYTES];
  uint32_t type; /* ONNX's */
  bool integers;
  bool for_loss;  /* predictions do without it */
  uint32_t first; /* of those columns */
  uint32_t n_axes;
  px_axis axes[PX_MAX_RANK - 1]; /* behind the batch's */
} px_model_input;

/* A field of an imported model's table. Its key is this item of a row's integers, plus `offset`. */
typedef struct {
  uint32_t item, offset;
} px_lookup;

/* One of an imported model's tables on the servers. They are numbered from 1. */
typedef struct {
  uint64_t rows; /* in the file; their keys are their numbers */
  uint32_t width;
  uint32_t n_lookups; /* those of the signature, after the earlier tables' */
  bool averaged;      /* one row of running statistics, which every step reads */
  bool grows;         /* its keys are hashes, and it starts empty */
  float random_limit; /* for new rows */
  uint32_t random_width;
} px_keyed_table;

typedef struct {
  /* What a row holds. These follow from the columns and the inputs, and are not saved. */
  uint32_t n_numbers, n_integers, n_fields;
  bool ragged;          /* a field may have any number of ids, where otherwise it has one */
  px_feature *features; /* the fields' and then the numbers'; NULL for data without columns */

  /* An imported model's. A built-in one has no named inputs, and one table for all fields. */
  uint32_t n_inputs, n_lookups, n_tables;
  px_model_input *inputs;
  px_lookup *lookups;
  px_keyed_table *tables;

  px_head head;
} px_signature;

void px_signature_free(px_signature *signature);

static inline bool px_is_imported(const px_signature *signature) { return signature->n_inputs; }

/* Whether a sequence shares its ids with a categorical column. */
bool px_has_candidate(const px_signature *signature);

enum { PX_ID_TABLE = 1 }; /* the number of a built-in model's one table */

/* A batch has one id input for each table. */
static inline uint32_t px_id_inputs(const px_signature *signature) {
  return px_is_imported(signature) ? signature->n_tables : 1;
}

/* Lays the named inputs side by side, and counts a row's numbers and integers. */
PX_MUST_CHECK px_status px_signature_place_inputs(px_signature *signature, px_error *err);

/* Sizes that are not settled count as 1. Stops growing past PX_MAX_ROW_ITEMS. */
uint32_t px_input_items(const px_model_input *input);
px_shape px_input_shape(const px_model_input *input, int64_t rows);

/* The scores that a model gives for a row. */
uint32_t px_head_outputs(const px_head *head);

/* A row's items in PX_BATCH_LABELS. */
static inline uint32_t px_head_targets(const px_head *head) {
  return head->task == PX_MULTITASK ? 2 * head->n_heads : 1;
}

/* The heads that read one label each: those of a multitask head, or any other itself. */
static inline uint32_t px_label_heads(const px_head *head) {
  return head->task == PX_MULTITASK ? head->n_heads : 1;
}

static inline const px_head *px_label_head(const px_head *head, uint32_t number) {
  return head->task == PX_MULTITASK ? &head->heads[number] : head;
}
