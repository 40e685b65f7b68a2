/* The weights that a call leaves for the program and for its next call. They are a checkpoint in a
 * file without a name, so a sharded rank never holds the whole model, and a forked one can hand
 * them to its parent. */
#ifndef LEVIN_CORE_WEIGHT_CACHE_H
#define LEVIN_CORE_WEIGHT_CACHE_H

#include "sdk/support/safetensors.h"

/* Starts zeroed. */
typedef struct weight_cache {
    safetensors file;
    void *mapping;
} weight_cache;

/* A file for a call to write to, or -1 with errno set. */
int weight_cache_make_file(void);
/* Takes what a call wrote in place of the old weights, unless it wrote nothing. */
levin_status weight_cache_adopt(weight_cache *self, int descriptor, levin_error *error);
levin_status weight_cache_view(weight_cache *self, const char *name, levin_tensor *weights,
                               levin_error *error);
void weight_cache_drop(weight_cache *self);

#endif
