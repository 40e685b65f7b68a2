/* Convolution, by cuDNN, which is loaded when a model first has one. Its algorithms are fixed:
 * those that NVIDIA documents as deterministic and as taking channels-last floats in every pass. In
 * bf16-mixed they use TF32, so nothing is rounded beforehand. */
#include "gpu.h"

#include "plugins/common/nvidia/functions.h"
#include "sdk/support/buffer.h"

#include <cudnn.h>
#include <stdlib.h>

enum { INPUT, WEIGHT, BIAS };

typedef struct cudnn {
    struct {
        CUDNN_FUNCTIONS(NVIDIA_SLOT)
    } api;
    cudnnHandle_t handle;
    /* Descriptors are reused: cuDNN has read them by the time that a call returns. */
    cudnnTensorDescriptor_t input, output;
    cudnnFilterDescriptor_t filter;
    cudnnConvolutionDescriptor_t window;
} cudnn;

/* Records the first failure, and skips every call after it. */
#define CUDNN(self, call)                                                                          \
    do {                                                                                           \
        if ((self)->status == LEVIN_OK)                                                            \
            check(self, (self)->cudnn->api.call);                                                  \
    } while (0)

static const float ONE = 1, ZERO = 0;

static void check(gpu *self, cudnnStatus_t result)
{
    if (result != CUDNN_STATUS_SUCCESS)
        self->status = levin_fail(self->error, LEVIN_FAILED,
                                  "cuDNN failed: %s. CUDNN_LOGLEVEL_DBG=2 and "
                                  "CUDNN_LOGDEST_DBG=stderr make it say why.",
                                  self->cudnn->api.cudnnGetErrorString(result));
}

static void open_library(gpu *self)
{
    cudnn *library = self->cudnn = calloc(1, sizeof *library);
    if (!library) {
        self->status = out_of_memory(self->error);
        return;
    }
    self->status = nvidia_load(CUDNN_FILE, CUDNN_FUNCTIONS(NVIDIA_NAME), &library->api,
                               "convolutions need cuDNN, which is missing. Install it, or add its "
                               "folder to LD_LIBRARY_PATH",
                               self->error);
    CUDNN(self, cudnnCreate(&library->handle));
    CUDNN(self, cudnnSetStream(library->handle, self->work.stream));
    CUDNN(self, cudnnCreateTensorDescriptor(&library->input));
    CUDNN(self, cudnnCreateTensorDescriptor(&library->output));
    CUDNN(self, cudnnCreateFilterDescriptor(&library->filter));
    CUDNN(self, cudnnCreateConvolutionDescriptor(&library->window));
    if (self->status != LEVIN_OK)
        cudnn_close(self);
}

void cudnn_close(gpu *self)
{
    cudnn *library = self->cudnn;
    if (!library)
        return;
    if (library->window)
        (void)library->api.cudnnDestroyConvolutionDescriptor(library->window);
    if (library->filter)
        (void)library->api.cudnnDestroyFilterDescriptor(library->filter);
    if (library->output)
        (void)library->api.cudnnDestroyTensorDescriptor(library->output);
    if (library->input)
        (void)library->api.cudnnDestroyTensorDescriptor(library->input);
    if (library->handle && !self->hung)
        (void)library->api.cudnnDestroy(library->handle);
    free(library);
    self->cudnn = NULL;
}

#define FOUR_AXES(tensor)                                                                          \
    (int)(tensor).shape[0], (int)(tensor).shape[1], (int)(tensor).shape[2], (int)(tensor).shape[3]

