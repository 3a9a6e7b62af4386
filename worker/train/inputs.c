/* Which rows are bad depends on the schema, and the schema should not depend on them. So where rows
 * are skipped it is inferred twice: for the columns' types, and then for the rest. */
#include "worker/train/inputs.h"

#include "actors/base/memory.h"
#include "worker/data/features/checks.h"
#include "worker/data/features/infer.h"
#include "worker/data/feed/groups.h"
#include "worker/data/feed/marking.h"
#include "worker/data/feed/selection.h"
#include "worker/data/formats/formats.h"
#include "worker/data/reader/index.h"

#include <inttypes.h>

static px_status index_data(px_worker *worker, px_dataset *data, px_error *err) {
  PX_TRY(px_dataset_need_labels(data, err));
  PX_TRY(px_worker_check_same(worker, data->size, "data files", err));
  data->n_threads = px_worker_threads(worker);
  PX_TRY(px_dataset_index(data, px_worker_group(worker), err));
  return data->n_rows ? PX_OK
                      : PX_FAIL(err, PX_INVALID, "%s has no rows", data->files->source.path);
}

static px_status skip_bad(px_worker *worker, uint64_t limit, px_dataset *data,
                          const px_schema *schema, px_error *err) {
  return limit ? px_dataset_skip_bad(data, schema, limit, px_worker_group(worker),
                                     px_worker_log(worker), err)
               : PX_OK;
}

px_status px_inputs_settle(px_worker *worker, const px_settings *settings, px_dataset *data,
                           px_schema *schema, bool infer, px_dataset *held, px_error *err) {
  PX_TRY(px_dataset_need_weights(data, err));
  PX_TRY(index_data(worker, data, err));
  if (settings->follow) PX_TRY(px_dataset_keep_first(data, settings->sample_rows, err));
  if (infer && settings->reading.skip_bad_rows)
    PX_TRY(px_schema_infer(schema, data, &settings->reading, err));
  PX_TRY(skip_bad(worker, settings->reading.skip_bad_rows, data, schema, err));
  px_group *group = px_worker_group(worker);
  if (*schema->group) PX_TRY(px_dataset_find_groups(data, schema, group, err));
  if (settings->eval_split > 0) PX_TRY(px_dataset_hold_out(data, settings->eval_split, held, err));
  if (settings->reading.eval_after)
    PX_TRY(px_dataset_hold_out_from(data, schema, settings->reading.eval_after, group, held, err));
  if (infer) PX_TRY(px_schema_infer(schema, data, &settings->reading, err));
  return PX_OK;
}

px_status px_inputs_review(px_worker *worker, const px_settings *settings, px_dataset *data,
                           const px_schema *schema, px_error *err) {
  px_log *log = px_worker_log(worker);
  if (log) PX_TRY(px_check_sample(data, schema, log, err));
  if (settings->negative_share == 1) return PX_OK;
  PX_TRY(px_dataset_thin_negatives(data, schema, settings->negative_share, px_worker_group(worker),
                                   err));
  px_log_line(log, "  keeping %" PRIu64 " rows; each negative counts for %g", data->n_rows,
              data->selection.negative_weight);
  return PX_OK;
}

px_status px_inputs_read_eval(px_worker *worker, const px_settings *settings,
                              const px_dataset *data, const px_schema *schema, px_dataset *held,
                              uint64_t *fingerprint, px_error *err) {
  const px_data_options *reading = &settings->reading;
  if (settings->eval.count) {
    PX_TRY(px_worker_locate(worker, px_dataset_open(held, &settings->eval, reading, schema, err),
                            err));
    PX_TRY(index_data(worker, held, err));
    px_check_held_out(data, held, px_worker_log(worker));
    PX_TRY(skip_bad(worker, reading->skip_bad_rows, held, schema, err));
    if (*schema->group) PX_TRY(px_dataset_find_groups(held, schema, px_worker_group(worker), err));
  }
  if (!held->n_rows) return PX_OK;
  px_dataset_describe(held, "evaluating on", px_worker_log(worker));
  if (reading->skip_bad_rows && !settings->patience) return PX_OK; /* skipping has parsed them */
  return px_dataset_read_through(held, reading->skip_bad_rows ? NULL : schema,
                                 px_worker_group(worker),
                                 settings->patience ? fingerprint : &(uint64_t){0}, err);
}
