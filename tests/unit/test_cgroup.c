/* The lines of `cgroup` and `mountinfo` have the forms that proc(5) and cgroups(7) give. */
#include "actors/base/cgroup.h"
#include "actors/base/file.h"
#include "tests/support/check.h"

SERIAL_SUITE(cgroup);

static char top[] = "/tmp/paramux-test-XXXXXX";

static void put(const char *name, const char *text) {
  px_path path;
  px_error err;
  OK(px_path_format(&path, &err, "%s/%s", top, name));
  OK(px_make_parents(path.text, 0777, &err));
  OK(px_file_replace(path.text, text, strlen(text), &err));
}

static void mount_as(const char *root, const char *point, const char *kind) {
  char text[512];
  snprintf(text, sizeof text,
           "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 %s %s/%s rw,nosuid shared:4 - %s\n",
           root, top, point, kind);
  put("mountinfo", text);
}

Test(cgroup, the_tightest_quota_of_a_group_and_its_parents_counts_in_both_versions) {
  cr_assert(mkdtemp(top));
  cr_assert_eq(px_cgroup_cores(top), UINT32_MAX);

  put("cgroup", "0::/pods/a:b/c\n");
  mount_as("/", "v\\0402", "cgroup2 cgroup2 rw");
  put("cpu.max", "1000 100000\n"); /* above the mount */
  put("v 2/pods/a:b/c/cpu.max", "max 100000\n");
  cr_assert_eq(px_cgroup_cores(top), UINT32_MAX);
  put("v 2/pods/a:b/c/cpu.max", "800000 100000\n");
  cr_assert_eq(px_cgroup_cores(top), 8);
  put("v 2/pods/cpu.max", "125000 50000\n");
  cr_assert_eq(px_cgroup_cores(top), 3);
  put("v 2/cpu.max", "20000 100000\n");
  cr_assert_eq(px_cgroup_cores(top), 1);

  /* A container's mount shows only its own part of the hierarchy. */
  put("cgroup", "5:cpuset:/docker/id/other\n4:cpu,cpuacct:/docker/id/job\n0::/\n");
  mount_as("/docker/id", "v1", "cgroup cgroup rw,cpu,cpuacct");
  put("v1/other/cpu.cfs_quota_us", "100000\n");
  put("v1/other/cpu.cfs_period_us", "100000\n");
  put("v1/job/cpu.cfs_quota_us", "-1\n");
  put("v1/job/cpu.cfs_period_us", "100000\n");
  cr_assert_eq(px_cgroup_cores(top), UINT32_MAX);
  put("v1/cpu.cfs_quota_us", "400000\n");
  put("v1/cpu.cfs_period_us", "100000\n");
  cr_assert_eq(px_cgroup_cores(top), 4);
  mount_as("/docker/i", "v1", "cgroup cgroup rw,cpu,cpuacct");
  cr_assert_eq(px_cgroup_cores(top), UINT32_MAX);

  px_error err;
  OK(px_remove_tree(top, &err));
}
