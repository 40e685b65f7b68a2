/* Limits that control groups, of version 1 or 2, put on this process. */
#ifndef LEVIN_SUPPORT_CGROUP_H
#define LEVIN_SUPPORT_CGROUP_H

/* Reads a limit from one group's folder. Returns INFINITY if the group sets none. */
typedef double (*cgroup_reader)(const char *folder, int version);

/* The lowest limit on this process's group and its ancestors, or INFINITY. `controller` is "cpu"
 * or "memory". `root` is "" except in tests, which pass a folder that holds a proc and a sys. */
double cgroup_minimum(const char *root, const char *controller, cgroup_reader read_limit);

#endif
