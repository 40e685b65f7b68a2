#include "plugins/accelerators/cpu/onednn.h"

#include "sdk/support/shape.h"

#include <dnnl.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#define DNNL_TRY(call)                                                                             \
    do {                                                                                           \
        const dnnl_status_t tried = (call);                                                        \
        if (tried != dnnl_success)                                                                 \
            return tried;                                                                          \
    } while (0)

enum { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, DIRECTIONS };
/* The arguments of a primitive. In the backward directions, some are gradients. */
enum { SRC, FILTERS, BIAS, DST, WORKSPACE, STORED_FILTERS, ARGS };

typedef struct primitive {
    dnnl_primitive_desc_t desc;
    dnnl_primitive_t handle;
    dnnl_primitive_t reorder; /* Converts filters between their stored and preferred layouts. */
    dnnl_memory_t memory[ARGS];
    int64_t filter_bytes, workspace_bytes;
} primitive;

/* A convolution as oneDNN describes it. */
typedef struct geometry {
    int rank, grouped, has_bias;
    dnnl_dims_t src, filters, dst; /* Grouped filters have the groups as a further, first axis. */
    dnnl_dims_t strides, gaps, before, after; /* A gap is a dilation less 1. The rest is padding. */
    int wanted[DIRECTIONS];
} geometry;

typedef struct convolution {
    struct convolution *next;
    onednn *library;
    geometry shape;
    primitive primitives[DIRECTIONS];
} convolution;

struct onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes;
    convolution *convolutions;
};

/* Everything that differs between oneDNN 2 and 3. */
#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t layout;
typedef const_dnnl_memory_desc_t layout_view;
#define VIEW(layout) (layout)
#define layout_create dnnl_memory_desc_create_with_tag
#define layout_destroy dnnl_memory_desc_destroy

static dnnl_status_t desc_create(convolution *self, int direction, const layout_view *of)
{
    const geometry *g = &self->shape;
    dnnl_primitive_desc_t *desc = &self->primitives[direction].desc,
                          hint = self->primitives[FORWARD].desc;
    const onednn *library = self->library;
    if (direction == FORWARD)
        return dnnl_convolution_forward_primitive_desc_create(
            desc, library->engine, dnnl_forward_training, dnnl_convolution_direct, of[SRC],
            of[FILTERS], of[BIAS], of[DST], g->strides, g->gaps, g->before, g->after,
            library->attributes);
    if (direction == INPUT_GRADIENT)
        return dnnl_convolution_backward_data_primitive_desc_create(
            desc, library->engine, dnnl_convolution_direct, of[SRC], of[FILTERS], of[DST],
            g->strides, g->gaps, g->before, g->after, hint, library->attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        desc, library->engine, dnnl_convolution_direct, of[SRC], of[FILTERS], of[BIAS], of[DST],
        g->strides, g->gaps, g->before, g->after, hint, library->attributes);
}
#else
typedef dnnl_memory_desc_t layout;
typedef const dnnl_memory_desc_t *layout_view;
#define VIEW(layout) (&(layout))
#define layout_create dnnl_memory_desc_init_by_tag
#define layout_destroy(layout) (layout)

static dnnl_status_t desc_create(convolution *self, int direction, const layout_view *of)
{
    const geometry *g = &self->shape;
    dnnl_convolution_desc_t op_desc;
    if (direction == FORWARD)
        DNNL_TRY(dnnl_dilated_convolution_forward_desc_init(
            &op_desc, dnnl_forward_training, dnnl_convolution_direct, of[SRC], of[FILTERS],
            of[BIAS], of[DST], g->strides, g->gaps, g->before, g->after));
    else if (direction == INPUT_GRADIENT)
        DNNL_TRY(dnnl_dilated_convolution_backward_data_desc_init(
            &op_desc, dnnl_convolution_direct, of[SRC], of[FILTERS], of[DST], g->strides, g->gaps,
            g->before, g->after));
    else
        DNNL_TRY(dnnl_dilated_convolution_backward_weights_desc_init(
            &op_desc, dnnl_convolution_direct, of[SRC], of[FILTERS], of[BIAS], of[DST], g->strides,
            g->gaps, g->before, g->after));
    return dnnl_primitive_desc_create(&self->primitives[direction].desc, &op_desc,
                                      self->library->attributes, self->library->engine,
                                      self->primitives[FORWARD].desc);
}
#endif

