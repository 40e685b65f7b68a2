#include "tests/unit/distributed/rank.h"

#include "sdk/support/clock.h"
#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void rank_client_count_collective(rank_client *client)
{
    client->exchanges++;
}

levin_status rank_client_require_equal(rank_client *client, const char *info, levin_error *error)
{
    (void)client, (void)info, (void)error;
    return LEVIN_OK;
}

int32_t rank_client_machine(const rank_client *client, int32_t rank)
{
    const char *machines = client->test_job->machines;
    return (int32_t)(strchr(machines, machines[rank]) - machines);
}

int32_t rank_client_rank(const rank_client *client)
{
    return client->run.rank;
}

const char *rank_client_address(const rank_client *client)
{
    (void)client;
    return "127.0.0.1";
}

int rank_client_has_mpi(const rank_client *client)
{
    return client->test_job->has_mpi;
}

static void path_of(rank_client *client, const char *scope, const char *key, char path[PATH_MAX])
{
    const size_t used = strlen(client->keys);
    (void)snprintf(client->keys + used, sizeof client->keys - used, " %s/%s", scope, key);
    (void)snprintf(path, PATH_MAX, "%s/%s.%s", client->test_job->folder, scope, key);
}

levin_status rank_client_set(rank_client *client, const char *scope, const char *key,
                             levin_bytes value, levin_error *error)
{
    char path[PATH_MAX];
    path_of(client, scope, key, path);
    return file_replace(path, value.data, value.size, error);
}

levin_status rank_client_get(rank_client *client, const char *scope, const char *key, void *value,
                             uint64_t *size, levin_error *error)
{
    char path[PATH_MAX];
    path_of(client, scope, key, path);
    const double deadline = clock_seconds() + 60;
    while (access(path, F_OK) != 0 && clock_seconds() < deadline)
        clock_sleep(0.001);
    int descriptor = -1;
    LEVIN_TRY(file_open(path, &descriptor, size, error));
    const levin_status status = file_read(descriptor, path, 0, value, *size, error);
    close(descriptor);
    return status;
}

static levin_status check(const levin_host *host, levin_error *error)
{
    const rank_client *client = host_owner(host);
    return client->test_job->lost ? levin_fail(error, LEVIN_ABORTED, "the job is lost") : LEVIN_OK;
}

static void trace(const levin_host *host, const levin_span *span)
{
    rank_client *client = host_owner(host);
    client->background_spans += span->background;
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

levin_status rank_open(rank_client *client, test_job *where, int32_t rank, levin_error *error)
{
    client->test_job = where;
    client->run = (levin_run){.struct_size = sizeof client->run,
                              .rank = rank,
                              .world_size = (int32_t)strlen(where->machines),
                              .crowded = where->crowded,
                              .timeout = where->timeout};
    client->accelerator = (levin_accelerator){sizeof client->accelerator,
                                              where->on_device ? LEVIN_ACCELERATOR_DEVICE : 0,
                                              .allocate = allocate, .release = release};
    client->device = (levin_device){sizeof client->device, &client->accelerator};
    client->context.owner = client;
    client->context.services =
        (levin_host){sizeof(levin_host), .run = &client->run, .check = check, .trace = trace};

    char folder[PATH_MAX];
    const char *build = getenv("LEVIN_BUILD");
    LEVIN_TRY(path_join(folder, build ? build : ".", "plugins/.libs", error));
    const levin_value item = {folder}, folders = {folder, .count = 1, .items = &item};
    LEVIN_TRY(registry_create(&client->context.plugins, error));
    LEVIN_TRY(registry_scan(client->context.plugins, &folders, error));
    LEVIN_TRY(options_create(&client->context.options, error));
    LEVIN_TRY(options_set(client->context.options, "collective", where->collective, LEVIN_FROM_USER,
                          error));
    LEVIN_TRY(process_group_open(&client->context, client, &client->device, &client->group, error));
    client->table = process_group_table(client->group);
    return LEVIN_OK;
}

void rank_close(rank_client *client, int failed)
{
    process_group_stop(client->group, failed);
    process_group_close(client->group);
    options_destroy(client->context.options);
    registry_destroy(client->context.plugins);
}
