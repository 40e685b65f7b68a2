/* The fused convolution's backward pass, as two sparse GEMMs.
 *
 *   dweight[o] = sum over pixels p of dz[p,o] patch(x, p)
 *   patch(dx, p) += sum over o of dz[p,o] weight[o]
 *
 * dz, the gradient before pooling, is at least 3/4 zeros after a 2 by 2 pool, so it is built as
 * a compressed sparse row (CSR) matrix: by filter for dweight, and by pixel for dx. */
#include "plugins/accelerators/cpu/kernels/convolution.h"

/* Pooling windows per sparse matrix. */
enum { WINDOW_BLOCK = 64 };
/* The tile of a patch that is accumulated in registers. */
enum { TILE_HEIGHT = 3, TILE_VECTORS = 4 };

typedef struct nonzero {
    int32_t offset;
    float factor;
} nonzero;

/* CSR. Row i is `nonzeros[starts[i]]` up to `nonzeros[starts[i + 1]]`; its sum goes to
 * `targets[i]`. */
typedef struct sparse_rows {
    int64_t count;
    nonzero *nonzeros;
    int32_t *starts, *targets;
} sparse_rows;

typedef struct backward_args {
    const levin_op *op;
    geometry g;
    int64_t row, filter; /* Floats in a filter's row, in whole vectors, and in all its rows. */
    float *filters;      /* In that layout, which is a patch's. */
} backward_args;

/* One task's scratch memory. The sums come first, where `sum_partials` finds them. */
typedef struct workspace {
    float *filter_sums, *bias_sums, *image, *image_sums;
    sparse_rows sparse;
} workspace;

static backward_args args_of(const levin_op *op)
{
    backward_args args = {op, geometry_of(op)};
    args.row = round_up(args.g.span, LANES);
    args.filter = args.g.filter_height * args.row;
    return args;
}

/* Lays out the scratch memory, if there is any, and returns its size in 4-byte words. */
static int64_t workspace_layout(workspace *self, const backward_args *args, float *scratch)
{
    const geometry *g = &args->g;
    const int64_t max_rows = max_i64(g->filters, WINDOW_BLOCK * g->pool_area) + 1;
    const int64_t counts[] = {g->filters * args->filter,           g->filters, g->padded, g->padded,
                              2 * (WINDOW_BLOCK * g->filters + 1), max_rows,   max_rows};
    void *buffers[LEVIN_COUNT(counts)];
    int64_t used = 0;
    for (size_t i = 0; i < LEVIN_COUNT(counts); used += round_up(counts[i++], LANES))
        buffers[i] = scratch ? scratch + used : NULL;
    *self = (workspace){
        buffers[0], buffers[1], buffers[2], buffers[3], {0, buffers[4], buffers[5], buffers[6]}};
    return used;
}

cpu_scratch convolution_backward_scratch(const levin_op *op)
{
    const backward_args args = args_of(op);
    workspace plan;
    return (cpu_scratch){float_bytes(args.g.filters * args.filter),
                         float_bytes(workspace_layout(&plan, &args, NULL))};
}

/* Rows of floats, `pitch` apart. */
typedef struct plane {
    float *data;
    int64_t pitch;
} plane;

INLINE void sparse_tile(const int rows, const int vectors, const sparse_rows *sparse, plane to,
                        plane from)
{
    for (int64_t list = 0; list < sparse->count; list++) {
        const nonzero *each = sparse->nonzeros + sparse->starts[list];
        const nonzero *end = sparse->nonzeros + sparse->starts[list + 1];
        if (each == end)
            continue;
        vec sums[TILE_HEIGHT][TILE_VECTORS] = {0};
        for (; each < end; each++) {
            const vec factor = vec_splat(each->factor);
            const float *source = from.data + each->offset;
            UNROLL
            for (int i = 0; i < rows; i++, source += from.pitch) {
                UNROLL
                for (int j = 0; j < vectors; j++)
                    sums[i][j] = vec_fma(factor, vec_load(source + j * LANES), sums[i][j]);
            }
        }
        float *target = to.data + sparse->targets[list];
        UNROLL
        for (int i = 0; i < rows; i++, target += to.pitch) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                vec_update(target + j * LANES, sums[i][j], LANES, 1);
        }
    }
}

INLINE void sparse_tile_rows(const int rows, int64_t vectors, const sparse_rows *sparse, plane to,
                             plane from)
{
    if (vectors >= TILE_VECTORS)
        sparse_tile(rows, TILE_VECTORS, sparse, to, from);
    else if (vectors == 3)
        sparse_tile(rows, 3, sparse, to, from);
    else if (vectors == 2)
        sparse_tile(rows, 2, sparse, to, from);
    else
        sparse_tile(rows, 1, sparse, to, from);
}

