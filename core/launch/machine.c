#include "core/launch/machine.h"

#include "core/launch/affinity.h"
#include "sdk/support/cgroup.h"

#include <fcntl.h>
#include <levin/types.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* Leaves the text empty if the file cannot be read. */
static void read_text(const char *folder, const char *name, char *text, size_t size)
{
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t count = file < 0 ? 0 : read(file, text, size - 1);
    text[count > 0 ? count : 0] = '\0';
    if (file >= 0)
        close(file);
}

int32_t machine_cores(void)
{
    const cpu_mask mask = affinity_get();
    const int count = CPU_COUNT_S(sizeof mask, mask.sets);
    return count > 0 ? count : 1;
}

static double read_quota(const char *folder, int version)
{
    char text[64];
    char *rest = NULL;
    read_text(folder, "cpu.max", text, sizeof text);
    long long quota = strtoll(text, &rest, 10);
    long long period = strtoll(rest, NULL, 10);
    if (version == 1) {
        read_text(folder, "cpu.cfs_quota_us", text, sizeof text);
        quota = strtoll(text, NULL, 10);
        read_text(folder, "cpu.cfs_period_us", text, sizeof text);
        period = strtoll(text, NULL, 10);
    }
    return quota > 0 && period > 0 ? (double)quota / (double)period : INFINITY;
}

double machine_quota(const char *root)
{
    const double quota = cgroup_minimum(root, "cpu", read_quota);
    return isinf(quota) ? 0 : quota;
}

static uint64_t kernel_id(void)
{
    char text[256] = "";
    read_text("/proc/sys/kernel/random", "boot_id", text, sizeof text);
    if (!text[0])
        (void)gethostname(text, sizeof text - 1);
    return XXH3_64bits(text, strlen(text));
}

/* Whether /proc shows this process under its own number, and lets its user look inside. */
static int is_visible_in_proc(void)
{
    char number[32] = "";
    return readlink("/proc/self", number, sizeof number - 1) > 0 &&
           strtol(number, NULL, 10) == getpid() && prctl(PR_GET_DUMPABLE) == 1;
}

uint64_t machine_memory_id(void)
{
    static const char *const spaces[] = {"/proc/self/ns/pid", "/proc/self/ns/user",
                                         "/proc/self/ns/net"};
    uint64_t fingerprint[3 + LEVIN_COUNT(spaces)] = {geteuid(), getegid(),
                                                     is_visible_in_proc() ? 0 : (uint64_t)getpid()};
    for (size_t i = 0; i < LEVIN_COUNT(spaces); i++) {
        struct stat space;
        fingerprint[3 + i] = stat(spaces[i], &space) == 0 ? space.st_ino : 0;
    }
    return XXH3_64bits_withSeed(fingerprint, sizeof fingerprint, kernel_id());
}

uint64_t machine_cpuset_id(void)
{
    const cpu_mask mask = affinity_get();
    return XXH3_64bits_withSeed(&mask, sizeof mask, kernel_id());
}
