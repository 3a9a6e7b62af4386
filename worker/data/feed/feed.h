/* Streams a data set into a device-queue source. A thread of its own reads the next window of rows
 * from disk while reader actors parse this one, so memory holds two windows whatever the size of
 * the data. */
#pragma once

#include "actors/set/set.h"
#include "worker/data/feed/order.h"

typedef struct px_feed px_feed;

/* Adds the source to a set. Its outputs are a batch's tensors, and then for each table the keys of
 * the next `n_previews` batches. */
PX_MUST_CHECK px_status px_feed_new(px_set *set, const px_dataset *data, const px_schema *schema,
                                    px_order order, uint32_t n_previews, px_device *device,
                                    px_feed **out, px_error *err);

/* As px_parser_group_keys, before it starts. */
void px_feed_group_keys(px_feed *feed, uint32_t n_servers);

px_node *px_feed_source(const px_feed *feed);

/* Starts reading, from a position to the end of epoch `n_epochs`. `shuffle_bytes` is the memory for
 * a mixed order. */
PX_MUST_CHECK px_status px_feed_start(px_feed *feed, px_position from, uint64_t n_epochs,
                                      uint64_t shuffle_bytes, px_error *err);

/* For a stream, in the place of px_feed_start: hands it the rows of the next loop, which must stay
 * as they are until that is over. With `skips_bad`, a batch leaves its bad rows out and is shorter.
 */
void px_feed_offer(px_feed *feed, const px_row_buffer *dealt, uint64_t first_step, uint64_t n_steps,
                   bool skips_bad);

/* Of the first epoch's rows that this worker was fed, from the feed's start until before `step`,
 * which is the next one to run. */
uint64_t px_feed_fingerprint(px_feed *feed, uint64_t step);

/* After its pool has stopped, and before its set is freed. */
void px_feed_free(px_feed **feed);
