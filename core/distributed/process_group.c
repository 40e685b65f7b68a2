#include "core/distributed/process_group.h"

#include "core/distributed/hierarchical.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Gather and broadcast use a buffer of about STAGING_SIZE, with a chunk per rank. */
#define STAGING_SIZE (1 << 20)
#define MIN_CHUNK_SIZE 4096

struct process_group {
    levin_group table; /* First, so that the table leads back to its group. */
    const levin_device *device;
    instance *chosen;
    instance *local; /* The intra-node backend of a hierarchy, or NULL. */
    hierarchy *hierarchy;
    backend collective;
    queue *queue;
    peer_set *peers;
    int32_t *ranks;
    buffer allocations; /* Pointers from the accelerator, to release on closing. */

    size_t chunk;
    char *staging;        /* A chunk per rank. */
    void *device_staging; /* Its counterpart in device memory. */
    levin_bytes *gathered;
    buffer gathered_bytes;
};

static backend backend_of(const instance *collective)
{
    return (backend){collective->table, collective->self};
}

typedef struct requirements {
    const levin_accelerator *accelerator;
    const levin_peers *peers;
    uint32_t flags;
} requirements;

static levin_status check_backend(instance *candidate, void *context, levin_error *error)
{
    const requirements *wanted = context;
    const levin_collective *table = candidate->table;
    const char *name = candidate->identity->name;
    const int moves_device = (table->flags & LEVIN_COLLECTIVE_ON_DEVICE) != 0;
    const int on_device = (wanted->accelerator->flags & LEVIN_ACCELERATOR_DEVICE) != 0;
    if (moves_device != on_device)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the %s collective exchanges %s memory, but this accelerator computes in "
                          "%s memory. Drop --collective, or change --accelerator.",
                          name, moves_device ? "device" : "host", on_device ? "device" : "host");
    if (moves_device && !table->join)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the %s collective works on a device but has no `join`.", name);
    if ((table->flags & wanted->flags) != wanted->flags)
        return levin_fail(error, LEVIN_UNSUPPORTED, "the %s collective uses a network.", name);
    return table->suits ? table->suits(candidate->self, wanted->peers, error) : LEVIN_OK;
}

levin_status process_group_choose_backend(const plugin_context *context,
                                          const levin_accelerator *accelerator,
                                          const levin_peers *peers, instance **collective,
                                          levin_error *error)
{
    requirements wanted = {accelerator, peers, 0};
    const char *name = options_get(context->options, "collective")->text;
    if (!name || strcmp(name, "auto") == 0)
        name = accelerator->collective;
    *collective = NULL;
    levin_status status;
    if (name) {
        status = instance_open(context, LEVIN_KIND_COLLECTIVE, name, collective, error);
        if (status == LEVIN_OK)
            status = check_backend(*collective, &wanted, error);
    } else {
        status = instance_choose(context, LEVIN_KIND_COLLECTIVE, check_backend, &wanted, collective,
                                 error);
    }
    if (status != LEVIN_OK) {
        instance_destroy(*collective);
        *collective = NULL;
    }
    return status == LEVIN_UNSUPPORTED ? LEVIN_INVALID : status;
}

static levin_status allocate_on_accelerator(process_group *self, uint64_t size, void **memory,
                                            levin_error *error)
{
    const levin_device *device = self->device;
    LEVIN_TRY(
        device->accelerator->allocate(device->self, LEVIN_MEMORY_DEVICE, size, memory, error));
    const levin_status status = buffer_append(&self->allocations, memory, sizeof *memory, error);
    if (status != LEVIN_OK)
        device->accelerator->release(device->self, LEVIN_MEMORY_DEVICE, *memory);
    return status;
}

static levin_status table_allocate(const levin_group *table, uint64_t size, void **memory,
                                   levin_error *error)
{
    process_group *self = (process_group *)table;
    if (!self->collective.table->allocate || table->size == 1)
        return allocate_on_accelerator(self, size, memory, error);
    /* A collective takes one call at a time. */
    LEVIN_TRY(queue_drain(self->queue, error));
    return self->collective.table->allocate(self->collective.self, size, memory, error);
}

