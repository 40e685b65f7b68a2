/* Batched matrix products. Tasks take whole products where there are enough of them, and otherwise
 * share each one. The GEMM gives the same bits either way. */
#include "plugins/accelerators/cpu/kernels/gemm.h"

enum { C, A, B };

typedef struct matmul_plan {
    loop_nest batch;
    gemm_args gemm; /* Without its addresses. */
} matmul_plan;

/* The last two axes of a view. An axis of size 1 gets whichever stride makes the matrix valid. */
static matrix matrix_of(const levin_view *view)
{
    const int64_t *shape = view->shape + view->rank - 2, *strides = view->strides + view->rank - 2;
    const int64_t col_step = shape[1] == 1 ? 1 : strides[1];
    return (matrix){NULL, shape[0] == 1 && col_step != 1 ? 1 : strides[0], col_step};
}

static void operand_point(matrix *wide, const uint16_t **narrow, const levin_view *view,
                          int64_t offset)
{
    if (view->type == LEVIN_BF16)
        *narrow = (const uint16_t *)view->data + offset;
    else
        wide->data = (const float *)view->data + offset;
}

static gemm_args product_at(const levin_instruction *matmul, const matmul_plan *plan,
                            const nest_run *run)
{
    gemm_args gemm = plan->gemm;
    operand_point(&gemm.a, &gemm.a_bf16, &matmul->inputs[0], run->offsets[A]);
    operand_point(&gemm.b, &gemm.b_bf16, &matmul->inputs[1], run->offsets[B]);
    gemm.c = (float *)matmul->outputs[0].data + run->offsets[C];
    return gemm;
}

static void batch_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const matmul_plan *plan = args->plan;
    for (nest_run run = run_first(&plan->batch, task_range(task, plan->batch.count, 1), 1);
         run.length; run_next(&plan->batch, &run)) {
        const gemm_args gemm = product_at(args->instruction, plan, &run);
        gemm_task(&gemm, (cpu_task){0, 1, task.scratch});
    }
}

/* An addend that is a row is left to the element-wise program that follows, where it is free. */
static int accepts(const levin_instruction *matmul)
{
    const levin_view *in = matmul->inputs, *c = matmul->outputs;
    int fits =
        matmul->output_count == 1 && is_float(&in[0]) && is_float(&in[1]) && c->type == LEVIN_F32;
    for (int axis = 0; has_addend(matmul) && axis < c->rank; axis++)
        fits &= in[2].type == LEVIN_F32 &&
                (c->shape[axis] == 1 || in[2].strides[axis] == c->strides[axis]);
    return fits;
}

static cpu_scratch compile(const levin_instruction *matmul, void *compiled)
{
    matmul_plan *plan = compiled;
    const levin_view *a = &matmul->inputs[0], *b = &matmul->inputs[1], *c = &matmul->outputs[0];
    const levin_view *views[] = {[C] = c, [A] = a, [B] = b};
    loop_nest *batch = &plan->batch;
    nest_build(batch, views, 3, (1U << (c->rank - 2)) - 1);
    gemm_args *gemm = &plan->gemm;
    *gemm = (gemm_args){c->shape[c->rank - 2], c->shape[c->rank - 1], a->shape[a->rank - 1],
                        matrix_of(a),          matrix_of(b),          .add = has_addend(matmul),
                        .may_be_thin = 1};
    /* Matrices that are stacked in memory and share their B make one taller product. */
    if (batch->rank == 1 && batch->strides[B][0] == 0 && gemm->a.col_step == 1 &&
        (gemm->rows == 1 || batch->strides[A][0] == gemm->rows * gemm->a.row_step)) {
        gemm->a.row_step = batch->strides[A][0] / gemm->rows;
        gemm->rows *= batch->count;
        nest_build(batch, views, 3, 0);
    }
    return (cpu_scratch){.local_bytes = GEMM_SCRATCH_BYTES};
}

static levin_status execute(const thread_pool *threads, const levin_instruction *matmul,
                            const void *compiled, levin_error *error)
{
    (void)error;
    const matmul_plan *plan = compiled;
    const loop_nest *batch = &plan->batch;
    const levin_view *c = matmul->outputs;
    if (has_addend(matmul) && matmul->inputs[2].data != c->data)
        floats_store(c->data, matmul->inputs[2].data, view_count(c), 0);
    const int64_t each = gemm_cycles(&plan->gemm);
    if (plan->gemm.depth > 0 && batch->count >= task_count(threads, each)) {
        (void)instruction_run(threads, matmul, plan, batch_task, batch->count * each, batch->count);
        return LEVIN_OK;
    }
    for (nest_run run = run_first(batch, (cpu_range){0, batch->count}, 1); run.length;
         run_next(batch, &run)) {
        const gemm_args gemm = product_at(matmul, plan, &run);
        gemm_run(threads, &gemm);
    }
    return LEVIN_OK;
}

const instruction_kernel PER_ISA(matmul) = {sizeof(matmul_plan), accepts, compile, execute};
