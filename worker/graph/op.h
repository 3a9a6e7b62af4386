/* What a node of a graph computes: an operator's id, and its attributes. The operators themselves
 * are in worker/ops, where each one's shapes and maths stand above its kernel. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Every operator. One that ends in _BACK computes the gradient of the one that it is named for. */
/* clang-format off */
#define PX_EACH_OP(X)                                                                              \
  X(PX_OP_UNARY) X(PX_OP_TO_FLOAT) X(PX_OP_TO_INTEGER) X(PX_OP_BINARY) X(PX_OP_COMPARE)            \
  X(PX_OP_WHERE) X(PX_OP_ARGMAX) X(PX_OP_REDUCE) X(PX_OP_MATMUL) X(PX_OP_SOFTMAX)                  \
  X(PX_OP_SHAPE) X(PX_OP_SIZES) X(PX_OP_RANGE) X(PX_OP_RESHAPE) X(PX_OP_FLATTEN) X(PX_OP_SQUEEZE)  \
  X(PX_OP_UNSQUEEZE) X(PX_OP_VIEW_AS) X(PX_OP_IDENTITY) X(PX_OP_DETACH) X(PX_OP_ASSERT_ZERO)       \
  X(PX_OP_PRESENT) X(PX_OP_SCORES) X(PX_OP_UNSTACK) X(PX_OP_EXPAND) X(PX_OP_TRANSPOSE)             \
  X(PX_OP_CONCAT) X(PX_OP_SLICE) X(PX_OP_SLICE_BACK) X(PX_OP_PAD) X(PX_OP_PAD_BACK)                \
  X(PX_OP_GATHER) X(PX_OP_GATHER_BACK) X(PX_OP_BAG) X(PX_OP_BAG_BACK)                              \
  X(PX_OP_CONV) X(PX_OP_CONV_INPUT_BACK) X(PX_OP_CONV_WEIGHT_BACK)                                 \
  X(PX_OP_POOL) X(PX_OP_POOL_BACK) X(PX_OP_POOL_INDICES)                                           \
  X(PX_OP_BATCH_STATISTICS) X(PX_OP_BATCH_NORM) X(PX_OP_BATCH_NORM_SUMS) X(PX_OP_BATCH_NORM_BACK)  \
  X(PX_OP_LAYER_NORM) X(PX_OP_LAYER_NORM_BACK) X(PX_OP_DROPOUT)                                    \
  X(PX_OP_EMBED) X(PX_OP_EMBED_BACK) X(PX_OP_MOMENTS) X(PX_OP_MOMENTS_BACK)                        \
  X(PX_OP_PAIRS) X(PX_OP_PAIRS_BACK) X(PX_OP_DOTS) X(PX_OP_DOTS_BACK) X(PX_OP_PLACES)              \
  X(PX_OP_LOSS) X(PX_OP_LOSS_BACK) X(PX_OP_PACK) X(PX_OP_CLIP_FACTOR) X(PX_OP_OCCURRENCES)    \
  X(PX_OP_ATTEND) X(PX_OP_ATTEND_BACK) X(PX_OP_COLLECT_BACK)                                       \
  X(PX_OP_LIST_LOSS) X(PX_OP_LIST_LOSS_BACK) X(PX_OP_IN_BATCH) X(PX_OP_IN_BATCH_BACK)              \
  X(PX_OP_SEARCH)
/* clang-format on */

#define PX_LIST_OP(id) id,
typedef enum { PX_NO_OP, PX_EACH_OP(PX_LIST_OP) PX_OP_IDS } px_op_id;

typedef enum {
  PX_NEG,
  PX_ABS,
  PX_SIGN,
  PX_SQUARE,
  PX_RELU, /* the functions up to here also take integers */
  PX_SIGMOID,
  PX_TANH,
  PX_EXP,
  PX_EXPM1,
  PX_LOG,
  PX_SQRT,
  PX_NORM_ROOT, /* a square root whose gradient at 0 is 0 */
  PX_ERF,
  PX_SOFTPLUS,
  PX_SIN,
  PX_COS,
  PX_FLOOR,
  PX_CEIL,
  PX_TO_FLOAT,
  PX_TO_INTEGER,
  PX_WRAP_32, /* an integer's low 32 bits, with their sign */
  PX_UNARY_FUNCTIONS
} px_unary_function;

