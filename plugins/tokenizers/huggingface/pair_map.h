/* A hash table from two 32-bit keys to two 32-bit values, with open addressing. */
#ifndef LEVIN_TOKENIZER_PAIR_MAP_H
#define LEVIN_TOKENIZER_PAIR_MAP_H

#include "sdk/support/buffer.h"

#include <stdlib.h>

typedef struct pair_entry {
    uint64_t key; /* 0 in a free slot. */
    uint32_t values[2];
} pair_entry;

typedef struct pair_map {
    pair_entry *entries; /* The caller frees them. */
    uint32_t bits;
} pair_map;

/* The table never grows beyond `capacity` entries. */
static inline levin_status pair_map_create(pair_map *self, size_t capacity, levin_error *error)
{
    for (self->bits = 1; (size_t)1 << self->bits <= 2 * capacity;)
        self->bits++;
    self->entries = calloc((size_t)1 << self->bits, sizeof *self->entries);
    return self->entries ? LEVIN_OK : out_of_memory(error);
}

static inline uint64_t pair_key(uint32_t first, uint32_t second)
{
    return ((uint64_t)first << 32 | second) + 1;
}

/* Returns the key's entry, or else the free slot where it belongs. */
static inline pair_entry *pair_map_slot(const pair_map *self, uint64_t key)
{
    const uint64_t mask = ((uint64_t)1 << self->bits) - 1;
    uint64_t at = key * 0x9E3779B97F4A7C15U >> (64 - self->bits);
    while (self->entries[at].key && self->entries[at].key != key)
        at = (at + 1) & mask;
    return &self->entries[at];
}

#endif
