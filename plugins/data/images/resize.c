#include "plugins/data/images/resize.h"

#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1) };

/* The channels of two neighbouring pixels. */
typedef int32_t pixel_pair __attribute__((vector_size(32), aligned(4), may_alias));

#define INLINE static inline __attribute__((always_inline))

static double filter_value(resize_filter filter, double distance)
{
    const double x = fabs(distance), a = -0.5;
    if (filter == FILTER_BILINEAR)
        return x < 1 ? 1 - x : 0;
    return x < 1   ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? (((x - 5) * x + 8) * x - 4) * a
                   : 0;
}

/* The source pixels under the filter, for one output pixel. */
typedef struct filter_span {
    int64_t first, end;
    double centre;
} filter_span;

static filter_span span_of(resize_filter filter, axis_window window, int64_t output)
{
    const double scale = (double)window.source / (double)window.resized;
    const double support = (filter == FILTER_BILINEAR ? 1 : 2) * (scale > 1 ? scale : 1);
    const double centre = ((double)(window.first + output) + 0.5) * scale;
    return (filter_span){max_i64(0, (int64_t)(centre - support + 0.5)),
                         min_i64(window.source, (int64_t)(centre + support + 0.5)), centre};
}

/* Writes each weight `copies` times. */
static void weigh(resize_filter filter, axis_window window, filter_span span, int64_t copies,
                  int32_t *weights)
{
    const double scale = (double)window.source / (double)window.resized;
    const double narrowing = 1 / (scale > 1 ? scale : 1);
    double sum = 0;
    for (int64_t at = span.first; at < span.end; at++)
        sum += filter_value(filter, ((double)at - span.centre + 0.5) * narrowing);
    for (int64_t at = span.first; at < span.end; at++) {
        const double value =
            filter_value(filter, ((double)at - span.centre + 0.5) * narrowing) / sum;
        for (int64_t copy = 0; copy < copies; copy++)
            *weights++ = (int32_t)(value * (1 << WEIGHT_BITS) + (value < 0 ? -0.5 : 0.5));
    }
}

/* Every output gets the same, even number of taps. Those beyond its span weigh 0. */
static levin_status plan_axis(axis_weights *self, resize_filter filter, axis_window window,
                              int64_t copies, levin_error *error)
{
    self->count = window.count;
    self->first = span_of(filter, window, 0).first;
    self->span = span_of(filter, window, window.count - 1).end - self->first;
    self->taps = 0;
    for (int64_t i = 0; i < window.count; i++) {
        const filter_span span = span_of(filter, window, i);
        self->taps = max_i64(self->taps, (span.end - span.first + 1) / 2 * 2);
    }
    const int64_t size = window.count * (1 + self->taps * copies) * (int64_t)sizeof(int32_t);
    if (!scratch_reserve(&self->memory, size))
        return out_of_memory(error);
    self->starts = self->memory.data;
    self->weights = self->starts + window.count;
    for (int64_t i = 0; i < window.count; i++) {
        const filter_span span = span_of(filter, window, i);
        self->starts[i] = (int32_t)(span.first - self->first);
        int32_t *weights = self->weights + i * self->taps * copies;
        memset(weights, 0, (size_t)(self->taps * copies) * sizeof *weights);
        weigh(filter, window, span, copies, weights);
    }
    return LEVIN_OK;
}

levin_status resizer_plan(resizer *self, resize_filter filter, axis_window x, axis_window y,
                          region *needed, levin_error *error)
{
    LEVIN_TRY(plan_axis(&self->x, filter, x, PIXEL_BYTES, error));
    LEVIN_TRY(plan_axis(&self->y, filter, y, 1, error));
    *needed = (region){self->x.first, self->y.first, self->x.span, self->y.span};
    return LEVIN_OK;
}

INLINE void widen_row(const uint8_t *restrict row, int64_t step, int64_t count,
                      int32_t *restrict wide)
{
    if (step == PIXEL_BYTES)
        for (int64_t i = 0; i < count * PIXEL_BYTES; i++)
            wide[i] = row[i];
    else
        for (int64_t x = 0; x < count; x++)
            for (int64_t channel = 0; channel < PIXEL_BYTES; channel++)
                wide[x * PIXEL_BYTES + channel] = row[x * step + channel];
}