typedef enum {
  PX_ADD,
  PX_SUB,
  PX_MUL,
  PX_DIV,
  PX_POW,
  PX_LARGER,
  PX_SMALLER,
  PX_REMAINDER,   /* with the dividend's sign */
  PX_MODULO,      /* with the divisor's; for integers */
  PX_IF_POSITIVE, /* a where b > 0, else 0; it and the next three are for gradients */
  PX_SIGMOID_BACK,
  PX_TANH_BACK,
  PX_SQUARE_BACK,
  PX_LESS, /* the functions from here on give 0 or 1 */
  PX_LESS_EQUAL,
  PX_EQUAL,
  PX_BINARY_FUNCTIONS
} px_binary_function;

typedef enum { PX_SUM, PX_PRODUCT, PX_MAXIMUM, PX_MINIMUM, PX_REDUCTIONS } px_reduction;
typedef enum { PX_PAD_CONSTANT, PX_PAD_EDGE, PX_PAD_REFLECT, PX_PAD_WRAP } px_pad_mode;
typedef enum { PX_AUTO_PAD_NONE, PX_AUTO_PAD_UPPER, PX_AUTO_PAD_LOWER } px_auto_pad;
typedef enum {
  PX_POOL_MAX,
  PX_POOL_AVERAGE,
  PX_POOL_PADDED_AVERAGE,
  PX_POOL_INDICES,
  PX_POOL_COLUMN_MAJOR_INDICES
} px_pool_kind;

/* To what a product's operands are rounded. Its sums are always f32. */
typedef enum { PX_PRECISION_F32, PX_PRECISION_BF16 } px_precision;

enum { PX_MAX_WINDOW_AXES = 3 };

/* How a convolution or a pool slides. The last `n_axes` entries of each list count. */
typedef struct {
  uint32_t n_axes;
  int32_t sizes[PX_MAX_WINDOW_AXES], strides[PX_MAX_WINDOW_AXES], dilations[PX_MAX_WINDOW_AXES];
  int32_t before[PX_MAX_WINDOW_AXES], after[PX_MAX_WINDOW_AXES]; /* the padding */
  px_auto_pad auto_pad;
  bool ceil_mode;
  int64_t n_groups;  /* of a convolution */
  px_pool_kind pool; /* of a pool */
} px_window;

/* An operator reads the member with its name, or the one that names it. A _BACK operator has the
 * attributes of its forward one. */
/* clang-format off */
typedef union {
  px_window window;          /* conv, pool */
  px_unary_function unary;   /* also to_float, to_integer */
  px_binary_function binary; /* also compare */
  int64_t axis;              /* concat, flatten */
  bool zero_keeps;           /* reshape */
  bool inverse;              /* transpose */
  px_pad_mode pad_mode;
  const char *message;       /* assert_zero */
  uint32_t task;             /* loss */
  float max_norm;            /* clip_factor */
  struct { px_reduction function; bool to_shape; } reduce;
  struct { int64_t axis; bool smallest, last; } argmax;
  struct { bool transpose_a, transpose_b, relu; px_precision precision; } matmul;
  struct { int64_t axis; bool to_last_axis, log; } softmax;
  struct { int64_t axis, first_column, n_columns; } gather; /* also bag */
  struct { float epsilon; bool training; } batch_norm;
  struct { int64_t axis; float epsilon; } layer_norm;
  struct { float rate; uint32_t layer; } dropout;
  struct { int64_t dim, n_fields, table_width; } factors;   /* embed, moments, pairs */
  struct { int64_t dim, n_passed; } dots;
  struct { uint32_t field, max_length, of_input; } sequence; /* attend; whose gradient to collect */
  struct { float scale; int64_t top; } retrieval; /* in_batch, search */
  struct { int64_t rows, width; } pack;
  struct { int64_t width; const char *what; } scores;
  struct { uint32_t n_results, n_scans; bool keeps_tape; } control; /* a branch or a loop */
} px_attributes;
/* clang-format on */

/* Of the hidden layer in PX_OP_ATTEND. */
enum { PX_ATTENTION_UNITS = 32 };
