/* Forward: a matrix product whose left factor, the patches, is read straight from the image. */
#include "plugins/accelerators/cpu/kernels/convolution.h"
#include "plugins/accelerators/cpu/kernels/functions.h"
#include "plugins/accelerators/cpu/kernels/matrix.h"

/* Pixels convolved with one panel of filters before they are pooled: whole tiles, and whole
 * windows of any size. */
enum { GROUP = 144 };

typedef struct convolving {
    const levin_op *op;
    geometry g;
    int64_t depth;    /* Floats in a patch. */
    int64_t *offsets; /* Of each of them, from the patch's first. */
    float *panels;
} convolving;

static int describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = 1 << IMAGE | 1 << FILTERS;
    needs->saved_bytes = (uint64_t)levin_tensor_count(&op->output);
    /* Backward keeps offsets in 32 bits. */
    return (op->activation == 0 || op->activation == LEVIN_OP_RELU) && op->ints[2] >= 1 &&
           op->ints[2] <= LARGEST_POOL && geometry_of(op).padded < INT32_MAX &&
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
                         max_i64(back.own_bytes, float_bytes(g.padded + GROUP * PANEL))};
}

static void pack_filters(const convolving *job)
{
    const geometry *g = &job->g;
    const int64_t taps = g->filter_height * g->filter_width;
    /* A patch is summed in the filters' own order, channel by channel. */
    for (int64_t k = 0; k < job->depth; k++) {
        const int64_t channel = k / taps, row = k % taps / g->filter_width;
        job->offsets[k] = row * g->pitch + k % g->filter_width * g->channels + channel;
    }
    matrix_pack(job->panels, (matrix){job->op->inputs[FILTERS].data, 1, job->depth}, job->depth,
                g->filters);
}

static void convolve_tile(const convolving *job, const float *const *patches, const float *panel,
                          const vec bias[2], float *results)
{
    vec sums[TILE_ROWS][2];
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) {
        sums[i][0] = bias[0];
        sums[i][1] = bias[1];
    }
    for (const int64_t *offset = job->offsets, *end = offset + job->depth; offset < end; offset++) {
        const vec low = vec_load(panel), high = vec_load(panel + LANES);
        panel += PANEL;
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            const vec factor = vec_all(patches[i][*offset]);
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
INLINE void pool_windows(int64_t places, const convolving *job, const float *results,
                         int64_t windows, int64_t at, int64_t filters)
{
    float *y = job->op->output.data;
    uint8_t *winners = job->op->training ? job->op->saved : NULL;
    const int rectifies = job->op->activation != 0;
    const int64_t stride = job->g.filters;
    for (int64_t window = 0; window < windows; window++, results += places * PANEL, at += stride) {
        for (int64_t j = 0; j < filters; j += LANES) {
            vec best = vec_load(results + j);
            ivec winner = {0};
            _Pragma("GCC unroll 4") for (int32_t place = 1; place < places; place++)
            {
                const vec value = vec_load(results + place * PANEL + j);
                const ivec wins = displaces(value, best);
                best = vec_select(wins, value, best);
                winner = (wins & place) | (~wins & winner);
            }
            if (rectifies) {
                winner |= (best <= 0.0F) & NO_WINNER;
                best = vec_max((vec){0}, best);
            }
            vec_write(y + at + j, best, filters - j);
            if (winners)
                bytes_write(winners + at + j, winner, filters - j);
        }
    }
}

static void convolve_windows(const convolving *job, int64_t sample, cpu_range windows,
                             const float *image, float *results)
{
    const geometry *g = &job->g;
    const float *patches[GROUP], *bias = floats(&job->op->inputs[BIAS]);
    int64_t pixels = 0;
    for (int64_t window = windows.begin; window < windows.end; window++) {
        const float *first = image + window_offset(g, window);
        for (int64_t place = 0; place < g->places; place++)
            patches[pixels++] = first + g->place_offsets[place];
    }
    while (pixels % TILE_ROWS)
        patches[pixels++] = image;
    for (int64_t j = 0; j < g->filters; j += PANEL) {
        const int64_t filters = min_i64(PANEL, g->filters - j);
        vec start[2] = {0};
        for (int64_t i = 0; bias && i < filters; i += LANES)
            start[i / LANES] = vec_read(bias + j + i, filters - i);
        for (int64_t i = 0; i < pixels; i += TILE_ROWS)
            convolve_tile(job, patches + i, job->panels + j * job->depth, start,
                          results + i * PANEL);
        const int64_t at = (sample * g->windows + windows.begin) * g->filters + j;
        if (g->pool == 2) /* By far the commonest, so it gets a loop of its own. */
            pool_windows(4, job, results, windows.end - windows.begin, at, filters);
        else
            pool_windows(g->places, job, results, windows.end - windows.begin, at, filters);
    }
}

static void forward_part(const void *context, cpu_part part)
{
    const convolving *job = context;
    const geometry *g = &job->g;
    const cpu_range samples = part_range(part, job->op->output.shape[0], 1);
    const int64_t step = GROUP / g->places;
    float *image = part.scratch, *results = image + g->padded;
    floats_clear(image, g->padded);
    for (int64_t sample = samples.begin; sample < samples.end; sample++) {
        image_pad(g, job->op, sample, image);
        for (int64_t first = 0; first < g->windows; first += step)
            convolve_windows(job, sample, (cpu_range){first, min_i64(first + step, g->windows)},
                             image, results);
    }
}

static void forward(const cpu_team *team, const levin_op *op)
{
    convolving job = {op, geometry_of(op), .panels = (float *)team->shared};
    job.depth = job.g.filter_height * job.g.span;
    job.offsets = (int64_t *)(job.panels + panel_floats(&job.g));
    pack_filters(&job);
    team_run(team, convolution_parts(team, op, &job.g), forward_part, &job);
}

const cpu_kernel IN_SET(pooled_convolution) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = convolution_backward};
