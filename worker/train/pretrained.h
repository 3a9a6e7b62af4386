/* The vectors that --pretrained gives a built-in model's ids, and those of them that --freeze
 * keeps.
 *
 * Every worker reads all files. A frozen row is an ordinary row on the servers, which no worker
 * ever pushes a gradient to. So no optimizer, penalty or server needs to know of it. */
#pragma once

#include "server/store/hash_table.h"
#include "worker/data/formats/vector_file.h"
#include "worker/train/settings.h"

typedef struct {
  uint32_t column;
  const char *path;
  bool frozen;
  px_vector_table file; /* without its ids, once they have their keys */
  uint64_t *keys;       /* one for each vector */
} px_pretrained_column;

/* Zeroed, it has none. */
typedef struct {
  px_pretrained_column *columns;
  size_t n_columns;
  px_hash_table *frozen;       /* the keys; NULL without --freeze */
  uint64_t fingerprint;        /* of all keys and vectors that were read */
  uint64_t frozen_fingerprint; /* of the frozen ones */
} px_pretrained;

/* A collective. Reads the files, settles --dim, and says how much of `data` they cover. A job that
 * has `resumed` reads only those of frozen columns. */
PX_MUST_CHECK px_status px_pretrained_read(px_pretrained *self, px_worker *worker,
                                           px_options *options, const px_schema *schema,
                                           const px_dataset *data, bool resumed, px_error *err);

/* A collective that sets the rows in the open table of ids, each worker a share of them. */
PX_MUST_CHECK px_status px_pretrained_fill(const px_pretrained *self, px_worker *worker,
                                           const px_params *params, px_error *err);

/* After the last fill. The frozen keys stay. */
void px_pretrained_drop_vectors(px_pretrained *self);

void px_pretrained_free(px_pretrained *self);
