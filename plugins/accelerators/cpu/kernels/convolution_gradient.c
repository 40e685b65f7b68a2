/* Backward. A 2 by 2 pool leaves three pixels in four without a gradient, and a ReLU more, so each
 * gradient is a sum over a short list: of patches for a filter, and of filters for a patch. */
#include "plugins/accelerators/cpu/kernels/convolution.h"

/* Windows whose lists are made at a time. */
enum { BATCH = 64 };
/* The piece of a patch that is summed in registers. */
enum { PIECE_ROWS = 3, PIECE_VECTORS = 4 };

typedef struct term {
    int32_t offset;
    float factor;
} term;

/* List i is `terms[starts[i]]` up to `terms[starts[i + 1]]`, and is added at `targets[i]`. */
typedef struct lists {
    int64_t count;
    term *terms;
    int32_t *starts, *targets;
} lists;

typedef struct unconvolving {
    const levin_op *op;
    geometry g;
    int64_t row, filter; /* Floats in a filter's row, in whole vectors, and in all its rows. */
    float *filters;      /* In that layout, which is a patch's. */
} unconvolving;

/* One thread's scratch memory. The sums come first, where `parts_sum` finds them. */
typedef struct bench {
    float *filter_sums, *bias_sums, *image, *image_sums;
    lists listed;
} bench;

static unconvolving job_of(const levin_op *op)
{
    unconvolving job = {op, geometry_of(op)};
    job.row = round_up(job.g.span, LANES);
    job.filter = job.g.filter_height * job.row;
    return job;
}

/* Lays out the scratch memory, if there is any, and returns its size in 4-byte words. */
static int64_t bench_plan(bench *self, const unconvolving *job, float *scratch)
{
    const geometry *g = &job->g;
    const int64_t most_lists = max_i64(g->filters, BATCH * g->places) + 1;
    const int64_t counts[] = {g->filters * job->filter,     g->filters, g->padded, g->padded,
                              2 * (BATCH * g->filters + 1), most_lists, most_lists};
    void *places[LEVIN_COUNT(counts)];
    int64_t used = 0;
    for (size_t i = 0; i < LEVIN_COUNT(counts); used += round_up(counts[i++], LANES))
        places[i] = scratch ? scratch + used : NULL;
    *self =
        (bench){places[0], places[1], places[2], places[3], {0, places[4], places[5], places[6]}};
    return used;
}

cpu_scratch convolution_backward_scratch(const levin_op *op)
{
    const unconvolving job = job_of(op);
    bench plan;
    return (cpu_scratch){float_bytes(job.g.filters * job.filter),
                         float_bytes(bench_plan(&plan, &job, NULL))};
}

/* Rows of floats, `pitch` apart. */
typedef struct sheet {
    float *data;
    int64_t pitch;
} sheet;

INLINE void sum_piece(const int rows, const int vectors, const lists *listed, sheet to, sheet from)
{
    for (int64_t list = 0; list < listed->count; list++) {
        const term *each = listed->terms + listed->starts[list];
        const term *end = listed->terms + listed->starts[list + 1];
        if (each == end)
            continue;
        vec sums[PIECE_ROWS][PIECE_VECTORS] = {0};
        for (; each < end; each++) {
            const vec factor = vec_all(each->factor);
            const float *source = from.data + each->offset;
            UNROLL
            for (int i = 0; i < rows; i++, source += from.pitch) {
                UNROLL
                for (int j = 0; j < vectors; j++)
                    sums[i][j] = vec_fma(factor, vec_load(source + j * LANES), sums[i][j]);
            }
        }
        float *target = to.data + listed->targets[list];
        UNROLL
        for (int i = 0; i < rows; i++, target += to.pitch) {
            UNROLL
            for (int j = 0; j < vectors; j++)
                vec_put(target + j * LANES, sums[i][j], LANES, 1);
        }
    }
}

INLINE void sum_rows(const int rows, int64_t vectors, const lists *listed, sheet to, sheet from)
{
    if (vectors >= PIECE_VECTORS)
        sum_piece(rows, PIECE_VECTORS, listed, to, from);
    else if (vectors == 3)
        sum_piece(rows, 3, listed, to, from);
    else if (vectors == 2)
        sum_piece(rows, 2, listed, to, from);
    else
        sum_piece(rows, 1, listed, to, from);
}

