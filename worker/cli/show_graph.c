/* The graph command. */
#include "actors/schedule/dump.h"
#include "worker/cli/commands.h"
#include "worker/train/setup.h"

px_status px_show_graph(px_worker *worker, px_options *options, px_error *err) {
  px_training_job job = px_training_job_new(worker, options);
  px_status status = px_training_job_plan(&job, err);
  if (status == PX_OK && px_worker_leads(worker))
    status = px_set_dump(job.training.set, job.settings->dump, stdout, err);
  status = px_worker_finish(worker, status, err);
  px_training_job_close(&job, status);
  return status;
}
