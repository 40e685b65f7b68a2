/* The inside of a network. */
#ifndef LEVIN_CORE_NETWORK_STATE_H
#define LEVIN_CORE_NETWORK_STATE_H

#include "core/graph/program.h"

struct network {
    const instance *model;
    blueprint graph;
    model_spec spec;
    uint32_t *first_parameters; /* By unit, and one past the last. */

    network_use use;
    program programs[LEVIN_PASS_PREDICT + 1]; /* By mode. One that was not planned has no graph. */
    uint64_t arena_size;

    const levin_device *device;
    char *arena;
    levin_visit *visits; /* By unit. */
    /* By parameter, while its unit is entered. */
    const float **weights;
    float **gradients;
};

static inline bool network_has_own_code(const network *self)
{
    return ((const levin_model *)self->model->table)->forward != NULL;
}

/* The kernels for a program at one batch size, which are prepared on first use. */
levin_status network_kernels(network *self, program *planned, int64_t samples,
                             void *const **kernels, levin_error *error);
/* Fails unless the plan covers such a pass. */
levin_status network_check_pass(const network *self, int32_t mode, int64_t samples,
                                levin_error *error);

#endif