/* Adds each list's sum of patches in `from` to its patch in `to`. Rows are rounded up to whole
 * vectors: the surplus is zero in the filters, and ignored in their gradient. */
static void sum_lists(const unconvolving *job, const lists *listed, sheet to, sheet from)
{
    for (int64_t i = 0; i < job->g.filter_height; i += PIECE_ROWS) {
        for (int64_t j = 0; j < job->row; j += PIECE_VECTORS * LANES) {
            const int64_t rows = job->g.filter_height - i, vectors = (job->row - j) / LANES;
            const sheet target = {to.data + i * to.pitch + j, to.pitch};
            const sheet source = {from.data + i * from.pitch + j, from.pitch};
            if (rows >= PIECE_ROWS)
                sum_rows(PIECE_ROWS, vectors, listed, target, source);
            else if (rows == 2)
                sum_rows(2, vectors, listed, target, source);
            else
                sum_rows(1, vectors, listed, target, source);
        }
    }
}

/* Some windows of one sample: for each, a gradient and a winner per filter. */
typedef struct batch {
    int64_t windows;
    const float *gradients;
    const uint8_t *winners;
    int32_t offsets[BATCH];
} batch;

/* The lists are made without a branch on the data, which no processor could predict: every term is
 * written, and only some are kept. */
static void list_patches(const unconvolving *job, const batch *some, lists *listed)
{
    const int64_t filters = job->g.filters, windows = some->windows;
    const int64_t *places = job->g.place_offsets;
    term *next = listed->terms;
    for (int64_t filter = 0; filter < filters; filter++) {
        const float *gradient = some->gradients + filter;
        const uint8_t *winner = some->winners + filter;
        for (int64_t i = 0; i < windows; i++, gradient += filters, winner += filters) {
            const int64_t place = *winner;
            next->offset =
                some->offsets[i] + (int32_t)places[place % (LARGEST_POOL * LARGEST_POOL)];
            next->factor = *gradient;
            next += place != NO_WINNER;
        }
        listed->starts[filter + 1] = (int32_t)(next - listed->terms);
        listed->targets[filter] = (int32_t)(filter * job->filter);
    }
    listed->starts[0] = 0;
    listed->count = filters;
}

/* A bit for each of up to 64 bytes that equals `value`. */
INLINE uint64_t bytes_equal(const uint8_t *bytes, int64_t count, uint8_t value)
{
    uint64_t bits = 0;
    int64_t i = 0;
#ifdef __x86_64__
    for (; i + 16 <= count; i += 16) {
        const __m128i some = _mm_loadu_si128((const __m128i *)(bytes + i));
        bits |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(some, _mm_set1_epi8((char)value))) << i;
    }
#endif
    for (; i < count; i++)
        bits |= (uint64_t)(bytes[i] == value) << i;
    return bits;
}

static void list_filters(const unconvolving *job, const batch *some, lists *listed)
{
    const int64_t filters = job->g.filters, size = job->filter;
    term *next = listed->terms;
    int64_t count = 0;
    for (int64_t i = 0; i < some->windows; i++) {
        const float *gradients = some->gradients + i * filters;
        const uint8_t *winners = some->winners + i * filters;
        for (int64_t place = 0; place < job->g.places; place++) {
            for (int64_t first = 0; first < filters; first += 64) {
                uint64_t won = bytes_equal(winners + first, min_i64(filters - first, 64), place);
                for (; won; won &= won - 1) {
                    const int64_t filter = first + __builtin_ctzll(won);
                    *next++ = (term){(int32_t)(filter * size), gradients[filter]};
                }
            }
            listed->targets[count++] = some->offsets[i] + (int32_t)job->g.place_offsets[place];
            listed->starts[count] = (int32_t)(next - listed->terms);
        }
    }
    listed->starts[0] = 0;
    listed->count = count;
}

