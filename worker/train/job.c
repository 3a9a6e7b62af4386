/* The set-up of training. Cheap checks come first, so a typo fails before anything is read or
 * started. */
#include "worker/train/job.h"

#include "actors/base/memory.h"
#include "comm/replicas.h"
#include "worker/data/infer.h"
#include "worker/train/lineage.h"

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

/* A run must not replace the model that it starts from: a crash would lose both. */
static px_status check_apart(const px_restore *origin, const char *out, px_error *err) {
  px_path source, target;
  if (!out || !realpath(origin->folder.text, source.text) || !realpath(out, target.text))
    return PX_OK;
  const size_t size = strlen(target.text);
  if (strncmp(source.text, target.text, size) != 0 ||
      strncmp(source.text + size, "/checkpoints/", 13) != 0)
    return PX_OK;
  return PX_FAIL(
      err, PX_INVALID,
      "--init-from and --out name the same run\n  Choose another --out, or use --resume.");
}

static px_status find_origin(px_training_job *job, bool resuming, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  px_restore *origin = &job->origin;
  origin->group = px_worker_group(worker);
  if (resuming) {
    if (px_worker_leads(worker)) PX_TRY(px_run_folder_hold(&job->folder, settings, err));
    PX_TRY(px_restore_open_whole(origin, settings->out, px_worker_log(worker), err));
    job->resumed = origin->found;
    if (!job->resumed)
      px_log_line(px_worker_log(worker),
                  "%s has no whole checkpoint, so the job starts from the beginning",
                  settings->out);
    if (job->resumed && origin->manifest.version == 1)
      return PX_FAIL(err, PX_INVALID,
                     "%s is a finished model in format 1, which has no place in the data to resume "
                     "from\n  Go on in a new run with --init-from.",
                     origin->folder.text);
  }
  if (!settings->init_from) return PX_OK;
  if (!job->resumed) PX_TRY(px_restore_open(origin, settings->init_from, err));
  if (!job->resumed && px_worker_leads(worker)) PX_TRY(check_apart(origin, settings->out, err));
  return px_lineage_inherit(&worker->options, origin, err);
}

static px_status open_training_data(px_training_job *job, px_error *err) {
  const px_settings *settings = &job->worker->settings;
  px_schema *schema = &job->manifest.schema;
  if (!job->origin.found)
    return px_worker_locate(
        job->worker,
        px_dataset_open_first(&job->data, &settings->data, &settings->reading, schema, err), err);
  *schema = job->origin.manifest.schema;
  job->origin.manifest.schema = (px_schema){0};
  return px_worker_locate(
      job->worker, px_dataset_open(&job->data, &settings->data, &settings->reading, schema, err),
      err);
}

