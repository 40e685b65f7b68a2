/* The three convolution instructions, by cuDNN. It takes two or three spatial axes, and wants the
 * filter channels-last like the images, so a filter goes through scratch memory unless both orders
 * are the same. cuDNN pads few channels, such as a first layer's three, in its own workspace. */
#include "cudnn_plan.h"

#include "sdk/support/shape.h"

/* By their roles in the forward convolution. */
enum { IMAGE, FILTER, RESULT, ROLES };
enum { MOST_WORKSPACE = 1 << 30 };

typedef struct direction {
    int inputs[2], output;
    cudnnBackendDescriptorType_t operation;
    cudnnBackendAttributeName_t alpha, beta, window, tensors[ROLES];
} direction;

#define DIRECTION(operation, name, image, filter, result)                                          \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR,                                  \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_ALPHA,                                           \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_BETA,                                            \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_CONV_DESC,                                       \
    {                                                                                              \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_##image,                                         \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_##filter,                                    \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_##result                                     \
    }

static const direction directions[] = {
    [LEVIN_INSTRUCTION_CONVOLUTION] = {{IMAGE, FILTER},
                                       RESULT,
                                       DIRECTION(FORWARD, FORWARD, X, W, Y)},
    [LEVIN_INSTRUCTION_CONVOLUTION_INPUT_GRADIENT] =
        {{RESULT, FILTER}, IMAGE, DIRECTION(BACKWARD_DATA, BWD_DATA, DX, W, DY)},
    [LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT] =
        {{RESULT, IMAGE}, FILTER, DIRECTION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)},
};

/* The number of groups follows from the channels of the image and of the filter. */
static void describe(cudnn_graph *graph, const cudnn_call *call)
{
    const direction *names = &directions[call->code];
    const levin_window *window = &call->window;
    const int64_t axes = call->views[IMAGE].rank - 2;
    descriptor tensors[ROLES];
    for (int role = 0; role < ROLES; role++)
        tensors[role] = cudnn_argument(graph, role);
    descriptor convolution =
        DESCRIBE(graph, CONVOLUTION,
                 ATTRIBUTE(CONVOLUTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT),
                 ATTRIBUTE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, cudnnConvolutionMode_t,
                           CUDNN_CROSS_CORRELATION),
                 INTEGERS(CONVOLUTION_SPATIAL_DIMS, 1, &axes),
                 INTEGERS(CONVOLUTION_PRE_PADDINGS, axes, window->padding),
                 INTEGERS(CONVOLUTION_POST_PADDINGS, axes, window->padding),
                 INTEGERS(CONVOLUTION_DILATIONS, axes, window->dilation),
                 INTEGERS(CONVOLUTION_FILTER_STRIDES, axes, window->stride));
    const float alpha = 1, beta = 0;
    const cudnn_attribute attributes[] = {
        {names->alpha, CUDNN_TYPE_FLOAT, 1, &alpha},
        {names->beta, CUDNN_TYPE_FLOAT, 1, &beta},
        {names->window, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &convolution},
        {names->tensors[IMAGE], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[IMAGE]},
        {names->tensors[FILTER], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[FILTER]},
        {names->tensors[RESULT], CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensors[RESULT]},
        {0}};
    cudnn_add_operation(graph, cudnn_describe(graph, names->operation, attributes));
}

static levin_view channels_last(levin_view view)
{
    view.strides[1] = 1;
    int64_t stride = view.shape[1];
    for (int32_t axis = view.rank - 1; axis > 1; axis--) {
        view.strides[axis] = stride;
        stride *= view.shape[axis];
    }
    view.strides[0] = stride;
    return view;
}

/* One spatial axis becomes the second of two. */
static levin_window window_of(const levin_instruction *instruction)
{
    const int32_t axes = instruction->outputs[0].rank - 2, added = axes == 1;
    levin_window window = {{1, 1, 1}, {0}, {1, 1, 1}};
    for (int32_t axis = 0; axis < axes; axis++) {
        window.stride[added + axis] = instruction->window.stride[axis];
        window.padding[added + axis] = instruction->window.padding[axis];
        window.dilation[added + axis] = instruction->window.dilation[axis];
    }
    return window;
}

/* Engines that need much memory are the last resort. */
static void convolve(gpu *self, cudnn_call *call)
{
    call->most_workspace = MOST_WORKSPACE;
    if (!cudnn_run(self, call))
        return;
    call->most_workspace = INT64_MAX;
    const char *refusal = cudnn_run(self, call);
    const levin_view *image = &call->views[IMAGE], *filter = &call->views[FILTER];
    if (refusal)
        self->status = levin_fail(
            self->error, LEVIN_UNSUPPORTED,
            "cuDNN has no deterministic engine for the convolution of %s by %s on the %s (%s). Try "
            "another --precision or a smaller --batch-size, or use --accelerator=cpu.",
            shape_format(image->rank, image->shape).text,
            shape_format(filter->rank, filter->shape).text, self->name, refusal);
}

static void run(gpu *self, const levin_instruction *instruction)
{
    self->status = cudnn_open(self, self->error);
    if (self->status != LEVIN_OK)
        return;
    const direction *roles = &directions[instruction->code];
    const uint64_t kept = self->scratch_used;
    levin_view views[ROLES];
    views[roles->output] = instruction->outputs[0];
    for (int i = 0; i < 2; i++)
        views[roles->inputs[i]] = instruction->inputs[i];
    cudnn_call call = {describe, (int16_t)instruction->code, .window = window_of(instruction)};
    for (int role = 0; role < ROLES; role++) {
        views[role] = views[role].rank == 3 ? unsqueezed(views[role], 2) : views[role];
        call.views[role] = channels_last(views[role]);
    }
    const levin_view *filter = &views[FILTER];
    const int reorders = !same_strides(filter, &call.views[FILTER]);
    if (reorders)
        call.views[FILTER].data =
            scratch_view(self, filter->type, filter->rank, filter->shape).data;
    if (reorders && roles->output != FILTER)
        gpu_copy_view(self, call.views[FILTER], *filter, 0);
    call.outputs = 1U << roles->output;
    convolve(self, &call);
    if (reorders && roles->output == FILTER)
        gpu_copy_view(self, *filter, call.views[FILTER], 0);
    self->scratch_used = kept;
}

static int accepts(const levin_instruction *instruction, precision arithmetic)
{
    const int32_t type = instruction->inputs[0].type;
    return instruction->inputs[1].type == type && instruction->outputs[0].type == type &&
           (type == LEVIN_F32 || (type == LEVIN_BF16 && arithmetic == PRECISION_BF16)) &&
           view_count(&instruction->inputs[0]) > 0 && view_count(&instruction->inputs[1]) > 0;
}

const instruction_kind convolution_instruction = {accepts, run};
