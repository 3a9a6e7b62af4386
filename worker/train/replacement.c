/* The commit is the rename that moves the new job.yaml up. So a replacement that has metrics but no
 * job.yaml is committed, and every later step can be repeated. The metrics move last. */
#include "worker/train/replacement.h"

#include "worker/checkpoint/directory.h"
#include "worker/report/events.h"
#include "worker/report/report.h"

#include <errno.h>
#include <sys/stat.h>

#define NEXT PX_NEXT_RUN "/"

px_status px_run_remove(const char *run, const char *name, px_error *err) {
  px_path path;
  PX_TRY(px_path_format(&path, err, "%s/%s", run, name));
  return px_remove_tree(path.text, err);
}

static px_status move_entry(const char *run, const char *name, const char *new_name,
                            px_error *err) {
  px_path from, to;
  PX_TRY(px_path_format(&from, err, "%s/%s", run, name));
  PX_TRY(px_path_format(&to, err, "%s/%s", run, new_name));
  return px_rename_synced(from.text, to.text, err);
}

/* The job file goes last, or a kill here would leave what looks like a commit. */
static px_status empty(const char *run, px_error *err) {
  PX_TRY(px_run_remove(run, NEXT "checkpoints", err));
  PX_TRY(px_run_remove(run, NEXT "metrics.jsonl", err));
  return px_run_remove(run, NEXT "job.yaml", err);
}

px_status px_replacement_begin(const char *run, px_error *err) {
  px_path next;
  PX_TRY(px_path_format(&next, err, "%s/" PX_NEXT_RUN, run));
  if (mkdir(next.text, 0777) != 0 && errno != EEXIST)
    return px_file_error("create", next.text, err);
  return empty(run, err);
}

px_status px_replacement_abandon(const char *run, px_error *err) {
  PX_TRY(empty(run, err));
  return px_run_remove(run, PX_NEXT_RUN, err);
}

static px_status complete(const char *run, px_error *err) {
  PX_TRY(px_run_remove(run, "summary.json", err));
  PX_TRY(px_run_remove(run, "report.html", err));
  PX_TRY(px_run_remove(run, PX_EVENTS_FILE, err));
  if (px_folder_has(run, NEXT "checkpoints")) {
    PX_TRY(px_run_remove(run, PX_TRIALS_FILE, err));
    if (px_folder_has(run, "checkpoints")) PX_TRY(move_entry(run, "checkpoints", NEXT "old", err));
    PX_TRY(move_entry(run, NEXT "checkpoints", "checkpoints", err));
  }
  if (px_folder_has(run, NEXT PX_TRIALS_FILE))
    PX_TRY(move_entry(run, NEXT PX_TRIALS_FILE, PX_TRIALS_FILE, err));
  PX_TRY(px_run_remove(run, NEXT "old", err));
  PX_TRY(move_entry(run, NEXT "metrics.jsonl", "metrics.jsonl", err));
  return px_run_remove(run, PX_NEXT_RUN, err);
}

px_status px_replacement_commit(const char *run, px_error *err) {
  PX_TRY(move_entry(run, NEXT "job.yaml", "job.yaml", err));
  return complete(run, err);
}

px_status px_replacement_recover(const char *run, px_error *err) {
  const bool committed =
      px_folder_has(run, NEXT "metrics.jsonl") && !px_folder_has(run, NEXT "job.yaml");
  return committed ? complete(run, err) : PX_OK;
}
