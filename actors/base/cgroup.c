/* The file `cgroup` names the process's group in each hierarchy, and `mountinfo` says where that
 * hierarchy, or a part of it, is mounted. Whatever cannot be read counts as no quota. */
#include "actors/base/cgroup.h"

#include "actors/base/file.h"
#include "actors/base/memory.h"
#include "actors/base/text.h"

#include <sched.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
  px_path path;
  px_error ignored;
  if (px_path_format(&path, &ignored, "%s/%s", folder, name) != PX_OK) return NULL;
  return fopen(path.text, "re");
}

/* Reads the numbers that start a file. "No quota" is written as "max" or -1, and gives 0. */
static void read_numbers(const char *folder, const char *name, int64_t *numbers, size_t count) {
  char line[64] = "", *at = line;
  FILE *file = open_in(folder, name);
  if (!file) return;
  for (bool read = fgets(line, sizeof line, file); read && count; count--) {
    const int64_t number = strtoll(at, &at, 10);
    *numbers++ = PX_MAX(number, 0);
  }
  fclose(file);
}

static uint32_t cores_of(const char *folder) {
  enum { QUOTA, PERIOD };
  int64_t us[2] = {0};
  read_numbers(folder, "cpu.max", us, 2);
  read_numbers(folder, "cpu.cfs_quota_us", &us[QUOTA], 1);
  read_numbers(folder, "cpu.cfs_period_us", &us[PERIOD], 1);
  if (!us[QUOTA] || !us[PERIOD]) return UINT32_MAX;
  return (uint32_t)PX_MIN(PX_CEIL_DIV(us[QUOTA], us[PERIOD]), UINT32_MAX);
}

static bool lists_cpu(const char *comma_list) {
  for (px_span item; px_list_next(&comma_list, &item);)
    if (item.size == 3 && memcmp(item.at, "cpu", 3) == 0) return true;
  return false;
}

/* The kernel writes a space or a backslash in a path of mountinfo as three octal digits. */
static char *unescape(char *path) {
  for (char *at = path; (at = strchr(at, '\\')) && strspn(at + 1, "01234567") >= 3; at++) {
    *at = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
    memmove(at + 1, at + 4, strlen(at + 4) + 1);
  }
  return path;
}

/* Goes from the group up to the top of one mount, if that shows the group. Its line of mountinfo is
 * "ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS". */
static uint32_t cores_in_mount(char *line, bool unified, const char *group) {
  char *tail = strstr(line, unified ? " - cgroup2 " : " - cgroup "), *fields[5];
  if (!tail || !(unified || lists_cpu(strrchr(tail, ' ') + 1))) return UINT32_MAX;
  for (size_t i = 0; i < PX_COUNT(fields); i++) fields[i] = strsep(&line, " ");
  if (!line) return UINT32_MAX;
  const char *root = unescape(fields[3]), *top = unescape(fields[4]);
  const size_t root_size = strcmp(root, "/") == 0 ? 0 : strlen(root);
  px_path folder;
  px_error ignored;
  if (strncmp(group, root, root_size) != 0 || (group[root_size] && group[root_size] != '/') ||
      px_path_format(&folder, &ignored, "%s%s", top, group + root_size) != PX_OK)
    return UINT32_MAX;
  for (uint32_t fewest = UINT32_MAX;;) {
    const uint32_t cores = cores_of(folder.text);
    fewest = PX_MIN(fewest, cores);
    char *slash = strrchr(folder.text + strlen(top), '/');
    if (!slash) return fewest;
    *slash = '\0';
  }
}

static bool next_line(FILE *file, char **line, size_t *capacity) {
  if (!file || getline(line, capacity, file) < 0) return false;
  (*line)[strcspn(*line, "\n")] = '\0';
  return true;
}

uint32_t px_cgroup_cores(const char *process) {
  FILE *groups = open_in(process, "cgroup"), *mounts = open_in(process, "mountinfo");
  char *entry = NULL, *mount = NULL;
  size_t entry_capacity = 0, mount_capacity = 0;
  uint32_t fewest = UINT32_MAX;
  /* An entry is "ID:CONTROLLERS:GROUP". That of version 2, the unified hierarchy, lists none. */
  while (mounts && next_line(groups, &entry, &entry_capacity)) {
    char *group = entry;
    strsep(&group, ":");
    const char *controllers = strsep(&group, ":");
    if (!group || (*controllers && !lists_cpu(controllers)) || fseek(mounts, 0, SEEK_SET) != 0)
      continue;
    while (next_line(mounts, &mount, &mount_capacity)) {
      const uint32_t cores = cores_in_mount(mount, !*controllers, group);
      fewest = PX_MIN(fewest, cores);
    }
  }
  free(entry);
  free(mount);
  if (groups) fclose(groups);
  if (mounts) fclose(mounts);
  return fewest;
}

uint32_t px_core_count(void) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return 1;
  const uint32_t n_allowed = (uint32_t)CPU_COUNT(&cores), quota = px_cgroup_cores("/proc/self");
  return PX_MIN(n_allowed, quota);
}
