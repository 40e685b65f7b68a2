/* Warnings of the placements of ranks that NCCL fails on, since its own messages give no cause. */
#ifndef LEVIN_NCCL_PLACEMENT_H
#define LEVIN_NCCL_PLACEMENT_H

#include "plugins/common/nvidia/driver.h"

#include <levin/collective.h>

/* Every rank calls it, and rank 0 warns. */
levin_status placement_check(const levin_host *host, const levin_peers *peers, const driver *cuda,
                             levin_error *error);

#endif
