/* A store holds small values by key, so that ranks can find each other.
 *
 * Levin opens one in each of a launcher's tasks for every trainer call, so `rank` and `size` count
 * tasks. Task 0 sets a key to its address and keeps the store until the call ends. The others get
 * that key, again if its value is left from before a restart, and destroy the store once all have
 * joined. */
#ifndef LEVIN_STORE_H
#define LEVIN_STORE_H

#include <levin/plugin.h>

LEVIN_BEGIN_DECLS

typedef struct levin_store_address {
    uint32_t struct_size;
    int32_t rank, size;
    int32_t serves; /* This rank is the one to run the server, if the store needs one. */
    const char *address;
    int32_t port;
    int32_t reserved;
} levin_store_address;

typedef struct levin_store {
    uint32_t struct_size;
    /* Connects, retrying until `run->timeout`. Every rank calls it. Blocks. */
    levin_status (*open)(void *self, const levin_store_address *address, levin_error *error);
    /* Sets or replaces a value. May block until the other tasks have called `get`. */
    levin_status (*set)(void *self, const char *key, levin_bytes value, levin_error *error);
    /* Writes a key's value to `sink`, waiting up to `seconds` for it to be set; LEVIN_TIMEOUT if it
     * is not. The store stays usable after that. Blocks. */
    levin_status (*get)(void *self, const char *key, double seconds, const levin_sink *sink,
                        levin_error *error);
    /* Optional. The numeric address at which other machines reach this one, or NULL. */
    const char *(*local_address)(void *self);
} levin_store;

LEVIN_END_DECLS
#endif
