#include "sdk/support/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static int is_listed(const char *wanted, char *list)
{
    for (const char *name = NULL; (name = strsep(&list, ","));)
        if (strcmp(name, wanted) == 0)
            return 1;
    return 0;
}

double cgroup_minimum(const char *root, const char *controller, cgroup_reader read_limit)
{
    char line[PATH_MAX], folder[2 * PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(folder, "re");
    double lowest = INFINITY;
    while (groups && fgets(line, sizeof line, groups)) { /* NUMBER:CONTROLLERS:GROUP */
        char *group = line;
        (void)strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        const int version = group && controllers[0] ? 1 : 2;
        if (!group || (version == 1 && !is_listed(controller, controllers)))
            continue;
        const int mount = snprintf(folder, PATH_MAX, "%.1024s/sys/fs/cgroup%s%s", root,
                                   version == 1 ? "/" : "", version == 1 ? controller : "");
        (void)snprintf(folder + mount, PATH_MAX, "%.*s/", (int)strcspn(group, "\n"), group);
        /* In a container the group's own folder may be missing, and the mount point stands for it.
         */
        for (char *slash = NULL; (slash = strrchr(folder + mount, '/'));) {
            *slash = '\0';
            const double limit = read_limit(folder, version);
            lowest = limit < lowest ? limit : lowest;
        }
    }
    if (groups)
        (void)fclose(groups);
    return lowest;
}
