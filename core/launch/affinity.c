#include "core/launch/affinity.h"

#include "core/config/defaults.h"

#include <dlfcn.h>
#include <levin/types.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_CPUS = 8 * sizeof(cpu_mask) };

cpu_mask affinity_get(void)
{
    cpu_mask mask = {0};
    (void)sched_getaffinity(0, sizeof mask, mask.sets);
    return mask;
}

void affinity_set(const cpu_mask *mask)
{
    /* The kernel refuses an empty mask, and the thread then keeps its own. */
    (void)sched_setaffinity(0, sizeof *mask, mask->sets);
}

int affinity_is_requested(void)
{
    static const char *const names[] = {OPENMP_BINDING_VARIABLES};
    for (size_t i = 0; i < LEVIN_COUNT(names); i++) {
        const char *text = getenv(names[i]);
        if (text && *text)
            return strcasecmp(text, "false") != 0;
    }
    return 0;
}

void affinity_unbind(void)
{
    void *runtime = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!runtime)
        return;
    int (*count_places)(void) = (int (*)(void))dlsym(runtime, "omp_get_num_places");
    int (*count_cpus)(int) = (int (*)(int))dlsym(runtime, "omp_get_place_num_procs");
    void (*list_cpus)(int, int *) = (void (*)(int, int *))dlsym(runtime, "omp_get_place_proc_ids");
    cpu_mask all = {0};
    int cpus[MAX_CPUS];
    for (int place = 0; count_places && count_cpus && list_cpus && place < count_places();
         place++) {
        const int count = count_cpus(place);
        if (count > MAX_CPUS)
            continue;
        list_cpus(place, cpus);
        for (int i = 0; i < count; i++)
            CPU_SET_S((size_t)cpus[i], sizeof all, all.sets);
    }
    affinity_set(&all);
    dlclose(runtime);
}

/* The lowest CPU that shares a physical core with `cpu`. */
static int core_of(int cpu)
{
    char path[96], text[16] = "";
    (void)snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                   cpu);
    FILE *file = fopen(path, "re");
    if (!file)
        return cpu;
    const int core = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : cpu;
    (void)fclose(file);
    return core;
}

static int compare_numbers(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

void affinity_bind(int32_t index, int32_t count)
{
    /* The CPUs are ordered by core, so that a core's hardware threads go to one rank. */
    const cpu_mask allowed = affinity_get();
    int order[MAX_CPUS];
    int64_t size = 0;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (CPU_ISSET_S((size_t)cpu, sizeof allowed, allowed.sets))
            order[size++] = core_of(cpu) * MAX_CPUS + cpu;
    qsort(order, (size_t)size, sizeof *order, compare_numbers);
    cpu_mask part = {0};
    const int64_t first = index * size / count, end = (index + 1) * size / count;
    for (int64_t i = first; i < size && (i == first || i < end); i++)
        CPU_SET_S((size_t)(order[i] % MAX_CPUS), sizeof part, part.sets);
    affinity_set(&part);
}
