/* The tensor store: constants and pulled dense weights, which actors read by key instead of
 * receiving them on arrows. It names memory and does not own it. Fill it before making a set; a
 * reader of a tensor that changes needs a control arrow from its writer. */
#pragma once

#include "actors/base/tensor.h"

typedef struct px_store px_store; /* NULL is an empty one */

void px_store_free(px_store **store);

/* Fails if the key is taken. */
PX_MUST_CHECK px_status px_store_put(px_store **store, const char *key, px_tensor tensor,
                                     px_error *err);

/* NULL if there is none. The pointer stays valid as long as the store. */
const px_tensor *px_store_get(const px_store *store, const char *key);
