#include "core/graph/arena.h"

#include "sdk/support/buffer.h"

#include <stdlib.h>

#define MOST_BYTES (UINT64_C(1) << 60)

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
levin_status arena_place(arena_block *blocks, uint32_t count, uint64_t *size, levin_error *error)
{
    block_pointer *order = calloc((size_t)count + 1, sizeof(block_pointer));
    if (!order)
        return out_of_memory(error);
    for (uint32_t i = 0; i < count; i++)
        order[i] = &blocks[i];
    qsort(order, count, sizeof(block_pointer), larger_first);

    *size = 0;
    for (uint32_t placed = 0; placed < count; placed++) {
        arena_block *block = order[placed];
        if (block->size > MOST_BYTES || *size > MOST_BYTES) {
            free(order);
            return levin_fail(error, LEVIN_INVALID,
                              "the activations are too large for any machine's memory. Lower "
                              "--batch-size or the model's sizes.");
        }
        block->offset = lowest_gap(order, placed, block);
        *size = end_of(block) > *size ? end_of(block) : *size;
        uint32_t slot = placed;
        for (; slot > 0 && order[slot - 1]->offset > block->offset; slot--)
            order[slot] = order[slot - 1];
        order[slot] = block;
    }
    free(order);
    return LEVIN_OK;
}