static dnnl_status_t reorder_create(primitive *self, dnnl_engine_t engine, layout_view from,
                                    layout_view to)
{
    dnnl_primitive_desc_t desc = NULL;
    DNNL_TRY(dnnl_reorder_primitive_desc_create(&desc, from, engine, to, engine, NULL));
    const dnnl_status_t status = dnnl_primitive_create(&self->reorder, desc);
    (void)dnnl_primitive_desc_destroy(desc);
    return status;
}

static dnnl_status_t primitive_create(convolution *self, int direction, const layout *layouts)
{
    primitive *each = &self->primitives[direction];
    dnnl_engine_t engine = self->library->engine;
    layout_view of[ARGS];
    for (int arg = 0; arg < ARGS; arg++)
        of[arg] = VIEW(layouts[arg]);
    if (!self->shape.has_bias || direction == INPUT_GRADIENT)
        of[BIAS] = NULL;
    /* The backward directions take the forward one's descriptor as a hint. */
    if (self->shape.wanted[direction] || direction == FORWARD)
        DNNL_TRY(desc_create(self, direction, of));
    if (!self->shape.wanted[direction])
        return dnnl_success;
    DNNL_TRY(dnnl_primitive_create(&each->handle, each->desc));

    const int writes = direction == WEIGHT_GRADIENT;
    of[FILTERS] = dnnl_primitive_desc_query_md(
        each->desc, writes ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
    of[WORKSPACE] = dnnl_primitive_desc_query_md(each->desc, dnnl_query_scratchpad_md, 0);
    each->filter_bytes = round_up((int64_t)dnnl_memory_desc_get_size(of[FILTERS]), 64);
    each->workspace_bytes = round_up((int64_t)dnnl_memory_desc_get_size(of[WORKSPACE]), 64);
    for (int arg = 0; arg < ARGS; arg++)
        if (of[arg])
            DNNL_TRY(dnnl_memory_create(&each->memory[arg], of[arg], engine, DNNL_MEMORY_NONE));
    return reorder_create(each, engine, of[writes ? FILTERS : STORED_FILTERS],
                          of[writes ? STORED_FILTERS : FILTERS]);
}

static dnnl_status_t primitives_create(convolution *self, layout *layouts)
{
    static const dnnl_format_tag_t channels_last[] = {[3] = dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    static const dnnl_format_tag_t row_major[] = {
        [3] = dnnl_abc, dnnl_abcd, dnnl_abcde, dnnl_abcdef};
    const geometry *g = &self->shape;
    const int filter_rank = g->rank + g->grouped;
    const dnnl_dims_t bias = {g->dst[1]};
    DNNL_TRY(layout_create(&layouts[SRC], g->rank, g->src, dnnl_f32, channels_last[g->rank]));
    DNNL_TRY(layout_create(&layouts[DST], g->rank, g->dst, dnnl_f32, channels_last[g->rank]));
    DNNL_TRY(
        layout_create(&layouts[FILTERS], filter_rank, g->filters, dnnl_f32, dnnl_format_tag_any));
    DNNL_TRY(layout_create(&layouts[STORED_FILTERS], filter_rank, g->filters, dnnl_f32,
                           row_major[filter_rank]));
    DNNL_TRY(layout_create(&layouts[BIAS], 1, bias, dnnl_f32, dnnl_x));
    for (int direction = 0; direction < DIRECTIONS; direction++)
        DNNL_TRY(primitive_create(self, direction, layouts));
    return dnnl_success;
}

static dnnl_status_t library_start(onednn **library)
{
    if (*library)
        return dnnl_success;
    onednn *self = *library = calloc(1, sizeof *self);
    if (!self)
        return dnnl_out_of_memory;
    DNNL_TRY(dnnl_engine_create(&self->engine, dnnl_cpu, 0));
    DNNL_TRY(dnnl_stream_create(&self->stream, self->engine, dnnl_stream_default_flags));
    DNNL_TRY(dnnl_primitive_attr_create(&self->attributes));
    return dnnl_primitive_attr_set_scratchpad_mode(self->attributes, dnnl_scratchpad_mode_user);
}

/* The new convolution is the first in the library's list. */
static dnnl_status_t convolution_create(onednn **library, const thread_pool *threads,
                                        const geometry *shape)
{
    DNNL_TRY(library_start(library));
    convolution *self = calloc(1, sizeof *self);
    if (!self)
        return dnnl_out_of_memory;
    *self = (convolution){(*library)->convolutions, *library, *shape};
    (*library)->convolutions = self;
    layout layouts[ARGS] = {0};
    /* oneDNN takes its thread count from OpenMP's setting, which belongs to the calling program. */
    const int saved = omp_get_max_threads();
    omp_set_num_threads(threads->count);
    const dnnl_status_t status = primitives_create(self, layouts);
    omp_set_num_threads(saved);
    for (int arg = 0; arg < ARGS; arg++)
        (void)layout_destroy(layouts[arg]);
    return status;
}

static levin_status report(dnnl_status_t status, const geometry *shape, levin_error *error)
{
    if (status == dnnl_success)
        return LEVIN_OK;
    return levin_fail(error, status == dnnl_out_of_memory ? LEVIN_NO_MEMORY : LEVIN_FAILED,
                      "oneDNN failed with status %d on a convolution of %s images. "
                      "ONEDNN_VERBOSE=2 shows what it tried.",
                      (int)status, shape_format(shape->rank, shape->src).text);
}

static geometry geometry_of(int rank, const int64_t *src, const int64_t *filters,
                            const int64_t *dst, int64_t groups, const levin_window *window)
{
    geometry g = {rank, groups > 1, .filters = {groups}};
    for (int axis = 0; axis < rank; axis++) {
        g.src[axis] = src[axis];
        g.dst[axis] = dst[axis];
        g.filters[g.grouped + axis] = filters[axis] / (axis == 0 ? max_i64(groups, 1) : 1);
    }
    for (int axis = 0; axis < rank - 2; axis++) {
        g.strides[axis] = window->stride[axis];
        g.gaps[axis] = window->dilation[axis] - 1;
        g.before[axis] = window->padding[axis];
        /* Less padding follows an image that reaches a stride or more past the last window. */
        const int64_t span = (filters[2 + axis] - 1) * window->dilation[axis] + 1;
        const int64_t next_end = dst[2 + axis] * g.strides[axis] + span - g.before[axis];
        g.after[axis] = min_i64(g.before[axis], next_end - 1 - src[2 + axis]);
    }
    return g;
}

static int64_t input_count(const levin_op *op, int input)
{
    return op->inputs[input].type ? levin_tensor_count(&op->inputs[input]) : 0;
}

/* Scratch memory begins with the gradient before a fused ReLU. */
static int64_t relu_bytes(const levin_op *op)
{
    return op->activation ? round_up(float_bytes(levin_tensor_count(&op->output)), 64) : 0;
}

levin_status onednn_prepare(onednn **library, const thread_pool *threads, const levin_op *op,
                            void **prepared, cpu_scratch *scratch, levin_error *error)
{
    const levin_tensor *gradients = op->input_gradients;
    const levin_window window = {{op->ints[0], op->ints[0]}, {op->ints[1], op->ints[1]}, {1, 1}};
    geometry shape = geometry_of(4, op->inputs[SRC].shape, op->inputs[FILTERS].shape,
                                 op->output.shape, 1, &window);
    shape.has_bias = op->inputs[BIAS].type != 0;
    shape.wanted[FORWARD] = 1;
    shape.wanted[INPUT_GRADIENT] = gradients[SRC].type != 0;
    shape.wanted[WEIGHT_GRADIENT] = gradients[FILTERS].type || gradients[BIAS].type;
    LEVIN_TRY(report(convolution_create(library, threads, &shape), &shape, error));
    convolution *self = *prepared = (*library)->convolutions;
    /* oneDNN only overwrites, so an accumulated gradient goes through a temporary. */
    const int64_t temp[DIRECTIONS] = {[INPUT_GRADIENT] = input_count(op, SRC),
                                      [WEIGHT_GRADIENT] =
                                          input_count(op, FILTERS) + input_count(op, BIAS)};
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        const primitive *each = &self->primitives[direction];
        const int64_t bytes =
            each->filter_bytes + each->workspace_bytes + float_bytes(temp[direction]);
        if (each->handle)
            scratch->shared_bytes = max_i64(scratch->shared_bytes, relu_bytes(op) + bytes);
    }
    return LEVIN_OK;
}

static dnnl_status_t primitive_execute(const convolution *self, int direction,
                                       void *const data[ARGS])
{
    static const int names[DIRECTIONS][STORED_FILTERS] = {
        {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD},
        {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, 0, DNNL_ARG_DIFF_DST, DNNL_ARG_SCRATCHPAD},
        {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS, DNNL_ARG_DIFF_DST,
         DNNL_ARG_SCRATCHPAD},
    };
    const primitive *each = &self->primitives[direction];
    dnnl_stream_t stream = self->library->stream;
    dnnl_exec_arg_t arguments[ARGS];
    int count = 0;
    for (int arg = 0; arg < ARGS; arg++) {
        if (!each->memory[arg])
            continue;
        DNNL_TRY(dnnl_memory_set_data_handle(each->memory[arg], data[arg]));
        if (arg != STORED_FILTERS)
            arguments[count++] = (dnnl_exec_arg_t){names[direction][arg], each->memory[arg]};
    }
    const int writes = direction == WEIGHT_GRADIENT;
    const dnnl_exec_arg_t filters[] = {
        {writes ? DNNL_ARG_TO : DNNL_ARG_FROM, each->memory[STORED_FILTERS]},
        {writes ? DNNL_ARG_FROM : DNNL_ARG_TO, each->memory[FILTERS]}};
    if (!writes)
        DNNL_TRY(dnnl_primitive_execute(each->reorder, stream, 2, filters));
    DNNL_TRY(dnnl_primitive_execute(each->handle, stream, count, arguments));
    if (writes)
        DNNL_TRY(dnnl_primitive_execute(each->reorder, stream, 2, filters));
    return dnnl_stream_wait(stream);
}

static void do_nothing(const void *context, cpu_task task)
{
    (void)context, (void)task;
}

static dnnl_status_t primitive_run(const convolution *self, int direction,
                                   const thread_pool *threads, void *const data[ARGS])
{
    /* An empty parallel region sets flush-to-zero on the workers, which oneDNN shares. */
    parallel_run(threads, threads->count, do_nothing, NULL);
    const int saved = omp_get_max_threads();
    omp_set_num_threads(threads->count);
    const dnnl_status_t status = primitive_execute(self, direction, data);
    omp_set_num_threads(saved);
    return status;
}

/* Where oneDNN should write an input's gradient. */
static float *gradient_target(const levin_op *op, int input, float *temp)
{
    float *gradient = floats(&op->input_gradients[input]);
    return gradient && !accumulates(op, input) ? gradient : temp;
}

static void gradient_add(const levin_op *op, int input, const float *restrict temp)
{
    float *restrict gradient = floats(&op->input_gradients[input]);
    const int64_t count = gradient && accumulates(op, input) ? input_count(op, input) : 0;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        gradient[i] += temp[i];
}

static dnnl_status_t primitive_apply(const convolution *self, int direction, const levin_op *op,
                                     const thread_pool *threads)
{
    char *scratch = threads->shared + relu_bytes(op);
    void *gradient = op->activation ? threads->shared : op->output_gradient.data;
    const primitive *each = &self->primitives[direction];
    float *temp = (float *)(scratch + each->filter_bytes + each->workspace_bytes);
    void *data[ARGS] = {
        [SRC] = op->inputs[SRC].data,
        [FILTERS] = scratch,
        [BIAS] = op->inputs[BIAS].data,
        [DST] = direction == FORWARD ? op->output.data : gradient,
        [WORKSPACE] = scratch + each->filter_bytes,
        [STORED_FILTERS] = op->inputs[FILTERS].data,
    };
    if (direction == INPUT_GRADIENT) {
        data[SRC] = gradient_target(op, SRC, temp);
    } else if (direction == WEIGHT_GRADIENT) {
        data[STORED_FILTERS] = gradient_target(op, FILTERS, temp);
        data[BIAS] = gradient_target(op, BIAS, temp + input_count(op, FILTERS));
    }
    DNNL_TRY(primitive_run(self, direction, threads, data));
    if (direction == INPUT_GRADIENT) {
        gradient_add(op, SRC, temp);
    } else if (direction == WEIGHT_GRADIENT) {
        gradient_add(op, FILTERS, temp);
        gradient_add(op, BIAS, temp + input_count(op, FILTERS));
    }
    return dnnl_success;
}

levin_status onednn_run(void *prepared, const thread_pool *threads, const cpu_kernel *relu,
                        const levin_op *op, int backward, levin_error *error)
{
    const convolution *self = prepared;
    const levin_tensor *gradients = op->input_gradients;
    const int wanted[DIRECTIONS] = {!backward, backward && gradients[SRC].type,
                                    backward && (gradients[FILTERS].type || gradients[BIAS].type)};
    levin_op relu_op = {.code = LEVIN_OP_RELU,
                        .inputs = {op->output},
                        .output = op->output,
                        .output_gradient = op->output_gradient,
                        .input_gradients = {{threads->shared, LEVIN_F32}}};
    if (op->activation && backward)
        relu->backward(threads, &relu_op);
    dnnl_status_t status = dnnl_success;
    for (int direction = 0; direction < DIRECTIONS && status == dnnl_success; direction++)
        if (wanted[direction])
            status = primitive_apply(self, direction, op, threads);
    if (op->activation && !backward)
        relu->forward(threads, &relu_op);
    return report(status, &self->shape, error);
}

static int direction_of(const levin_instruction *instruction)
{
    return instruction->code - LEVIN_INSTRUCTION_CONVOLUTION;
}

/* The view that an instruction has for SRC, FILTERS or DST, or for its gradient. */
static const levin_view *view_for(const levin_instruction *instruction, int arg)
{
    static const int written[DIRECTIONS] = {DST, SRC, FILTERS}, first[DIRECTIONS] = {SRC, DST, DST};
    const int direction = direction_of(instruction);
    return arg == written[direction] ? &instruction->outputs[0]
                                     : &instruction->inputs[arg != first[direction]];
}

levin_status onednn_compile(onednn **library, const thread_pool *threads,
                            const levin_instruction *instruction, void **compiled,
                            cpu_scratch *scratch, levin_error *error)
{
    const levin_view *src = view_for(instruction, SRC);
    geometry shape =
        geometry_of(src->rank, src->shape, view_for(instruction, FILTERS)->shape,
                    view_for(instruction, DST)->shape, instruction->groups, &instruction->window);
    shape.wanted[direction_of(instruction)] = 1;
    LEVIN_TRY(report(convolution_create(library, threads, &shape), &shape, error));
    const convolution *self = *compiled = (*library)->convolutions;
    const primitive *each = &self->primitives[direction_of(instruction)];
    scratch->shared_bytes = each->filter_bytes + each->workspace_bytes;
    return LEVIN_OK;
}

levin_status onednn_execute(void *compiled, const thread_pool *threads,
                            const levin_instruction *instruction, levin_error *error)
{
    const convolution *self = compiled;
    const int direction = direction_of(instruction);
    void *const data[ARGS] = {
        [SRC] = view_for(instruction, SRC)->data,
        [FILTERS] = threads->shared,
        [DST] = view_for(instruction, DST)->data,
        [WORKSPACE] = threads->shared + self->primitives[direction].filter_bytes,
        [STORED_FILTERS] = view_for(instruction, FILTERS)->data,
    };
    return report(primitive_run(self, direction, threads, data), &self->shape, error);
}

void onednn_destroy(onednn *library)
{
    if (!library)
        return;
    for (convolution *self = library->convolutions, *next; self; self = next) {
        for (primitive *each = self->primitives; each < self->primitives + DIRECTIONS; each++) {
            for (int arg = 0; arg < ARGS; arg++)
                (void)dnnl_memory_destroy(each->memory[arg]);
            (void)dnnl_primitive_destroy(each->reorder);
            (void)dnnl_primitive_destroy(each->handle);
            (void)dnnl_primitive_desc_destroy(each->desc);
        }
        next = self->next;
        free(self);
    }
    (void)dnnl_primitive_attr_destroy(library->attributes);
    (void)dnnl_stream_destroy(library->stream);
    (void)dnnl_engine_destroy(library->engine);
    free(library);
}
