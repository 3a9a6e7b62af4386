/* Files that are whole or absent, never half written. */
#pragma once

#include "actors/base/status.h"

#include <limits.h>
#include <stddef.h>
#include <stdio.h>

typedef struct {
  char text[PATH_MAX];
} px_path;

PX_MUST_CHECK PX_PRINTF(3) px_status
    px_path_format(px_path *path, px_error *err, const char *format, ...);

/* "cannot <verb> <path>: <errno's text>", as PX_IO. */
px_status px_file_error(const char *verb, const char *path, px_error *err);

/* Creates the folders that lead to `path`, but not `path` itself. */
PX_MUST_CHECK px_status px_make_parents(const char *path, unsigned mode, px_error *err);

/* Flushes a file to the disk and closes it. Reports any earlier failed write too. */
PX_MUST_CHECK px_status px_file_close_synced(FILE **file, const char *path, px_error *err);

/* Flushes a folder's entries to the disk. */
PX_MUST_CHECK px_status px_folder_sync(const char *path, px_error *err);

/* Renames, and makes the new name survive a power cut. */
PX_MUST_CHECK px_status px_rename_synced(const char *from, const char *to, px_error *err);

/* Replaces `path` with these bytes in one rename. */
PX_MUST_CHECK px_status px_file_replace(const char *path, const void *bytes, size_t size,
                                        px_error *err);

/* Removes a file or a folder with all it holds, without following links. A missing one is fine. */
PX_MUST_CHECK px_status px_remove_tree(const char *path, px_error *err);
