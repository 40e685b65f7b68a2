/* Dispatches an operation: describe, prepare (a dry run), forward and backward. */
#include "gpu.h"

#include <string.h>

static const operation *const operations[] = {
    [LEVIN_OP_LINEAR] = &linear_operation,
    [LEVIN_OP_CONVOLUTION] = &convolution_operation,
    [LEVIN_OP_MAX_POOL] = &pool_operation,
    [LEVIN_OP_AVERAGE_POOL] = &pool_operation,
    [LEVIN_OP_EMBEDDING] = &embedding_operation,
    [LEVIN_OP_LAYER_NORM] = &norm_operation,
    [LEVIN_OP_RMS_NORM] = &norm_operation,
    [LEVIN_OP_ATTENTION] = &attention_operation,
    [LEVIN_OP_RELU] = &activation_operation,
    [LEVIN_OP_GELU] = &activation_operation,
    [LEVIN_OP_SILU] = &activation_operation,
    [LEVIN_OP_TANH] = &activation_operation,
    [LEVIN_OP_SIGMOID] = &activation_operation,
    [LEVIN_OP_DROPOUT] = &dropout_operation,
    [LEVIN_OP_ADD] = &add_operation,
    [LEVIN_OP_MULTIPLY] = &multiply_operation,
    [LEVIN_OP_COPY] = &concat_operation,
    [LEVIN_OP_CONCATENATE] = &concat_operation,
    [LEVIN_OP_CROSS_ENTROPY] = &cross_entropy_operation,
    [LEVIN_OP_MEAN_SQUARED_ERROR] = &squared_error_operation,
    [LEVIN_OP_SCALE_ADD] = &vector_operation,
    [LEVIN_OP_SUM_SQUARES] = &vector_operation,
    [LEVIN_OP_GRADIENT_SCALE] = &gradient_scale_operation,
    [LEVIN_OP_ADAM] = &vector_operation,
    [LEVIN_OP_SGD] = &vector_operation,
};

static levin_status find(const levin_op *op, const operation **found, levin_error *error)
{
    *found = (uint32_t)op->code < LEVIN_COUNT(operations) ? operations[op->code] : NULL;
    if (!*found)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the cuda accelerator has no operation %d. Use --accelerator=cpu.",
                          op->code);
    return LEVIN_OK;
}

precision gpu_precision(const levin_host *host)
{
    const char *name = host->run_option(host, "precision")->text;
    if (name && strcmp(name, "bf16-mixed") == 0)
        return PRECISION_BF16;
    return name && strcmp(name, "tf32") == 0 ? PRECISION_TF32 : PRECISION_FP32;
}

levin_status gpu_describe(void *opaque, const levin_op *op, levin_op_needs *needs,
                          levin_error *error)
{
    const gpu *self = opaque;
    const operation *kind = NULL;
    LEVIN_TRY(find(op, &kind, error));
    needs->tensors = 0;
    needs->saved_bytes = 0;
    const int fuses = op->code == LEVIN_OP_LINEAR || op->code == LEVIN_OP_CONVOLUTION;
    if ((op->activation && !(fuses && is_activation(op->activation))) ||
        (kind->needs && !kind->needs(op, gpu_precision(self->host), needs)))
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the cuda accelerator lacks that fusion for operation %d.", op->code);
    return LEVIN_OK;
}

static levin_status run(gpu *self, const levin_op *op, int is_backward, levin_error *error)
{
    const operation *kind = NULL;
    LEVIN_TRY(find(op, &kind, error));
    int wanted = !is_backward;
    for (int input = 0; input < LEVIN_OP_INPUTS && kind->backward; input++)
        wanted |= op->input_gradients[input].type != 0;
    if (!wanted)
        return LEVIN_OK;
    self->status = LEVIN_OK;
    self->error = error;
    self->scratch_used = 0;
    (is_backward ? kind->backward : kind->forward)(self, op);
    return self->status;
}

levin_status gpu_prepare(void *opaque, const levin_op *op, void **prepared, levin_error *error)
{
    gpu *self = opaque;
    *prepared = NULL;
    /* A dry run reads no data, so any aligned address will do. */
    levin_op trial = *op;
    trial.output.data = trial.output_gradient.data = trial.saved = self->scratch;
    for (int input = 0; input < LEVIN_OP_INPUTS; input++)
        trial.inputs[input].data = trial.input_gradients[input].data = self->scratch;
    self->dry_run = 1;
    levin_status status = run(self, &trial, 0, error);
    /* Whether a gradient is added to or overwritten changes from call to call. */
    for (int adds = 0; adds < 2 && status == LEVIN_OK; adds++) {
        trial.accumulate = adds ? (1U << LEVIN_OP_INPUTS) - 1 : 0;
        status = run(self, &trial, 1, error);
    }
    self->dry_run = 0;
    LEVIN_TRY(status);
    return gpu_reserve_scratch(self, self->scratch_wanted, error);
}

levin_status gpu_forward(void *self, void *prepared, const levin_op *op, levin_error *error)
{
    (void)prepared;
    return run(self, op, 0, error);
}

levin_status gpu_backward(void *self, void *prepared, const levin_op *op, levin_error *error)
{
    (void)prepared;
    return run(self, op, 1, error);
}