/* Returns what is wrong with an exchange, or NULL. Backends rely on this check. */
static const char *validate_exchange(const levin_exchange *exchange, int32_t ranks)
{
    const int32_t kind = exchange->kind;
    if (kind < LEVIN_ALL_REDUCE || kind > LEVIN_BROADCAST)
        return "its kind is unknown";
    if (exchange->type < LEVIN_F32 || exchange->type > LEVIN_U8)
        return "its type is unknown";
    if (kind <= LEVIN_REDUCE_SCATTER && exchange->type != LEVIN_F32 && exchange->type != LEVIN_F64)
        return "only LEVIN_F32 and LEVIN_F64 can be summed";
    if (exchange->count < 0 || (exchange->count > 0 && !exchange->data))
        return "it has no buffer";
    if (kind != LEVIN_ALL_REDUCE && kind != LEVIN_BROADCAST && exchange->count % ranks != 0)
        return "its count is not a multiple of the number of ranks";
    if (exchange->root < 0 || exchange->root >= ranks)
        return "its root is not a rank";
    return NULL;
}

/* An exchange is ordered with the accelerator's stream, which must first have all earlier work. */
static levin_status submit_deferred(const levin_group *table, levin_error *error)
{
    const levin_device *device = ((const process_group *)table)->device;
    const levin_accelerator *accelerator = device->accelerator;
    return accelerator->defer ? accelerator->defer(device->self, 0, error) : LEVIN_OK;
}

static levin_status table_start(const levin_group *table, const levin_exchange *exchange,
                                uint64_t *ticket, levin_error *error)
{
    levin_exchange copy = {0};
    memcpy(&copy, exchange,
           exchange->struct_size < sizeof copy ? exchange->struct_size : sizeof copy);
    copy.struct_size = sizeof copy;
    const char *fault = validate_exchange(&copy, table->size);
    if (fault)
        return levin_fail(
            error, LEVIN_FAILED,
            "the strategy asked for a wrong exchange (kind %d, type %d, count %" PRId64
            ", root %d, among %d ranks): %s.",
            copy.kind, copy.type, copy.count, copy.root, table->size, fault);
    LEVIN_TRY(submit_deferred(table, error));
    return queue_start(((const process_group *)table)->queue, &copy, ticket, error);
}

static levin_status table_wait(const levin_group *table, uint64_t ticket, levin_error *error)
{
    LEVIN_TRY(submit_deferred(table, error));
    return queue_wait(((const process_group *)table)->queue, ticket, error);
}

/* Leaves `local` NULL if a hierarchy would not help, or if no backend works within a machine. */
static void choose_local(process_group *self, const plugin_context *context,
                         const rank_client *client, const levin_peers *world)
{
    const levin_collective *chosen = self->chosen->table;
    if (chosen->flags & (LEVIN_COLLECTIVE_LOCAL | LEVIN_COLLECTIVE_ON_DEVICE) ||
        !hierarchy_is_useful(client, world->size))
        return;
    levin_peers machine = *world;
    machine.share_memory = 1;
    requirements wanted = {self->device->accelerator, &machine, LEVIN_COLLECTIVE_LOCAL};
    levin_error ignored;
    if (instance_choose(context, LEVIN_KIND_COLLECTIVE, check_backend, &wanted, &self->local,
                        &ignored) != LEVIN_OK)
        self->local = NULL;
}

static levin_status open_collective(process_group *self, const plugin_context *context,
                                    rank_client *client, levin_error *error)
{
    const levin_peers *world = NULL;
    LEVIN_TRY(peers_add(&self->peers, client, "world", self->ranks, self->table.size, self->device,
                        &world, error));
    LEVIN_TRY(process_group_choose_backend(context, self->device->accelerator, world, &self->chosen,
                                           error));
    choose_local(self, context, client, world);
    if (!world->share_memory) {
        /* Machines may have different plugins installed. */
        char fingerprint[160];
        (void)snprintf(
            fingerprint, sizeof fingerprint, "collective=%s\ncollective within a machine=%s\n",
            process_group_backend_name(self), self->local ? self->local->identity->name : "none");
        LEVIN_TRY(rank_client_require_equal(client, fingerprint, error));
    }
    if (!self->local) {
        self->collective = backend_of(self->chosen);
        return self->collective.table->open(self->collective.self, world, error);
    }
    LEVIN_TRY(hierarchy_open(client, &self->peers, world, backend_of(self->local),
                             backend_of(self->chosen), &self->hierarchy, error));
    self->collective = hierarchy_backend(self->hierarchy);
    return LEVIN_OK;
}

