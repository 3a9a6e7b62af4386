/* A device's kernels, written once: C and CUDA compile this file. worker/ops has each operator's
 * maths above its CPU kernel.
 *
 * A body computes one item of a grid. It writes nothing that another item reads or writes
 * otherwise, and adds in an order that follows from the sizes. So items may run in any order or all
 * at once, with no atomics, and give the same bits. */
#pragma once

#include "actors/base/hash.h"
#include "worker/device/grid.h"
#include "worker/ops/link.h"
#include "worker/spec/batch.h"

#define PX_BODY(name) PX_SHARED void px_body_##name(const px_grid *grid, int64_t item)

PX_SHARED const float *px_grid_row(const px_grid *grid, int input, int64_t row) {
  return (const float *)grid->in[input] + row * grid->widths[input];
}

PX_SHARED void px_grid_put(const px_grid *grid, int64_t item, float value) {
  ((float *)grid->out)[item] = value;
}

PX_BODY(zip) {
  const px_sweep *sweep = &grid->sweep;
  int64_t offsets[3] = {0, 0, 0};
  for (uint32_t axis = sweep->over.rank; axis--;) {
    const int64_t at = axis ? item % sweep->over.dims[axis] : item;
    if (axis) item /= sweep->over.dims[axis];
    for (int i = 0; i < 3; i++) offsets[i] += at * sweep->strides[i][axis];
  }
  const float a = sweep->count > 1 ? *(const float *)(const void *)(sweep->at[1] + offsets[1]) : 0,
              b = sweep->count > 2 ? *(const float *)(const void *)(sweep->at[2] + offsets[2]) : 0;
  float y = a;
  switch (sweep->function) {
  case PX_ZIP_ADD: y = a + b; break;
  case PX_ZIP_SUB: y = a - b; break;
  case PX_ZIP_MUL: y = a * b; break;
  case PX_ZIP_DIV: y = a / b; break;
  case PX_ZIP_IF_POSITIVE: y = b > 0 ? a : 0; break;
  default: break;
  }
  *(float *)(void *)(sweep->at[0] + offsets[0]) = grid->relu && y < 0 ? 0 : y;
}

/* -> doubles (parts, sums). A loss has the scores, the labels and the weights. */
PX_BODY(partial_sum) {
  const float *terms = (const float *)grid->in[0] + item % grid->width * grid->sum.sum_step;
  double sum = 0;
  for (int64_t k = item / grid->width; k < grid->sum.n_terms; k += grid->sum.n_parts) {
    const float *term = terms + k * grid->sum.term_step;
    if (grid->sum.term == PX_TERM_LOSS)
      sum += *px_grid_row(grid, 2, k) *
             px_row_loss(grid->task, term, grid->widths[0], *px_grid_row(grid, 1, k));
    else
      sum += grid->sum.term == PX_TERM_SQUARE ? (double)*term * *term : *term;
  }
  ((double *)grid->out)[item] = sum;
}

PX_SHARED double px_parts_total(const px_grid *grid, int64_t first, int64_t n_parts, int64_t step) {
  double sum = 0;
  for (int64_t part = 0; part < n_parts; part++)
    sum += ((const double *)grid->in[0])[first + part * step];
  return sum;
}

PX_BODY(total) {
  px_grid_put(grid, item, (float)px_parts_total(grid, item, grid->sum.n_parts, grid->n_items));
}

/* The parts of the rows' weights, and then `n_terms` parts of squares -> one item. */
PX_BODY(clip_factor) {
  const double most = grid->fraction * px_parts_total(grid, 0, grid->sum.n_parts, 1),
               norm = sqrt(px_parts_total(grid, grid->sum.n_parts, grid->sum.n_terms, 1));
  px_grid_put(grid, item, (float)(norm > most ? most / norm : 1));
}

/* An item is a row. */
PX_BODY(loss_back) {
  px_row_loss_back(grid->task, px_grid_row(grid, 0, item), grid->width, *px_grid_row(grid, 1, item),
                   *px_grid_row(grid, 3, 0) * *px_grid_row(grid, 2, item),
                   (float *)grid->out + item * grid->width);
}

PX_BODY(dropout) {
  px_grid_put(grid, item,
              ((const float *)grid->in[0])[item] *
                  px_dropout_factor(grid->seed, grid->fraction, item));
}

PX_SHARED px_id_span px_grid_span(const px_grid *grid, int64_t item) {
  return ((const px_id_span *)grid->in[1])[item / grid->width];
}

PX_BODY(occurrences) {
  const int64_t column = item % grid->width;
  const px_id_span uses = px_grid_span(grid, item);
  px_grid_put(grid, item,
              column < grid->widths[0] ? px_grid_row(grid, 0, item / grid->width)[column]
                                       : (float)(uses.end - uses.begin));
}

