/* Depthwise convolutions, in which each channel has a filter of its own.
 *
 *   y[p, c] = sum over taps t of x[p stride + t dilation - padding, c] w[c, t]
 *
 * A work item is one vector of channels of one sample. Its image is staged with its padding, so
 * that every window and every tap is a fixed offset, and no loop tests a border. The weight
 * gradient is summed over chunks of samples that depend on the shape alone. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

enum { MAX_CHUNKS = 16, PIXELS = 8 };
enum { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT };

/* Evenly spaced places in the staged image. */
typedef struct lattice {
    int64_t origin, count, sizes[3], steps[3];
} lattice;

typedef struct depthwise_plan {
    int64_t samples, channels, vectors, chunks;
    int64_t staged; /* The pixels of the staged image. */
    lattice pixels, windows, taps;
} depthwise_plan;

/* One task's scratch memory. */
typedef struct workspace {
    vec *image, *filter;
    int64_t *pixels, *windows, *taps; /* The lattices' places. */
} workspace;

/* Lists the places, and repeats the last up to a multiple of PIXELS. Returns the list's end. */
static int64_t *lattice_list(const lattice *self, int64_t *places)
{
    int64_t count = 0;
    for (int64_t i = 0; i < self->sizes[0]; i++)
        for (int64_t j = 0; j < self->sizes[1]; j++)
            for (int64_t k = 0; k < self->sizes[2]; k++)
                places[count++] =
                    self->origin + i * self->steps[0] + j * self->steps[1] + k * self->steps[2];
    for (; count % PIXELS; count++)
        places[count] = places[count - 1];
    return places + count;
}

static workspace workspace_of(const depthwise_plan *plan, void *scratch)
{
    workspace self = {scratch, (vec *)scratch + plan->staged};
    self.pixels = (int64_t *)(self.filter + plan->taps.count);
    self.windows = lattice_list(&plan->pixels, self.pixels);
    self.taps = lattice_list(&plan->windows, self.windows);
    (void)lattice_list(&plan->taps, self.taps);
    floats_clear((float *)self.image, plan->staged * LANES);
    return self;
}

/* Handles PIXELS windows from `first` on. `y` is the item's result, or that result's gradient. */
INLINE void windows_apply(const int direction, const depthwise_plan *plan, workspace in, float *y,
                          int64_t first, int64_t left)
{
    const int64_t count = plan->windows.count - first, pitch = plan->channels;
    vec values[PIXELS] = {0}, *windows[PIXELS];
    UNROLL
    for (int i = 0; i < PIXELS; i++) {
        windows[i] = in.image + in.windows[first + i];
        if (direction != FORWARD && i < count)
            values[i] = vec_load_n(y + (first + i) * pitch, left);
    }
    for (int64_t t = 0, taps = plan->taps.count; t < taps; t++) {
        const int64_t tap = in.taps[t];
        const vec weight = in.filter[t];
        vec sum = {0};
        UNROLL
        for (int i = 0; i < PIXELS; i++) {
            if (direction == FORWARD)
                values[i] = vec_fma(windows[i][tap], weight, values[i]);
            else if (direction == INPUT_GRADIENT)
                windows[i][tap] = vec_fma(values[i], weight, windows[i][tap]);
            else
                sum = vec_fma(windows[i][tap], values[i], sum);
        }
        if (direction == WEIGHT_GRADIENT)
            in.filter[t] = weight + sum;
    }
    UNROLL
    for (int i = 0; i < PIXELS; i++)
        if (direction == FORWARD && i < count)
            vec_store_n(y + (first + i) * pitch, values[i], left);
}

INLINE void item_run(const int direction, const depthwise_plan *plan, convolution_views of,
                     workspace in, int64_t sample, int64_t channel)
{
    const int64_t pitch = plan->channels, left = pitch - channel, pixels = plan->pixels.count;
    float *x = (float *)of.image->data + sample * pixels * pitch + channel;
    float *y = (float *)of.result->data + sample * plan->windows.count * pitch + channel;
    for (int64_t i = 0; direction != INPUT_GRADIENT && i < pixels; i++)
        in.image[in.pixels[i]] = vec_load_n(x + i * pitch, left);
    for (int64_t first = 0; first < plan->windows.count; first += PIXELS)
        windows_apply(direction, plan, in, y, first, left);
    for (int64_t i = 0; direction == INPUT_GRADIENT && i < pixels; i++) {
        vec_store_n(x + i * pitch, in.image[in.pixels[i]], left);
        in.image[in.pixels[i]] = (vec){0};
    }
}

static void image_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const depthwise_plan *plan = args->plan;
    const convolution_views of = convolution_views_of(args->instruction);
    const workspace in = workspace_of(plan, task.scratch);
    const cpu_range items = task_range(task, plan->samples * plan->vectors, 1);
    const int64_t taps = plan->taps.count;
    for (int64_t item = items.begin; item < items.end; item++) {
        const int64_t sample = item / plan->vectors, channel = item % plan->vectors * LANES;
        for (int64_t t = 0; t < taps; t++)
            in.filter[t] = ((const vec *)args->shared)[item % plan->vectors * taps + t];
        if (args->instruction->code == LEVIN_INSTRUCTION_CONVOLUTION)
            item_run(FORWARD, plan, of, in, sample, channel);
        else
            item_run(INPUT_GRADIENT, plan, of, in, sample, channel);
    }
}

