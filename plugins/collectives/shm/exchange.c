/* An exchange takes one of three ways. A small one travels inside the notices and costs one
 * barrier. Buffers that every rank can map are worked on where they lie, between two barriers.
 * Any others pass through the stages, a piece at a time. */
#include "plugins/collectives/common/sum.h"
#include "plugins/collectives/shm/team.h"
#include "sdk/support/integers.h"

#include <string.h>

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
    const size_t begin = min_i64(work->part * (size_t)rank, work->size);
    return (range){begin, min_i64(begin + work->part, work->size)};
}

static range piece_of(range whole, size_t offset, size_t size)
{
    const size_t begin = min_i64(whole.begin + offset, whole.end);
    return (range){begin, min_i64(begin + size, whole.end)};
}

static int sums(const transfer *work)
{
    return work->kind == LEVIN_ALL_REDUCE || work->kind == LEVIN_REDUCE_SCATTER;
}

/* What the others copy from a rank, in an exchange that does not sum. */
static range offered(const transfer *work, int32_t rank)
{
    if (work->kind == LEVIN_BROADCAST)
        return (range){0, rank == work->root ? work->size : 0};
    return part_of(work, rank);
}

static int collects(const team *self, const transfer *work)
{
    return work->kind != LEVIN_GATHER || work->root == self->rank;
}

/* Starts at the next rank, so that the ranks do not all read from the same one. */
static void collect_from_buffers(const team *self, const transfer *work)
{
    for (int32_t step = 1; collects(self, work) && step < self->size; step++) {
        const int32_t rank = (self->rank + step) % self->size;
        const range part = offered(work, rank);
        memcpy(work->data + part.begin, self->buffers[rank] + part.begin, part.end - part.begin);
    }
}

static levin_status exchange_in_notices(team *self, const transfer *work, levin_error *error)
{
    const range sent = sums(work) ? (range){0, work->size} : offered(work, self->rank);
    memcpy(team_next_notice(self)->payload + sent.begin, work->data + sent.begin,
           sent.end - sent.begin);
    LEVIN_TRY(team_meet(self, error));
    for (int32_t rank = 0; rank < self->size; rank++)
        self->buffers[rank] = team_notice(self, rank)->payload;
    if (sums(work)) {
        const range mine = work->kind == LEVIN_ALL_REDUCE ? sent : part_of(work, self->rank);
        sum_buffers(work->type, self->buffers, self->size, &work->data, 1, mine.begin, mine.end);
    } else {
        collect_from_buffers(self, work);
    }
    return LEVIN_OK;
}

static levin_status exchange_in_place(team *self, const transfer *work, levin_error *error)
{
    const range mine = part_of(work, self->rank);
    if (work->kind == LEVIN_ALL_REDUCE)
        sum_buffers(work->type, self->buffers, self->size, self->buffers, self->size, mine.begin,
                    mine.end);
    else if (work->kind == LEVIN_REDUCE_SCATTER)
        sum_buffers(work->type, self->buffers, self->size, &work->data, 1, mine.begin, mine.end);
    else
        collect_from_buffers(self, work);
    /* No rank may have its buffer back while another is still at work on it. */
    return team_barrier(self, error);
}

enum { TO_STAGE, FROM_STAGE };

/* Moves a piece of every other rank's part. */
static void move_pieces(const team *self, const transfer *work, int direction, char *stage,
                        size_t slot, size_t offset)
{
    for (int32_t rank = 0; rank < self->size; rank++) {
        const range piece = piece_of(part_of(work, rank), offset, slot);
        char *staged = stage + slot * (size_t)rank, *own = work->data + piece.begin;
        if (rank != self->rank)
            memcpy(direction == TO_STAGE ? staged : own, direction == TO_STAGE ? own : staged,
                   piece.end - piece.begin);
    }
}

/* An all-reduce writes each sum back into the stages that its terms came from. */
static levin_status sum_through_stages(team *self, const transfer *work, levin_error *error)
{
    const size_t slot = STAGE_SIZE / (size_t)self->size / CACHE_LINE * CACHE_LINE;
    const int to_all = work->kind == LEVIN_ALL_REDUCE;
    for (size_t offset = 0; offset < work->part; offset += slot) {
        char *stage = team_next_stage(self);
        move_pieces(self, work, TO_STAGE, stage, slot, offset);
        LEVIN_TRY(team_barrier(self, error));
        const range mine = piece_of(part_of(work, self->rank), offset, slot);
        for (int32_t rank = 0; rank < self->size; rank++)
            self->buffers[rank] = team_stage(self, rank) + slot * (size_t)self->rank;
        self->buffers[self->rank] = work->data + mine.begin;
        sum_buffers(work->type, self->buffers, self->size, &self->buffers[to_all ? 0 : self->rank],
                    to_all ? self->size : 1, 0, mine.end - mine.begin);
        if (to_all) {
            LEVIN_TRY(team_barrier(self, error));
            move_pieces(self, work, FROM_STAGE, stage, slot, offset);
        }
    }
    return LEVIN_OK;
}

static levin_status collect_through_stages(team *self, const transfer *work, levin_error *error)
{
    for (size_t offset = 0; offset < work->part; offset += STAGE_SIZE) {
        const range mine = piece_of(offered(work, self->rank), offset, STAGE_SIZE);
        memcpy(team_next_stage(self), work->data + mine.begin, mine.end - mine.begin);
        LEVIN_TRY(team_barrier(self, error));
        for (int32_t step = 1; collects(self, work) && step < self->size; step++) {
            const int32_t rank = (self->rank + step) % self->size;
            const range piece = piece_of(offered(work, rank), offset, STAGE_SIZE);
            memcpy(work->data + piece.begin, team_stage(self, rank), piece.end - piece.begin);
        }
    }
    return LEVIN_OK;
}

static void locate(const team *self, const transfer *work, notice *mine)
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
static int find_buffers(team *self)
{
    for (int32_t rank = 0; rank < self->size; rank++) {
        const notice *theirs = team_notice(self, rank);
        if (theirs->region < 0)
            return 0;
        self->buffers[rank] = self->regions[theirs->region].memory + theirs->offset;
    }
    return 1;
}

levin_status team_exchange(team *self, const levin_exchange *exchange, levin_error *error)
{
    if (self->size == 1 || exchange->count == 0)
        return LEVIN_OK;
    const size_t ranks = (size_t)self->size;
    transfer work = {exchange->kind, exchange->type, exchange->root, exchange->data,
                     (size_t)(exchange->count * levin_type_size(exchange->type))};
    if (work.kind == LEVIN_ALL_REDUCE)
        work.part = (work.size + ranks * CACHE_LINE - 1) / (ranks * CACHE_LINE) * CACHE_LINE;
    else
        work.part = work.kind == LEVIN_BROADCAST ? work.size : work.size / ranks;

    notice *mine = team_next_notice(self);
    mine->kind = work.kind;
    mine->type = work.type;
    mine->root = work.root;
    mine->count = exchange->count;
    if (work.size <= NOTICE_PAYLOAD)
        return exchange_in_notices(self, &work, error);

    locate(self, &work, mine);
    LEVIN_TRY(team_meet(self, error));
    if (find_buffers(self))
        return exchange_in_place(self, &work, error);
    return sums(&work) ? sum_through_stages(self, &work, error)
                       : collect_through_stages(self, &work, error);
}
