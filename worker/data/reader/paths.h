/* The files that a list of names stands for. */
#pragma once

#include "actors/base/options.h"

/* A folder is all files in it and below it, and a name that does not exist may be a glob; both are
 * taken in the byte order of their paths. Names that start with . or _ are left out of folders, as
 * other programs keep their own marks there. `found` starts zeroed. */
PX_MUST_CHECK px_status px_paths_expand(const px_files *names, px_files *found, px_error *err);
void px_paths_free(px_files *found);
