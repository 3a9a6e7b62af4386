/* The set-up of training. Cheap checks come first, so a typo fails before anything is read or
 * started. */
#include "worker/train/job.h"

#include "actors/base/memory.h"
#include "comm/request.h"
#include "worker/data/infer.h"

#include <inttypes.h>

static px_status index_data(px_worker *worker, px_dataset *data, const char *purpose,
                            px_error *err) {
  PX_TRY(px_dataset_need_labels(data, err));
  PX_TRY(px_worker_check_same(worker, data->size, "data files", err));
  PX_TRY(px_dataset_index(data, px_worker_group(worker), err));
  if (!data->n_rows) return PX_FAIL(err, PX_INVALID, "%s has no rows", data->files->source.path);
  px_dataset_describe(data, purpose, px_worker_log(worker));
  return PX_OK;
}

/* `joining` is false when the job is only to be looked at, and so needs no servers. */
static px_status read_training_data(px_training_job *job, bool joining, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  px_schema *schema = &job->manifest.schema;
  const int64_t start_ns = px_now_ns();
  PX_TRY(px_dataset_open_first(&job->data, &settings->data, &settings->reading, schema, err));
  PX_TRY(joining ? px_worker_join(worker, err) : px_process_start(&worker->process, 1, err));
  PX_TRY(index_data(worker, &job->data, "training on", err));
  PX_TRY(px_schema_infer(schema, &job->data, &settings->reading, err));
  px_schema_describe(schema, px_worker_log(worker));
  job->train_ns = px_now_ns() - start_ns;
  return PX_OK;
}

static px_status build_passes(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  const px_group *group = px_worker_group(worker);
  PX_TRY(px_settings_settle(&worker->options, &job->manifest.schema, job->data.n_rows,
                            &job->manifest.model, err));
  px_pass_spec spec = {&job->manifest.schema, &job->manifest.model, &job->data, .training = true,
                       .order = {job->data.n_rows, PX_MIN(settings->batch_size, job->data.n_rows),
                                 group->rank, group->size, settings->shuffle, settings->seed}};
  PX_TRY(px_pass_build(&job->training, worker, spec, err));
  if (!job->eval_data.n_rows) return PX_OK;
  spec.data = &job->eval_data;
  spec.order = (px_order){job->eval_data.n_rows,
                          (uint64_t)PX_SCORING_BATCH_ROWS * group->size,
                          group->rank,
                          group->size,
                          false,
                          0};
  spec.training = false;
  return px_pass_build(&job->evaluation, worker, spec, err);
}

static px_status open_tables(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  px_manifest *manifest = &job->manifest;
  const px_graph *graph = &job->training.graph;
  PX_TRY(px_manifest_add_weights(manifest, graph, err));
  PX_ALLOC(manifest->tables, graph->n_tables + 1, err);
  manifest->n_tables = graph->n_tables + 1;
  manifest->tables[PX_DENSE_TABLE].spec = px_settings_optimizer(&worker->settings, false);
  manifest->tables[PX_DENSE_TABLE].spec.width = PX_DENSE_BLOCK;
  for (const px_graph_node *node = graph->nodes; node < graph->nodes + graph->n_nodes; node++) {
    if (node->kind != PX_VALUE_TABLE) continue;
    px_table_spec *spec = &manifest->tables[node->index].spec;
    *spec = px_settings_optimizer(&worker->settings, true);
    spec->id = node->index;
    spec->width = (uint32_t)px_shape_width(&node->shape);
    spec->random_width = node->start.width;
    spec->random_limit = node->start.limit;
  }
  for (uint32_t i = 0; i < manifest->n_tables; i++)
    PX_TRY(px_open_table(worker->process.client, &manifest->tables[i].spec, err));
  if (!px_worker_leads(worker)) return PX_OK;
  const px_weights *weights = &job->training.weights;
  const px_transfer start = {{.op = PX_OP_SET, .table = PX_DENSE_TABLE},
                             PX_DENSE_BLOCK,
                             (size_t)px_rows(&weights->blocks),
                             weights->keys,
                             .values = weights->blocks.data};
  return px_request_run(worker->process.client,
                        &(px_request){.transfers = &start, .n_transfers = 1}, err);
}

