/* Each operator's definition, item by item and in doubles, with no regard for speed. */
#pragma once

#include "worker/graph/graph.h"

enum { MAX_OPERANDS = 8 };

typedef struct {
  px_shape shape;
  double *items;     /* of f32 and i64 */
  const void *bytes; /* of other types */
} operand;

typedef struct {
  px_op_id op;
  px_attributes attributes;
  uint32_t n_in;
  operand in[MAX_OPERANDS];
  px_shape out;
} operation;

/* The output's item at this offset. NaN if the operator has no definition here. */
double reference_item(const operation *call, int64_t at);
