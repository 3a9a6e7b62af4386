/* dlopen counts its callers, so nothing is kept here. */
#include "actors/base/module.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

px_status px_module_load(const char *name, const void **table, px_error *err) {
  char file[64], symbol[64];
  snprintf(file, sizeof file, "libparamux-%s.so", name);
  snprintf(symbol, sizeof symbol, "px_%s_module", name);
  void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  if (!library || !(*table = dlsym(library, symbol)))
    return PX_FAIL(err, PX_INVALID, "%s", dlerror());
  const char *version = *(const char *const *)*table;
  return strcmp(version, PX_VERSION) == 0
             ? PX_OK
             : PX_FAIL(err, PX_INVALID, "%s is of paramux %s", file, version);
}
