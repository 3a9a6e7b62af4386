/* The optimizers that a table's spec can name. */
#pragma once

typedef enum { PX_SGD, PX_MOMENTUM, PX_ADAGRAD, PX_ADAM, PX_FTRL } px_optimizer;

extern const char *const px_optimizer_names[];
