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

    /* Since 1.1. */
    const double *weight_decay; /* If not NULL, it replaces the optimizer's option. */
    const double *momentum;     /* Likewise; for Adam, it is the first beta. */
    float *average;             /* Only for a callback with LEVIN_CALLBACK_AVERAGES. */
    int64_t offset;             /* Of the run's first weight within its parameter. */
    uint32_t parameter;         /* Its index, in the order of declaration. */
    int32_t is_shard;           /* Only this rank updates the run. Otherwise every rank does. */
} levin_update;

/* Since 1.1. The fields of levin_update that replace an optimizer's options. */
enum { LEVIN_OVERRIDE_WEIGHT_DECAY = 1, LEVIN_OVERRIDE_MOMENTUM = 2 };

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

    /* Since 1.1, and optional. Learns, before `states`, which LEVIN_OVERRIDE_* the run needs, and
     * returns those that it honours. Levin refuses the run if one is missing. */
    uint32_t (*overrides)(void *self, uint32_t needed);
    /* Since 1.1, and optional. For an `update` that only queues one scale-add, Adam or SGD
     * operation, whose output is the run's weights: fills `op` with it, so that Levin can queue
     * those of many parameters at once. Levin may call either slot. `op` arrives zeroed but for its
     * size, and its `saved` is Levin's to set. */
    void (*describe)(void *self, const levin_update *update, levin_op *op);
} levin_optimizer;

LEVIN_END_DECLS
#endif
