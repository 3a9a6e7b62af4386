/* A page of rows at a time, with its keys in the order that a request needs. */
#include "worker/train/imported_tables.h"

#include "actors/base/memory.h"
#include "worker/data/features/id_batch.h"
#include "worker/models/onnx/tensor.h"

enum { PAGE_FLOATS = 1 << 20 };

typedef struct {
  const px_model_config *config;
  px_client *client;
  px_heap heap;
  px_id_batch page;
  px_tensor *parts; /* by the config's */
  float *row, *packed;
} filler;

static px_status set_page(filler *self, const px_table_spec *spec, uint64_t first, uint64_t end,
                          px_error *err) {
  PX_TRY(px_id_batch_begin(&self->page, 1, err));
  PX_TRY(px_id_batch_add_row(&self->page, 0, end - first, err));
  for (uint64_t key = first; key < end; key++) px_id_batch_put(&self->page, key - first, key, 0, 1);
  PX_TRY(px_id_batch_finish(&self->page, err));
  const uint32_t n_words = px_weight_words(spec->row_type, spec->width);
  const px_trained *trained = self->config->trained;
  uint32_t first_part = 0;
  while (trained[first_part].table != spec->id) first_part++;
  memset(self->row, 0, spec->width * sizeof(float));
  for (size_t row = 0; row < end - first; row++) {
    for (uint32_t i = first_part; i < self->config->n_trained && trained[i].table == spec->id;
         i++) {
      const size_t width = (size_t)self->parts[i].shape.dims[self->parts[i].shape.rank - 1];
      memcpy(self->row + trained[i].column,
             (const float *)self->parts[i].data + self->page.keys[row] * width,
             width * sizeof(float));
    }
    px_weights_pack(spec->row_type, self->row, spec->width, 0, self->packed + row * n_words);
  }
  const px_transfer set = {{.op = PX_OP_SET, .table = spec->id},
                           n_words,
                           end - first,
                           self->page.keys,
                           .values = self->packed};
  return px_request_run(self->client, &(px_request_spec){.transfers = &set, .n_transfers = 1}, err);
}

static px_status fill(filler *self, const px_training_job *job, px_error *err) {
  PX_TAKE(&self->heap, self->parts, self->config->n_trained, err);
  PX_TAKE(&self->heap, self->row, PX_MAX_ROW_WIDTH, err);
  PX_TAKE(&self->heap, self->packed, PAGE_FLOATS, err);
  for (uint32_t i = 0; i < self->config->n_trained; i++)
    PX_TRY(px_onnx_tensor_read(
        &self->heap, self->config->start->initializer[self->config->trained[i].initializer],
        &self->parts[i], err));
  uint64_t n_pages = 0;
  for (uint32_t i = 0; i < job->schema.signature.n_tables; i++) {
    const px_keyed_table *table = &job->schema.signature.tables[i];
    const uint64_t page_rows = PAGE_FLOATS / table->width;
    for (uint64_t first = 0; !table->grows && first < table->rows; first += page_rows) {
      if (n_pages++ % job->group->size != job->group->rank) continue;
      PX_TRY(set_page(self, &job->params.tables[i + 1].spec, first,
                      PX_MIN(first + page_rows, table->rows), err));
      PX_TRY(px_group_at_work(job->group, err));
    }
  }
  return PX_OK;
}

px_status px_imported_fill(const px_training_job *job, px_error *err) {
  filler self = {&job->model, .client = job->worker->process.client};
  const px_status status = fill(&self, job, err);
  px_id_batch_free(&self.page);
  px_heap_free(&self.heap);
  return status;
}
