/* A thread-safe caching allocator. It reuses heap blocks whose sizes are known only at run time, so
 * that a steady state allocates nothing and faults in no fresh pages. */
#pragma once

#include "actors/base/status.h"

typedef struct px_recycler px_recycler;

/* `abandon`, unless NULL, is called by px_recycler_free on each block that is still out. */
PX_MUST_CHECK px_status px_recycler_new(void (*abandon)(void *block), px_recycler **out,
                                        px_error *err);

/* Also frees the blocks that were never given back: after a failure they may sit in any mailbox. */
void px_recycler_free(px_recycler **recycler);

/* Idle blocks past this, by default 512 MB, go back to the system, so one burst does not pin memory
 * for good. */
void px_recycler_limit_idle(px_recycler *recycler, size_t size_bytes);

/* A block aligned to a cache line, with undefined contents. NULL when memory runs out. */
void *px_recycler_take(px_recycler *recycler, size_t size_bytes);

/* Gives a block back to the recycler it came from. Accepts NULL. */
void px_recycler_give(void *block);
