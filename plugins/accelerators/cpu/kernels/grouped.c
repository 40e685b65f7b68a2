/* Convolutions of many narrow groups, such as depthwise ones, with a group in each lane.
 *
 *   y[p, g, o] = sum over i and t of x[p stride + t dilation - padding, g, i] w[g, o, i, t]
 *
 * A work item is one vector of groups of one sample. Its image is staged with its padding, so
 * that every window and every tap is a fixed offset, and no loop tests a border. A group's inputs
 * count as a further axis of its taps. The weight gradient is summed over chunks of samples that
 * depend on the shape alone. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

enum { MAX_CHUNKS = 16, PIXELS = 8 };
/* From so many inputs times outputs on, oneDNN is faster, with a group's channels in its lanes. */
enum { WIDE_GROUP = 8 * 8 };
enum { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT };

/* Evenly spaced places in the staged image. */
typedef struct lattice {
    int64_t origin, count, sizes[4], steps[4];
} lattice;

typedef struct grouped_plan {
    int64_t samples, groups, vectors, chunks;
    int64_t inputs, outputs, weights; /* Of one group. */
    int64_t staged;                   /* The vectors of the staged image. */
    lattice pixels, windows, taps;
} grouped_plan;

/* One task's scratch memory. */
typedef struct workspace {
    vec *image, *filter;
    vec *results;                     /* Or their gradients: [PIXELS, outputs]. */
    int64_t *pixels, *windows, *taps; /* The lattices' places. */
} workspace;

/* Lists the places, and repeats the last up to a multiple of PIXELS. Returns the list's end. */
static int64_t *lattice_list(const lattice *self, int64_t *places)
{
    int64_t count = 0;
    for (int64_t c = 0; c < self->sizes[0]; c++)
        for (int64_t i = 0; i < self->sizes[1]; i++)
            for (int64_t j = 0; j < self->sizes[2]; j++)
                for (int64_t k = 0; k < self->sizes[3]; k++)
                    places[count++] = self->origin + c * self->steps[0] + i * self->steps[1] +
                                      j * self->steps[2] + k * self->steps[3];
    for (; count % PIXELS; count++)
        places[count] = places[count - 1];
    return places + count;
}

static workspace workspace_of(const grouped_plan *plan, void *scratch)
{
    workspace self = {scratch, .results = (vec *)scratch + plan->staged};
    self.pixels = (int64_t *)(self.results + PIXELS * plan->outputs);
    self.windows = lattice_list(&plan->pixels, self.pixels);
    self.taps = lattice_list(&plan->windows, self.windows);
    (void)lattice_list(&plan->taps, self.taps);
    floats_clear(scratch, (float *)self.pixels - (float *)scratch);
    return self;
}

/* Moves one pixel of at most `left` groups from a tensor to a vector for each channel, or back. */
INLINE void pixel_move(const int stores, const int depthwise, float *pixel, vec *staged,
                       int64_t channels, int64_t left)
{
    if (depthwise && stores)
        vec_store_n(pixel, *staged, left);
    else if (depthwise)
        *staged = vec_load_n(pixel, left);
    for (int64_t c = 0; !depthwise && c < channels; c++) {
        UNROLL
        for (int64_t lane = 0; lane < LANES; lane++) {
            if (lane < left && stores)
                pixel[lane * channels + c] = ((const float *)staged)[c * LANES + lane];
            else if (lane < left)
                ((float *)staged)[c * LANES + lane] = pixel[lane * channels + c];
        }
    }
}

/* Handles one output of PIXELS windows from `first` on. */
INLINE void windows_apply(const int direction, const grouped_plan *plan, workspace in,
                          int64_t first, int64_t output)
{
    const int64_t taps = plan->taps.count, outputs = plan->outputs;
    vec values[PIXELS] = {0}, *windows[PIXELS], *filter = in.filter + output * taps;
    UNROLL
    for (int i = 0; i < PIXELS; i++) {
        windows[i] = in.image + in.windows[first + i];
        if (direction != FORWARD && first + i < plan->windows.count)
            values[i] = in.results[i * outputs + output];
    }
    for (int64_t t = 0; t < taps; t++) {
        const int64_t tap = in.taps[t];
        const vec weight = filter[t];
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
            filter[t] = weight + sum;
    }
    UNROLL
    for (int i = 0; i < PIXELS; i++)
        if (direction == FORWARD)
            in.results[i * outputs + output] = values[i];
}

INLINE void item_apply(const int direction, const int depthwise, const grouped_plan *plan,
                       convolution_views of, workspace in, int64_t sample, int64_t group)
{
    const int64_t inputs = depthwise ? 1 : plan->inputs, outputs = depthwise ? 1 : plan->outputs;
    const int64_t groups = plan->groups, left = groups - group;
    const int64_t pixels = plan->pixels.count, windows = plan->windows.count;
    float *x = (float *)of.image->data + (sample * pixels * groups + group) * inputs;
    float *y = (float *)of.result->data + (sample * windows * groups + group) * outputs;
    for (int64_t i = 0; direction != INPUT_GRADIENT && i < pixels; i++)
        pixel_move(0, depthwise, x + i * groups * inputs, in.image + in.pixels[i], inputs, left);
    for (int64_t first = 0; first < windows; first += PIXELS) {
        const int64_t count = min_i64(PIXELS, windows - first), pitch = groups * outputs;
        for (int64_t i = 0; direction != FORWARD && i < count; i++)
            pixel_move(0, depthwise, y + (first + i) * pitch, in.results + i * outputs, outputs,
                       left);
        for (int64_t output = 0; output < outputs; output++)
            windows_apply(direction, plan, in, first, output);
        for (int64_t i = 0; direction == FORWARD && i < count; i++)
            pixel_move(1, depthwise, y + (first + i) * pitch, in.results + i * outputs, outputs,
                       left);
    }
    for (int64_t i = 0; direction == INPUT_GRADIENT && i < pixels; i++) {
        pixel_move(1, depthwise, x + i * groups * inputs, in.image + in.pixels[i], inputs, left);
        for (int64_t c = 0; c < inputs; c++)
            in.image[in.pixels[i] + c] = (vec){0};
    }
}

