/* Softmax along the last axis:  y = exp(x - max x) / sum exp(x - max x). */
#include "plugins/accelerators/cpu/kernels/activations.h"

enum { X, Y };

static int64_t width_of(const levin_instruction *softmax)
{
    const levin_view *x = &softmax->inputs[0];
    return x->rank ? x->shape[x->rank - 1] : 1;
}

static void softmax_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const loop_nest *rows = args->plan;
    const int64_t width = width_of(args->instruction);
    for (nest_run run = run_first(rows, task_range(task, rows->count, 1), 1); run.length;
         run_next(rows, &run)) {
        const float *x = (const float *)args->instruction->inputs[0].data + run.offsets[X];
        float *y = (float *)args->instruction->outputs[0].data + run.offsets[Y];
        const float factor = (float)(1 / sum_exponentials(x, width, row_max(x, width), y));
        for (int64_t i = 0; i < width; i += LANES)
            vec_store_n(y + i, vec_load_n(y + i, width - i) * factor, width - i);
    }
}

static cpu_scratch compile(const levin_instruction *softmax, void *rows)
{
    const levin_view *views[] = {[X] = &softmax->inputs[0], [Y] = &softmax->outputs[0]};
    nest_build(rows, views, 2, ((1U << views[X]->rank) - 1) >> 1);
    return (cpu_scratch){0};
}

static levin_status execute(const thread_pool *threads, const levin_instruction *softmax,
                            const void *plan, levin_error *error)
{
    (void)error;
    const loop_nest *rows = plan;
    (void)instruction_run(threads, softmax, rows, softmax_task, rows->count * width_of(softmax),
                          rows->count);
    return LEVIN_OK;
}

const instruction_kernel PER_ISA(softmax) = {sizeof(loop_nest), NULL, compile, execute};
