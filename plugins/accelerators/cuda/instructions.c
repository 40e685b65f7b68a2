/* Dispatches an instruction: accepts, compile (a dry run) and execute. */
#include "gpu.h"

static const instruction_kind *const kinds[LEVIN_INSTRUCTION_CLASSIFIER + 1] = {
    /* Generated kernels. */
    [LEVIN_INSTRUCTION_MAP] = &map_instruction,
    [LEVIN_INSTRUCTION_REDUCE] = &reduce_instruction,
    [LEVIN_INSTRUCTION_CUMSUM] = &cumsum_instruction,
    [LEVIN_INSTRUCTION_ARGSORT] = &argsort_instruction,
    [LEVIN_INSTRUCTION_GATHER] = &gather_instruction,
    [LEVIN_INSTRUCTION_SCATTER_ADD] = &scatter_add_instruction,

    /* NVIDIA's libraries. */
    [LEVIN_INSTRUCTION_MATMUL] = &matmul_instruction,
    [LEVIN_INSTRUCTION_CONVOLUTION] = &convolution_instruction,
    [LEVIN_INSTRUCTION_CONVOLUTION_INPUT_GRADIENT] = &convolution_instruction,
    [LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT] = &convolution_instruction,
    [LEVIN_INSTRUCTION_ATTENTION] = &attention_instruction,
    [LEVIN_INSTRUCTION_ATTENTION_GRADIENT] = &attention_instruction,

    /* Fused kernels. */
    [LEVIN_INSTRUCTION_SOFTMAX] = &softmax_instruction,
    [LEVIN_INSTRUCTION_BATCH_NORM] = &batch_norm_instruction,
    [LEVIN_INSTRUCTION_BATCH_NORM_GRADIENT] = &batch_norm_gradient_instruction,
    [LEVIN_INSTRUCTION_NORM] = &norm_instruction,
    [LEVIN_INSTRUCTION_NORM_GRADIENT] = &norm_gradient_instruction,
    [LEVIN_INSTRUCTION_POOL] = &pool_instruction,
    [LEVIN_INSTRUCTION_POOL_GRADIENT] = &pool_gradient_instruction,
    [LEVIN_INSTRUCTION_CLASSIFIER] = &classifier_instruction,
};

levin_status gpu_accepts(void *opaque, const levin_instruction *instruction, levin_error *error)
{
    const gpu *self = opaque;
    const instruction_kind *kind =
        (uint32_t)instruction->code < LEVIN_COUNT(kinds) ? kinds[instruction->code] : NULL;
    if (!kind || !has_types_up_to(instruction, LEVIN_BF16) ||
        (kind->accepts && !kind->accepts(instruction, gpu_precision(self->host))))
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the cuda accelerator lacks instruction %d for these types and sizes.",
                          instruction->code);
    return LEVIN_OK;
}

void gpu_run(gpu *self, const levin_instruction *instruction)
{
    if (self->status == LEVIN_OK)
        kinds[instruction->code]->run(self, instruction);
}

levin_status gpu_execute(void *opaque, void *compiled, const levin_instruction *instruction,
                         levin_error *error)
{
    (void)compiled;
    gpu *self = opaque;
    self->status = LEVIN_OK;
    self->error = error;
    self->scratch_used = 0;
    gpu_run(self, instruction);
    return self->status;
}

levin_status gpu_compile(void *opaque, const levin_instruction *instruction, void **compiled,
                         levin_error *error)
{
    gpu *self = opaque;
    *compiled = NULL;
    LEVIN_TRY(gpu_accepts(self, instruction, error));
    /* A dry run reads no data, so any aligned address will do. */
    levin_view views[LEVIN_MAX_VIEWS];
    const uint32_t inputs = instruction->input_count;
    for (uint32_t i = 0; i < inputs + instruction->output_count; i++) {
        views[i] = instruction_view(instruction, i);
        views[i].data = views[i].type ? self->scratch : NULL;
    }
    levin_instruction trial = *instruction;
    trial.inputs = views;
    trial.outputs = views + inputs;
    self->dry_run = 1;
    const levin_status status = gpu_execute(self, NULL, &trial, error);
    self->dry_run = 0;
    LEVIN_TRY(status);
    return gpu_reserve_scratch(self, self->scratch_wanted, error);
}
