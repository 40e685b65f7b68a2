/* An optimizer names its state and updates any run of weights, element by element. Where that run
 * lives, and which rank owns it, is the strategy's business. Its option "lr" is the rate that the
 * schedule starts from. */
#ifndef LEVIN_OPTIMIZER_H
#define LEVIN_OPTIMIZER_H

#include <levin/accelerator.h>

LEVIN_BEGIN_DECLS

#define LEVIN_MAX_STATES 4

/* A run of weights within one parameter. All pointers are the accelerator's memory. */
typedef struct levin_update {
    uint32_t struct_size;
    int32_t decays; /* 0 if the parameter is exempt from weight decay. */
    int64_t count;
    float *weights;
    const float *gradients;
    const float *gradient_scale; /* One value: the true gradient is gradients[i] times it. */
    float *states[LEVIN_MAX_STATES];
    int64_t step; /* 1 for the first update. */
    double learning_rate;
    const levin_device *device;
} levin_update;

enum {
    /* `update` works through the device, so it can be given memory that is not the host's. */
    LEVIN_OPTIMIZER_ON_DEVICE = 1
};

typedef struct levin_optimizer {
    uint32_t struct_size;
    uint32_t flags;
    /* Optional. Names the floats that it keeps per weight, and returns how many. They start at 0,
     * and are saved as optimizer.NAME.PARAMETER. */
    uint32_t (*states)(void *self, const char *names[LEVIN_MAX_STATES]);
    levin_status (*update)(void *self, const levin_update *update, levin_error *error);
} levin_optimizer;

LEVIN_END_DECLS
#endif
