/* The `levin_peers` with which a collective plugin is opened: a subset of the job's ranks, and a
 * private namespace in the coordinator's key-value store. */
#ifndef LEVIN_CORE_PEERS_H
#define LEVIN_CORE_PEERS_H

#include "core/launch/rendezvous/rank_client.h"

#include <levin/collective.h>

typedef struct peer_set peer_set;

/* Adds a set to `*list`, which owns the result. `ranks` are in rising order and include this one.
 * `scope` names the set's namespace. */
levin_status peers_add(peer_set **list, rank_client *client, const char *scope,
                       const int32_t *ranks, int32_t count, const levin_device *device,
                       const levin_peers **peers, levin_error *error);
void peers_free(peer_set *list);

#endif
