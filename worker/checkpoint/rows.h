/* The files that hold a checkpoint's table rows: weights and optimizer state, a page at a time. */
#pragma once

#include "comm/client/client.h"
#include "comm/group/group.h"
#include "worker/checkpoint/directory.h"

/* What one file added to a checkpoint. All are sums, so that the parts can be added up. */
typedef struct {
  uint64_t digest[2]; /* the high half first */
  bool forgotten;     /* the servers no longer know every removal, so the file is of no use */
  uint64_t n_rows[PX_MAX_TABLES];
} px_rows_written;

typedef struct {
  const px_manifest *manifest; /* its tables say which rows are wanted */
  uint32_t first_partition, end_partition;
  px_client *client;
  px_group *group; /* hears now and then that this member is at work */
} px_rows_source;

/* Writes and syncs `file`, which has its name, and fills in the rest of it. */
PX_MUST_CHECK px_status px_rows_write(px_rows_source source, const char *folder,
                                      px_saved_file *file, px_rows_written *written, px_error *err);

/* The rows include their optimizer state. They are NULL for keys that were removed. */
typedef px_status px_rows_visitor(void *context, const px_table_spec *table, size_t n_rows,
                                  const uint64_t *keys, const float *rows, px_error *err);

/* Reads one reader's share of the files, and tells the group after each page that it is at work.
 * Fails with PX_INVALID on a damaged byte, perhaps only at its file's end. `visit` may be NULL. */
PX_MUST_CHECK px_status px_rows_read(const px_checkpoint *checkpoint, px_share share,
                                     px_group *group, px_rows_visitor *visit, void *context,
                                     px_error *err);
