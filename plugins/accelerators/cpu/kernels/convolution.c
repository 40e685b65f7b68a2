/* The fused convolution's forward pass, as an implicit GEMM: patches are read in place from a
 * padded copy of the image.
 *
 *   y = max_pool(relu(bias + sum over c, i, j of weight[o,c,i,j] x[c, stride h + i, stride w + j]))
 */
#include "plugins/accelerators/cpu/kernels/convolution.h"
#include "plugins/accelerators/cpu/kernels/activations.h"
#include "plugins/accelerators/cpu/kernels/gemm.h"

/* Pixels convolved with one panel of filters before they are pooled: whole tiles, and whole
 * windows of any size. */
enum { GROUP = 144 };

typedef struct forward_args {
    const levin_op *op;
    geometry g;
    int64_t depth;    /* Floats in a patch. */
    int64_t *offsets; /* Of each, from the patch's first. */
    float *panels;
} forward_args;

static int describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = 1 << IMAGE | 1 << FILTERS;
    needs->saved_bytes = (uint64_t)levin_tensor_count(&op->output);
    /* Backward keeps offsets in 32 bits. */
    return (op->activation == 0 || op->activation == LEVIN_OP_RELU) && op->ints[2] >= 1 &&
           op->ints[2] <= MAX_POOL_SIZE && geometry_of(op).padded < INT32_MAX &&
           levin_tensor_count(&op->inputs[FILTERS]) < INT32_MAX / LANES;
}

static int64_t panel_floats(const geometry *g)
{
    return round_up(g->filters, PANEL) * g->filter_height * g->span;
}

static cpu_scratch scratch(const levin_op *op)
{
    const geometry g = geometry_of(op);
    const cpu_scratch back = op->training ? convolution_backward_scratch(op) : (cpu_scratch){0};
    const int64_t offsets = g.filter_height * g.span * (int64_t)sizeof(int64_t);
    return (cpu_scratch){max_i64(back.shared_bytes, float_bytes(panel_floats(&g)) + offsets),
                         max_i64(back.local_bytes, float_bytes(g.padded + GROUP * PANEL))};
}

static void pack_filters(const forward_args *args)
{
    const geometry *g = &args->g;
    const int64_t taps = g->filter_height * g->filter_width;
    /* A patch is summed in the filters' own order, channel by channel. */
    for (int64_t k = 0; k < args->depth; k++) {
        const int64_t channel = k / taps, row = k % taps / g->filter_width;
        args->offsets[k] = row * g->pitch + k % g->filter_width * g->channels + channel;
    }
    gemm_pack(args->panels, (matrix){args->op->inputs[FILTERS].data, 1, args->depth}, args->depth,
              g->filters);
}

static void convolve_tile(const forward_args *args, const float *const *patches, const float *panel,
                          const vec bias[2], float *results)
{
    vec sums[TILE_ROWS][2];
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) {
        sums[i][0] = bias[0];
        sums[i][1] = bias[1];
    }
    for (const int64_t *offset = args->offsets, *end = offset + args->depth; offset < end;
         offset++) {
        const vec low = vec_load(panel), high = vec_load(panel + LANES);
        panel += PANEL;
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            const vec factor = vec_splat(patches[i][*offset]);
            sums[i][0] = vec_fma(factor, low, sums[i][0]);
            sums[i][1] = vec_fma(factor, high, sums[i][1]);
        }
    }
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) {
        vec_store(results + i * PANEL, sums[i][0]);
        vec_store(results + i * PANEL + LANES, sums[i][1]);
    }
}

/* Pools `windows` of `results` into the output, from element `at`, for `filters` of the panel. */
INLINE void pool_windows(int64_t pool_area, const forward_args *args, const float *results,
                         int64_t windows, int64_t at, int64_t filters)
{
    float *y = args->op->output.data;
    uint8_t *argmaxes = args->op->training ? args->op->saved : NULL;
    const int has_relu = args->op->activation != 0;
    const int64_t stride = args->g.filters;
    for (int64_t window = 0; window < windows;
         window++, results += pool_area * PANEL, at += stride) {
        for (int64_t j = 0; j < filters; j += LANES) {
            vec best = vec_load(results + j);
            ivec argmax = {0};
            _Pragma("GCC unroll 4") for (int32_t place = 1; place < pool_area; place++)
            {
                const vec value = vec_load(results + place * PANEL + j);
                const ivec wins = beats_max(value, best);
                best = vec_select(wins, value, best);
                argmax = (wins & place) | (~wins & argmax);
            }
            if (has_relu) {
                argmax |= (best <= 0.0F) & NO_ARGMAX;
                best = vec_max((vec){0}, best);
            }
            vec_store_n(y + at + j, best, filters - j);
            if (argmaxes)
                bytes_write(argmaxes + at + j, argmax, filters - j);
        }
    }
}

static void convolve_windows(const forward_args *args, int64_t sample, cpu_range windows,
                             const float *image, float *results)
{
    const geometry *g = &args->g;
    const float *patches[GROUP], *bias = floats(&args->op->inputs[BIAS]);
    int64_t pixels = 0;
    for (int64_t window = windows.begin; window < windows.end; window++) {
        const float *first = image + window_offset(g, window);
        for (int64_t place = 0; place < g->pool_area; place++)
            patches[pixels++] = first + g->pool_offsets[place];
    }
    while (pixels % TILE_ROWS)
        patches[pixels++] = image;
    for (int64_t j = 0; j < g->filters; j += PANEL) {
        const int64_t filters = min_i64(PANEL, g->filters - j);
        vec start[2] = {0};
        for (int64_t i = 0; bias && i < filters; i += LANES)
            start[i / LANES] = vec_load_n(bias + j + i, filters - i);
        for (int64_t i = 0; i < pixels; i += TILE_ROWS)
            convolve_tile(args, patches + i, args->panels + j * args->depth, start,
                          results + i * PANEL);
        const int64_t at = (sample * g->windows + windows.begin) * g->filters + j;
        if (g->pool == 2) /* The usual size, specialised. */
            pool_windows(4, args, results, windows.end - windows.begin, at, filters);
        else
            pool_windows(g->pool_area, args, results, windows.end - windows.begin, at, filters);
    }
}

static void forward_task(const void *context, cpu_task task)
{
    const forward_args *args = context;
    const geometry *g = &args->g;
    const cpu_range samples = task_range(task, args->op->output.shape[0], 1);
    const int64_t step = GROUP / g->pool_area;
    float *image = task.scratch, *results = image + g->padded;
    floats_clear(image, g->padded);
    for (int64_t sample = samples.begin; sample < samples.end; sample++) {
        image_pad(g, args->op, sample, image);
        for (int64_t first = 0; first < g->windows; first += step)
            convolve_windows(args, sample, (cpu_range){first, min_i64(first + step, g->windows)},
                             image, results);
    }
}

static void forward(const thread_pool *threads, const levin_op *op)
{
    forward_args args = {op, geometry_of(op), .panels = (float *)threads->shared};
    args.depth = args.g.filter_height * args.g.span;
    args.offsets = (int64_t *)(args.panels + panel_floats(&args.g));
    pack_filters(&args);
    parallel_run(threads, convolution_tasks(threads, op, &args.g), forward_task, &args);
}

const cpu_kernel PER_ISA(pooled_convolution) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = convolution_backward};
