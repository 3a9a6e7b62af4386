/* The passes of px_set_compile, in the order they run. None changes a result. */
#pragma once

#include "actors/set/ancestry.h"

/* validate.c: fails, naming the actors, unless the set can run. Leaves its ancestry behind. */
PX_MUST_CHECK px_status px_set_validate(const px_set *set, px_ancestry *ancestry, px_error *err);

/* prune.c: turns arrows into unread inputs into control arrows, and drops pure actors that nothing
 * needs. */
PX_MUST_CHECK px_status px_set_prune(px_set *set, px_error *err);

/* copies.c: puts a copy actor on every arrow that crosses between devices. The actors from
 * `first_watch` on were added last, but read stored tensors before the others do. */
PX_MUST_CHECK px_status px_set_insert_copies(px_set *set, size_t first_watch, px_error *err);

/* fuse.c: makes each chain of actors that can never run at once share one mailbox. */
PX_MUST_CHECK px_status px_set_fuse(px_set *set, const px_ancestry *ancestry, px_error *err);

/* batch.c: leaves one message between two actors, and none where a longer path orders them. */
void px_set_batch_arrows(px_set *set, const px_ancestry *ancestry);
