/* Exchanges that speak of parts need each machine's parts side by side, in blocks of one size.
 * With the same number of consecutive ranks on every machine, the caller's buffer is already so.
 * For uneven and cyclic layouts the parts take their seats in a scratch buffer. */
#include "core/distributed/hierarchical.h"

#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>

typedef struct seat {
    int32_t machine; /* Counted in the order of the leaders. */
    int32_t place;   /* Among that machine's ranks. */
} seat;

struct tiers {
    channel within, between;
    int32_t rank, size;
    seat *seats; /* By rank. */
    seat mine;
    int32_t machines;
    int32_t neighbours; /* Ranks on this machine. */
    int32_t block;      /* Ranks on the fullest machine. */
    int regular;
    char *scratch;
    size_t scratch_size;
};

/* One exchange's buffer, in blocks. */
typedef struct seating {
    int32_t type;
    int64_t part; /* Elements. */
    size_t part_size;
    char *caller, *all, *block;
} seating;

static levin_status run(channel tier, int32_t kind, int32_t type, int32_t root, void *data,
                        int64_t count, levin_error *error)
{
    const levin_exchange exchange = {sizeof exchange, kind, type, root, data, count};
    return tier.table->exchange(tier.self, &exchange, error);
}

static int leads(const tiers *self)
{
    return self->mine.place == 0;
}

static levin_status arrange(tiers *self, const levin_exchange *exchange, seating *out,
                            levin_error *error)
{
    out->type = exchange->type;
    out->part = exchange->count / self->size;
    out->part_size = (size_t)(out->part * levin_type_size(exchange->type));
    out->caller = out->all = exchange->data;
    const size_t block_size = out->part_size * (size_t)self->block;
    /* A gather must leave the buffers of the ranks along its way alone. */
    if (!self->regular || exchange->kind == LEVIN_GATHER) {
        const size_t size = block_size * (size_t)self->machines;
        if (size > self->scratch_size) {
            free(self->scratch);
            self->scratch_size = 0;
            if (!(self->scratch = calloc(1, size)))
                return out_of_memory(error);
            self->scratch_size = size;
        }
        out->all = self->scratch;
    }
    out->block = out->all + block_size * (size_t)self->mine.machine;
    return LEVIN_OK;
}

enum { TO_SEATS, FROM_SEATS };

static void move_parts(const tiers *self, const seating *parts, int direction, int32_t first,
                       int32_t count)
{
    if (parts->all == parts->caller)
        return;
    for (int32_t rank = first; rank < first + count; rank++) {
        const seat at = self->seats[rank];
        char *seated =
            parts->all + parts->part_size * (size_t)(at.machine * self->block + at.place);
        char *given = parts->caller + parts->part_size * (size_t)rank;
        memcpy(direction == TO_SEATS ? seated : given, direction == TO_SEATS ? given : seated,
               parts->part_size);
    }
}

static levin_status all_reduce(tiers *self, const levin_exchange *exchange, levin_error *error)
{
    LEVIN_TRY(self->within.table->exchange(self->within.self, exchange, error));
    if (leads(self))
        LEVIN_TRY(self->between.table->exchange(self->between.self, exchange, error));
    return run(self->within, LEVIN_BROADCAST, exchange->type, 0, exchange->data, exchange->count,
               error);
}

static levin_status reduce_scatter(tiers *self, const seating *parts, levin_error *error)
{
    LEVIN_TRY(run(self->within, LEVIN_ALL_REDUCE, parts->type, 0, parts->caller,
                  parts->part * self->size, error));
    if (leads(self)) {
        move_parts(self, parts, TO_SEATS, 0, self->size);
        LEVIN_TRY(run(self->between, LEVIN_REDUCE_SCATTER, parts->type, 0, parts->all,
                      parts->part * self->block * self->machines, error));
    }
    LEVIN_TRY(run(self->within, LEVIN_BROADCAST, parts->type, 0, parts->block,
                  parts->part * self->neighbours, error));
    move_parts(self, parts, FROM_SEATS, self->rank, 1);
    return LEVIN_OK;
}

static levin_status gather(tiers *self, const levin_exchange *exchange, const seating *parts,
                           levin_error *error)
{
    const int to_all = exchange->kind == LEVIN_ALL_GATHER;
    const seat root = self->seats[exchange->root];
    const int64_t total = parts->part * self->block * self->machines;
    move_parts(self, parts, TO_SEATS, self->rank, 1);
    LEVIN_TRY(run(self->within, LEVIN_GATHER, parts->type, 0, parts->block,
                  parts->part * self->neighbours, error));
    if (leads(self))
        LEVIN_TRY(run(self->between, exchange->kind, parts->type, root.machine, parts->all, total,
                      error));
    if (to_all || (root.machine == self->mine.machine && root.place != 0))
        LEVIN_TRY(run(self->within, LEVIN_BROADCAST, parts->type, 0, parts->all, total, error));
    if (to_all || exchange->root == self->rank)
        move_parts(self, parts, FROM_SEATS, 0, self->size);
    return LEVIN_OK;
}

