/* A collective in two tiers: each machine's ranks exchange among themselves, and only its lowest
 * rank, the leader, uses the network. */
#ifndef LEVIN_CORE_HIERARCHICAL_H
#define LEVIN_CORE_HIERARCHICAL_H

#include "core/distributed/queue.h"

typedef struct tiers tiers;

/* Whether the job has several machines, and several ranks on one of them. */
int tiers_would_help(const rank_client *me, int32_t world_size);

/* Opens `within` among this machine's ranks and `between` among the leaders. Both must outlive the
 * result, which is set even after a failure. Every rank calls it. Blocks. */
levin_status tiers_open(rank_client *me, const levin_peers *world, channel within, channel between,
                        tiers **opened, levin_error *error);
channel tiers_channel(tiers *self);
/* Ignores NULL. */
void tiers_destroy(tiers *self);

#endif
