/* The collective for ranks on one machine, which read and write each other's memory. */
#include "plugins/collectives/shm/communicator.h"
#include "plugins/common/plugin.h"

#include <config.h>
#include <stdlib.h>

DEFINE_CREATE(communicator, .host = host)

static levin_status suits(void *self, const levin_peers *peers, levin_error *error)
{
    (void)self;
    if (!peers->share_memory && peers->size > 1)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the shm collective needs ranks that can map each other's memory, but "
                          "these %d are on several machines or in separate containers. Use "
                          "--collective=gloo or --collective=mpi.",
                          peers->size);
    if (peers->size > MAX_RANKS)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the shm collective joins up to %d ranks, not %d.", MAX_RANKS,
                          peers->size);
    return LEVIN_OK;
}

/* The other ranks learn of the failure through `host->check`, with its cause. */
static void abort_exchanges(void *self)
{
    atomic_store(&((communicator *)self)->aborted, 1);
}

static const levin_collective collective = {
    .struct_size = sizeof collective,
    .flags = LEVIN_COLLECTIVE_LOCAL,
    .suits = suits,
    .open = comm_open,
    .exchange = comm_exchange,
    .allocate = comm_allocate,
    .abort = abort_exchanges,
};

DEFINE_PLUGIN(collective, .create = create, .destroy = comm_destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_COLLECTIVE, "shm", "", PACKAGE_VERSION, 100,
             "Ranks on one machine sum in each other's memory");
