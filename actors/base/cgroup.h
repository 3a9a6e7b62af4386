/* The share of the CPU that a container or a batch system allows this process. */
#pragma once

#include <stdint.h>

/* The tightest CPU quota of the process's control group and of its parents, in cores and rounded
 * up; UINT32_MAX if there is none. `process` is a folder such as /proc/self. Both versions of
 * cgroups are read. */
uint32_t px_cgroup_cores(const char *process);
