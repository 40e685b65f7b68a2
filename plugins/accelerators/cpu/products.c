#include "plugins/accelerators/cpu/products.h"

enum { C, A, B };
/* Rows or columns are cut at multiples of this. */
enum { SLICE_UNIT = 32 };

/* Some rows or columns of a product, and where they start in each matrix. */
typedef struct slice {
    const onednn_primitive *primitive;
    int64_t offsets[RUN_VIEWS];
} slice;

/* Task t has the matrices of part t / slice_count, and slice t % slice_count of each. */
typedef struct product_plan {
    loop_nest batch;
    int batch_parts, slice_count;
    slice slices[];
} product_plan;

static product_shape shape_of(const levin_instruction *matmul)
{
    const levin_view *a = &matmul->inputs[0], *b = &matmul->inputs[1];
    const int rows = a->rank - 2, columns = a->rank - 1;
    return (product_shape){a->shape[rows],
                           b->shape[columns],
                           a->shape[columns],
                           {a->strides[rows], a->strides[columns]},
                           {b->strides[rows], b->strides[columns]},
                           {b->shape[columns], 1}};
}

int product_suits_onednn(const levin_instruction *instruction)
{
    if (instruction->code != LEVIN_INSTRUCTION_MATMUL ||
        instruction->inputs[0].type != LEVIN_BF16 || instruction->inputs[1].type != LEVIN_BF16)
        return 0;
    /* Smaller products lose more to oneDNN's overhead than its instructions gain. */
    enum { LEAST_SIZE = 16, LEAST_VOLUME = 1 << 19 };
    const product_shape shape = shape_of(instruction);
    return min_i64(shape.rows, min_i64(shape.columns, shape.depth)) >= LEAST_SIZE &&
           shape.rows * shape.columns * shape.depth >= LEAST_VOLUME && onednn_has_bf16();
}

levin_status product_compile(const onednn_context *context, const levin_instruction *matmul,
                             void **compiled, levin_error *error)
{
    const levin_view *views[] = {
        [C] = matmul->outputs, [A] = &matmul->inputs[0], [B] = &matmul->inputs[1]};
    const product_shape whole = shape_of(matmul);
    loop_nest batch;
    nest_build(&batch, views, 3, (1U << (views[C]->rank - 2)) - 1);
    const int tasks = task_count(context->threads, view_count(views[C]) * whole.depth / 256);
    const int by_rows = whole.rows >= whole.columns;
    const int64_t size = by_rows ? whole.rows : whole.columns;
    const int batch_parts = (int)min_i64(tasks, batch.count);
    const int slices = (int)max_i64(1, min_i64(tasks / batch_parts, size / SLICE_UNIT));
    LEVIN_TRY(memory_allocate(
        context->memory, sizeof(product_plan) + (size_t)slices * sizeof(slice), compiled, error));
    product_plan *plan = *compiled;
    *plan = (product_plan){batch, batch_parts, slices};
    for (int i = 0; i < slices; i++) {
        const cpu_range range = task_range((cpu_task){i, slices}, size, SLICE_UNIT);
        const int64_t row = by_rows ? range.begin : 0, column = by_rows ? 0 : range.begin;
        onednn_shape shape = {.product = whole};
        *(by_rows ? &shape.product.rows : &shape.product.columns) = range.end - range.begin;
        plan->slices[i] = (slice){.offsets = {[C] = row * whole.columns + column,
                                              [A] = row * whole.a_strides[0],
                                              [B] = column * whole.b_strides[1]}};
        LEVIN_TRY(
            onednn_primitive_for(context->library, &shape, &plan->slices[i].primitive, error));
        context->scratch->local_bytes =
            max_i64(context->scratch->local_bytes, onednn_scratch_bytes(plan->slices[i].primitive));
    }
    return LEVIN_OK;
}

typedef struct product_args {
    const product_plan *plan;
    const levin_instruction *matmul;
    onednn_outcome *outcome;
} product_args;

static void product_task(const void *context, cpu_task task)
{
    const product_args *args = context;
    const product_plan *plan = args->plan;
    const levin_view *in = args->matmul->inputs;
    const slice *own = &plan->slices[task.index % plan->slice_count];
    const cpu_task part = {task.index / plan->slice_count, plan->batch_parts};
    for (nest_run run = run_first(&plan->batch, task_range(part, plan->batch.count, 1), 1);
         run.length; run_next(&plan->batch, &run)) {
        void *const data[PRIMITIVE_ARGS] = {
            [SRC] = (uint16_t *)in[0].data + run.offsets[A] + own->offsets[A],
            [FILTERS] = (uint16_t *)in[1].data + run.offsets[B] + own->offsets[B],
            [DST] = (float *)args->matmul->outputs[0].data + run.offsets[C] + own->offsets[C]};
        onednn_run(own->primitive, data, task.scratch, args->outcome);
    }
}

levin_status product_execute(const void *compiled, const thread_pool *threads,
                             const levin_instruction *matmul, levin_error *error)
{
    const product_plan *plan = compiled;
    onednn_outcome outcome = {LEVIN_OK, error};
    parallel_run(threads, plan->batch_parts * plan->slice_count, product_task,
                 &(product_args){plan, matmul, &outcome});
    return outcome.status;
}
