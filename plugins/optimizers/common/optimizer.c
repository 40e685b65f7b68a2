#include "plugins/optimizers/common/optimizer.h"

#include <string.h>

typedef struct optimizer {
    levin_op update_op;
    const char *const *names;
    int keeps_states; /* SGD has none without momentum. */
} optimizer;

levin_status optimizer_create(const levin_host *host, levin_op update_op, const char *const *names,
                              void **self, levin_error *error)
{
    optimizer *created = malloc(sizeof *created);
    if (!created)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory for the optimizer");
    update_op.reals[1] = host->option(host, "weight-decay")->real;
    *created =
        (optimizer){update_op, names, update_op.code != LEVIN_OP_SGD || update_op.reals[2] != 0};
    *self = created;
    return LEVIN_OK;
}

levin_status adam_create(const levin_host *host, int decoupled, void **self, levin_error *error)
{
    static const char *const names[] = {"exp_avg", "exp_avg_sq", NULL};
    const levin_value *betas = host->option(host, "betas");
    if (betas->count != 2)
        return levin_fail(error, LEVIN_INVALID,
                          "--optimizer.betas=%s, but it takes two numbers, such as 0.9,0.999.",
                          betas->text ? betas->text : "");
    const levin_op update_op = {
        .code = LEVIN_OP_ADAM,
        .ints[1] = decoupled,
        .reals = {[2] = betas->items[0].real,
                  betas->items[1].real,
                  host->option(host, "eps")->real},
    };
    return optimizer_create(host, update_op, names, self, error);
}

static uint32_t list_states(void *self, const char *names[LEVIN_MAX_STATES])
{
    const optimizer *settings = self;
    uint32_t count = 0;
    for (; settings->keeps_states && settings->names[count]; count++)
        names[count] = settings->names[count];
    return count;
}

static uint32_t accept_overrides(void *self, uint32_t needed)
{
    ((optimizer *)self)->keeps_states |= (needed & LEVIN_OVERRIDE_MOMENTUM) != 0;
    return LEVIN_OVERRIDE_WEIGHT_DECAY | LEVIN_OVERRIDE_MOMENTUM;
}

static void describe_update(void *self, const levin_update *update, levin_op *op)
{
    const optimizer *settings = self;
    const levin_device *device = update->device;
    op->code = settings->update_op.code;
    memcpy(op->ints, settings->update_op.ints, sizeof op->ints);
    memcpy(op->reals, settings->update_op.reals, sizeof op->reals);
    op->reals[0] = update->learning_rate;
    if (update->weight_decay)
        op->reals[1] = *update->weight_decay;
    if (update->momentum)
        op->reals[2] = *update->momentum;
    if (!update->decays)
        op->reals[1] = 0;
    if (op->code == LEVIN_OP_ADAM)
        op->ints[0] = update->step;
    op->inputs[0] = levin_device_vector(device, update->gradients, LEVIN_F32, update->count);
    op->inputs[1] = levin_device_vector(device, update->gradient_scale, LEVIN_F32, 1);
    for (int i = 0; settings->keeps_states && settings->names[i]; i++)
        op->inputs[2 + i] =
            levin_device_vector(device, update->states[i], LEVIN_F32, update->count);
    op->output = levin_device_vector(device, update->weights, LEVIN_F32, update->count);
}

static levin_status update_weights(void *self, const levin_update *update, levin_error *error)
{
    levin_op op = {.struct_size = sizeof op};
    describe_update(self, update, &op);
    return update->device->accelerator->forward(update->device->self, NULL, &op, error);
}

const levin_optimizer optimizer_table = {
    .struct_size = sizeof optimizer_table,
    .flags = LEVIN_OPTIMIZER_ON_DEVICE,
    .states = list_states,
    .update = update_weights,
    .overrides = accept_overrides,
    .describe = describe_update,
};
