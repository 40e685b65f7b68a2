#include "core/compiler/passes/arena.h"

#include <criterion/criterion.h>
#include <levin/random.h>
#include <stdbool.h>

Test(arena, blocks_that_live_together_never_overlap)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        arena_block blocks[60];
        for (uint64_t i = 0; i < LEVIN_COUNT(blocks); i++) {
            const uint64_t key = levin_random(seed, i);
            const uint32_t first = (uint32_t)(levin_random(key, 0) % 50);
            blocks[i] = (arena_block){1 + levin_random(key, 1) % (seed % 2 ? 600 : 100000), first,
                                      first + (uint32_t)(levin_random(key, 2) % 12)};
        }
        uint64_t size;
        levin_error error;
        cr_assert_eq(arena_place(blocks, LEVIN_COUNT(blocks), &size, &error), LEVIN_OK);

        bool sound = true;
        for (const arena_block *a = blocks; a < blocks + LEVIN_COUNT(blocks); a++) {
            sound &= a->offset % ARENA_ALIGNMENT == 0 && a->offset + a->size <= size;
            for (const arena_block *b = blocks; b < a; b++)
                sound &= a->last < b->first || b->last < a->first ||
                         a->offset + a->size <= b->offset || b->offset + b->size <= a->offset;
        }
        cr_assert(sound, "seed %d", (int)seed);
    }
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
