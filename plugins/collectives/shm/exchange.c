/* The three algorithms of the shm collective. A small buffer is copied into the operation header,
 * and costs one barrier. Buffers that every rank can map are reduced in place, between two
 * barriers. Any others pass through the staging buffers in chunks. */
#include "plugins/collectives/common/sum.h"
#include "plugins/collectives/shm/communicator.h"

#include <string.h>
#include <sys/param.h>

typedef struct range {
    size_t begin, end;
} range;

/* An exchange, in bytes. */
typedef struct transfer {
    int32_t kind, type, root;
    char *data;
    size_t size;
    size_t part; /* An all-reduce's last parts may be shorter, or empty. */
} transfer;

static range part_of(const transfer *work, int32_t rank)
{
    const size_t begin = MIN(work->part * (size_t)rank, work->size);
    return (range){begin, MIN(begin + work->part, work->size)};
}

static range chunk_of(range whole, size_t offset, size_t size)
{
    const size_t begin = MIN(whole.begin + offset, whole.end);
    return (range){begin, MIN(begin + size, whole.end)};
}

static int sums(const transfer *work)
{
    return work->kind == LEVIN_ALL_REDUCE || work->kind == LEVIN_REDUCE_SCATTER;
}

/* What the others copy from a rank, in an exchange that does not sum. */
static range sent_range(const transfer *work, int32_t rank)
{
    if (work->kind == LEVIN_BROADCAST)
        return (range){0, rank == work->root ? work->size : 0};
    return part_of(work, rank);
}

static int receives(const communicator *self, const transfer *work)
{
    return work->kind != LEVIN_GATHER || work->root == self->rank;
}

/* Starts at the next rank, so that the ranks do not all read from the same one. */
static void gather_from_buffers(const communicator *self, const transfer *work)
{
    for (int32_t step = 1; receives(self, work) && step < self->size; step++) {
        const int32_t rank = (self->rank + step) % self->size;
        const range part = sent_range(work, rank);
        memcpy(work->data + part.begin, self->buffers[rank] + part.begin, part.end - part.begin);
    }
}

static levin_status exchange_inline(communicator *self, const transfer *work, levin_error *error)
{
    const range sent = sums(work) ? (range){0, work->size} : sent_range(work, self->rank);
    memcpy(comm_next_header(self)->payload + sent.begin, work->data + sent.begin,
           sent.end - sent.begin);
    LEVIN_TRY(comm_checked_barrier(self, error));
    for (int32_t rank = 0; rank < self->size; rank++)
        self->buffers[rank] = comm_header(self, rank)->payload;
    if (sums(work)) {
        const range mine = work->kind == LEVIN_ALL_REDUCE ? sent : part_of(work, self->rank);
        sum_buffers(work->type, self->buffers, self->size, &work->data, 1, mine.begin, mine.end);
    } else {
        gather_from_buffers(self, work);
    }
    return LEVIN_OK;
}

static levin_status exchange_in_place(communicator *self, const transfer *work, levin_error *error)
{
    const range mine = part_of(work, self->rank);
    if (work->kind == LEVIN_ALL_REDUCE)
        sum_buffers(work->type, self->buffers, self->size, self->buffers, self->size, mine.begin,
                    mine.end);
    else if (work->kind == LEVIN_REDUCE_SCATTER)
        sum_buffers(work->type, self->buffers, self->size, &work->data, 1, mine.begin, mine.end);
    else
        gather_from_buffers(self, work);
    /* The barrier keeps a rank from reusing its buffer while another still reads or writes it. */
    return comm_barrier(self, error);
}

enum { TO_STAGING, FROM_STAGING };

/* Copies a chunk of every other rank's part. */
static void copy_chunks(const communicator *self, const transfer *work, int direction,
                        char *staging, size_t slot, size_t offset)
{
    for (int32_t rank = 0; rank < self->size; rank++) {
        const range chunk = chunk_of(part_of(work, rank), offset, slot);
        char *staged = staging + slot * (size_t)rank, *own = work->data + chunk.begin;
        if (rank != self->rank)
            memcpy(direction == TO_STAGING ? staged : own, direction == TO_STAGING ? own : staged,
                   chunk.end - chunk.begin);
    }
}

