/* Hierarchical collectives. A machine's lowest rank is its leader, and only leaders use the
 * network. An all-reduce is an all-reduce within each machine, one among the leaders, and a
 * broadcast within each machine; the other operations have the same three phases. */
#ifndef LEVIN_CORE_HIERARCHICAL_H
#define LEVIN_CORE_HIERARCHICAL_H

#include "core/distributed/queue.h"

typedef struct hierarchy hierarchy;

/* Whether the job has several machines, and several ranks on one of them. */
int hierarchy_is_useful(const rank_client *client, int32_t world_size);

/* Opens `intra_node` among this machine's ranks and `inter_node` among the leaders. Both must
 * outlive the result, which is set even after a failure. Their peers are added to `sets`. Every
 * rank calls it. Blocks. */
levin_status hierarchy_open(rank_client *client, peer_set **sets, const levin_peers *world,
                            backend intra_node, backend inter_node, hierarchy **opened,
                            levin_error *error);
backend hierarchy_backend(hierarchy *self);
/* Ignores NULL. */
void hierarchy_destroy(hierarchy *self);

#endif
