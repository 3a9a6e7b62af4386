/* The graph command. */
#include "actors/schedule/dump.h"
#include "worker/cli/commands.h"
#include "worker/train/job.h"

px_status px_show_graph(px_worker *worker) {
  px_training_job job = {.worker = worker};
  px_error err = {PX_OK, ""};
  px_status status = px_training_job_plan(&job, &err);
  if (status == PX_OK && px_worker_leads(worker))
    status = px_set_dump(job.training.set, worker->settings.dump, stdout, &err);
  status = px_worker_finish(worker, status, &err);
  px_training_job_free(&job);
  return status;
}
