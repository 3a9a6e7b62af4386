/* The metrics that fit the task, as a JSON object or for people. */
#pragma once

#include "actors/base/json.h"
#include "worker/eval/metrics.h"

void px_metrics_write_json(const px_metrics *metrics, px_json *json, const char *key);
void px_metrics_describe(const px_metrics *metrics, px_error *text);
