/* Table 0 is the dense weights, then come the graph's tables of ids, and then their counts. */
#include "worker/train/tables.h"

#include "actors/base/memory.h"
#include "comm/client/replicas.h"
#include "worker/train/imported_tables.h"

static void describe_id_table(const px_settings *settings, const px_graph_node *node,
                              px_manifest *manifest) {
  px_table_spec *spec = &manifest->tables[node->index].spec;
  *spec =
      node->averaged ? (px_table_spec){.optimizer = PX_SGD} : px_settings_optimizer(settings, true);
  spec->id = node->index;
  spec->width = (uint32_t)px_shape_width(&node->shape);
  spec->random_width = node->start.width;
  spec->random_limit = node->start.limit;
  spec->row_type = node->averaged ? PX_ROW_F32 : settings->row_type;
  if (node->bounded) return;
  spec->max_rows = settings->max_rows;
  spec->ttl = settings->ttl;
  if (settings->min_count == 1) return;
  spec->min_count = (uint32_t)settings->min_count;
  spec->counter = manifest->n_tables++;
  manifest->tables[spec->counter].spec = (px_table_spec){.id = spec->counter,
                                                         .width = 1,
                                                         .max_rows = spec->max_rows,
                                                         .ttl = spec->ttl,
                                                         .counts = true};
}

px_status px_tables_describe(px_training_job *job, px_error *err) {
  const px_settings *settings = &job->worker->settings;
  px_manifest *manifest = &job->manifest;
  const px_manifest *saved = &job->start.manifest;
  const px_graph *graph = &job->training.graph;
  PX_TRY(px_manifest_add_weights(manifest, graph, err));
  PX_ALLOC(manifest->tables, 2 * (size_t)graph->n_tables + 1, err);
  manifest->n_tables = graph->n_tables + 1;
  manifest->tables[PX_DENSE_TABLE].spec = px_settings_optimizer(settings, false);
  manifest->tables[PX_DENSE_TABLE].spec.width = PX_DENSE_BLOCK;
  for (const px_graph_node *node = graph->nodes; node < PX_END(graph->nodes, graph->n_nodes);
       node++)
    if (node->kind == PX_VALUE_TABLE) describe_id_table(settings, node, manifest);
  if (!job->start.found) return PX_OK;
  PX_TRY(px_manifest_check_graph(saved, graph, err));
  for (uint32_t i = 0; i <= graph->n_tables; i++) {
    px_saved_table *table = &manifest->tables[i];
    if (table->spec.optimizer == saved->tables[i].spec.optimizer)
      table->steps = saved->tables[i].steps;
    if (table->spec.min_count) manifest->tables[table->spec.counter].steps = table->steps;
  }
  return PX_OK;
}

static void list_tables(const px_training_job *job, px_opening tables[PX_MAX_TABLES]) {
  for (uint32_t i = 0; i < job->manifest.n_tables; i++)
    tables[i] = (px_opening){job->manifest.tables[i].spec, job->manifest.tables[i].steps,
                             .run = job->folder.id};
}

px_status px_tables_fill(px_training_job *job, px_error *err) {
  px_worker *worker = job->worker;
  px_client *client = worker->process.client;
  px_opening tables[PX_MAX_TABLES];
  list_tables(job, tables);
  PX_TRY(px_open_tables(client, tables, job->manifest.n_tables, err));
  /* Only the first worker names the run, and what is left of it is to go before the tables fill. */
  PX_TRY(px_group_agree(px_worker_group(worker), PX_OK, err));
  if (job->start.found)
    return px_restore_load(&job->start, client, tables, job->manifest.n_tables, err);
  const px_params *weights = &job->training.weights;
  const px_transfer start = {{.op = PX_OP_SET, .table = PX_DENSE_TABLE},
                             PX_DENSE_BLOCK,
                             (size_t)px_rows(&weights->blocks),
                             weights->keys,
                             .values = weights->blocks.data};
  if (px_worker_leads(worker))
    PX_TRY(px_request_run(client, &(px_request_spec){.transfers = &start, .n_transfers = 1}, err));
  if (job->manifest.model.start)
    PX_TRY(px_imported_fill(&job->manifest, client, px_worker_group(worker), err));
  return px_group_done(px_worker_group(worker), err);
}

px_status px_tables_end_loop(px_training_job *job, uint64_t n_steps, px_error *err) {
  px_worker *worker = job->worker;
  px_group *group = px_worker_group(worker);
  for (uint32_t i = 0; i < job->manifest.n_tables; i++)
    job->manifest.tables[i].steps += n_steps * (worker->settings.async ? group->size : 1);
  px_opening tables[PX_MAX_TABLES];
  list_tables(job, tables);
  return px_replicas_tend(worker->process.client, group, tables, job->manifest.n_tables,
                          px_worker_log(worker), err);
}
