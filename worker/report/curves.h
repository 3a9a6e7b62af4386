/* The numbers in a line of metrics.jsonl that are drawn as curves. */
#pragma once

#include "actors/base/json.h"

enum {
  PX_CURVE_STEPS,
  PX_CURVE_SECONDS,
  PX_CURVE_LOSS,
  PX_CURVE_SPEED,
  PX_CURVE_TABLE_ROWS,
  PX_CURVE_EVAL_LOSS,
  PX_CURVE_AUC,
  PX_CURVE_GROUP_AUC,
  PX_CURVE_ACCURACY,
  PX_CURVE_RMSE,
  PX_CURVE_CALIBRATION,
  PX_CURVE_VALIDATION_LOSS,
  PX_CURVE_VALIDATION_AUC,
  PX_CURVE_NDCG,
  PX_CURVE_RECALL,
  PX_CURVE_VALIDATION_NDCG,
  PX_CURVE_VALIDATION_RECALL,
  PX_CURVE_PROGRESSIVE_AUC,
  PX_CURVE_PROGRESSIVE_CALIBRATION,
  PX_CURVES
};

static const px_json_path px_curve_paths[PX_CURVES] = {{{"steps"}},
                                                       {{"train_seconds"}},
                                                       {{"loss"}},
                                                       {{"rows_per_second"}},
                                                       {{"table_rows"}},
                                                       {{"eval", "loss"}},
                                                       {{"eval", "auc"}},
                                                       {{"eval", "group_auc"}},
                                                       {{"eval", "accuracy"}},
                                                       {{"eval", "rmse"}},
                                                       {{"eval", "calibration"}},
                                                       {{"validation", "loss"}},
                                                       {{"validation", "auc"}},
                                                       {{"eval", "ndcg"}},
                                                       {{"eval", "recall"}},
                                                       {{"validation", "ndcg"}},
                                                       {{"validation", "recall"}},
                                                       {{"progressive", "auc"}},
                                                       {{"progressive", "calibration"}}};

/* No line of that file is longer, with every label's name and metrics twice. */
enum { PX_METRICS_LINE_BYTES = 1 << 16 };