static void weight_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const depthwise_plan *plan = args->plan;
    workspace in = workspace_of(plan, task.scratch);
    const cpu_range items = task_range(task, plan->chunks * plan->vectors, 1);
    for (int64_t item = items.begin; item < items.end; item++) {
        const cpu_task chunk = {(int)(item / plan->vectors), (int)plan->chunks};
        const cpu_range samples = task_range(chunk, plan->samples, 1);
        in.filter = (vec *)args->shared + item * plan->taps.count;
        floats_clear((float *)in.filter, plan->taps.count * LANES);
        for (int64_t sample = samples.begin; sample < samples.end; sample++)
            item_run(WEIGHT_GRADIENT, plan, convolution_views_of(args->instruction), in, sample,
                     item % plan->vectors * LANES);
    }
}

/* Whether oneDNN has generated code for it, which is faster. Its fallbacks are 10 to 100 times
 * slower than this file. */
static int suits_onednn(const levin_instruction *convolution, const levin_view *weight)
{
    return LANES > 4 && weight->rank == 4 && convolution->window.dilation[0] == 1 &&
           convolution->window.dilation[1] == 1 &&
           (convolution->code != LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT ||
            weight->shape[3] <= 3);
}

static int accepts(const levin_instruction *convolution)
{
    const levin_view *weight = convolution_views_of(convolution).weight;
    return convolution->groups > 1 && weight->shape[0] == convolution->groups &&
           weight->shape[1] == 1 && !suits_onednn(convolution, weight);
}

static void lattice_extend(lattice *self, int axis, int64_t size, int64_t step)
{
    self->count *= self->sizes[axis] = size;
    self->steps[axis] = step;
}

static cpu_scratch compile(const levin_instruction *convolution, void *compiled)
{
    depthwise_plan *plan = compiled;
    const convolution_views of = convolution_views_of(convolution);
    const levin_window *window = &convolution->window;
    const int64_t samples = of.image->shape[0], channels = convolution->groups;
    const int summed = convolution->code == LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT;
    const lattice point = {.count = 1, .sizes = {1, 1, 1}};
    *plan = (depthwise_plan){samples,
                             channels,
                             divide_up(channels, LANES),
                             summed ? min_i64(samples, MAX_CHUNKS) : 1,
                             1,
                             point,
                             point,
                             point};
    for (int axis = of.image->rank - 3, slot = 2; axis >= 0; axis--, slot--) {
        const int64_t x = of.image->shape[2 + axis], y = of.result->shape[2 + axis];
        const int64_t taps = of.weight->shape[2 + axis], step = plan->staged;
        lattice_extend(&plan->pixels, slot, x, step);
        lattice_extend(&plan->windows, slot, y, window->stride[axis] * step);
        lattice_extend(&plan->taps, slot, taps, window->dilation[axis] * step);
        plan->pixels.origin += window->padding[axis] * step;
        const int64_t reach = (y - 1) * window->stride[axis] + (taps - 1) * window->dilation[axis];
        plan->staged *= max_i64(window->padding[axis] + x, reach + 1);
    }
    const int64_t places = plan->pixels.count + plan->windows.count + plan->taps.count + 3 * PIXELS;
    return (cpu_scratch){float_bytes(plan->chunks * plan->vectors * plan->taps.count * LANES),
                         float_bytes((plan->staged + plan->taps.count) * LANES) +
                             places * (int64_t)sizeof(int64_t)};
}

/* Shared scratch memory holds the filters, or each chunk's gradient, as [vectors, taps, LANES]. */
static levin_status execute(const thread_pool *threads, const levin_instruction *convolution,
                            const void *compiled, levin_error *error)
{
    (void)error;
    const depthwise_plan *plan = compiled;
    const int summed = convolution->code == LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT;
    const int64_t taps = plan->taps.count, size = plan->vectors * taps * LANES;
    float *weight = convolution_views_of(convolution).weight->data;
    float *packed = (float *)threads->shared;
    for (int64_t c = 0; !summed && c < plan->channels; c += LANES)
        for (int64_t t = 0; t < taps; t++)
            vec_store(packed + c * taps + t * LANES,
                      vec_load_strided(weight + c * taps + t, taps, plan->channels - c));
    const int64_t items = plan->samples * plan->vectors;
    (void)instruction_run(threads, convolution, plan, summed ? weight_task : image_task,
                          items * plan->windows.count * (taps + 4), items);
    for (int64_t chunk = 1; chunk < plan->chunks; chunk++)
        floats_store(packed, packed + chunk * size, size, 1);
    for (int64_t c = 0; summed && c < plan->channels; c++)
        for (int64_t t = 0; t < taps; t++)
            weight[c * taps + t] = packed[(c / LANES * taps + t) * LANES + c % LANES];
    return LEVIN_OK;
}

const instruction_kernel PER_ISA(depthwise) = {sizeof(depthwise_plan), accepts, compile, execute};