static levin_status broadcast(tiers *self, const levin_exchange *exchange, levin_error *error)
{
    const seat root = self->seats[exchange->root];
    const int source = root.machine == self->mine.machine;
    if (source)
        LEVIN_TRY(run(self->within, LEVIN_BROADCAST, exchange->type, root.place, exchange->data,
                      exchange->count, error));
    if (leads(self))
        LEVIN_TRY(run(self->between, LEVIN_BROADCAST, exchange->type, root.machine, exchange->data,
                      exchange->count, error));
    if (source)
        return LEVIN_OK;
    return run(self->within, LEVIN_BROADCAST, exchange->type, 0, exchange->data, exchange->count,
               error);
}

static levin_status tiers_exchange(void *context, const levin_exchange *exchange,
                                   levin_error *error)
{
    tiers *self = context;
    if (exchange->count == 0)
        return LEVIN_OK;
    if (exchange->kind == LEVIN_ALL_REDUCE)
        return all_reduce(self, exchange, error);
    if (exchange->kind == LEVIN_BROADCAST)
        return broadcast(self, exchange, error);
    seating parts;
    LEVIN_TRY(arrange(self, exchange, &parts, error));
    if (exchange->kind == LEVIN_REDUCE_SCATTER)
        return reduce_scatter(self, &parts, error);
    return gather(self, exchange, &parts, error);
}

static levin_status tiers_allocate(void *context, uint64_t size, void **memory, levin_error *error)
{
    const tiers *self = context;
    return self->within.table->allocate(self->within.self, size, memory, error);
}

static void tiers_abort(void *context)
{
    const tiers *self = context;
    if (self->within.table->abort)
        self->within.table->abort(self->within.self);
    if (self->between.table->abort)
        self->between.table->abort(self->between.self);
}

channel tiers_channel(tiers *self)
{
    static const levin_collective plain = {sizeof plain, .exchange = tiers_exchange,
                                           .abort = tiers_abort};
    static const levin_collective allocating = {sizeof allocating, .exchange = tiers_exchange,
                                                .allocate = tiers_allocate, .abort = tiers_abort};
    return (channel){self->within.table->allocate ? &allocating : &plain, self};
}

int tiers_would_help(const rank_client *me, int32_t world_size)
{
    int32_t machines = 0;
    for (int32_t rank = 0; rank < world_size; rank++)
        machines += rank_client_machine(me, rank) == rank;
    return machines > 1 && machines < world_size;
}

/* Also lists the leaders and this machine's ranks. `taken` starts zeroed. */
static void assign_seats(tiers *self, const rank_client *me, int32_t *leaders, int32_t *neighbours,
                         int32_t *taken)
{
    for (int32_t rank = 0; rank < self->size; rank++) {
        const int32_t leader = rank_client_machine(me, rank);
        if (leader == rank)
            leaders[self->machines++] = rank;
        const int32_t machine = leader == rank ? self->machines - 1 : self->seats[leader].machine;
        self->seats[rank] = (seat){machine, taken[machine]++};
        if (taken[machine] > self->block)
            self->block = taken[machine];
        if (leader == rank_client_machine(me, self->rank))
            neighbours[self->neighbours++] = rank;
    }
    self->mine = self->seats[self->rank];
    self->regular = self->machines * self->block == self->size;
    for (int32_t rank = 0; rank < self->size; rank++)
        self->regular &= self->seats[rank].machine * self->block + self->seats[rank].place == rank;
}

static levin_status open_tier(rank_client *me, channel tier, const char *scope,
                              const int32_t *ranks, int32_t count, const levin_device *device,
                              levin_error *error)
{
    const levin_peers *peers = NULL;
    LEVIN_TRY(rank_client_peers(me, scope, ranks, count, device, &peers, error));
    return tier.table->open(tier.self, peers, error);
}

levin_status tiers_open(rank_client *me, const levin_peers *world, channel within, channel between,
                        tiers **opened, levin_error *error)
{
    tiers *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    *self = (tiers){within, between, world->rank, world->size};
    self->seats = calloc((size_t)self->size, sizeof *self->seats);
    int32_t *leaders = calloc(3 * (size_t)self->size, sizeof *leaders);
    if (!self->seats || !leaders) {
        free(leaders);
        return out_of_memory(error);
    }
    int32_t *neighbours = leaders + self->size;
    assign_seats(self, me, leaders, neighbours, neighbours + self->size);

    char scope[32];
    (void)snprintf(scope, sizeof scope, "machine%d", self->mine.machine);
    levin_status status =
        open_tier(me, within, scope, neighbours, self->neighbours, world->device, error);
    /* The others open theirs alone, since MPI starts only once all its processes ask it to. */
    (void)snprintf(scope, sizeof scope, "rank%d", self->rank);
    if (status == LEVIN_OK && leads(self))
        status = open_tier(me, between, "leaders", leaders, self->machines, world->device, error);
    else if (status == LEVIN_OK)
        status = open_tier(me, between, scope, &self->rank, 1, world->device, error);
    free(leaders);
    return status;
}

void tiers_destroy(tiers *self)
{
    if (!self)
        return;
    free(self->scratch);
    free(self->seats);
    free(self);
}
