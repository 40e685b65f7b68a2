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

enum { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, PASSES };
/* What a pass reads or writes: in a backward pass, some of these are gradients. */
enum { IMAGE, FILTERS, BIAS, RESULT, WORKSPACE, STORED_FILTERS, ROLES };

typedef struct pass {
    dnnl_primitive_desc_t plan;
    dnnl_primitive_t primitive;
    dnnl_primitive_t reorder; /* Between the filters as stored and as the primitive likes them. */
    dnnl_memory_t memory[ROLES];
    int64_t filter_bytes, workspace_bytes;
} pass;

typedef struct convolution {
    struct convolution *next;
    onednn *library;
    pass passes[PASSES];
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

static dnnl_status_t plan_create(convolution *self, int which, const layout_view *of,
                                 const dnnl_dims_t strides, const dnnl_dims_t padding)
{
    dnnl_primitive_desc_t *plan = &self->passes[which].plan, hint = self->passes[FORWARD].plan;
    const onednn *library = self->library;
    if (which == FORWARD)
        return dnnl_convolution_forward_primitive_desc_create(
            plan, library->engine, dnnl_forward_training, dnnl_convolution_direct, of[IMAGE],
            of[FILTERS], of[BIAS], of[RESULT], strides, NULL, padding, padding,
            library->attributes);
    if (which == INPUT_GRADIENT)
        return dnnl_convolution_backward_data_primitive_desc_create(
            plan, library->engine, dnnl_convolution_direct, of[IMAGE], of[FILTERS], of[RESULT],
            strides, NULL, padding, padding, hint, library->attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        plan, library->engine, dnnl_convolution_direct, of[IMAGE], of[FILTERS], of[BIAS],
        of[RESULT], strides, NULL, padding, padding, hint, library->attributes);
}
#else
typedef dnnl_memory_desc_t layout;
typedef const dnnl_memory_desc_t *layout_view;
#define VIEW(layout) (&(layout))
#define layout_create dnnl_memory_desc_init_by_tag
#define layout_destroy(layout) (layout)

static dnnl_status_t plan_create(convolution *self, int which, const layout_view *of,
                                 const dnnl_dims_t strides, const dnnl_dims_t padding)
{
    dnnl_convolution_desc_t wish;
    if (which == FORWARD)
        DNNL_TRY(dnnl_convolution_forward_desc_init(
            &wish, dnnl_forward_training, dnnl_convolution_direct, of[IMAGE], of[FILTERS], of[BIAS],
            of[RESULT], strides, padding, padding));
    else if (which == INPUT_GRADIENT)
        DNNL_TRY(dnnl_convolution_backward_data_desc_init(&wish, dnnl_convolution_direct, of[IMAGE],
                                                          of[FILTERS], of[RESULT], strides, padding,
                                                          padding));
    else
        DNNL_TRY(dnnl_convolution_backward_weights_desc_init(
            &wish, dnnl_convolution_direct, of[IMAGE], of[FILTERS], of[BIAS], of[RESULT], strides,
            padding, padding));
    return dnnl_primitive_desc_create(&self->passes[which].plan, &wish, self->library->attributes,
                                      self->library->engine, self->passes[FORWARD].plan);
}
#endif

static dnnl_status_t reorder_create(pass *self, dnnl_engine_t engine, layout_view from,
                                    layout_view to)
{
    dnnl_primitive_desc_t plan = NULL;
    DNNL_TRY(dnnl_reorder_primitive_desc_create(&plan, from, engine, to, engine, NULL));
    const dnnl_status_t status = dnnl_primitive_create(&self->reorder, plan);
    (void)dnnl_primitive_desc_destroy(plan);
    return status;
}

static dnnl_status_t pass_create(convolution *self, int which, const levin_op *op,
                                 const layout *layouts)
{
    pass *each = &self->passes[which];
    dnnl_engine_t engine = self->library->engine;
    const dnnl_dims_t strides = {op->ints[0], op->ints[0]}, padding = {op->ints[1], op->ints[1]};
    layout_view of[ROLES];
    for (int role = 0; role < ROLES; role++)
        of[role] = VIEW(layouts[role]);
    if (!op->inputs[BIAS].type || which == INPUT_GRADIENT)
        of[BIAS] = NULL;
    DNNL_TRY(plan_create(self, which, of, strides, padding));
    DNNL_TRY(dnnl_primitive_create(&each->primitive, each->plan));

    const int writes = which == WEIGHT_GRADIENT;
    of[FILTERS] = dnnl_primitive_desc_query_md(
        each->plan, writes ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
    of[WORKSPACE] = dnnl_primitive_desc_query_md(each->plan, dnnl_query_scratchpad_md, 0);
    each->filter_bytes = round_up((int64_t)dnnl_memory_desc_get_size(of[FILTERS]), 64);
    each->workspace_bytes = round_up((int64_t)dnnl_memory_desc_get_size(of[WORKSPACE]), 64);
    for (int role = 0; role < ROLES; role++)
        if (of[role])
            DNNL_TRY(dnnl_memory_create(&each->memory[role], of[role], engine, DNNL_MEMORY_NONE));
    return reorder_create(each, engine, of[writes ? FILTERS : STORED_FILTERS],
                          of[writes ? STORED_FILTERS : FILTERS]);
}

static dnnl_status_t passes_create(convolution *self, const levin_op *op, layout *layouts)
{
    const int64_t *filters = op->inputs[FILTERS].shape;
    const struct {
        int role, rank;
        const int64_t *shape;
        dnnl_format_tag_t tag;
    } wanted[] = {
        {IMAGE, 4, op->inputs[IMAGE].shape, dnnl_nhwc}, {FILTERS, 4, filters, dnnl_format_tag_any},
        {STORED_FILTERS, 4, filters, dnnl_oihw},        {BIAS, 1, filters, dnnl_x},
        {RESULT, 4, op->output.shape, dnnl_nhwc},
    };
    for (size_t i = 0; i < LEVIN_COUNT(wanted); i++) {
        dnnl_dims_t shape = {0};
        memcpy(shape, wanted[i].shape, (size_t)wanted[i].rank * sizeof *shape);
        DNNL_TRY(layout_create(&layouts[wanted[i].role], wanted[i].rank, shape, dnnl_f32,
                               wanted[i].tag));
    }
    DNNL_TRY(pass_create(self, FORWARD, op, layouts));
    if (op->input_gradients[IMAGE].type)
        DNNL_TRY(pass_create(self, INPUT_GRADIENT, op, layouts));
    if (op->input_gradients[FILTERS].type || op->input_gradients[BIAS].type)
        DNNL_TRY(pass_create(self, WEIGHT_GRADIENT, op, layouts));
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
    layout layouts[ROLES] = {0};
    const dnnl_status_t status = passes_create(self, op, layouts);
    for (int role = 0; role < ROLES; role++)
        (void)layout_destroy(layouts[role]);
    return status;
}

static levin_status report(dnnl_status_t status, const levin_op *op, levin_error *error)
{
    if (status == dnnl_success)
        return LEVIN_OK;
    const int64_t *image = op->inputs[IMAGE].shape;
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
static int64_t inner_bytes(const levin_op *op)
{
    return op->activation ? round_up(float_bytes(levin_tensor_count(&op->output)), 64) : 0;
}

levin_status onednn_prepare(onednn **library, const cpu_team *team, const levin_op *op,
                            void **prepared, cpu_scratch *scratch, levin_error *error)
{
    /* oneDNN sizes its work by the calling thread's setting, which is the host program's. */
    const int threads = omp_get_max_threads();
    omp_set_num_threads(team->threads);
    const dnnl_status_t status = convolution_create(library, op);
    omp_set_num_threads(threads);
    LEVIN_TRY(report(status, op, error));
    convolution *self = *prepared = (*library)->convolutions;
    /* oneDNN only overwrites, so a gradient that is to be added passes through spare memory. */
    const int64_t spare[PASSES] = {[INPUT_GRADIENT] = input_count(op, IMAGE),
                                   [WEIGHT_GRADIENT] =
                                       input_count(op, FILTERS) + input_count(op, BIAS)};
    for (int which = 0; which < PASSES; which++) {
        const pass *each = &self->passes[which];
        const int64_t bytes =
            each->filter_bytes + each->workspace_bytes + float_bytes(spare[which]);
        if (each->primitive)
            scratch->shared_bytes = max_i64(scratch->shared_bytes, inner_bytes(op) + bytes);
    }
    return LEVIN_OK;
}

static dnnl_status_t pass_run(const convolution *self, int which, void *const data[ROLES])
{
    static const int names[PASSES][STORED_FILTERS] = {
        {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD},
        {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, 0, DNNL_ARG_DIFF_DST, DNNL_ARG_SCRATCHPAD},
        {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS, DNNL_ARG_DIFF_DST,
         DNNL_ARG_SCRATCHPAD},
    };
    const pass *each = &self->passes[which];
    dnnl_stream_t stream = self->library->stream;
    dnnl_exec_arg_t arguments[ROLES];
    int count = 0;
    for (int role = 0; role < ROLES; role++) {
        if (!each->memory[role])
            continue;
        DNNL_TRY(dnnl_memory_set_data_handle(each->memory[role], data[role]));
        if (role != STORED_FILTERS)
            arguments[count++] = (dnnl_exec_arg_t){names[which][role], each->memory[role]};
    }
    const int writes = which == WEIGHT_GRADIENT;
    const dnnl_exec_arg_t filters[] = {
        {writes ? DNNL_ARG_TO : DNNL_ARG_FROM, each->memory[STORED_FILTERS]},
        {writes ? DNNL_ARG_FROM : DNNL_ARG_TO, each->memory[FILTERS]}};
    if (!writes)
        DNNL_TRY(dnnl_primitive_execute(each->reorder, stream, 2, filters));
    DNNL_TRY(dnnl_primitive_execute(each->primitive, stream, count, arguments));
    if (writes)
        DNNL_TRY(dnnl_primitive_execute(each->reorder, stream, 2, filters));
    return dnnl_stream_wait(stream);
}

/* Where oneDNN should write an input's gradient. */
static float *gradient_place(const levin_op *op, int input, float *spare)
{
    float *gradient = floats(&op->input_gradients[input]);
    return gradient && !accumulates(op, input) ? gradient : spare;
}

static void gradient_add(const levin_op *op, int input, const float *restrict spare)
{
    float *restrict gradient = floats(&op->input_gradients[input]);
    const int64_t count = gradient && accumulates(op, input) ? input_count(op, input) : 0;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        gradient[i] += spare[i];
}

static dnnl_status_t pass_apply(const convolution *self, int which, const levin_op *op,
                                const cpu_team *team)
{
    char *scratch = team->shared + inner_bytes(op);
    void *gradient = op->activation ? team->shared : op->output_gradient.data;
    const pass *each = &self->passes[which];
    float *spare = (float *)(scratch + each->filter_bytes + each->workspace_bytes);
    void *data[ROLES] = {
        [IMAGE] = op->inputs[IMAGE].data,
        [FILTERS] = scratch,
        [BIAS] = op->inputs[BIAS].data,
        [RESULT] = which == FORWARD ? op->output.data : gradient,
        [WORKSPACE] = scratch + each->filter_bytes,
        [STORED_FILTERS] = op->inputs[FILTERS].data,
    };
    if (which == INPUT_GRADIENT) {
        data[IMAGE] = gradient_place(op, IMAGE, spare);
    } else if (which == WEIGHT_GRADIENT) {
        data[STORED_FILTERS] = gradient_place(op, FILTERS, spare);
        data[BIAS] = gradient_place(op, BIAS, spare + input_count(op, FILTERS));
    }
    DNNL_TRY(pass_run(self, which, data));
    if (which == INPUT_GRADIENT) {
        gradient_add(op, IMAGE, spare);
    } else if (which == WEIGHT_GRADIENT) {
        gradient_add(op, FILTERS, spare);
        gradient_add(op, BIAS, spare + input_count(op, FILTERS));
    }
    return dnnl_success;
}

static void do_nothing(const void *context, cpu_part part)
{
    (void)context, (void)part;
}

levin_status onednn_run(void *prepared, const cpu_team *team, const cpu_kernel *relu,
                        const levin_op *op, int backward, levin_error *error)
{
    const convolution *self = prepared;
    const levin_tensor *gradients = op->input_gradients;
    const int wanted[PASSES] = {!backward, backward && gradients[IMAGE].type,
                                backward && (gradients[FILTERS].type || gradients[BIAS].type)};
    levin_op rectify = {.code = LEVIN_OP_RELU,
                        .inputs = {op->output},
                        .output = op->output,
                        .output_gradient = op->output_gradient,
                        .input_gradients = {{team->shared, LEVIN_F32}}};
    if (op->activation && backward)
        relu->backward(team, &rectify);
    /* Any job leaves the workers, which oneDNN shares, flushing denormals. */
    team_run(team, team->threads, do_nothing, NULL);
    const int threads = omp_get_max_threads();
    omp_set_num_threads(team->threads);
    dnnl_status_t status = dnnl_success;
    for (int which = 0; which < PASSES && status == dnnl_success; which++)
        if (wanted[which])
            status = pass_apply(self, which, op, team);
    omp_set_num_threads(threads);
    if (op->activation && !backward)
        relu->forward(team, &rectify);
    return report(status, op, error);
}

void onednn_destroy(onednn *library)
{
    if (!library)
        return;
    for (convolution *self = library->convolutions, *next; self; self = next) {
        for (pass *each = self->passes; each < self->passes + PASSES; each++) {
            for (int role = 0; role < ROLES; role++)
                (void)dnnl_memory_destroy(each->memory[role]);
            (void)dnnl_primitive_destroy(each->reorder);
            (void)dnnl_primitive_destroy(each->primitive);
            (void)dnnl_primitive_desc_destroy(each->plan);
        }
        next = self->next;
        free(self);
    }
    (void)dnnl_primitive_attr_destroy(library->attributes);
    (void)dnnl_stream_destroy(library->stream);
    (void)dnnl_engine_destroy(library->engine);
    free(library);
}
