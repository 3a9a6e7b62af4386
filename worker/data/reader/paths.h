/* The files that a list of names stands for. */
#pragma once

#include "actors/base/options.h"
#include "actors/base/text.h"

#include <sys/stat.h>

/* A folder is all files in it and below it, and a name that does not exist may be a glob; both are
 * taken in the byte order of their paths. Names that start with . or _ are left out of folders, as
 * other programs keep their own marks there. `found` starts zeroed. */
PX_MUST_CHECK px_status px_paths_expand(const px_files *names, px_files *found, px_error *err);
PX_MUST_CHECK px_status px_paths_add(px_files *found, const char *path, px_error *err);
void px_paths_free(px_files *found);

/* Visits the same files of a folder, in no order. `info` is NULL for one that cannot be looked at,
 * or has gone meanwhile; errno then says why. */
typedef px_status px_path_visit(void *context, const char *path, const struct stat *info,
                                px_error *err);
PX_MUST_CHECK px_status px_paths_walk(const char *folder, px_path_visit *visit, void *context,
                                      px_error *err);

/* How many bytes at the start of all these names are the same folders. */
size_t px_paths_base(const px_files *names);

/* Takes the next key=value folder off a path, as Hive and Spark name their partitions. */
bool px_path_next_key(const char **path, px_span *key, px_span *value);

/* The value of the innermost such folder with this key. */
bool px_path_find_key(const char *path, px_span key, px_span *value);

/* That value without its %XX escapes, on the heap. NULL without memory. */
char *px_path_unescape(px_span value);