/* A row's ids come by rising field, so it finds its field's by halving. */
PX_BODY(embed) {
  const int64_t column = item % grid->width, n_embedded = grid->width - grid->widths[5];
  if (column >= n_embedded) {
    px_grid_put(grid, item, px_grid_row(grid, 5, item / grid->width)[column - n_embedded]);
    return;
  }
  const px_id *ids = (const px_id *)grid->in[2];
  const px_id_span span = px_grid_span(grid, item);
  const int64_t field = column / grid->dim;
  uint32_t first = span.begin;
  for (uint32_t end = span.end; first < end;) {
    const uint32_t middle = first + (end - first) / 2;
    if (ids[middle].field < field)
      first = middle + 1;
    else
      end = middle;
  }
  float sum = 0;
  for (uint32_t i = first; i < span.end && ids[i].field == field; i++)
    sum += ids[i].value * px_grid_row(grid, 0, ids[i].index)[column % grid->dim];
  px_grid_put(grid, item, sum);
}

PX_BODY(embed_back) {
  const int64_t column = item % grid->width;
  const px_id *uses = (const px_id *)grid->in[2];
  const px_id_span span = px_grid_span(grid, item);
  float sum = 0;
  for (uint32_t i = span.begin; column < grid->dim && i < span.end; i++)
    sum += uses[i].value * px_grid_row(grid, 0, uses[i].index)[uses[i].field * grid->dim + column];
  px_grid_put(grid, item, sum);
}

PX_BODY(moments) {
  const int64_t column = item % grid->width,
                from = column < grid->dim ? column : column - grid->dim;
  const bool squared = column >= grid->dim && column < 2 * grid->dim;
  const px_id *ids = (const px_id *)grid->in[2];
  const px_id_span span = px_grid_span(grid, item);
  float sum = 0;
  for (uint32_t i = span.begin; i < span.end; i++) {
    const float term = ids[i].value * px_grid_row(grid, 0, ids[i].index)[from];
    sum += squared ? term * term : term;
  }
  px_grid_put(grid, item, sum);
}

PX_BODY(moments_back) {
  const int64_t column = item % grid->width, dim = grid->dim;
  const px_id *uses = (const px_id *)grid->in[2];
  const px_id_span span = px_grid_span(grid, item);
  float of_sum = 0, of_squares = 0;
  for (uint32_t i = span.begin; i < span.end; i++) {
    const px_id use = uses[i];
    const float *dy = px_grid_row(grid, 0, use.index);
    if (column >= dim) {
      of_sum += use.value * dy[dim + column];
      continue;
    }
    const float embedded =
        grid->in[4] ? px_grid_row(grid, 4, use.index)[use.field * dim + column] : 0;
    of_sum += (dy[column] + embedded) * use.value;
    of_squares += dy[dim + column] * (2 * use.value * use.value);
  }
  px_grid_put(grid, item,
              column < dim ? of_sum + of_squares * ((const float *)grid->in[3])[item] : of_sum);
}

PX_BODY(pairs) {
  const float *moments = px_grid_row(grid, 0, item / grid->width) + item % grid->width;
  px_grid_put(grid, item, 0.5F * (*moments * *moments - moments[grid->dim]));
}

PX_BODY(pairs_back) {
  const int64_t column = item % grid->width, dim = grid->dim;
  const float *dy = px_grid_row(grid, 1, item / grid->width);
  px_grid_put(grid, item,
              column < dim       ? dy[column] * ((const float *)grid->in[0])[item]
              : column < 2 * dim ? -0.5F * dy[column - dim]
                                 : 0);
}

PX_BODY(dots) {
  const int64_t pair = item % grid->width - grid->n_passed, dim = grid->dim;
  const float *x = px_grid_row(grid, 0, item / grid->width);
  if (pair < 0) {
    px_grid_put(grid, item, x[grid->widths[0] + pair]);
    return;
  }
  const int64_t later = (int64_t)((1 + sqrt(1 + 8 * (double)pair)) / 2),
                earlier = pair - px_pair_number(later, 0);
  float sum = 0;
  for (int64_t k = 0; k < dim; k++) sum += x[later * dim + k] * x[earlier * dim + k];
  px_grid_put(grid, item, sum);
}

PX_BODY(dots_back) {
  const int64_t column = item % grid->width, dim = grid->dim, i = column / dim,
                passed = column - (grid->width - grid->n_passed);
  const float *x = px_grid_row(grid, 0, item / grid->width) + column % dim,
              *dy = px_grid_row(grid, 1, item / grid->width);
  float sum = 0;
  for (int64_t j = 0; j < grid->width / dim; j++)
    if (j != i)
      sum +=
          x[j * dim] * dy[grid->n_passed + (j < i ? px_pair_number(i, j) : px_pair_number(j, i))];
  px_grid_put(grid, item, passed < 0 ? sum : sum + dy[passed]);
}

/* The gradient -> i64 (outcomes), which start as zeros. An item is a weight, and marks an outcome
 * with its number: items that write to the same place write the same. */
PX_BODY(update) {
  const float *gradient = (const float *)grid->in[0] + item;
  float *state = grid->update.state + item / PX_UPDATED_BLOCK * grid->update.state_floats +
                 item % PX_UPDATED_BLOCK;
  if (!px_rule_apply(&grid->update.rule, 1, gradient, grid->update.weights + item, state,
                     PX_UPDATED_BLOCK))
    return;
  const int64_t outcome =
      px_beyond(*gradient, FLT_MAX) ? PX_GRADIENT_NOT_FINITE : PX_UPDATE_OVERFLOWED;
  ((int64_t *)grid->out)[outcome] = outcome;
}