INLINE void sum_across(const axis_weights *axis, const int32_t *restrict wide,
                       int32_t *restrict sums)
{
    const int64_t pairs = axis->taps / 2, count = axis->count;
    const pixel_pair *weights = (const pixel_pair *)axis->weights;
    for (int64_t x = 0; x < count; x++, weights += pairs) {
        const pixel_pair *pixels = (const pixel_pair *)(wide + axis->starts[x] * PIXEL_BYTES);
        pixel_pair sum = pixels[0] * weights[0];
        for (int64_t pair = 1; pair < pairs; pair++)
            sum += pixels[pair] * weights[pair];
        /* The upper half is overwritten by the next pixel. */
        *(pixel_pair *)(sums + x * PIXEL_BYTES) =
            sum + (pixel_pair){sum[4], sum[5], sum[6], sum[7], sum[0], sum[1], sum[2], sum[3]};
    }
}

/* `rows` are those from the output's start on. A row of weight 0 may lie beyond the last. */
INLINE void sum_down(const uint8_t *restrict rows, int64_t width, const int32_t *weights,
                     int64_t taps, int32_t *restrict sums)
{
    memset(sums, 0, (size_t)width * sizeof *sums);
    for (int64_t tap = 0; tap < taps; tap++) {
        const int32_t weight = weights[tap];
        for (int64_t i = 0; weight != 0 && i < width; i++)
            sums[i] += weight * rows[tap * width + i];
    }
}

INLINE void round_to_bytes(const int32_t *restrict sums, int64_t count, uint8_t *restrict bytes)
{
    for (int64_t i = 0; i < count; i++) {
        const int32_t value = (sums[i] + HALF) >> WEIGHT_BITS;
        const int32_t positive = value < 0 ? 0 : value;
        bytes[i] = (uint8_t)(positive > 255 ? 255 : positive);
    }
}

typedef struct work_space {
    int32_t *wide; /* A row of the source, and zeros for the taps beyond it. */
    int32_t *sums; /* A row of the output, and one more pixel. */
    uint8_t *rows; /* Every row of the source, resized. */
    uint8_t *result;
} work_space;

INLINE void convolve(const resizer *self, pixel_view source, work_space work)
{
    const int64_t width = self->x.count * PIXEL_BYTES;
    for (int64_t y = 0; y < self->y.span; y++) {
        widen_row(source.origin + y * source.y_step, source.x_step, self->x.span, work.wide);
        sum_across(&self->x, work.wide, work.sums);
        round_to_bytes(work.sums, width, work.rows + y * width);
    }
    for (int64_t y = 0; y < self->y.count; y++) {
        sum_down(work.rows + self->y.starts[y] * width, width, self->y.weights + y * self->y.taps,
                 self->y.taps, work.sums);
        round_to_bytes(work.sums, width, work.result + y * width);
    }
}

static void convolve_portably(const resizer *self, pixel_view source, work_space work)
{
    convolve(self, source, work);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void convolve_avx2(const resizer *self, pixel_view source,
                                                          work_space work)
{
    convolve(self, source, work);
}
#endif

levin_status resizer_run(resizer *self, pixel_view source, const uint8_t **pixels,
                         levin_error *error)
{
    const int64_t width = self->x.count * PIXEL_BYTES;
    const int64_t wide = (self->x.span + self->x.taps) * PIXEL_BYTES, sums = width + PIXEL_BYTES;
    const int64_t size =
        (wide + sums) * (int64_t)sizeof(int32_t) + (self->y.span + self->y.count) * width;
    work_space work = {scratch_reserve(&self->work, size)};
    if (!work.wide)
        return out_of_memory(error);
    memset(work.wide, 0, (size_t)wide * sizeof *work.wide);
    work.sums = work.wide + wide;
    work.rows = (uint8_t *)(work.sums + sums);
    *pixels = work.result = work.rows + self->y.span * width;
    __typeof__(&convolve_portably) run = convolve_portably;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        run = convolve_avx2;
#endif
    run(self, source, work);
    return LEVIN_OK;
}

void resizer_free(resizer *self)
{
    free(self->x.memory.data);
    free(self->y.memory.data);
    free(self->work.data);
}