/* to[target] += sum of factor from[offset], a patch for each sparse row. Patch rows are rounded
 * up to whole vectors: the excess is zero in the filters, and ignored in their gradient. */
static void sparse_gemm(const backward_args *args, const sparse_rows *sparse, plane to, plane from)
{
    for (int64_t i = 0; i < args->g.filter_height; i += TILE_HEIGHT) {
        for (int64_t j = 0; j < args->row; j += TILE_VECTORS * LANES) {
            const int64_t rows = args->g.filter_height - i, vectors = (args->row - j) / LANES;
            const plane target = {to.data + i * to.pitch + j, to.pitch};
            const plane source = {from.data + i * from.pitch + j, from.pitch};
            if (rows >= TILE_HEIGHT)
                sparse_tile_rows(TILE_HEIGHT, vectors, sparse, target, source);
            else if (rows == 2)
                sparse_tile_rows(2, vectors, sparse, target, source);
            else
                sparse_tile_rows(1, vectors, sparse, target, source);
        }
    }
}

/* Consecutive windows of one sample, with a gradient and an argmax for each filter. */
typedef struct window_block {
    int64_t windows;
    const float *gradients;
    const uint8_t *argmaxes;
    int32_t offsets[WINDOW_BLOCK];
} window_block;

/* Builds dz by filter. It is branch-free, since the data is unpredictable: every entry is
 * written, and the cursor advances only past nonzeros. */
static void sparse_by_filter(const backward_args *args, const window_block *block,
                             sparse_rows *sparse)
{
    const int64_t filters = args->g.filters, windows = block->windows;
    const int64_t *offsets = args->g.pool_offsets;
    nonzero *next = sparse->nonzeros;
    for (int64_t filter = 0; filter < filters; filter++) {
        const float *gradient = block->gradients + filter;
        const uint8_t *argmax = block->argmaxes + filter;
        for (int64_t i = 0; i < windows; i++, gradient += filters, argmax += filters) {
            const int64_t place = *argmax;
            next->offset =
                block->offsets[i] + (int32_t)offsets[place % (MAX_POOL_SIZE * MAX_POOL_SIZE)];
            next->factor = *gradient;
            next += place != NO_ARGMAX;
        }
        sparse->starts[filter + 1] = (int32_t)(next - sparse->nonzeros);
        sparse->targets[filter] = (int32_t)(filter * args->filter);
    }
    sparse->starts[0] = 0;
    sparse->count = filters;
}

/* A bit for each of up to 64 bytes that equals `value`. */
INLINE uint64_t bytes_equal(const uint8_t *bytes, int64_t count, uint8_t value)
{
    uint64_t bits = 0;
    int64_t i = 0;
#ifdef __x86_64__
    for (; i + 16 <= count; i += 16) {
        const __m128i block = _mm_loadu_si128((const __m128i *)(bytes + i));
        bits |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(block, _mm_set1_epi8((char)value))) << i;
    }
#endif
    for (; i < count; i++)
        bits |= (uint64_t)(bytes[i] == value) << i;
    return bits;
}

/* Builds dz by pixel. */
static void sparse_by_pixel(const backward_args *args, const window_block *block,
                            sparse_rows *sparse)
{
    const int64_t filters = args->g.filters, size = args->filter;
    nonzero *next = sparse->nonzeros;
    int64_t count = 0;
    for (int64_t i = 0; i < block->windows; i++) {
        const float *gradients = block->gradients + i * filters;
        const uint8_t *argmaxes = block->argmaxes + i * filters;
        for (int64_t place = 0; place < args->g.pool_area; place++) {
            for (int64_t first = 0; first < filters; first += 64) {
                uint64_t won = bytes_equal(argmaxes + first, min_i64(filters - first, 64), place);
                for (; won; won &= won - 1) {
                    const int64_t filter = first + __builtin_ctzll(won);
                    *next++ = (nonzero){(int32_t)(filter * size), gradients[filter]};
                }
            }
            sparse->targets[count++] = block->offsets[i] + (int32_t)args->g.pool_offsets[place];
            sparse->starts[count] = (int32_t)(next - sparse->nonzeros);
        }
    }
    sparse->starts[0] = 0;
    sparse->count = count;
}