static void sum_biases(const unconvolving *job, const batch *some, float *restrict sums)
{
    const int64_t filters = job->g.filters;
    for (int64_t j = 0; j < filters; j += LANES) {
        vec sum = {0};
        for (int64_t i = 0; i < some->windows; i++) {
            const int64_t at = i * filters + j;
            const ivec stopped = bytes_read(some->winners + at, filters - j) == NO_WINNER;
            sum += vec_select(stopped, (vec){0}, vec_read(some->gradients + at, filters - j));
        }
        vec_put(sums + j, sum, LANES, 1);
    }
}

static void backward_sample(const unconvolving *job, bench *own, int64_t sample)
{
    const geometry *g = &job->g;
    const levin_op *op = job->op;
    float *dx = floats(&op->input_gradients[IMAGE]);
    const int trains = op->input_gradients[FILTERS].type != 0;
    if (trains)
        image_pad(g, op, sample, own->image);
    if (dx)
        floats_clear(own->image_sums, g->padded);
    const int64_t step = divide_up(g->windows, divide_up(g->windows, BATCH));
    for (int64_t first = 0; first < g->windows; first += step) {
        const int64_t at = (sample * g->windows + first) * g->filters;
        batch some = {min_i64(step, g->windows - first), (float *)op->output_gradient.data + at,
                      (const uint8_t *)op->saved + at};
        for (int64_t i = 0; i < some.windows; i++)
            some.offsets[i] = (int32_t)window_offset(g, first + i);
        sum_biases(job, &some, own->bias_sums);
        if (trains) {
            list_patches(job, &some, &own->listed);
            sum_lists(job, &own->listed, (sheet){own->filter_sums, job->row},
                      (sheet){own->image, g->pitch});
        }
        if (dx) {
            list_filters(job, &some, &own->listed);
            sum_lists(job, &own->listed, (sheet){own->image_sums, g->pitch},
                      (sheet){job->filters, job->row});
        }
    }
    const int64_t length = g->width * g->channels;
    for (int64_t row = 0; dx && row < g->height; row++)
        floats_put(dx + (sample * g->height + row) * length, own->image_sums + row_offset(g, row),
                   length, accumulates(op, IMAGE));
}

static void backward_part(const void *context, cpu_part part)
{
    const unconvolving *job = context;
    const cpu_range samples = part_range(part, job->op->output.shape[0], 1);
    bench own;
    (void)bench_plan(&own, job, part.scratch);
    floats_clear(own.filter_sums, own.image_sums - own.filter_sums);
    for (int64_t sample = samples.begin; sample < samples.end; sample++)
        backward_sample(job, &own, sample);
}

enum { TO_PATCHES, FROM_PATCHES, ADD_FROM_PATCHES };

/* Moves filters between their stored layout, [O,C,KH,KW], and the job's. */
static void rearrange(const unconvolving *job, float *stored, int how)
{
    const geometry *g = &job->g;
    const int64_t taps = g->filter_height * g->filter_width;
    for (int64_t filter = 0; filter < g->filters; filter++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            float *spread = stored + filter * g->channels * taps + tap;
            float *packed = job->filters + filter * job->filter + tap / g->filter_width * job->row +
                            tap % g->filter_width * g->channels;
            for (int64_t channel = 0; channel < g->channels; channel++, spread += taps) {
                if (how == TO_PATCHES)
                    packed[channel] = *spread;
                else
                    *spread = how == FROM_PATCHES ? packed[channel] : *spread + packed[channel];
            }
        }
    }
}

void convolution_backward(const cpu_team *team, const levin_op *op)
{
    unconvolving job = job_of(op);
    job.filters = (float *)team->shared;
    const int64_t count = job.g.filters * job.filter;
    if (op->input_gradients[IMAGE].type) {
        floats_clear(job.filters, count);
        rearrange(&job, op->inputs[FILTERS].data, TO_PATCHES);
    }
    const int parts = convolution_parts(team, op, &job.g);
    team_run(team, parts, backward_part, &job);
    parts_sum(team, parts, count, floats(&op->input_gradients[BIAS]), job.g.filters,
              accumulates(op, BIAS));
    if (op->input_gradients[FILTERS].type) {
        parts_sum(team, parts, 0, job.filters, count, 0);
        rearrange(&job, op->input_gradients[FILTERS].data,
                  accumulates(op, FILTERS) ? ADD_FROM_PATCHES : FROM_PATCHES);
    }
}
