/* Makes the optimizer template plain SGD, with `describe`. */

static levin_status descend(void *self, const levin_update *update, levin_error *error)
{
    const float rate = update->learning_rate, decay = weight_decay(self, update);
    for (int64_t i = 0; i < update->count; i++)
        update->weights[i] -= rate * (update->gradients[i] * *update->gradient_scale + decay * update->weights[i]);
    return LEVIN_OK;
}

static void describe(void *self, const levin_update *update, levin_op *op)
{
    op->code = LEVIN_OP_SGD;
    op->reals[0] = update->learning_rate;
    op->reals[1] = weight_decay(self, update);
    op->inputs[0] = levin_device_vector(update->device, update->gradients, LEVIN_F32, update->count);
    op->inputs[1] = levin_device_vector(update->device, update->gradient_scale, LEVIN_F32, 1);
    op->output = levin_device_vector(update->device, update->weights, LEVIN_F32, update->count);
}

#define SLOTS .flags = LEVIN_OPTIMIZER_ON_DEVICE, .update = descend, .describe = describe