/* NULL after a failure. */
static const cudnn *describe_convolution(gpu *self, const levin_op *op)
{
    if (!self->cudnn)
        open_library(self);
    const cudnn *library = self->cudnn;
    if (!library)
        return NULL;
    const int stride = (int)op->ints[0], padding = (int)op->ints[1];
    CUDNN(self, cudnnSetTensor4dDescriptor(library->input, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT,
                                           FOUR_AXES(op->inputs[INPUT])));
    CUDNN(self, cudnnSetTensor4dDescriptor(library->output, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT,
                                           FOUR_AXES(op->output)));
    CUDNN(self, cudnnSetFilter4dDescriptor(library->filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                           FOUR_AXES(op->inputs[WEIGHT])));
    CUDNN(self, cudnnSetConvolution2dDescriptor(library->window, padding, padding, stride, stride,
                                                1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    /* cuDNN's default allows TF32. */
    CUDNN(self, cudnnSetConvolutionMathType(library->window, self->precision == PRECISION_FP32
                                                                 ? CUDNN_FMA_MATH
                                                                 : CUDNN_DEFAULT_MATH));
    return self->status == LEVIN_OK ? library : NULL;
}

/* Scratch memory of the weight's shape, with the channels last as cuDNN wants them. */
static levin_tensor scratch_filter(gpu *self, const levin_op *op)
{
    levin_tensor filter = op->inputs[WEIGHT];
    filter.data = gpu_scratch(self, levin_tensor_count(&filter) * 4);
    filter.strides[1] = 1;
    filter.strides[3] = filter.shape[1];
    filter.strides[2] = filter.shape[3] * filter.strides[3];
    filter.strides[0] = filter.shape[2] * filter.strides[2];
    return filter;
}

static const void *filter_of(gpu *self, const levin_op *op)
{
    const levin_tensor filter = scratch_filter(self, op);
    copy_strided(self, &filter, &op->inputs[WEIGHT], 0);
    return filter.data;
}

/* With an activation, `saved` holds the result before it and before the bias. */
static int needs_of(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)arithmetic;
    needs->tensors =
        1U << INPUT | 1U << WEIGHT | (op->activation && op->inputs[BIAS].type ? 1U << BIAS : 0);
    needs->saved_bytes = op->activation ? (uint64_t)levin_tensor_count(&op->output) * 4 : 0;
    return op->ints[2] == 0;
}

static void forward(gpu *self, const levin_op *op)
{
    const cudnn *library = describe_convolution(self, op);
    if (!library)
        return;
    cudnnConvolutionFwdAlgo_t algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
    size_t bytes = 0;
    if (library->api.cudnnGetConvolutionForwardWorkspaceSize(
            library->handle, library->input, library->filter, library->window, library->output,
            algorithm, &bytes) != CUDNN_STATUS_SUCCESS) {
        algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
        CUDNN(self, cudnnGetConvolutionForwardWorkspaceSize(library->handle, library->input,
                                                            library->filter, library->window,
                                                            library->output, algorithm, &bytes));
    }
    const void *filter = filter_of(self, op);
    void *workspace = gpu_scratch(self, bytes);
    float *result = op->activation && op->training ? op->saved : op->output.data;
    if (!self->dry_run)
        CUDNN(self,
              cudnnConvolutionForward(library->handle, &ONE, library->input, op->inputs[INPUT].data,
                                      library->filter, filter, library->window, algorithm,
                                      workspace, bytes, &ZERO, library->output, result));
    const int64_t columns = op->output.shape[1], rows = levin_tensor_count(&op->output) / columns;
    if (op->activation || op->inputs[BIAS].type)
        LAUNCH(self, epilogue, quad_blocks(rows, columns), .from = f32_rows(result, columns),
               .bias = floats(&op->inputs[BIAS]), .to = op->output.data, .rows = rows,
               .columns = columns, .activation = op->activation);
}

static void input_gradient(gpu *self, const levin_op *op, const float *gradient)
{
    const cudnn *library = self->cudnn;
    const cudnnConvolutionBwdDataAlgo_t algorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
    size_t bytes = 0;
    CUDNN(self, cudnnGetConvolutionBackwardDataWorkspaceSize(library->handle, library->filter,
                                                             library->output, library->window,
                                                             library->input, algorithm, &bytes));
    const void *filter = filter_of(self, op);
    void *workspace = gpu_scratch(self, bytes);
    if (!self->dry_run)
        CUDNN(self,
              cudnnConvolutionBackwardData(library->handle, &ONE, library->filter, filter,
                                           library->output, gradient, library->window, algorithm,
                                           workspace, bytes, accumulates(op, INPUT) ? &ONE : &ZERO,
                                           library->input, gradient_of(op, INPUT)));
}

static void weight_gradient(gpu *self, const levin_op *op, const float *gradient)
{
    const cudnn *library = self->cudnn;
    const cudnnConvolutionBwdFilterAlgo_t algorithm = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
    size_t bytes = 0;
    CUDNN(self, cudnnGetConvolutionBackwardFilterWorkspaceSize(library->handle, library->input,
                                                               library->output, library->window,
                                                               library->filter, algorithm, &bytes));
    const levin_tensor filter = scratch_filter(self, op);
    void *workspace = gpu_scratch(self, bytes);
    if (!self->dry_run)
        CUDNN(self, cudnnConvolutionBackwardFilter(library->handle, &ONE, library->input,
                                                   op->inputs[INPUT].data, library->output,
                                                   gradient, library->window, algorithm, workspace,
                                                   bytes, &ZERO, library->filter, filter.data));
    copy_strided(self, &op->input_gradients[WEIGHT], &filter, accumulates(op, WEIGHT));
}

static void backward(gpu *self, const levin_op *op)
{
    if (!describe_convolution(self, op))
        return;
    const int64_t columns = op->output.shape[1], rows = levin_tensor_count(&op->output) / columns;
    epilogue_backward_arguments arguments = {.gradient = op->output_gradient.data,
                                             .sums = gradient_of(op, BIAS),
                                             .rows = rows,
                                             .columns = columns,
                                             .activation = op->activation,
                                             .accumulate = accumulates(op, BIAS)};
    if (op->activation) {
        arguments.bias = floats(&op->inputs[BIAS]);
        arguments.from = f32_rows(op->saved, columns);
        arguments.to = f32_rows(gpu_scratch(self, rows * columns * 4), columns);
    }
    epilogue_backward(self, arguments);
    const float *gradient = op->activation ? arguments.to.data : arguments.gradient;
    const uint64_t kept = self->scratch_used;
    if (gradient_of(op, INPUT))
        input_gradient(self, op, gradient);
    self->scratch_used = kept;
    if (gradient_of(op, WEIGHT))
        weight_gradient(self, op, gradient);
}

const operation convolution_operation = {needs_of, forward, backward};
