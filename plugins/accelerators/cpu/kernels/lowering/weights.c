/* The weight gradient of a lowered convolution. A work item is a block of the weight for a chunk of
 * the tiles. The chunks depend on the shape alone, and are added in order. */
#include "plugins/accelerators/cpu/kernels/lowering/blocks.h"

/* to[j, i] (+)= staged[i, j], for `rows` values of j. */
static void store_transposed(float *to, int64_t pitch, const float *staged, int64_t rows,
                             int64_t length, int add)
{
    enum { SIDE = 8, RUN = 64 };
    float block[SIDE * RUN];
    for (int64_t j = 0; j < rows; j += SIDE) {
        for (int64_t first = 0; first < length; first += RUN) {
            const int64_t count = min_i64(RUN, length - first);
            for (int64_t i = 0; i < count; i += SIDE)
                transpose_block(block + i, RUN, staged + (first + i) * PANEL + j, PANEL);
            for (int64_t row = j; row < min_i64(j + SIDE, rows); row++)
                floats_store(to + row * pitch + first, block + (row - j) * RUN, count, add);
        }
    }
}

static void store_filter_gradients(const lowered_plan *plan, const workspace *in, cpu_range inputs,
                                   cpu_range outputs, float *dweight, int add)
{
    const int64_t taps = plan->taps, pitch = plan->of.inputs * taps;
    for (int64_t j = outputs.begin; j < outputs.end; j += PANEL) {
        for (int64_t first = inputs.begin; first < inputs.end; first += STAGED_CHANNELS) {
            const int64_t count = min_i64(STAGED_CHANNELS, inputs.end - first);
            const int64_t rows = min_i64(PANEL, outputs.end - j);
            float *corner = dweight + j * pitch + first * taps;
            prefetch_rows(corner, pitch, rows, count * taps);
            for (int64_t c = 0; c < count; c++)
                plan->how->filter_gradient(taps,
                                           filter_terms(plan, in->u, length_of(inputs),
                                                        first - inputs.begin + c,
                                                        j - outputs.begin),
                                           (terms){in->staged + c * taps * PANEL, PANEL});
            store_transposed(corner, pitch, in->staged, rows, count * taps, add);
        }
    }
}

static void add_column_sums(float *sums, const float *panels, int64_t rows, int64_t columns)
{
    for (int64_t j = 0; j < columns; j += LANES) {
        vec sum = {0};
        for (int64_t i = 0; i < rows; i++)
            sum += vec_load(panels + panel_offset(j, rows * PANEL) + i * PANEL);
        vec_update(sums + j, sum, LANES, 1);
    }
}

/* One block of the weight's gradient, from a chunk of the tiles. The first block of inputs also
 * gives the bias's. */
static void weight_item(const lowered_plan *plan, const workspace *in, cpu_range chunk,
                        cpu_range inputs, cpu_range outputs, const convolution_operands *operands)
{
    float *const *data = operands->data, *dbias = inputs.begin == 0 ? data[BIAS] : NULL;
    const int64_t depth = plan->channel_depth * length_of(inputs), columns = length_of(outputs);
    const blocking rows = blocking_of(length_of(chunk), plan->block_tiles, 1);
    floats_clear(in->bias_sums, plan->m_pitch);
    for (int64_t first = chunk.begin; first < chunk.end; first += rows.step) {
        const int64_t count = min_i64(rows.step, chunk.end - first);
        image_tile tile = tile_at(plan, first, outputs);
        for (int64_t i = 0; i < count; i++, tile_advance(plan, &tile))
            plan->how->result_gradient(&tile, data[DST], (terms){in->m + i * PANEL, plan->m_step},
                                       count * PANEL);
        if (dbias)
            add_column_sums(in->bias_sums, in->m + plan->how->sum_product * plan->m_step, count,
                            columns);
        if (!data[FILTERS])
            continue;
        lower_source(plan, in, data[SRC], (cpu_range){first, first + count}, inputs);
        for (int64_t p = 0; p < plan->how->products; p++)
            block_multiply((block_product){depth,
                                           columns,
                                           count,
                                           {in->v + p * plan->v_step, 1, plan->v_pitch},
                                           in->m + p * plan->m_step,
                                           in->u + p * plan->u_step,
                                           PANEL,
                                           depth * PANEL,
                                           first > chunk.begin});
    }
    if (data[FILTERS])
        store_filter_gradients(plan, in, inputs, outputs, data[FILTERS],
                               is_added(operands, FILTERS));
    if (dbias)
        floats_store(dbias + outputs.begin, in->bias_sums, columns, is_added(operands, BIAS));
}

/* The operands, with a chunk's partial sums in place of the gradients. */
static convolution_operands chunk_operands(const lowered_args *args, int64_t chunk)
{
    convolution_operands operands = *args->operands;
    if (args->plan.chunks == 1)
        return operands;
    float *partial = args->partials + chunk * partial_floats(&args->plan);
    operands.data[FILTERS] = operands.data[FILTERS] ? partial : NULL;
    operands.data[BIAS] = operands.data[BIAS] ? partial + weight_floats(&args->plan) : NULL;
    operands.adds = 0;
    return operands;
}

static void weight_task(const void *context, cpu_task task)
{
    const lowered_args *args = context;
    const lowered_plan *plan = &args->plan;
    const int64_t blocks = plan->inputs.count * plan->outputs.count;
    const cpu_range items = task_range(task, plan->chunks * blocks, 1);
    workspace in;
    (void)workspace_layout(&in, plan, task.scratch);
    for (int64_t item = items.begin; item < items.end; item++) {
        const cpu_task chunk = {(int)(item / blocks), (int)plan->chunks};
        const convolution_operands operands = chunk_operands(args, chunk.index);
        weight_item(plan, &in, task_range(chunk, plan->tiles, 1),
                    block_range(plan->inputs, item % plan->inputs.count),
                    block_range(plan->outputs, item % blocks / plan->inputs.count), &operands);
    }
}

static void sum_task(const void *context, cpu_task task)
{
    const lowered_args *args = context;
    const lowered_plan *plan = &args->plan;
    for (int arg = FILTERS; arg <= BIAS; arg++) {
        float *total = args->operands->data[arg];
        const int64_t count = arg == BIAS ? plan->of.outputs : weight_floats(plan);
        const float *first = args->partials + (arg == BIAS ? weight_floats(plan) : 0);
        const cpu_range range = task_range(task, count, LINE_FLOATS);
        for (int64_t chunk = 0; total && chunk < plan->chunks; chunk++)
            floats_store(total + range.begin, first + chunk * partial_floats(plan) + range.begin,
                         length_of(range), chunk || is_added(args->operands, arg));
    }
}

void lowered_weights_run(const thread_pool *threads, int tasks, const lowered_args *args)
{
    const int64_t chunks = args->plan.chunks;
    parallel_run(threads, tasks, weight_task, args);
    if (chunks > 1)
        parallel_run(threads, task_count(threads, chunks * weight_floats(&args->plan) / 4),
                     sum_task, args);
}
