#include "tests/unit/collectives/rank.h"

#include "sdk/support/clock.h"
#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void rank_client_count_collective(rank_client *me)
{
    me->exchanges++;
}

levin_status rank_client_require_equal(rank_client *me, const char *facts, levin_error *error)
{
    (void)me, (void)facts, (void)error;
    return LEVIN_OK;
}

int32_t rank_client_machine(const rank_client *me, int32_t rank)
{
    const char *machines = me->scene->machines;
    return (int32_t)(strchr(machines, machines[rank]) - machines);
}

static const char *path_of(const levin_peers *peers, const char *key, char path[PATH_MAX])
{
    const rank_peers *set = (const rank_peers *)peers;
    (void)snprintf(path, PATH_MAX, "%s/%s.%s", set->me->scene->folder, set->scope, key);
    return path;
}

static levin_status set_value(const levin_peers *peers, const char *key, levin_bytes value,
                              levin_error *error)
{
    char path[PATH_MAX];
    return file_replace(path_of(peers, key, path), value.data, value.size, error);
}

static levin_status get_value(const levin_peers *peers, const char *key, void *value,
                              uint64_t *size, levin_error *error)
{
    char path[PATH_MAX];
    const double deadline = clock_seconds() + 60;
    while (access(path_of(peers, key, path), F_OK) != 0 && clock_seconds() < deadline)
        clock_sleep(0.001);
    int descriptor = -1;
    LEVIN_TRY(file_open(path, &descriptor, size, error));
    const levin_status status = file_read(descriptor, path, 0, value, *size, error);
    close(descriptor);
    return status;
}

levin_status rank_client_peers(rank_client *me, const char *scope, const int32_t *ranks,
                               int32_t count, const levin_device *device, const levin_peers **peers,
                               levin_error *error)
{
    (void)error;
    rank_peers *set = &me->sets[me->set_count++];
    set->me = me;
    (void)snprintf(set->scope, sizeof set->scope, "%s", scope);
    set->peers = (levin_peers){sizeof set->peers,  0,           count,  set->ranks, 1,
                               me->scene->has_mpi, "127.0.0.1", device, set_value,  get_value};
    for (int32_t index = 0; index < count; index++) {
        set->ranks[index] = ranks[index];
        if (ranks[index] == me->run.rank)
            set->peers.rank = index;
        set->peers.share_memory &=
            rank_client_machine(me, ranks[index]) == rank_client_machine(me, ranks[0]);
    }
    *peers = &set->peers;
    return LEVIN_OK;
}

static levin_status check(const levin_host *host, levin_error *error)
{
    const rank_client *me = host_owner(host);
    return me->scene->lost ? levin_fail(error, LEVIN_ABORTED, "the job is lost") : LEVIN_OK;
}

static void trace(const levin_host *host, const levin_span *span)
{
    rank_client *me = host_owner(host);
    me->background_spans += span->background;
}

static levin_status allocate(void *self, int32_t where, uint64_t size, void **memory,
                             levin_error *error)
{
    (void)self, (void)where;
    if (posix_memalign(memory, 64, size) != 0)
        return out_of_memory(error);
    memset(*memory, 0, size);
    return LEVIN_OK;
}

static void release(void *self, int32_t where, void *memory)
{
    (void)self, (void)where;
    free(memory);
}

levin_status rank_open(rank_client *me, scene *where, int32_t rank, levin_error *error)
{
    me->scene = where;
    me->run = (levin_run){.struct_size = sizeof me->run,
                          .rank = rank,
                          .world_size = (int32_t)strlen(where->machines),
                          .crowded = where->crowded,
                          .timeout = where->timeout};
    me->accelerator =
        (levin_accelerator){sizeof me->accelerator, where->on_device ? LEVIN_ACCELERATOR_DEVICE : 0,
                            .allocate = allocate, .release = release};
    me->device = (levin_device){sizeof me->device, &me->accelerator};
    me->context.owner = me;
    me->context.services =
        (levin_host){sizeof(levin_host), .run = &me->run, .check = check, .trace = trace};

    char folder[PATH_MAX];
    const char *build = getenv("LEVIN_BUILD");
    LEVIN_TRY(path_join(folder, build ? build : ".", "plugins/.libs", error));
    const levin_value item = {folder}, folders = {folder, .count = 1, .items = &item};
    LEVIN_TRY(registry_create(&me->context.plugins, error));
    LEVIN_TRY(registry_scan(me->context.plugins, &folders, error));
    LEVIN_TRY(options_create(&me->context.options, error));
    LEVIN_TRY(
        options_set(me->context.options, "collective", where->collective, LEVIN_FROM_USER, error));
    LEVIN_TRY(process_group_open(&me->context, me, &me->device, &me->group, error));
    me->table = process_group_table(me->group);
    return LEVIN_OK;
}

void rank_close(rank_client *me, int failed)
{
    process_group_stop(me->group, failed);
    process_group_close(me->group);
    options_destroy(me->context.options);
    registry_destroy(me->context.plugins);
}
