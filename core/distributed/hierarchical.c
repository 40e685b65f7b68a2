/* Reduce-scatter and the gathers need each machine's parts side by side, in blocks of one size.
 * With the same number of consecutive ranks on every machine, the caller's buffer is already so.
 * For uneven and cyclic layouts the parts are reordered in a scratch buffer. */
#include "core/distributed/hierarchical.h"

#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>

typedef struct position {
    int32_t machine;    /* Counted in the order of the leaders. */
    int32_t local_rank; /* Among that machine's ranks. */
} position;

struct hierarchy {
    backend intra_node, inter_node;
    int32_t rank, size;
    position *positions; /* By rank. */
    position mine;
    int32_t machines;
    int32_t local_size; /* Ranks on this machine. */
    int32_t block;      /* Ranks on the fullest machine. */
    int regular;
    char *scratch;
    size_t scratch_size;
};

/* One exchange's buffer, in blocks. */
typedef struct blocked_buffer {
    int32_t type;
    int64_t part; /* Elements. */
    size_t part_size;
    char *caller, *all, *block;
} blocked_buffer;

static levin_status run(backend level, int32_t kind, int32_t type, int32_t root, void *data,
                        int64_t count, levin_error *error)
{
    const levin_exchange exchange = {sizeof exchange, kind, type, root, data, count};
    return level.table->exchange(level.self, &exchange, error);
}

static int is_leader(const hierarchy *self)
{
    return self->mine.local_rank == 0;
}

