/* Parts with heavy dependencies are shared objects that load when they are first needed. They lie
 * in the folder paramux beside libparamux, which the programs' run path names. */
#pragma once

#include "actors/base/status.h"

/* Finds the table of functions px_NAME_module in libparamux-NAME.so, which then stays loaded. The
 * table starts with the PX_VERSION that it was built from. Thread-safe. */
PX_MUST_CHECK px_status px_module_load(const char *name, const void **table, px_error *err);
