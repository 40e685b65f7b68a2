/* Lends a bay to the group, and takes it back. Without a group there is nothing to exchange. */
#ifndef LEVIN_STRATEGIES_BAYS_H
#define LEVIN_STRATEGIES_BAYS_H

#include "plugins/strategies/common/engine.h"

static inline levin_status bay_start(const engine *self, bay *lent, int32_t kind, int64_t count,
                                     levin_error *error)
{
    const levin_group *group = self->workload->group;
    const levin_exchange exchange = {sizeof exchange, kind, LEVIN_F32, 0, lent->data, count};
    return group && count > 0 ? group->start(group, &exchange, &lent->ticket, error) : LEVIN_OK;
}

static inline levin_status bay_wait(const engine *self, bay *lent, levin_error *error)
{
    const levin_group *group = self->workload->group;
    const uint64_t ticket = lent->ticket;
    lent->ticket = 0;
    return ticket ? group->wait(group, ticket, error) : LEVIN_OK;
}

#endif