static levin_status arrange(hierarchy *self, const levin_exchange *exchange, blocked_buffer *out,
                            levin_error *error)
{
    out->type = exchange->type;
    out->part = exchange->count / self->size;
    out->part_size = (size_t)(out->part * levin_type_size(exchange->type));
    out->caller = out->all = exchange->data;
    const size_t block_size = out->part_size * (size_t)self->block;
    /* A gather must not change the buffers of the ranks that forward it. */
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

enum { TO_BLOCKS, FROM_BLOCKS };

static void move_parts(const hierarchy *self, const blocked_buffer *parts, int direction,
                       int32_t first, int32_t count)
{
    if (parts->all == parts->caller)
        return;
    for (int32_t rank = first; rank < first + count; rank++) {
        const position at = self->positions[rank];
        char *blocked =
            parts->all + parts->part_size * (size_t)(at.machine * self->block + at.local_rank);
        char *given = parts->caller + parts->part_size * (size_t)rank;
        memcpy(direction == TO_BLOCKS ? blocked : given, direction == TO_BLOCKS ? given : blocked,
               parts->part_size);
    }
}

static levin_status all_reduce(hierarchy *self, const levin_exchange *exchange, levin_error *error)
{
    LEVIN_TRY(self->intra_node.table->exchange(self->intra_node.self, exchange, error));
    if (is_leader(self))
        LEVIN_TRY(self->inter_node.table->exchange(self->inter_node.self, exchange, error));
    return run(self->intra_node, LEVIN_BROADCAST, exchange->type, 0, exchange->data,
               exchange->count, error);
}

static levin_status reduce_scatter(hierarchy *self, const blocked_buffer *parts, levin_error *error)
{
    LEVIN_TRY(run(self->intra_node, LEVIN_ALL_REDUCE, parts->type, 0, parts->caller,
                  parts->part * self->size, error));
    if (is_leader(self)) {
        move_parts(self, parts, TO_BLOCKS, 0, self->size);
        LEVIN_TRY(run(self->inter_node, LEVIN_REDUCE_SCATTER, parts->type, 0, parts->all,
                      parts->part * self->block * self->machines, error));
    }
    LEVIN_TRY(run(self->intra_node, LEVIN_BROADCAST, parts->type, 0, parts->block,
                  parts->part * self->local_size, error));
    move_parts(self, parts, FROM_BLOCKS, self->rank, 1);
    return LEVIN_OK;
}

static levin_status gather(hierarchy *self, const levin_exchange *exchange,
                           const blocked_buffer *parts, levin_error *error)
{
    const int to_all = exchange->kind == LEVIN_ALL_GATHER;
    const position root = self->positions[exchange->root];
    const int64_t total = parts->part * self->block * self->machines;
    move_parts(self, parts, TO_BLOCKS, self->rank, 1);
    LEVIN_TRY(run(self->intra_node, LEVIN_GATHER, parts->type, 0, parts->block,
                  parts->part * self->local_size, error));
    if (is_leader(self))
        LEVIN_TRY(run(self->inter_node, exchange->kind, parts->type, root.machine, parts->all,
                      total, error));
    if (to_all || (root.machine == self->mine.machine && root.local_rank != 0))
        LEVIN_TRY(run(self->intra_node, LEVIN_BROADCAST, parts->type, 0, parts->all, total, error));
    if (to_all || exchange->root == self->rank)
        move_parts(self, parts, FROM_BLOCKS, 0, self->size);
    return LEVIN_OK;
}

static levin_status broadcast(hierarchy *self, const levin_exchange *exchange, levin_error *error)
{
    const position root = self->positions[exchange->root];
    const int source = root.machine == self->mine.machine;
    if (source)
        LEVIN_TRY(run(self->intra_node, LEVIN_BROADCAST, exchange->type, root.local_rank,
                      exchange->data, exchange->count, error));
    if (is_leader(self))
        LEVIN_TRY(run(self->inter_node, LEVIN_BROADCAST, exchange->type, root.machine,
                      exchange->data, exchange->count, error));
    if (source)
        return LEVIN_OK;
    return run(self->intra_node, LEVIN_BROADCAST, exchange->type, 0, exchange->data,
               exchange->count, error);
}

static levin_status hierarchy_exchange(void *context, const levin_exchange *exchange,
                                       levin_error *error)
{
    hierarchy *self = context;
    if (exchange->count == 0)
        return LEVIN_OK;
    if (exchange->kind == LEVIN_ALL_REDUCE)
        return all_reduce(self, exchange, error);
    if (exchange->kind == LEVIN_BROADCAST)
        return broadcast(self, exchange, error);
    blocked_buffer parts;
    LEVIN_TRY(arrange(self, exchange, &parts, error));
    if (exchange->kind == LEVIN_REDUCE_SCATTER)
        return reduce_scatter(self, &parts, error);
    return gather(self, exchange, &parts, error);
}

static levin_status hierarchy_allocate(void *context, uint64_t size, void **memory,
                                       levin_error *error)
{
    const hierarchy *self = context;
    return self->intra_node.table->allocate(self->intra_node.self, size, memory, error);
}

static void hierarchy_abort(void *context)
{
    const hierarchy *self = context;
    if (self->intra_node.table->abort)
        self->intra_node.table->abort(self->intra_node.self);
    if (self->inter_node.table->abort)
        self->inter_node.table->abort(self->inter_node.self);
}

backend hierarchy_backend(hierarchy *self)
{
    static const levin_collective plain = {sizeof plain, .exchange = hierarchy_exchange,
                                           .abort = hierarchy_abort};
    static const levin_collective allocating = {sizeof allocating, .exchange = hierarchy_exchange,
                                                .allocate = hierarchy_allocate,
                                                .abort = hierarchy_abort};
    return (backend){self->intra_node.table->allocate ? &allocating : &plain, self};
}

int hierarchy_is_useful(const rank_client *client, int32_t world_size)
{
    int32_t machines = 0;
    for (int32_t rank = 0; rank < world_size; rank++)
        machines += rank_client_machine(client, rank) == rank;
    return machines > 1 && machines < world_size;
}

/* Also lists the leaders and this machine's ranks. `counts` starts zeroed. */
static void assign_positions(hierarchy *self, const rank_client *client, int32_t *leaders,
                             int32_t *local_ranks, int32_t *counts)
{
    for (int32_t rank = 0; rank < self->size; rank++) {
        const int32_t leader = rank_client_machine(client, rank);
        if (leader == rank)
            leaders[self->machines++] = rank;
        const int32_t machine =
            leader == rank ? self->machines - 1 : self->positions[leader].machine;
        self->positions[rank] = (position){machine, counts[machine]++};
        if (counts[machine] > self->block)
            self->block = counts[machine];
        if (leader == rank_client_machine(client, self->rank))
            local_ranks[self->local_size++] = rank;
    }
    self->mine = self->positions[self->rank];
    self->regular = self->machines * self->block == self->size;
    for (int32_t rank = 0; rank < self->size; rank++)
        self->regular &=
            self->positions[rank].machine * self->block + self->positions[rank].local_rank == rank;
}

levin_status hierarchy_open(rank_client *client, peer_set **sets, const levin_peers *world,
                            backend intra_node, backend inter_node, hierarchy **opened,
                            levin_error *error)
{
    hierarchy *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    *self = (hierarchy){intra_node, inter_node, world->rank, world->size};
    self->positions = calloc((size_t)self->size, sizeof *self->positions);
    int32_t *leaders = calloc(3 * (size_t)self->size, sizeof *leaders);
    if (!self->positions || !leaders) {
        free(leaders);
        return out_of_memory(error);
    }
    int32_t *local_ranks = leaders + self->size;
    assign_positions(self, client, leaders, local_ranks, local_ranks + self->size);

    /* Other ranks open the inter-node backend alone, since MPI_Init needs every process. */
    char machine[32], alone[32];
    (void)snprintf(machine, sizeof machine, "machine%d", self->mine.machine);
    (void)snprintf(alone, sizeof alone, "rank%d", self->rank);
    const levin_peers *local = NULL, *remote = NULL;
    levin_status status = peers_add(sets, client, machine, local_ranks, self->local_size,
                                    world->device, &local, error);
    if (status == LEVIN_OK)
        status = is_leader(self) ? peers_add(sets, client, "leaders", leaders, self->machines,
                                             world->device, &remote, error)
                                 : peers_add(sets, client, alone, &self->rank, 1, world->device,
                                             &remote, error);
    free(leaders);
    LEVIN_TRY(status);
    LEVIN_TRY(intra_node.table->open(intra_node.self, local, error));
    return inter_node.table->open(inter_node.self, remote, error);
}

void hierarchy_destroy(hierarchy *self)
{
    if (!self)
        return;
    free(self->scratch);
    free(self->positions);
    free(self);
}
