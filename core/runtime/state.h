/* The inside of a network, which the runtime's files share. */
#ifndef LEVIN_CORE_NETWORK_STATE_H
#define LEVIN_CORE_NETWORK_STATE_H

#include "core/compiler/compiler.h"
#include "core/runtime/network.h"

/* A program's kernels at one batch size and length. */
typedef struct kernel_set {
    struct kernel_set *next;
    dim_values sizes;
    void *kernels[];
} kernel_set;

typedef struct executable {
    program program;
    kernel_set *kernel_sets;
} executable;

/* The programs are by mode, and the one that commits the buffers takes the place of mode 0. */
enum { PROGRAM_COMMIT, PROGRAM_COUNT = LEVIN_PASS_PREDICT + 1 };

struct network {
    const instance *model;
    source_model source;
    const char *couplings[PROGRAM_COUNT];
    uint32_t *last_groups; /* By unit. */

    network_use use;
    executable executables[PROGRAM_COUNT];

    /* One allocation has the activations, which all programs share since they never run at once,
     * and then the step's sums, the cache, the buffers and the constants. */
    const levin_device *device;
    char *memory;
    uint64_t bytes, sums_offset, cache_offset;
    uint64_t *buffer_offsets, *constant_offsets;

    levin_visit *visits; /* By group. */
    /* By parameter, while its group is entered. */
    const float **weights;
    float **gradients;
};

/* Sorts the parameters into storage groups, by their present flags. */
levin_status network_form_groups(network *self, levin_error *error);
void network_free_groups(network *self);

static inline bool network_has_own_code(const network *self)
{
    return ((const levin_model *)self->model->table)->forward != NULL;
}

#endif
