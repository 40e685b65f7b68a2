#include "core/compiler/passes/arena.h"

#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>

#define MOST_BYTES (UINT64_C(1) << 60)

/* Placing by size takes time in the square of the number of blocks. */
enum { MOST_BLOCKS_BY_SIZE = 2048 };

typedef arena_block *block_pointer;

static int larger_first(const void *left, const void *right)
{
    const arena_block *a = *(const block_pointer *)left, *b = *(const block_pointer *)right;
    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    return a < b ? -1 : 1;
}

static uint64_t end_of(const arena_block *block)
{
    return (block->offset + block->size + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
}

/* `placed` is sorted by offset. */
static uint64_t lowest_gap(const block_pointer *placed, uint32_t count, const arena_block *block)
{
    uint64_t offset = 0;
    for (uint32_t i = 0; i < count && placed[i]->offset < offset + block->size; i++)
        if (placed[i]->first <= block->last && block->first <= placed[i]->last &&
            end_of(placed[i]) > offset)
            offset = end_of(placed[i]);
    return offset;
}

/* Largest first, each in the lowest gap that is free for its whole life. The best packing is
 * NP-hard to find, and on networks this comes close to the most that is ever live at once. */
static void place_by_size(block_pointer *order, uint32_t count)
{
    qsort(order, count, sizeof(block_pointer), larger_first);
    for (uint32_t placed = 0; placed < count; placed++) {
        arena_block *block = order[placed];
        block->offset = lowest_gap(order, placed, block);
        uint32_t slot = placed;
        for (; slot > 0 && order[slot - 1]->offset > block->offset; slot--)
            order[slot] = order[slot - 1];
        order[slot] = block;
    }
}

typedef struct gap {
    uint64_t begin, end;
} gap;

/* Sorted, and never adjacent. The last one has no end. */
typedef struct free_list {
    gap *gaps;
    uint32_t count;
} free_list;

static void remove_gap(free_list *list, uint32_t at)
{
    memmove(&list->gaps[at], &list->gaps[at + 1], (--list->count - at) * sizeof(gap));
}

static void take_best_fit(free_list *list, arena_block *block)
{
    uint32_t best = list->count - 1;
    for (uint32_t i = 0; i < list->count; i++) {
        const uint64_t room = list->gaps[i].end - list->gaps[i].begin;
        if (room >= block->size && room < list->gaps[best].end - list->gaps[best].begin)
            best = i;
    }
    block->offset = list->gaps[best].begin;
    list->gaps[best].begin = end_of(block);
    if (list->gaps[best].begin == list->gaps[best].end)
        remove_gap(list, best);
}

static void give_back(free_list *list, const arena_block *block)
{
    uint32_t at = 0;
    while (list->gaps[at].begin < block->offset)
        at++;
    memmove(&list->gaps[at + 1], &list->gaps[at], (list->count++ - at) * sizeof(gap));
    list->gaps[at] = (gap){block->offset, end_of(block)};
    for (uint32_t next = at + 1; next >= at && next > 0; next--)
        if (list->gaps[next - 1].end == list->gaps[next].begin) {
            list->gaps[next - 1].end = list->gaps[next].end;
            remove_gap(list, next);
        }
}

static int earlier_start(const void *left, const void *right)
{
    const arena_block *a = *(const block_pointer *)left, *b = *(const block_pointer *)right;
    return a->first != b->first ? (a->first < b->first ? -1 : 1) : larger_first(left, right);
}

static int earlier_end(const void *left, const void *right)
{
    const arena_block *a = *(const block_pointer *)left, *b = *(const block_pointer *)right;
    return a->last != b->last ? (a->last < b->last ? -1 : 1) : larger_first(left, right);
}

/* In order of time, as a best-fit allocator would. Training frees in nearly the reverse order of
 * allocating, which leaves few gaps. */
static void place_by_time(block_pointer *starts, block_pointer *ends, gap *gaps, uint32_t count)
{
    free_list list = {gaps, 1};
    gaps[0] = (gap){0, UINT64_MAX};
    qsort(starts, count, sizeof(block_pointer), earlier_start);
    qsort(ends, count, sizeof(block_pointer), earlier_end);
    for (uint32_t started = 0, ended = 0; started < count; started++) {
        while (ends[ended]->last < starts[started]->first)
            give_back(&list, ends[ended++]);
        take_best_fit(&list, starts[started]);
    }
}

levin_status arena_place(arena_block *blocks, uint32_t count, uint64_t *size, levin_error *error)
{
    double total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += (double)blocks[i].size;
    if (total > (double)MOST_BYTES)
        return levin_fail(error, LEVIN_INVALID,
                          "the activations are too large for any machine's memory. Lower "
                          "--batch-size or the model's sizes.");

    block_pointer *order = calloc(2 * (size_t)count + 1, sizeof(block_pointer));
    gap *gaps = calloc((size_t)count + 2, sizeof *gaps);
    const levin_status status = order && gaps ? LEVIN_OK : out_of_memory(error);
    for (uint32_t i = 0; i < count && status == LEVIN_OK; i++)
        order[i] = order[count + i] = &blocks[i];
    if (status == LEVIN_OK && count <= MOST_BLOCKS_BY_SIZE)
        place_by_size(order, count);
    else if (status == LEVIN_OK)
        place_by_time(order, order + count, gaps, count);
    free(order);
    free(gaps);

    *size = 0;
    for (uint32_t i = 0; i < count; i++)
        *size = end_of(&blocks[i]) > *size ? end_of(&blocks[i]) : *size;
    return status;
}
