/* The weights that a call leaves for the program and for its next call. They are a checkpoint in a
 * file without a name, so a sharded rank never holds the whole model, and a forked one can hand
 * them to its parent. */
#ifndef LEVIN_CORE_KEPT_H
#define LEVIN_CORE_KEPT_H

#include "sdk/support/safetensors.h"

/* Starts zeroed. */
typedef struct kept_weights {
    safetensors file;
    void *mapping;
} kept_weights;

/* A file for a call to write to, or -1 with errno set. */
int kept_make_file(void);
/* Takes what a call wrote in place of the old weights, unless it wrote nothing. */
levin_status kept_adopt(kept_weights *self, int descriptor, levin_error *error);
levin_status kept_view(kept_weights *self, const char *name, levin_tensor *weights,
                       levin_error *error);
void kept_drop(kept_weights *self);

#endif