static const char *plural(uint64_t count) { return count == 1 ? "" : "s"; }

static void describe(px_training_job *job) {
  px_worker *worker = job->worker;
  const px_settings *s = &worker->settings;
  const bool has_ids = job->training.graph.n_tables > 0;
  px_error text;
  px_error_set(&text, PX_OK, "model: %s", px_model_names[s->model]);
  if (has_ids && s->model != PX_MODEL_LR) px_error_append(&text, ", dim %" PRIu64, s->dim);
  if (job->manifest.model.n_hidden) px_error_append(&text, ", hidden %s", s->hidden);
  px_error_append(&text, "; %s at %g", px_optimizer_names[s->optimizer], s->lr);
  if (has_ids && (s->sparse_optimizer != s->optimizer || s->sparse_lr != s->lr))
    px_error_append(&text, " (ids: %s at %g)", px_optimizer_names[s->sparse_optimizer],
                    s->sparse_lr);
  px_log_line(px_worker_log(worker), "%s; %" PRIu64 " epoch%s in batches of %" PRIu64, text.text,
              s->epochs, plural(s->epochs), s->batch_size);
  const uint32_t n_workers = px_worker_group(worker)->size,
                 n_threads = px_pool_threads(worker->process.pool);
  const uint32_t n_servers = px_client_servers(worker->process.client);
  px_log_line(px_worker_log(worker), "cluster: %u worker%s with %u thread%s, %u %sserver%s",
              n_workers, plural(n_workers), n_threads, plural(n_threads), n_servers,
              worker->process.server ? "embedded " : "", plural(n_servers));
}

px_status px_training_job_plan(px_training_job *job, px_error *err) {
  PX_TRY(read_training_data(job, false, err));
  return build_passes(job, err);
}

px_status px_training_job_prepare(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  if (px_worker_leads(worker)) PX_TRY(px_run_folder_check(settings, err));
  PX_TRY(read_training_data(job, true, err));
  if (settings->eval.count) {
    PX_TRY(px_dataset_open(&job->eval_data, &settings->eval, &settings->reading,
                           &job->manifest.schema, err));
    PX_TRY(index_data(worker, &job->eval_data, "evaluating on", err));
  }
  const int64_t start_ns = px_now_ns();

  PX_TRY(build_passes(job, err));
  const uint64_t n_steps = settings->epochs * px_order_steps(&job->training.order);
  if (settings->dump_tensors && settings->dump_step > n_steps)
    return PX_FAIL(err, PX_INVALID, "--dump-step: the job has only %" PRIu64 " steps", n_steps);
  PX_TRY(px_feed_start(job->training.feed, settings->epochs, err));
  if (job->evaluation.feed) PX_TRY(px_feed_start(job->evaluation.feed, settings->epochs, err));
  PX_TRY(open_tables(job, err));
  /* Nobody pulls before the dense weights are set, and an old run goes only once all are ready. */
  PX_TRY(px_group_agree(px_worker_group(worker), PX_OK, err));
  describe(job);
  job->train_ns += px_now_ns() - start_ns;
  if (px_worker_leads(worker)) PX_TRY(px_run_folder_open(&job->folder, &worker->options, err));
  return px_timeline_start(&job->timeline, worker, err); /* its file may be in that folder */
}

void px_training_job_free(px_training_job *job) {
  px_process_stop(&job->worker->process);
  px_pass_free(&job->training);
  px_pass_free(&job->evaluation);
  px_timeline_close(&job->timeline);
  px_run_folder_close(&job->folder);
  px_dataset_close(&job->data);
  px_dataset_close(&job->eval_data);
  px_manifest_free(&job->manifest);
}
