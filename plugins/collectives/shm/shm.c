/* The collective for ranks on one machine, which read and write each other's memory. */
#include "plugins/collectives/shm/team.h"
#include "sdk/support/buffer.h"

#include <stdlib.h>

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    team *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->host = host;
    return LEVIN_OK;
}

static void destroy(void *self)
{
    team_close(self);
    free(self);
}

static levin_status suits(void *self, const levin_peers *peers, levin_error *error)
{
    (void)self;
    if (!peers->share_memory && peers->size > 1)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the shm collective needs ranks that can map each other's memory, but "
                          "these %d are on several machines or in separate containers. Use "
                          "--collective=gloo or --collective=mpi.",
                          peers->size);
    if (peers->size > MOST_RANKS)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the shm collective joins up to %d ranks, not %d.", MOST_RANKS,
                          peers->size);
    return LEVIN_OK;
}

static levin_status open_team(void *self, const levin_peers *peers, levin_error *error)
{
    return team_open(self, peers, error);
}

static levin_status exchange(void *self, const levin_exchange *request, levin_error *error)
{
    return team_exchange(self, request, error);
}

static levin_status allocate(void *self, uint64_t size, void **memory, levin_error *error)
{
    return team_allocate(self, size, memory, error);
}

/* The others hear of the failure from the job, which knows the reason. */
static void abandon(void *self)
{
    atomic_store(&((team *)self)->aborted, 1);
}

static const levin_collective collective = {
    .struct_size = sizeof collective,
    .flags = LEVIN_COLLECTIVE_LOCAL,
    .suits = suits,
    .open = open_team,
    .exchange = exchange,
    .allocate = allocate,
    .abort = abandon,
};

static const levin_plugin plugin = {
    .struct_size = sizeof plugin,
    .table = &collective,
    .create = create,
    .destroy = destroy,
};

LEVIN_PLUGIN(plugin, LEVIN_KIND_COLLECTIVE, "shm", "", "1.0", 100,
             "Ranks on one machine sum in each other's memory");
