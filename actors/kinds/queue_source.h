/* The device-queue source, a prefetching data loader: reader actors fill batches ahead of the step.
 *
 * Batches are numbered from 0 and taken in order, across loops. Readers run in the background, so
 * they use the gaps in a step. A batch that fails ends the run only when its turn comes: which
 * error the user sees does not depend on timing. */
#pragma once

#include "actors/set/set.h"

typedef struct {
  const px_shape *max_shapes;
  uint32_t n_tensors;
  uint32_t n_slots; /* batches in the queue, more than `n_previews` */
  /* More outputs show one tensor of each of the next `n_previews` batches, or no rows past the
   * loop's end. There is such a run for tensor `preview`, and for every `preview_stride`-th after
   * it. */
  uint32_t preview, preview_stride, n_previews;
  /* Fills a batch and points `tensors` at it. The memory belongs to the slot, and must stay as it
   * is until that slot is filled again. Runs for several slots at once, and must not block. */
  px_status (*fill)(void *context, uint32_t slot, uint64_t batch, px_tensor *tensors,
                    px_error *err);
  void *context;
  px_device *device; /* may be NULL; see px_queue_source_upload */
} px_queue_spec;

PX_MUST_CHECK px_status px_queue_source_add(px_set *set, px_queue_spec spec, px_node **out,
                                            px_error *err);

/* Has one tensor of each filled batch copied to the source's device, ahead of its step and on a
 * stream of its own. Returns the output that shows that copy. Before the set is compiled. */
px_port px_queue_source_upload(px_node *source, uint32_t tensor);

/* Lets the readers fill the batches before `end`. From any thread. */
void px_queue_source_allow(px_node *source, uint64_t end);
