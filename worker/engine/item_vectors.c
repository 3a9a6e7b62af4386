/* The catalogue's rows go through the whole model, and the queries' vectors are dropped. */
#include "worker/engine/item_vectors.h"

px_status px_item_vectors_open(px_item_vectors *self, const px_worker *worker, px_program_spec spec,
                               const px_catalogue *catalogue, px_error *err) {
  self->catalogue = catalogue;
  self->dim = spec.model->dim;
  PX_ALLOC(self->vectors, catalogue->n_items * self->dim, err);
  PX_TRY(px_parser_new(spec.schema, true, &self->parser, err));
  return px_program_build(&self->program, worker, spec, err);
}

px_status px_item_vectors_refresh(px_item_vectors *self, px_worker *worker, px_error *err) {
  const px_catalogue *catalogue = self->catalogue;
  float *vector = self->vectors;
  for (const px_row_buffer *part = catalogue->parts; part < catalogue->parts + catalogue->n_parts;
       part++)
    for (size_t first = 0; first < part->n_rows; first += PX_SCORING_BATCH_ROWS) {
      const size_t count = PX_MIN(part->n_rows - first, PX_SCORING_BATCH_ROWS);
      PX_TRY(px_program_score(&self->program, worker, self->parser, part, part->rows + first, count,
                              err));
      const px_tensor *scores = &self->program.results.tensors[PX_RESULT_SCORES];
      const float *item = (const float *)scores->data + PX_FIRST_VECTOR + self->dim;
      for (size_t row = 0; row < count; row++)
        vector = mempcpy(vector, item + row * (size_t)px_width(scores), self->dim * sizeof *vector);
      PX_TRY(px_group_at_work(px_worker_group(worker), err));
    }
  return PX_OK;
}

void px_item_vectors_free(px_item_vectors *self) {
  px_program_free(&self->program);
  px_parser_free(&self->parser);
  free(self->vectors);
  *self = (px_item_vectors){0};
}