static void sum_biases(const backward_args *args, const window_block *block, float *restrict sums)
{
    const int64_t filters = args->g.filters;
    for (int64_t j = 0; j < filters; j += LANES) {
        vec sum = {0};
        for (int64_t i = 0; i < block->windows; i++) {
            const int64_t at = i * filters + j;
            const ivec stopped = bytes_read(block->argmaxes + at, filters - j) == NO_ARGMAX;
            sum += vec_select(stopped, (vec){0}, vec_load_n(block->gradients + at, filters - j));
        }
        vec_update(sums + j, sum, LANES, 1);
    }
}

static void backward_sample(const backward_args *args, workspace *local, int64_t sample)
{
    const geometry *g = &args->g;
    const levin_op *op = args->op;
    float *dx = floats(&op->input_gradients[IMAGE]);
    const int trains = op->input_gradients[FILTERS].type != 0;
    if (trains)
        image_pad(g, op, sample, local->image);
    if (dx)
        floats_clear(local->image_sums, g->padded);
    const int64_t step = divide_up(g->windows, divide_up(g->windows, WINDOW_BLOCK));
    for (int64_t first = 0; first < g->windows; first += step) {
        const int64_t at = (sample * g->windows + first) * g->filters;
        window_block block = {min_i64(step, g->windows - first),
                              (float *)op->output_gradient.data + at,
                              (const uint8_t *)op->saved + at};
        for (int64_t i = 0; i < block.windows; i++)
            block.offsets[i] = (int32_t)window_offset(g, first + i);
        sum_biases(args, &block, local->bias_sums);
        if (trains) {
            sparse_by_filter(args, &block, &local->sparse);
            sparse_gemm(args, &local->sparse, (plane){local->filter_sums, args->row},
                        (plane){local->image, g->pitch});
        }
        if (dx) {
            sparse_by_pixel(args, &block, &local->sparse);
            sparse_gemm(args, &local->sparse, (plane){local->image_sums, g->pitch},
                        (plane){args->filters, args->row});
        }
    }
    const int64_t length = g->width * g->channels;
    for (int64_t row = 0; dx && row < g->height; row++)
        floats_store(dx + (sample * g->height + row) * length,
                     local->image_sums + row_offset(g, row), length, accumulates(op, IMAGE));
}

static void backward_task(const void *context, cpu_task task)
{
    const backward_args *args = context;
    const cpu_range samples = task_range(task, args->op->output.shape[0], 1);
    workspace local;
    (void)workspace_layout(&local, args, task.scratch);
    floats_clear(local.filter_sums, local.image_sums - local.filter_sums);
    for (int64_t sample = samples.begin; sample < samples.end; sample++)
        backward_sample(args, &local, sample);
}

enum { TO_PATCHES, FROM_PATCHES, ADD_FROM_PATCHES };

/* Converts filters between their stored layout, [O,C,KH,KW], and the patch layout. */
static void reorder_filters(const backward_args *args, float *stored, int how)
{
    const geometry *g = &args->g;
    const int64_t taps = g->filter_height * g->filter_width;
    for (int64_t filter = 0; filter < g->filters; filter++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            float *spread = stored + filter * g->channels * taps + tap;
            float *packed = args->filters + filter * args->filter +
                            tap / g->filter_width * args->row + tap % g->filter_width * g->channels;
            for (int64_t channel = 0; channel < g->channels; channel++, spread += taps) {
                if (how == TO_PATCHES)
                    packed[channel] = *spread;
                else
                    *spread = how == FROM_PATCHES ? packed[channel] : *spread + packed[channel];
            }
        }
    }
}

void convolution_backward(const thread_pool *threads, const levin_op *op)
{
    backward_args args = args_of(op);
    args.filters = (float *)threads->shared;
    const int64_t count = args.g.filters * args.filter;
    if (op->input_gradients[IMAGE].type) {
        floats_clear(args.filters, count);
        reorder_filters(&args, op->inputs[FILTERS].data, TO_PATCHES);
    }
    const int tasks = convolution_tasks(threads, op, &args.g);
    parallel_run(threads, tasks, backward_task, &args);
    sum_partials(threads, tasks, count, floats(&op->input_gradients[BIAS]), args.g.filters,
                 accumulates(op, BIAS));
    if (op->input_gradients[FILTERS].type) {
        sum_partials(threads, tasks, 0, args.filters, count, 0);
        reorder_filters(&args, op->input_gradients[FILTERS].data,
                        accumulates(op, FILTERS) ? ADD_FROM_PATCHES : FROM_PATCHES);
    }
}