static levin_status build(process_group *self, const plugin_context *context, rank_client *client,
                          levin_error *error)
{
    const size_t size = (size_t)self->table.size;
    self->chunk = STAGING_SIZE / size > MIN_CHUNK_SIZE ? STAGING_SIZE / size : MIN_CHUNK_SIZE;
    self->staging = calloc(size, self->chunk);
    self->gathered = calloc(size, sizeof *self->gathered);
    self->ranks = calloc(size, sizeof *self->ranks);
    if (!self->staging || !self->gathered || !self->ranks)
        return out_of_memory(error);
    for (int32_t rank = 0; rank < self->table.size; rank++)
        self->ranks[rank] = rank;

    LEVIN_TRY(open_collective(self, context, client, error));
    self->table.flags = self->collective.table->flags;
    if (self->table.flags & LEVIN_COLLECTIVE_ON_DEVICE)
        LEVIN_TRY(allocate_on_accelerator(self, size * self->chunk, &self->device_staging, error));
    return queue_create(self->collective, &self->chosen->host, client, &self->queue, error);
}

levin_status process_group_open(const plugin_context *context, rank_client *client,
                                const levin_device *device, process_group **opened,
                                levin_error *error)
{
    *opened = NULL;
    process_group *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    const levin_run *run = context->services.run;
    self->table = (levin_group){sizeof self->table, 0,           run->rank, run->world_size,
                                table_allocate,     table_start, table_wait};
    self->device = device;
    const levin_status status = build(self, context, client, error);
    if (status == LEVIN_OK)
        *opened = self;
    else
        process_group_close(self);
    return status;
}

const levin_group *process_group_table(const process_group *self)
{
    return &self->table;
}

const char *process_group_backend_name(const process_group *self)
{
    return self->chosen->identity->name;
}

levin_status process_group_poll(process_group *self, levin_error *error)
{
    if (!self || !self->collective.table->poll)
        return LEVIN_OK;
    return self->collective.table->poll(self->collective.self, error);
}

/* Exchanges the first `size` bytes of `staging`. */
static levin_status exchange_staging(process_group *self, int32_t kind, size_t size,
                                     levin_error *error)
{
    const levin_device *device = self->device;
    if (!self->device_staging)
        return levin_group_exchange(&self->table, kind, LEVIN_U8, self->staging, (int64_t)size,
                                    error);
    LEVIN_TRY(device->accelerator->copy(device->self, LEVIN_COPY_TO_DEVICE, self->device_staging,
                                        self->staging, size, error));
    LEVIN_TRY(levin_group_exchange(&self->table, kind, LEVIN_U8, self->device_staging,
                                   (int64_t)size, error));
    return levin_device_copy(device, LEVIN_COPY_TO_HOST, self->staging, self->device_staging, size,
                             error);
}

/* How many of `size` bytes lie in the chunk at `offset`. */
static size_t overlap(uint64_t size, uint64_t offset, size_t chunk)
{
    return size <= offset ? 0 : size - offset < chunk ? size - offset : chunk;
}

