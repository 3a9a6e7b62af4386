/* Compares a device with the CPU, so that a wrong build or a wrong driver stops a job. */
#pragma once

#include "worker/device/operators.h"
#include "worker/spec/model_config.h"
#include "worker/spec/signature.h"

/* A training step of a small built-in model, with dropout, clipping and counts, on random rows. */
typedef struct {
  px_model_kind kind;
  px_task_type task;
  px_precision precision;
  uint32_t n_rows, n_numbers, n_fields, dim;
  bool ragged;
  uint64_t seed;
} px_device_case;

/* Runs each of the step's operators on both, from the same inputs. Fails if the device lacks one,
 * or gives another result. */
PX_MUST_CHECK px_status px_device_check_case(px_device *device, px_device_case with, px_error *err);

/* Some cases that between them run every body and every layout of a product, and each optimizer. */
PX_MUST_CHECK px_status px_device_check(px_device *device, px_precision precision, px_error *err);
