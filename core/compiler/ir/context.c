#include "core/compiler/ir/context.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 16, FIRST_CAPACITY = 16 };

struct ir_chunk {
    struct ir_chunk *next;
    max_align_t data[];
};

levin_status ir_try(ir_context *context, void (*work)(void *argument), void *argument,
                    levin_error *error)
{
    if (setjmp(context->handler) != 0) {
        *error = context->error;
        return context->status;
    }
    work(argument);
    return LEVIN_OK;
}

void ir_throw(ir_context *context, levin_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context->error.message, sizeof context->error.message, format, arguments);
    va_end(arguments);
    context->status = status;
    longjmp(context->handler, 1);
}

void *ir_allocate(ir_context *context, ir_pool *pool, size_t count, size_t size)
{
    if (count > SIZE_MAX / 2 / size)
        ir_throw(context, LEVIN_NO_MEMORY, "out of memory.");
    const size_t alignment = _Alignof(max_align_t);
    const size_t bytes = (count * size + alignment - 1) / alignment * alignment;
    if (!pool->chunks || bytes > pool->free_bytes) {
        const size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        struct ir_chunk *chunk = calloc(1, sizeof *chunk + capacity);
        if (!chunk)
            ir_throw(context, LEVIN_NO_MEMORY, "out of memory.");
        chunk->next = pool->chunks;
        *pool = (ir_pool){chunk, capacity};
    }
    pool->free_bytes -= bytes;
    return (char *)pool->chunks->data + pool->free_bytes;
}

/* The capacity is not stored: it is the least power of two that holds `count` items. */
void *ir_extend(ir_context *context, ir_pool *pool, void *items, size_t count, size_t size)
{
    const int full = count >= FIRST_CAPACITY && (count & (count - 1)) == 0;
    if (items && !full)
        return memset((char *)items + count * size, 0, size), items;
    void *grown = ir_allocate(context, pool, items ? 2 * count : FIRST_CAPACITY, size);
    return items ? memcpy(grown, items, count * size) : grown;
}

char *ir_format(ir_context *context, ir_pool *pool, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = ir_allocate(context, pool, (size_t)length + 1, 1);
    va_start(arguments, format);
    (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void ir_pool_free(ir_pool *pool)
{
    while (pool->chunks) {
        struct ir_chunk *next = pool->chunks->next;
        free(pool->chunks);
        pool->chunks = next;
    }
    pool->free_bytes = 0;
}
