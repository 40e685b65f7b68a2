#include "plugins/models/pt2/reader/pool.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK_WORDS = 1 << 15 };

typedef struct pool_block {
    struct pool_block *next;
    size_t used, capacity;
    uint64_t words[];
} pool_block;

void *pool_array(pool *self, size_t count, size_t item_size)
{
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, item_size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    const size_t words = bytes / sizeof(uint64_t) + 1;
    pool_block *block = self->blocks;
    if (!block || block->capacity - block->used < words) {
        const size_t capacity = words > BLOCK_WORDS ? words : BLOCK_WORDS;
        block = calloc(1, sizeof *block + capacity * sizeof(uint64_t));
        if (!block)
            return NULL;
        block->next = self->blocks;
        block->capacity = capacity;
        self->blocks = block;
    }
    block->used += words;
    return &block->words[block->used - words];
}

char *pool_printf(pool *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : pool_array(self, (size_t)length + 1, 1);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void pool_free(pool *self)
{
    while (self->blocks) {
        pool_block *block = self->blocks;
        self->blocks = block->next;
        free(block);
    }
}
