#include "core/distributed/peers.h"

#include <stdlib.h>
#include <string.h>

struct peer_set {
    levin_peers table; /* First, so that the table leads back to its set. */
    rank_client *client;
    peer_set *next;
    char *scope;
    int32_t ranks[];
};

static levin_status peers_set(const levin_peers *peers, const char *key, levin_bytes value,
                              levin_error *error)
{
    const peer_set *set = (const peer_set *)peers;
    return rank_client_set(set->client, set->scope, key, value, error);
}

static levin_status peers_get(const levin_peers *peers, const char *key, void *value,
                              uint64_t *size, levin_error *error)
{
    const peer_set *set = (const peer_set *)peers;
    return rank_client_get(set->client, set->scope, key, value, size, error);
}

levin_status peers_add(peer_set **list, rank_client *client, const char *scope,
                       const int32_t *ranks, int32_t count, const levin_device *device,
                       const levin_peers **peers, levin_error *error)
{
    const size_t ranks_size = (size_t)count * sizeof *ranks;
    peer_set *added = calloc(1, sizeof *added + ranks_size + strlen(scope) + 1);
    if (!added)
        return out_of_memory(error);
    added->client = client;
    added->scope = memcpy((char *)added->ranks + ranks_size, scope, strlen(scope) + 1);
    levin_peers *table = &added->table;
    *table = (levin_peers){.struct_size = sizeof *table,
                           .size = count,
                           .job_ranks = memcpy(added->ranks, ranks, ranks_size),
                           .share_memory = 1,
                           .has_mpi = rank_client_has_mpi(client),
                           .local_address = rank_client_address(client),
                           .device = device,
                           .set = peers_set,
                           .get = peers_get};
    const int32_t machine = rank_client_machine(client, ranks[0]);
    for (int32_t i = 0; i < count; i++) {
        table->share_memory &= rank_client_machine(client, ranks[i]) == machine;
        if (ranks[i] == rank_client_rank(client))
            table->rank = i;
    }
    added->next = *list;
    *list = added;
    *peers = table;
    return LEVIN_OK;
}

void peers_free(peer_set *list)
{
    while (list) {
        peer_set *next = list->next;
        free(list);
        list = next;
    }
}
