/* A built model of either form: its parameters in units, and the passes over them. */
#ifndef LEVIN_CORE_NETWORK_H
#define LEVIN_CORE_NETWORK_H

#include "core/registry/instance.h"

#include <levin/model.h>
#include <levin/strategy.h>

typedef struct network network;

typedef struct network_parameter {
    levin_parameter spec;
    uint32_t unit;
    int64_t offset, count; /* Floats within the unit. Offsets rise, and are multiples of 16. */
} network_parameter;

/* Runs the model's `build`. Allocates nothing in proportion to the model's size. */
levin_status network_build(instance *model, const levin_schema *schema, network **built,
                           levin_error *error);
void network_destroy(network *self);

/* In order of declaration, which is also the order of their units. */
const network_parameter *network_parameters(const network *self, uint32_t *count);
const levin_unit *network_units(const network *self, uint32_t *count);
/* The schema that it was built for, with the vocabulary and classes widened to all that the model
 * takes. A prediction has, for each sample, `classes` scores per target, or the target's values. */
const levin_schema *network_schema(const network *self);
/* Adds LEVIN_PARAMETER_* flags. Only before `network_plan`. */
void network_mark(network *self, uint32_t parameter, uint32_t flags);
/* A unit's initial weights, padding included: a function of the seed and the position alone. */
void network_initialise(const network *self, uint32_t unit, uint64_t seed, float *values);

typedef struct network_use {
    int64_t samples;   /* The most in one pass. */
    int32_t mode;      /* LEVIN_PASS_*; a plan for training also serves evaluation. */
    int32_t recompute; /* --activation-checkpointing. */
} network_use;

/* Fuses, derives the backward pass and places every buffer. The accelerator need not be open. */
levin_status network_plan(network *self, const instance *accelerator, const network_use *use,
                          uint64_t *activation_bytes, levin_error *error);
/* Allocates what was planned. The device must outlive the network. */
levin_status network_open(network *self, const levin_device *device, levin_error *error);
/* Prepares the kernels for one mode and batch size, which `network_run` otherwise does when it
 * first meets them. */
levin_status network_prepare(network *self, int32_t mode, int64_t samples, levin_error *error);

/* Runs a batch forward and, in training, backward, taking the strategy through each unit. The
 * caller fills all of `pass` but its weights, gradients and device. With no samples the strategy
 * sees the same visits, and gradients of zero. */
levin_status network_run(network *self, const instance *strategy, const levin_pass *pass,
                         uint32_t index, uint32_t passes, levin_error *error);

#endif
