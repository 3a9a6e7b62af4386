/* How many cores this process can use, within what a container or a batch system allows it. */
#pragma once

#include <stdint.h>

/* The cores this process may run on, or fewer if its cgroup's CPU quota cannot keep them busy. */
uint32_t px_core_count(void);

/* The tightest CPU quota of the process's control group and of its parents, in cores and rounded
 * up; UINT32_MAX if there is none. `process` is a folder such as /proc/self. Both versions of
 * cgroups are read. */
uint32_t px_cgroup_cores(const char *process);
