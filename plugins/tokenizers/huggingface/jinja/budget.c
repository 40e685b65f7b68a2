#include "plugins/tokenizers/huggingface/jinja/budget.h"

#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 14, FIRST_CAPACITY = 4, MOST_DEPTH = 256 };

struct chunk {
    struct chunk *next;
    int64_t data[];
};

levin_status budget_try(budget *self, void (*work)(void *argument), void *argument,
                        levin_error *error)
{
    self->error = error;
    if (setjmp(self->handler) != 0)
        return self->status;
    work(argument);
    return LEVIN_OK;
}

void refuse(budget *self, const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    self->status = levin_fail(self->error, LEVIN_INVALID, "line %d of the chat template: %s",
                              self->line, cause);
    longjmp(self->handler, 1);
}

void budget_free(budget *self)
{
    while (self->chunks) {
        struct chunk *next = self->chunks->next;
        free(self->chunks);
        self->chunks = next;
    }
}

void *allocate(budget *self, size_t size)
{
    if (size > (size_t)self->bytes)
        refuse(self, "it needs too much memory.");
    self->bytes -= (int64_t)size;
    size = (size + 7) / 8 * 8;
    if (!self->chunks || size > self->free_bytes) {
        const size_t capacity = size > CHUNK_BYTES ? size : CHUNK_BYTES;
        struct chunk *added = malloc(sizeof *added + capacity);
        if (!added) {
            self->status = out_of_memory(self->error);
            longjmp(self->handler, 1);
        }
        added->next = self->chunks;
        self->chunks = added;
        self->free_bytes = capacity;
    }
    self->free_bytes -= size;
    return memset((char *)self->chunks->data + self->free_bytes, 0, size);
}

/* The capacity is the least power of two that holds `count` items. */
void *extend(budget *self, void *items, size_t count, size_t size)
{
    if (items && (count < FIRST_CAPACITY || (count & (count - 1)) != 0))
        return items;
    void *grown = allocate(self, (items ? 2 * count : FIRST_CAPACITY) * size);
    return items ? memcpy(grown, items, count * size) : grown;
}

void spend(budget *self, size_t steps)
{
    self->steps -= (int64_t)steps;
    if (self->steps < 0)
        refuse(self, "it takes too many steps.");
}

void descend(budget *self)
{
    spend(self, 1);
    if (++self->depth > MOST_DEPTH)
        refuse(self, "it is nested more than %d deep.", MOST_DEPTH);
}

void ascend(budget *self)
{
    self->depth--;
}
