/* Packs blocks into one stretch of memory, so that those that are never live together share it. */
#ifndef LEVIN_CORE_ARENA_H
#define LEVIN_CORE_ARENA_H

#include <levin/types.h>

/* What GPU libraries want for their fastest kernels. */
#define ARENA_ALIGNMENT 256

typedef struct arena_block {
    uint64_t size;
    uint32_t first, last; /* It is live from one of these moments through the other. */
    uint64_t offset;
} arena_block;

/* Sets each block's offset, and the size of the whole. */
levin_status arena_place(arena_block *blocks, uint32_t count, uint64_t *size, levin_error *error);

#endif
