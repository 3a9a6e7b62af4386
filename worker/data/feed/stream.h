/* The rows of an inlet as one endless run, from which batches are cut by the rows' numbers alone.
 *
 * It holds the rows that have come and are not yet trained on, and only the pieces that those lie
 * in. It is for the main thread, between loops. Every member holds the same rows, so all take the
 * same decisions. */
#pragma once

#include "worker/data/feed/inlet.h"
#include "worker/data/feed/order.h"

typedef struct px_stream px_stream;

/* A collective that waits for nothing. What the spec points to must outlive the stream. */
PX_MUST_CHECK px_status px_stream_new(px_inlet_spec spec, px_stream **out, px_error *err);
void px_stream_free(px_stream **stream);

/* A collective, to be called until `sample` has files: it waits up to `wait_ms` for the spec's
 * first rows. The sample has at least those, unless the stream has ended, and is not yet indexed.
 * It must be closed before the stream. */
PX_MUST_CHECK px_status px_stream_sample(px_stream *self, int wait_ms, px_dataset *sample,
                                         px_error *err);

/* A collective that takes in what has come, until it holds `n_wanted` rows. It waits up to
 * `wait_ms` if it holds fewer than `n_needed`, and may return with any number. */
PX_MUST_CHECK px_status px_stream_gather(px_stream *self, uint64_t n_needed, uint64_t n_wanted,
                                         int wait_ms, px_error *err);

/* The rows that it holds, and whether they are the last. */
uint64_t px_stream_rows(const px_stream *self);
bool px_stream_ends(const px_stream *self);

/* Why no rows can follow those that it holds, or NULL. If one member has a failure, all have one;
 * it is PX_ABORTED in those that do not know the cause. */
const px_error *px_stream_failure(const px_stream *self);

/* Brings what `place` says of the folder's late files up to date. */
void px_stream_note_late_files(const px_stream *self, px_stream_place *place);

/* Gives this worker its share of the first `n_rows`, as px_order_load would. */
PX_MUST_CHECK px_status px_stream_deal(px_stream *self, px_order order, uint64_t n_rows,
                                       const px_row_buffer **dealt, px_error *err);

/* Lets go of those rows once they are trained on, and moves `place` behind them. */
PX_MUST_CHECK px_status px_stream_advance(px_stream *self, uint64_t n_rows, px_stream_place *place,
                                          px_error *err);
