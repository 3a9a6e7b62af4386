/* All of a job's programs share its parameters. */
#include "worker/train/programs.h"

#include "actors/base/memory.h"
#include "worker/data/feed/groups.h"
#include "worker/train/imported_tables.h"
#include "worker/train/length.h"
#include "worker/train/widen.h"

/* The metrics find a group's rows wherever they are, but a model's own loss cannot. */
static px_status build_scoring(px_training_job *job, const px_dataset *data, px_program *program,
                               px_error *err) {
  if (!data->n_rows) return PX_OK;
  px_program_spec spec = px_training_job_scoring(job);
  if (data->catalogue && !job->items.vectors) {
    PX_TRY(px_item_vectors_open(&job->items, job->worker, spec, data->catalogue, err));
    spec = px_training_job_scoring(job);
  }
  spec.data = data;
  spec.order = (px_order){data->n_rows, (uint64_t)PX_SCORING_BATCH_ROWS * job->group->size,
                          job->group->rank, .n_workers = job->group->size};
  if (job->schema.signature.head.task == PX_OWN_LOSS)
    PX_TRY(px_dataset_largest_group(data, &spec.order.largest_group, err));
  spec.order.mixed = spec.order.largest_group;
  spec.compile = (px_compile_options){job->settings->skipped_passes,
                                      .debug.check_numerics = job->settings->check_numerics};
  return px_program_build(program, job->worker, spec, err);
}

/* A stream is one epoch, with as many steps as the names of checkpoints have room for. */
static uint64_t endless_rows(uint64_t batch_size) {
  return PX_MIN(UINT64_C(999999999999), (UINT64_C(1) << 62) / batch_size) * batch_size;
}

static px_status plan_order(const px_training_job *job, px_order *order, px_error *err) {
  enum { MOST_IN_BATCH = 16384 };
  const px_settings *settings = job->settings;
  const uint64_t n_rows = job->stream ? endless_rows(settings->batch_size) : job->data.n_rows;
  *order = (px_order){n_rows,
                      PX_MIN(settings->batch_size, n_rows),
                      job->group->rank,
                      job->group->size,
                      settings->shuffle,
                      settings->seed,
                      .mixed = job->data_record.mixed || job->data.selection.groups};
  PX_TRY(px_dataset_largest_group(&job->data, &order->largest_group, err));
  if (order->largest_group == 1 && job->schema.signature.head.task == PX_RANK)
    return PX_FAIL(err, PX_INVALID,
                   "--group: every group has one row, so there is nothing to rank");
  const uint64_t share = order->batch_size / order->n_workers;
  if (job->data.catalogue && (share < 2 || share > MOST_IN_BATCH))
    return PX_FAIL(err, PX_INVALID,
                   "two-tower sets the rows of a worker's batch against each other, and needs from "
                   "2 to %d of them\n  Change --batch-size.",
                   MOST_IN_BATCH);
  return PX_OK;
}

px_status px_programs_build(px_training_job *job, px_error *err) {
  const px_settings *settings = job->settings;
  const uint64_t n_rows = px_training_job_rows(job);
  px_order order;
  PX_TRY(plan_order(job, &order, err));
  uint64_t *n_steps = &job->progress.planned_steps;
  if (!*n_steps) *n_steps = settings->epochs * px_order_steps(&order);
  /* A warm start on a few rows must not pay the whole penalty again. */
  job->data_record.penalty_rows = PX_MAX(n_rows, job->checkpoint.manifest.data.penalty_rows);
  px_training_spec training =
      px_settings_training(settings, job->data_record.penalty_rows, *n_steps);
  training.optimizer.frozen = job->pretrained.frozen;
  /* Each model that is judged has then settled. */
  if (job->progress.finds_length && !(settings->patience && settings->eval_every))
    training.optimizer.schedule.cycle = px_length_check_steps(job, &order);
  px_program_spec spec = {
      &job->schema,
      &job->model,
      &job->data,
      order,
      &job->params,
      &training,
      .compile = {settings->skipped_passes, .debug.check_numerics = settings->check_numerics}};
  if (!settings->staleness && !settings->async && px_worker_may_own_dense(job->worker))
    spec.placement.owners = job->group;
  if (job->accelerator) spec.placement.device = &job->accelerator->device;
  spec.search.catalogue = job->data.catalogue;
  spec.compile.time_split = &job->time_split;
  if (settings->dump_tensors) {
    PX_TRY(px_path_format(&job->dump_folder, err, "%s/worker-%u", settings->dump_tensors,
                          job->group->rank));
    spec.compile.debug.dump_folder = job->dump_folder.text;
    spec.compile.debug.dump_step = settings->dump_step - 1;
  }
  PX_TRY(px_program_build(&job->training, job->worker, spec, err));
  PX_TRY(build_scoring(job, &job->eval_data, &job->evaluation, err));
  return build_scoring(job, &job->validation_data, &job->validation, err);
}

/* Rows are scored at most once after each step, and before the first and for the model that is
 * kept. */
static px_status start_scoring(const px_training_job *job, px_program *program, px_error *err) {
  return program->feed ? px_feed_start(program->feed, px_order_start(&program->order),
                                       job->progress.planned_steps + 2,
                                       job->settings->shuffle_memory << 20, err)
                       : PX_OK;
}

px_status px_programs_start(px_training_job *job, px_error *err) {
  const uint64_t n_epochs =
      PX_CEIL_DIV(job->progress.planned_steps, px_order_steps(&job->training.order));
  if (!job->stream)
    PX_TRY(px_feed_start(job->training.feed, job->position, n_epochs,
                         job->settings->shuffle_memory << 20, err));
  PX_TRY(start_scoring(job, &job->evaluation, err));
  return start_scoring(job, &job->validation, err);
}

static px_status fill_model(px_training_job *job, px_error *err) {
  px_client *client = job->worker->process.client;
  px_params *params = &job->params;
  for (uint32_t i = 0; i < params->n_tables; i++) params->tables[i].run = job->folder.id;
  PX_TRY(px_open_tables(client, params->tables, params->n_tables, err));
  /* Only the first worker names the run, and what is left of it is to go before the tables fill. */
  PX_TRY(px_group_agree(job->group, PX_OK, err));
  if (job->widens) return px_widen_load(job, err);
  if (job->checkpoint.found)
    return px_restore_load(&job->checkpoint, client, params->tables, params->n_tables, err);
  if (px_worker_leads(job->worker))
    PX_TRY(px_params_initialise(params, &job->training.graph, client, err));
  if (job->model.start) PX_TRY(px_imported_fill(job, err));
  return px_group_done(job->group, err);
}

px_status px_programs_fill_tables(px_training_job *job, px_error *err) {
  PX_TRY(fill_model(job, err));
  return job->resumed ? PX_OK
                      : px_pretrained_fill(&job->pretrained, job->worker, &job->params, err);
}
