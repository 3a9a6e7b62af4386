/* Paths, and atomic writes: a crash leaves the old file or the new one, never a partial one. */
#pragma once

#include "actors/base/status.h"

#include <limits.h>
#include <stdio.h>

typedef struct {
  char text[PATH_MAX];
} px_path;

PX_MUST_CHECK PX_PRINTF(3) px_status
    px_path_format(px_path *path, px_error *err, const char *format, ...);

/* Puts the working folder before a relative path. */
PX_MUST_CHECK px_status px_path_absolute(px_path *path, const char *from, px_error *err);

/* Whether a path ends with this extension, such as ".npz", in any letter case. */
bool px_has_extension(const char *path, const char *extension);

/* Whether both paths lead to one file or folder that exists. */
bool px_same_file(const char *a, const char *b);

/* Whether `folder` has an entry of that name. */
bool px_folder_has(const char *folder, const char *name);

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

/* A file that gets its name, and replaces the one that had it, only once it is whole. Until then it
 * has no name, so a killed writer leaves nothing. Where the file system cannot do that, it is
 * PATH.partial-N, and the next writer of PATH removes those whose writers are gone. */
typedef struct {
  FILE *stream; /* open for reading too, so that its descriptor can be mapped */
  px_path path, partial;
  bool named;
} px_new_file;

PX_MUST_CHECK px_status px_new_file_open(px_new_file *file, const char *path, px_error *err);

/* Syncs the file and gives it its name if `status` is PX_OK, and otherwise drops it. Reports any
 * earlier failed write too. Accepts a zeroed file, and one that failed to open. */
PX_MUST_CHECK px_status px_new_file_close(px_new_file *file, px_status status, px_error *err);

/* Replaces `path` with these bytes in one rename. */
PX_MUST_CHECK px_status px_file_replace(const char *path, const void *bytes, size_t size,
                                        px_error *err);

/* Removes a file or a folder with all it holds, without following links. A missing one is fine. */
PX_MUST_CHECK px_status px_remove_tree(const char *path, px_error *err);
