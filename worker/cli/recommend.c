/* The recommend command. Under mpirun all workers load the model, and the first one searches. */
#include "worker/cli/commands.h"
#include "worker/cli/csv_out.h"
#include "worker/infer/scorer.h"
#include "worker/report/unseen.h"

typedef struct {
  px_scorer scorer;
  px_carrier query, item;
  px_csv_out out;
} recommender;

static px_status print_batch(void *context, const px_row *rows, const px_tensor *results,
                             px_error *err) {
  recommender *self = context;
  const px_schema *schema = &self->scorer.model.manifest.schema;
  const px_row_buffer *items = self->scorer.catalogue.parts;
  const px_tensor *scores = &results[PX_RESULT_SCORES];
  const int64_t top = (px_width(scores) - PX_FOUND_ITEMS) / 2;
  for (int64_t row = 0; row < px_rows(scores); row++) {
    const float *found = (const float *)scores->data + row * px_width(scores) + PX_FOUND_ITEMS;
    PX_TRY(px_carrier_read(&self->query, schema, &self->scorer.buffer, &rows[row], err));
    for (int64_t rank = 0; rank < top; rank++) {
      PX_TRY(px_carrier_read(&self->item, schema, items, &items->rows[(size_t)found[rank]], err));
      px_print_carried(&self->out, &self->query);
      printf("%d,", (int)rank + 1);
      px_print_carried(&self->out, &self->item);
      printf("%.9g\n", found[top + rank]);
    }
  }
  if (fflush(stdout) != 0) return px_file_error("write", "the recommendations", err);
  return px_group_at_work(px_worker_group(self->scorer.worker), err);
}

static px_status read_both(px_scorer *scorer, const px_settings *settings, px_error *err) {
  PX_TRY(px_scorer_read_items(scorer, &settings->items, err));
  PX_TRY(px_scorer_expect(scorer, PX_QUERY_SIDE, err));
  scorer->top = (uint32_t)settings->top;
  return px_scorer_read(scorer, &settings->data, err);
}

static px_status recommend_all(recommender *self, px_error *err) {
  px_scorer *scorer = &self->scorer;
  px_log *log = &scorer->worker->log;
  px_client *client = scorer->worker->process.client;
  px_manifest *model = &scorer->model.manifest;
  px_dataset_describe(&scorer->data, "recommending for", log);
  px_log_line(log, "the catalogue has %zu items", scorer->catalogue.n_items);
  PX_TRY(px_scorer_run(scorer, print_batch, self, err));
  px_csv_out_warn(&self->out, log);
  PX_TRY(px_check_unseen(client, model, &scorer->data, "the queries", log, err));
  px_schema_expect_side(&model->schema, PX_ITEM_SIDE);
  return px_check_unseen(client, model, &scorer->item_data, "the items", log, err);
}

static px_status recommend(recommender *self, px_worker *worker, const px_settings *settings,
                           px_error *err) {
  self->out.verbatim = settings->verbatim;
  PX_TRY(px_scorer_open(&self->scorer, worker, settings->from, &settings->reading, err));
  if (px_worker_leads(worker)) PX_TRY(read_both(&self->scorer, settings, err));
  PX_TRY(px_group_done(px_worker_group(worker), err));
  PX_TRY(px_scorer_load(&self->scorer, err));
  if (px_worker_leads(worker)) PX_TRY(recommend_all(self, err));
  return px_group_done(px_worker_group(worker), err);
}

px_status px_recommend(px_worker *worker, px_options *options, px_error *err) {
  recommender self = {0};
  const px_status status =
      px_worker_finish(worker, recommend(&self, worker, options->values, err), err);
  px_scorer_free(&self.scorer);
  px_carrier_free(&self.query);
  px_carrier_free(&self.item);
  return status;
}