/* Learns every rank's size, and on rank 0 makes room for the bytes. */
static levin_status gather_sizes(process_group *self, uint64_t mine, uint64_t *longest,
                                 levin_error *error)
{
    const size_t ranks = (size_t)self->table.size;
    memcpy(self->staging + (size_t)self->table.rank * sizeof mine, &mine, sizeof mine);
    LEVIN_TRY(exchange_staging(self, LEVIN_ALL_GATHER, ranks * sizeof mine, error));
    /* Each rank's bytes are aligned for any type, and followed by a zero. */
    const size_t alignment = _Alignof(max_align_t);
    size_t total = 0;
    for (size_t rank = 0; rank < ranks; rank++) {
        uint64_t *size = &self->gathered[rank].size;
        memcpy(size, self->staging + rank * sizeof mine, sizeof mine);
        *longest = *size > *longest ? *size : *longest;
        total += (*size / alignment + 1) * alignment;
    }
    if (self->table.rank != 0)
        return LEVIN_OK;
    buffer *storage = &self->gathered_bytes;
    if (total > storage->capacity) {
        buffer_free(storage);
        *storage = (buffer){malloc(total), 0, total};
    }
    if (!storage->data) {
        storage->capacity = 0;
        return out_of_memory(error);
    }
    char *next = storage->data;
    for (size_t rank = 0; rank < ranks; rank++) {
        self->gathered[rank].data = next;
        next[self->gathered[rank].size] = '\0';
        next += (self->gathered[rank].size / alignment + 1) * alignment;
    }
    return LEVIN_OK;
}

levin_status process_group_gather(process_group *self, levin_bytes mine, const levin_bytes **all,
                                  levin_error *error)
{
    const size_t ranks = (size_t)self->table.size, own_rank = (size_t)self->table.rank;
    uint64_t longest = 0;
    *all = NULL;
    LEVIN_TRY(gather_sizes(self, mine.size, &longest, error));
    for (uint64_t offset = 0; offset < longest; offset += self->chunk) {
        const size_t chunk = overlap(longest, offset, self->chunk);
        if (offset < mine.size)
            memcpy(self->staging + own_rank * chunk, (const char *)mine.data + offset,
                   overlap(mine.size, offset, chunk));
        LEVIN_TRY(exchange_staging(self, LEVIN_GATHER, ranks * chunk, error));
        for (size_t rank = 0; own_rank == 0 && rank < ranks; rank++) {
            const levin_bytes theirs = self->gathered[rank];
            if (offset < theirs.size)
                memcpy((char *)theirs.data + offset, self->staging + rank * chunk,
                       overlap(theirs.size, offset, chunk));
        }
    }
    if (own_rank == 0)
        *all = self->gathered;
    return LEVIN_OK;
}

levin_status process_group_broadcast(process_group *self, buffer *bytes, levin_error *error)
{
    const int sends = self->table.rank == 0;
    const size_t capacity = self->chunk * (size_t)self->table.size;
    uint64_t size = bytes->size;
    memcpy(self->staging, &size, sizeof size);
    LEVIN_TRY(exchange_staging(self, LEVIN_BROADCAST, sizeof size, error));
    memcpy(&size, self->staging, sizeof size);
    if (!sends) {
        bytes->size = 0;
        if (bytes->data)
            bytes->data[0] = '\0';
    }
    for (uint64_t offset = 0; offset < size; offset += capacity) {
        const size_t chunk = overlap(size, offset, capacity);
        if (sends)
            memcpy(self->staging, bytes->data + offset, chunk);
        LEVIN_TRY(exchange_staging(self, LEVIN_BROADCAST, chunk, error));
        if (!sends)
            LEVIN_TRY(buffer_append(bytes, self->staging, chunk, error));
    }
    return LEVIN_OK;
}

void process_group_stop(process_group *self, int failed)
{
    if (self)
        queue_stop(self->queue, failed);
}

void process_group_close(process_group *self)
{
    if (!self)
        return;
    queue_destroy(self->queue);
    hierarchy_destroy(self->hierarchy);
    instance_destroy(self->chosen);
    instance_destroy(self->local);
    peers_free(self->peers);
    void *const *allocations = (void *const *)self->allocations.data;
    for (size_t index = 0; index < self->allocations.size / sizeof *allocations; index++)
        self->device->accelerator->release(self->device->self, LEVIN_MEMORY_DEVICE,
                                           allocations[index]);
    buffer_free(&self->allocations);
    buffer_free(&self->gathered_bytes);
    free(self->gathered);
    free(self->staging);
    free(self->ranks);
    free(self);
}