INLINE void item_run(const int direction, const grouped_plan *plan, convolution_views of,
                     workspace in, int64_t sample, int64_t group)
{
    if (plan->inputs == 1 && plan->outputs == 1)
        item_apply(direction, 1, plan, of, in, sample, group);
    else
        item_apply(direction, 0, plan, of, in, sample, group);
}

static void image_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const grouped_plan *plan = args->plan;
    const convolution_views of = convolution_views_of(args->instruction);
    workspace in = workspace_of(plan, task.scratch);
    const cpu_range items = task_range(task, plan->samples * plan->vectors, 1);
    for (int64_t item = items.begin; item < items.end; item++) {
        const int64_t sample = item / plan->vectors, group = item % plan->vectors * LANES;
        in.filter = (vec *)args->shared + item % plan->vectors * plan->weights;
        if (args->instruction->code == LEVIN_INSTRUCTION_CONVOLUTION)
            item_run(FORWARD, plan, of, in, sample, group);
        else
            item_run(INPUT_GRADIENT, plan, of, in, sample, group);
    }
}

static void weight_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const grouped_plan *plan = args->plan;
    workspace in = workspace_of(plan, task.scratch);
    const cpu_range items = task_range(task, plan->chunks * plan->vectors, 1);
    for (int64_t item = items.begin; item < items.end; item++) {
        const cpu_task chunk = {(int)(item / plan->vectors), (int)plan->chunks};
        const cpu_range samples = task_range(chunk, plan->samples, 1);
        in.filter = (vec *)args->shared + item * plan->weights;
        floats_clear((float *)in.filter, plan->weights * LANES);
        for (int64_t sample = samples.begin; sample < samples.end; sample++)
            item_run(WEIGHT_GRADIENT, plan, convolution_views_of(args->instruction), in, sample,
                     item % plan->vectors * LANES);
    }
}

/* Whether oneDNN has generated code for a depthwise one, which is faster. Its fallbacks are 10 to
 * 100 times slower than this file. */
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
    const int64_t groups = convolution->groups;
    const int64_t pairs = weight->shape[0] / groups * weight->shape[1];
    if (pairs == 1)
        return groups > 1 && !suits_onednn(convolution, weight);
    return groups >= LANES && pairs < WIDE_GROUP;
}

static void lattice_extend(lattice *self, int axis, int64_t size, int64_t step)
{
    self->count *= self->sizes[axis] = size;
    self->steps[axis] = step;
}

static cpu_scratch compile(const levin_instruction *convolution, void *compiled)
{
    grouped_plan *plan = compiled;
    const convolution_views of = convolution_views_of(convolution);
    const levin_window *window = &convolution->window;
    const int64_t samples = of.image->shape[0], groups = convolution->groups;
    const int64_t inputs = of.weight->shape[1], outputs = of.weight->shape[0] / groups;
    const int summed = convolution->code == LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT;
    const lattice point = {.count = 1, .sizes = {1, 1, 1, 1}};
    *plan = (grouped_plan){samples,
                           groups,
                           divide_up(groups, LANES),
                           summed ? min_i64(samples, MAX_CHUNKS) : 1,
                           inputs,
                           outputs,
                           view_count(of.weight) / groups,
                           inputs,
                           point,
                           point,
                           point};
    lattice_extend(&plan->taps, 0, inputs, 1);
    for (int axis = of.image->rank - 3, slot = 3; axis >= 0; axis--, slot--) {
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
    return (cpu_scratch){float_bytes(plan->chunks * plan->vectors * plan->weights * LANES),
                         float_bytes((plan->staged + PIXELS * outputs) * LANES) +
                             places * (int64_t)sizeof(int64_t)};
}

/* Shared scratch memory holds the filters, or each chunk's gradient, as [vectors, weights, LANES].
 */
static levin_status execute(const thread_pool *threads, const levin_instruction *convolution,
                            const void *compiled, levin_error *error)
{
    (void)error;
    const grouped_plan *plan = compiled;
    const int summed = convolution->code == LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT;
    const int64_t weights = plan->weights, size = plan->vectors * weights * LANES;
    float *weight = convolution_views_of(convolution).weight->data;
    float *packed = (float *)threads->shared;
    for (int64_t g = 0; !summed && g < plan->groups; g += LANES)
        for (int64_t i = 0; i < weights; i++)
            vec_store(packed + g * weights + i * LANES,
                      vec_load_strided(weight + g * weights + i, weights, plan->groups - g));
    const int64_t items = plan->samples * plan->vectors;
    (void)instruction_run(threads, convolution, plan, summed ? weight_task : image_task,
                          items * plan->windows.count * (weights + 4 * plan->outputs), items);
    for (int64_t chunk = 1; chunk < plan->chunks; chunk++)
        floats_store(packed, packed + chunk * size, size, 1);
    for (int64_t g = 0; summed && g < plan->groups; g++)
        for (int64_t i = 0; i < weights; i++)
            weight[g * weights + i] = packed[(g / LANES * weights + i) * LANES + g % LANES];
    return LEVIN_OK;
}

const instruction_kernel PER_ISA(grouped_convolution) = {sizeof(grouped_plan), accepts, compile,
                                                         execute};
