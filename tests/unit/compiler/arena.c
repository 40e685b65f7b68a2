#include "core/compiler/passes/arena.h"

#include <criterion/criterion.h>
#include <levin/random.h>
#include <stdbool.h>

enum { MANY = 2500 };

static void expect_no_overlap(uint64_t seed, arena_block *blocks, uint32_t count, uint32_t moments)
{
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t key = levin_random(seed, i);
        const uint32_t first = (uint32_t)(levin_random(key, 0) % moments);
        blocks[i] = (arena_block){1 + levin_random(key, 1) % (seed % 2 ? 600 : 100000), first,
                                  first + (uint32_t)(levin_random(key, 2) % (moments / 4))};
    }
    uint64_t size;
    levin_error error;
    cr_assert_eq(arena_place(blocks, count, &size, &error), LEVIN_OK);

    bool sound = true;
    for (const arena_block *a = blocks; a < blocks + count; a++) {
        sound &= a->offset % ARENA_ALIGNMENT == 0 && a->offset + a->size <= size;
        for (const arena_block *b = blocks; b < a; b++)
            sound &= a->last < b->first || b->last < a->first || a->offset + a->size <= b->offset ||
                     b->offset + b->size <= a->offset;
    }
    cr_assert(sound, "seed %d", (int)seed);
}

Test(arena, blocks_that_live_together_never_overlap)
{
    static arena_block blocks[MANY];
    for (uint64_t seed = 0; seed < 200; seed++)
        expect_no_overlap(seed, blocks, 60, 50);
    for (uint64_t seed = 0; seed < 6; seed++)
        expect_no_overlap(seed, blocks, MANY, 1000);
}

Test(arena, a_long_graph_that_frees_in_reverse_wastes_nothing)
{
    static arena_block blocks[2 * MANY];
    for (uint32_t i = 0; i < MANY; i++) {
        blocks[i] = (arena_block){1024, i, 2 * MANY - i};
        blocks[MANY + i] = (arena_block){1024, MANY + i, MANY + i + 1};
    }
    uint64_t size;
    levin_error error;
    cr_assert_eq(arena_place(blocks, 2 * MANY, &size, &error), LEVIN_OK);
    cr_assert_eq(size, (MANY + 2) * 1024);
}

Test(arena, a_chain_needs_room_for_two_links)
{
    arena_block blocks[20];
    for (uint32_t i = 0; i < LEVIN_COUNT(blocks); i++)
        blocks[i] = (arena_block){1024, i, i + 1};
    uint64_t size;
    levin_error error;
    cr_assert_eq(arena_place(blocks, LEVIN_COUNT(blocks), &size, &error), LEVIN_OK);
    cr_assert_eq(size, 2048);
}

Test(arena, a_total_that_would_overflow_is_refused)
{
    arena_block blocks[40];
    for (uint32_t i = 0; i < LEVIN_COUNT(blocks); i++)
        blocks[i] = (arena_block){UINT64_C(1) << 59, 0, 1};
    uint64_t size;
    levin_error error;
    cr_assert_eq(arena_place(blocks, LEVIN_COUNT(blocks), &size, &error), LEVIN_INVALID);
}
