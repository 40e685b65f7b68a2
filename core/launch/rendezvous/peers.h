/* The `levin_peers` that collectives meet through: sets of ranks, each with keys of its own. */
#ifndef LEVIN_CORE_PEERS_H
#define LEVIN_CORE_PEERS_H

#include "core/launch/job.h"

typedef struct peer_set peer_set;

/* Adds a set to a list. `known` gives its ranks, which are copied, its device, the local address
 * and `has_mpi`. */
levin_status peers_add(peer_set **list, rank_client *me, const char *scope,
                       const levin_peers *known, const levin_peers **peers, levin_error *error);
void peers_free(peer_set *list);

#endif
