/* Memory and failure inside the compiler.
 *
 * The compiler builds expressions such as `ir_add(g, ir_multiply(g, a, b), c)`, in which any call
 * may fail. So it allocates only from pools, which are freed whole, and a failure jumps straight
 * back to `ir_try`. Nothing in between owns a resource, and no plugin's frame lies in between. */
#ifndef LEVIN_CORE_IR_CONTEXT_H
#define LEVIN_CORE_IR_CONTEXT_H

#include <levin/types.h>
#include <setjmp.h>
#include <stddef.h>

/* Starts zeroed. */
typedef struct ir_pool {
    struct ir_chunk *chunks;
    size_t free_bytes;
} ir_pool;

/* What all graphs of one model share. Starts zeroed. */
typedef struct ir_context {
    ir_pool pool;
    struct dim_table *dims;

    jmp_buf handler;
    levin_status status;
    levin_error error;
} ir_context;

/* Calls `work`, and returns its failure if it has one. Calls do not nest. */
levin_status ir_try(ir_context *context, void (*work)(void *argument), void *argument,
                    levin_error *error);
__attribute__((noreturn, format(printf, 3, 4))) void
ir_throw(ir_context *context, levin_status status, const char *format, ...);

/* Zeroed room for `count` items. */
void *ir_allocate(ir_context *context, ir_pool *pool, size_t count, size_t size);
/* Returns an array with the same `count` items and room for one more, which is zeroed. The array
 * must have come from this function, or be NULL. */
void *ir_extend(ir_context *context, ir_pool *pool, void *items, size_t count, size_t size);
__attribute__((format(printf, 3, 4))) char *ir_format(ir_context *context, ir_pool *pool,
                                                      const char *format, ...);
void ir_pool_free(ir_pool *pool);

#endif
