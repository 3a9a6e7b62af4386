/* Initialises an imported model's embedding tables with the weights in its ONNX file. */
#pragma once

#include "worker/train/job.h"

/* The tables are open. Each worker sets a share of the rows. */
PX_MUST_CHECK px_status px_imported_fill(const px_training_job *job, px_error *err);