/* An all-reduce writes each sum back into the staging buffers that its terms came from. */
static levin_status reduce_staged(communicator *self, const transfer *work, levin_error *error)
{
    const size_t slot = STAGING_SIZE / (size_t)self->size / CACHE_LINE * CACHE_LINE;
    const int to_all = work->kind == LEVIN_ALL_REDUCE;
    for (size_t offset = 0; offset < work->part; offset += slot) {
        char *staging = comm_next_staging(self);
        copy_chunks(self, work, TO_STAGING, staging, slot, offset);
        LEVIN_TRY(comm_barrier(self, error));
        const range mine = chunk_of(part_of(work, self->rank), offset, slot);
        for (int32_t rank = 0; rank < self->size; rank++)
            self->buffers[rank] = comm_staging(self, rank) + slot * (size_t)self->rank;
        self->buffers[self->rank] = work->data + mine.begin;
        sum_buffers(work->type, self->buffers, self->size, &self->buffers[to_all ? 0 : self->rank],
                    to_all ? self->size : 1, 0, mine.end - mine.begin);
        if (to_all) {
            LEVIN_TRY(comm_barrier(self, error));
            copy_chunks(self, work, FROM_STAGING, staging, slot, offset);
        }
    }
    return LEVIN_OK;
}

static levin_status gather_staged(communicator *self, const transfer *work, levin_error *error)
{
    for (size_t offset = 0; offset < work->part; offset += STAGING_SIZE) {
        const range mine = chunk_of(sent_range(work, self->rank), offset, STAGING_SIZE);
        memcpy(comm_next_staging(self), work->data + mine.begin, mine.end - mine.begin);
        LEVIN_TRY(comm_barrier(self, error));
        for (int32_t step = 1; receives(self, work) && step < self->size; step++) {
            const int32_t rank = (self->rank + step) % self->size;
            const range chunk = chunk_of(sent_range(work, rank), offset, STAGING_SIZE);
            memcpy(work->data + chunk.begin, comm_staging(self, rank), chunk.end - chunk.begin);
        }
    }
    return LEVIN_OK;
}

static void locate(const communicator *self, const transfer *work, operation_header *mine)
{
    mine->region = -1;
    for (int32_t index = 0; index < self->region_count; index++) {
        const segment *candidate = &self->regions[index];
        const uintptr_t offset = (uintptr_t)work->data - (uintptr_t)candidate->memory;
        if (offset < candidate->size && work->size <= candidate->size - offset) {
            mine->region = index;
            mine->offset = offset;
            return;
        }
    }
}

/* Whether every rank's buffer is mapped here; if so, `buffers` has them. */
static int find_buffers(communicator *self)
{
    for (int32_t rank = 0; rank < self->size; rank++) {
        const operation_header *theirs = comm_header(self, rank);
        if (theirs->region < 0)
            return 0;
        self->buffers[rank] = self->regions[theirs->region].memory + theirs->offset;
    }
    return 1;
}

levin_status comm_exchange(void *context, const levin_exchange *exchange, levin_error *error)
{
    communicator *self = context;
    if (self->size == 1 || exchange->count == 0)
        return LEVIN_OK;
    const size_t ranks = (size_t)self->size;
    transfer work = {exchange->kind, exchange->type, exchange->root, exchange->data,
                     (size_t)(exchange->count * levin_type_size(exchange->type))};
    if (work.kind == LEVIN_ALL_REDUCE)
        work.part = (work.size + ranks * CACHE_LINE - 1) / (ranks * CACHE_LINE) * CACHE_LINE;
    else
        work.part = work.kind == LEVIN_BROADCAST ? work.size : work.size / ranks;

    operation_header *mine = comm_next_header(self);
    mine->kind = work.kind;
    mine->type = work.type;
    mine->root = work.root;
    mine->count = exchange->count;
    if (work.size <= INLINE_SIZE)
        return exchange_inline(self, &work, error);

    locate(self, &work, mine);
    LEVIN_TRY(comm_checked_barrier(self, error));
    if (find_buffers(self))
        return exchange_in_place(self, &work, error);
    return sums(&work) ? reduce_staged(self, &work, error) : gather_staged(self, &work, error);
}
