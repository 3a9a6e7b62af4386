/* The kernel actor runs one operator.
 *
 * A big one is cut into tiles of output rows that any thread may take. The cuts depend on shapes
 * alone, never on the number of threads, so neither do the bits. */
#pragma once

#include "actors/set/set.h"

typedef struct px_kernel_args {
  const px_tensor *const *in;
  uint32_t n_in;
  px_tensor *out;
  const void *attributes; /* the spec's */
  void *scratch;          /* for `run` alone: this thread's, if the kernel asked for some */
  px_error *err;          /* for `shape` alone, which sets it if the inputs do not fit */
} px_kernel_args;

typedef struct px_kernel {
  const char *name;
  /* The output's shape in this step. `run` is skipped if that has no items. */
  px_shape (*shape)(const px_kernel_args *args);
  /* Output rows in one tile; NULL for a single tile. */
  int64_t (*tile_rows)(const px_kernel_args *args);
  /* Writes output rows [begin, end). NULL for a view: the bytes of input 0 in another shape. */
  px_status (*run)(const px_kernel_args *args, int64_t begin, int64_t end);
  size_t (*scratch_bytes)(const px_kernel_args *args); /* for each thread; may be NULL */
  uint32_t unread; /* a bit for each input that the kernel never looks at */
  uint32_t id;     /* by which a device finds its own version */
} px_kernel;

typedef struct {
  const px_kernel *kernel; /* copied */
  const char *name;
  const void *attributes; /* must outlive the set */
  uint32_t n_inputs;
  const px_shape *inputs;
  px_shape output;
  const px_output *origin; /* for a view of input 0, unless that is stored: where its bytes are */
  px_device *device;
} px_kernel_spec;

/* For a kernel on a device, these are sizes and seeds, which the host reads to launch it. */
static inline bool px_stays_on_host(px_dtype dtype) { return dtype == PX_I64 || dtype == PX_U64; }

/* The kernel that an actor runs, or NULL if it is of another kind. */
const px_kernel *px_kernel_of(const px_node *node);

PX_MUST_CHECK px_status px_kernel_add(px_set *set, px_kernel_spec spec, px_node **out,
                                      px_error *err);
