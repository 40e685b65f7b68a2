#include "plugins/accelerators/cpu/onednn.h"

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

typedef struct convolution {
    struct convolution *next;
    onednn *library;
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

static dnnl_status_t desc_create(convolution *self, int direction, const layout_view *of,
                                 const dnnl_dims_t strides, const dnnl_dims_t padding)
{
    dnnl_primitive_desc_t *desc = &self->primitives[direction].desc,
                          hint = self->primitives[FORWARD].desc;
    const onednn *library = self->library;
    if (direction == FORWARD)
        return dnnl_convolution_forward_primitive_desc_create(
            desc, library->engine, dnnl_forward_training, dnnl_convolution_direct, of[SRC],
            of[FILTERS], of[BIAS], of[DST], strides, NULL, padding, padding, library->attributes);
    if (direction == INPUT_GRADIENT)
        return dnnl_convolution_backward_data_primitive_desc_create(
            desc, library->engine, dnnl_convolution_direct, of[SRC], of[FILTERS], of[DST], strides,
            NULL, padding, padding, hint, library->attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        desc, library->engine, dnnl_convolution_direct, of[SRC], of[FILTERS], of[BIAS], of[DST],
        strides, NULL, padding, padding, hint, library->attributes);
}
#else
typedef dnnl_memory_desc_t layout;
typedef const dnnl_memory_desc_t *layout_view;
#define VIEW(layout) (&(layout))
#define layout_create dnnl_memory_desc_init_by_tag
#define layout_destroy(layout) (layout)

static dnnl_status_t desc_create(convolution *self, int direction, const layout_view *of,
                                 const dnnl_dims_t strides, const dnnl_dims_t padding)
{
    dnnl_convolution_desc_t op_desc;
    if (direction == FORWARD)
        DNNL_TRY(dnnl_convolution_forward_desc_init(&op_desc, dnnl_forward_training,
                                                    dnnl_convolution_direct, of[SRC], of[FILTERS],
                                                    of[BIAS], of[DST], strides, padding, padding));
    else if (direction == INPUT_GRADIENT)
        DNNL_TRY(dnnl_convolution_backward_data_desc_init(&op_desc, dnnl_convolution_direct,
                                                          of[SRC], of[FILTERS], of[DST], strides,
                                                          padding, padding));
    else
        DNNL_TRY(dnnl_convolution_backward_weights_desc_init(&op_desc, dnnl_convolution_direct,
                                                             of[SRC], of[FILTERS], of[BIAS],
                                                             of[DST], strides, padding, padding));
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

static dnnl_status_t primitive_create(convolution *self, int direction, const levin_op *op,
                                      const layout *layouts)
{
    primitive *each = &self->primitives[direction];
    dnnl_engine_t engine = self->library->engine;
    const dnnl_dims_t strides = {op->ints[0], op->ints[0]}, padding = {op->ints[1], op->ints[1]};
    layout_view of[ARGS];
    for (int arg = 0; arg < ARGS; arg++)
        of[arg] = VIEW(layouts[arg]);
    if (!op->inputs[BIAS].type || direction == INPUT_GRADIENT)
        of[BIAS] = NULL;
    DNNL_TRY(desc_create(self, direction, of, strides, padding));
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

static dnnl_status_t primitives_create(convolution *self, const levin_op *op, layout *layouts)
{
    const int64_t *filters = op->inputs[FILTERS].shape;
    const struct {
        int arg, rank;
        const int64_t *shape;
        dnnl_format_tag_t tag;
    } wanted[] = {
        {SRC, 4, op->inputs[SRC].shape, dnnl_nhwc}, {FILTERS, 4, filters, dnnl_format_tag_any},
        {STORED_FILTERS, 4, filters, dnnl_oihw},    {BIAS, 1, filters, dnnl_x},
        {DST, 4, op->output.shape, dnnl_nhwc},
    };
    for (size_t i = 0; i < LEVIN_COUNT(wanted); i++) {
        dnnl_dims_t shape = {0};
        memcpy(shape, wanted[i].shape, (size_t)wanted[i].rank * sizeof *shape);
        DNNL_TRY(
            layout_create(&layouts[wanted[i].arg], wanted[i].rank, shape, dnnl_f32, wanted[i].tag));
    }
    DNNL_TRY(primitive_create(self, FORWARD, op, layouts));
    if (op->input_gradients[SRC].type)
        DNNL_TRY(primitive_create(self, INPUT_GRADIENT, op, layouts));
    if (op->input_gradients[FILTERS].type || op->input_gradients[BIAS].type)
        DNNL_TRY(primitive_create(self, WEIGHT_GRADIENT, op, layouts));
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

static dnnl_status_t convolution_create(onednn **library, const levin_op *op)
{
    DNNL_TRY(library_start(library));
    convolution *self = calloc(1, sizeof *self);
    if (!self)
        return dnnl_out_of_memory;
    *self = (convolution){.next = (*library)->convolutions, .library = *library};
    (*library)->convolutions = self;
    layout layouts[ARGS] = {0};
    const dnnl_status_t status = primitives_create(self, op, layouts);
    for (int arg = 0; arg < ARGS; arg++)
        (void)layout_destroy(layouts[arg]);
    return status;
}

static levin_status report(dnnl_status_t status, const levin_op *op, levin_error *error)
{
    if (status == dnnl_success)
        return LEVIN_OK;
    const int64_t *image = op->inputs[SRC].shape;
    return levin_fail(error, status == dnnl_out_of_memory ? LEVIN_NO_MEMORY : LEVIN_FAILED,
                      "oneDNN failed with status %d on a convolution of [%lld,%lld,%lld,%lld] "
                      "images. ONEDNN_VERBOSE=2 shows what it tried.",
                      (int)status, (long long)image[0], (long long)image[1], (long long)image[2],
                      (long long)image[3]);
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
    /* oneDNN takes its thread count from OpenMP's setting, which belongs to the calling program. */
    const int saved = omp_get_max_threads();
    omp_set_num_threads(threads->count);
    const dnnl_status_t status = convolution_create(library, op);
    omp_set_num_threads(saved);
    LEVIN_TRY(report(status, op, error));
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

static dnnl_status_t primitive_run(const convolution *self, int direction, void *const data[ARGS])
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
    DNNL_TRY(primitive_run(self, direction, data));
    if (direction == INPUT_GRADIENT) {
        gradient_add(op, SRC, temp);
    } else if (direction == WEIGHT_GRADIENT) {
        gradient_add(op, FILTERS, temp);
        gradient_add(op, BIAS, temp + input_count(op, FILTERS));
    }
    return dnnl_success;
}

static void do_nothing(const void *context, cpu_task task)
{
    (void)context, (void)task;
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
    /* An empty parallel region sets flush-to-zero on the workers, which oneDNN shares. */
    parallel_run(threads, threads->count, do_nothing, NULL);
    const int saved = omp_get_max_threads();
    omp_set_num_threads(threads->count);
    dnnl_status_t status = dnnl_success;
    for (int direction = 0; direction < DIRECTIONS && status == dnnl_success; direction++)
        if (wanted[direction])
            status = primitive_apply(self, direction, op, threads);
    omp_set_num_threads(saved);
    if (op->activation && !backward)
        relu->forward(threads, &relu_op);
    return report(status, op, error);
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
