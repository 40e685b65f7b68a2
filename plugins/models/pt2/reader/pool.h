/* Memory that is allocated in many small pieces and freed all at once. */
#ifndef LEVIN_PT2_POOL_H
#define LEVIN_PT2_POOL_H

#include <stddef.h>

/* Starts zeroed. */
typedef struct pool {
    struct pool_block *blocks;
} pool;

/* Zeroed room for `count` items, or NULL. */
void *pool_array(pool *self, size_t count, size_t item_size);
/* A formatted string, or NULL. */
__attribute__((format(printf, 2, 3))) char *pool_printf(pool *self, const char *format, ...);
void pool_free(pool *self);

#endif