/* `joining` is false when the job is only to be looked at, and so needs no servers. */
static px_status read_training_data(px_training_job *job, bool joining, px_error *err) {
  px_worker *worker = job->worker;
  const px_settings *settings = &worker->settings;
  px_schema *schema = &job->manifest.schema;
  const bool resuming = joining && settings->resume, may_inherit = resuming || settings->init_from;
  int64_t start_ns = px_now_ns();
  if (!may_inherit) PX_TRY(open_training_data(job, err));
  PX_TRY(joining ? px_worker_join(worker, err) : px_process_start(&worker->process, 1, err));
  if (may_inherit) {
    PX_TRY(find_origin(job, resuming, err));
    start_ns = px_now_ns();
    PX_TRY(open_training_data(job, err));
  }
  PX_TRY(index_data(worker, &job->data, "training on", err));
  job->manifest.data_rows = job->data.n_rows;
  job->manifest.data_fingerprint = job->data.fingerprint;
  if (!job->origin.found) PX_TRY(px_schema_infer(schema, &job->data, &settings->reading, err));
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
  PX_TRY(px_lineage_record(&worker->options, &job->manifest, err));
  if (job->resumed) PX_TRY(px_lineage_check(&worker->options, &job->manifest, &job->origin, err));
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

static px_status describe_tables(px_training_job *job, px_error *err) {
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
  if (!job->origin.found) return PX_OK;
  PX_TRY(px_manifest_check_graph(&job->origin.manifest, graph, err));
  for (uint32_t i = 0; i < manifest->n_tables; i++) {
    const px_saved_table *saved = &job->origin.manifest.tables[i];
    if (job->resumed) manifest->tables[i].spec = saved->spec;
    if (manifest->tables[i].spec.optimizer == saved->spec.optimizer)
      manifest->tables[i].steps = saved->steps;
  }
  return PX_OK;
}

static px_status find_position(px_training_job *job, px_error *err) {
  const px_manifest *saved = &job->origin.manifest;
  const px_order *order = &job->training.order;
  job->position = px_order_start(order);
  if (!job->resumed) return PX_OK;
  const uint64_t n_steps = px_training_job_steps(job);
  if (saved->steps > n_steps || (saved->steps == n_steps && saved->base.steps))
    return PX_FAIL(err, PX_INVALID,
                   "%s has had %" PRIu64 " steps, and this job would end after %" PRIu64
                   "\n  Give more --epochs.",
                   job->origin.folder.text, saved->steps, n_steps);
  if (!saved->lanes || saved->lanes > PX_MAX_WORKERS ||
      saved->plan_step > saved->steps % px_order_steps(order))
    return PX_FAIL(err, PX_INVALID, "%s has an impossible place in the data",
                   job->origin.folder.text);
  job->position =
      px_order_resume(order, (px_position){saved->steps, saved->plan_step, saved->lanes});
  job->history = job->origin.history;
  job->manifest.rows_trained = saved->rows_trained;
  job->manifest.epoch_loss_sum = saved->epoch_loss_sum;
  job->train_ns += (int64_t)(saved->train_seconds * 1e9);
  return PX_OK;
}

static void list_tables(const px_training_job *job, px_opening tables[PX_MAX_TABLES]) {
  for (uint32_t i = 0; i < job->manifest.n_tables; i++)
    tables[i] = (px_opening){job->manifest.tables[i].spec, job->manifest.tables[i].steps,
                             .run = job->folder.id};
}

static px_status fill_tables(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  px_opening tables[PX_MAX_TABLES];
  list_tables(job, tables);
  for (uint32_t i = 0; i < job->manifest.n_tables; i++)
    PX_TRY(px_open_table(worker->process.client, &tables[i], err));
  /* Only the first worker names the run, and what is left of it is to go before the tables fill. */
  PX_TRY(px_group_agree(px_worker_group(worker), PX_OK, err));
  if (job->origin.found) return px_restore_load(&job->origin, worker->process.client, tables, err);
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

px_status px_training_job_end_loop(px_training_job *job, uint64_t n_steps, px_error *err) {
  px_worker *worker = job->worker;
  px_manifest *manifest = &job->manifest;
  px_group *group = px_worker_group(worker);
  job->position =
      px_order_advance(&job->training.order, job->position, job->position.step + n_steps);
  manifest->steps = job->position.step;
  manifest->plan_step = job->position.plan_step;
  manifest->lanes = job->position.n_lanes;
  manifest->finished = manifest->steps == px_training_job_steps(job);
  manifest->train_seconds = (double)job->train_ns / 1e9;
  for (uint32_t i = 0; i < manifest->n_tables; i++)
    manifest->tables[i].steps += n_steps * (worker->settings.async ? group->size : 1);
  px_opening tables[PX_MAX_TABLES];
  list_tables(job, tables);
  return px_replicas_tend(worker->process.client, group, tables, manifest->n_tables,
                          px_worker_log(worker), err);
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
  px_error_set(&text, PX_OK, "cluster: %u worker%s with %u thread%s, %u %sserver%s", n_workers,
               plural(n_workers), n_threads, plural(n_threads), n_servers,
               worker->process.server ? "embedded " : "", plural(n_servers));
  if (s->replicas > 1) px_error_append(&text, ", %" PRIu64 " replicas", s->replicas);
  if (s->staleness) px_error_append(&text, ", staleness %" PRIu64, s->staleness);
  px_log_line(px_worker_log(worker), "%s%s", text.text, s->async ? ", asynchronous" : "");
  if (s->checkpoint_steps &&
      s->checkpoint_steps < PX_MIN(s->loop_steps, px_order_steps(&job->training.order)))
    px_log_line(px_worker_log(worker),
                "checkpoints come between loops, so every %" PRIu64
                " steps at most; --loop-steps shortens them",
                s->loop_steps);
  if (job->resumed)
    px_log_line(px_worker_log(worker), "resuming at step %" PRIu64 " of %" PRIu64 ", from %s",
                job->position.step, px_training_job_steps(job), job->origin.folder.text);
  else if (job->origin.found)
    px_log_line(px_worker_log(worker), "starting from the model in %s", job->origin.folder.text);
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
    PX_TRY(px_worker_locate(worker,
                            px_dataset_open(&job->eval_data, &settings->eval, &settings->reading,
                                            &job->manifest.schema, err),
                            err));
    PX_TRY(index_data(worker, &job->eval_data, "evaluating on", err));
  }
  const int64_t start_ns = px_now_ns();

  PX_TRY(build_passes(job, err));
  const uint64_t n_steps = px_training_job_steps(job);
  if (settings->dump_tensors && settings->dump_step > n_steps)
    return PX_FAIL(err, PX_INVALID, "--dump-step: the job has only %" PRIu64 " steps", n_steps);
  PX_TRY(describe_tables(job, err));
  PX_TRY(find_position(job, err));
  PX_TRY(px_feed_start(job->training.feed, job->position, settings->epochs, err));
  if (job->evaluation.feed)
    PX_TRY(px_feed_start(job->evaluation.feed, px_order_start(&job->evaluation.order),
                         settings->epochs, err));
  /* An old run goes only once all are ready. */
  PX_TRY(px_group_agree(px_worker_group(worker), PX_OK, err));
  describe(job);
  job->train_ns += px_now_ns() - start_ns;
  if (px_worker_leads(worker))
    PX_TRY(px_run_folder_open(&job->folder, &worker->options, job->position.step, err));
  PX_TRY(fill_tables(job, err));
  /* Nobody pulls before the tables are filled. */
  PX_TRY(px_group_agree(px_worker_group(worker), PX_OK, err));
  PX_TRY(px_training_job_end_loop(job, 0, err));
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
  px_restore_free(&job->origin);
  px_manifest_free(&job->manifest);
}
