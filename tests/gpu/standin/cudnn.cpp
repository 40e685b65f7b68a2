/* cuDNN: convolution of channels-last floats, by the deterministic algorithms alone. */
#include "standin.h"

#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

using namespace standin;

struct cudnnContext {
    CUcontext owner = current;
    CUstream stream = nullptr;
};

struct cudnnTensorStruct {
    int64_t n, c, h, w;

    int64_t index(int64_t sample, int64_t channel, int64_t y, int64_t x) const
    {
        return ((sample * h + y) * w + x) * c + channel;
    }

    int64_t count() const
    {
        return n * c * h * w;
    }
};

struct cudnnFilterStruct : cudnnTensorStruct {
};

struct cudnnConvolutionStruct {
    int64_t padding, stride;
    cudnnMathType_t math;
};

namespace
{

constexpr size_t WORKSPACE_BYTES = 1000;
enum operand { INPUT, FILTER, OUTPUT };

template <typename T> cudnnStatus_t create(T **handle)
{
    const guard held(lock);
    context().objects++;
    *handle = new T();
    return CUDNN_STATUS_SUCCESS;
}

template <typename T> cudnnStatus_t destroy(T *handle)
{
    const guard held(lock);
    context().objects--;
    delete handle;
    return CUDNN_STATUS_SUCCESS;
}

struct convolution {
    cudnnTensorStruct shapes[3];
    cudnnConvolutionStruct window;

    cudnnStatus_t check(bool deterministic, size_t *workspace) const
    {
        require(deterministic, "a convolution's algorithm is not deterministic");
        const auto &[x, w, y] = shapes;
        *workspace = WORKSPACE_BYTES;
        return x.n == y.n && x.c == w.c && y.c == w.n &&
                       y.h == (x.h + 2 * window.padding - w.h) / window.stride + 1 &&
                       y.w == (x.w + 2 * window.padding - w.w) / window.stride + 1
                   ? CUDNN_STATUS_SUCCESS
                   : CUDNN_STATUS_BAD_PARAM;
    }

    /* Forward and both backward directions sum the same products of two operands into the third. */
    void convolve(operand result, const float *const (&data)[3], float *sums) const
    {
        const auto &[x, w, y] = shapes;
        const int left = (result + 1) % 3, right = (result + 2) % 3;
        for (int64_t out = 0; out < y.count(); out++)
            for (int64_t tap = 0; tap < w.h * w.w; tap++) {
                const int64_t pixel = out / y.c, sample = pixel / y.w / y.h;
                const int64_t row = pixel / y.w % y.h * window.stride - window.padding + tap / w.w;
                const int64_t column = pixel % y.w * window.stride - window.padding + tap % w.w;
                if (row < 0 || row >= x.h || column < 0 || column >= x.w)
                    continue;
                for (int64_t channel = 0; channel < x.c; channel++) {
                    const int64_t at[3] = {x.index(sample, channel, row, column),
                                           w.index(out % y.c, channel, tap / w.w, tap % w.w), out};
                    const float a = data[left][at[left]], b = data[right][at[right]];
                    sums[at[result]] +=
                        window.math == CUDNN_FMA_MATH ? a * b : to_tf32(a) * to_tf32(b);
                }
            }
    }

    cudnnStatus_t queue(cudnnHandle_t handle, operand result, const void *x, const void *w,
                        const void *y, const void *alpha, const void *beta, void *workspace,
                        size_t bytes, bool deterministic) const
    {
        const guard held(lock);
        require(handle->owner == &context(), "a cuDNN handle of another device was used");
        size_t needed = 0;
        if (check(deterministic, &needed) != CUDNN_STATUS_SUCCESS || bytes < needed)
            return CUDNN_STATUS_BAD_PARAM;
        const float *const data[3] = {(const float *)x, (const float *)w, (const float *)y};
        for (int i = 0; i < 3; i++)
            require(on_device(data[i], shapes[i].count() * 4) && (uintptr_t)data[i] % 16 == 0,
                    "a tensor is not aligned memory of this device");
        require(on_device(workspace, bytes), "a wrong workspace");
        context().launches++;
        enqueue(handle->stream,
                [=, self = *this, scale = *(const float *)alpha, kept = *(const float *)beta] {
                    std::memset(workspace, 0xff, bytes);
                    std::vector<float> sums(self.shapes[result].count());
                    self.convolve(result, data, sums.data());
                    float *to = (float *)data[result];
                    for (size_t i = 0; i < sums.size(); i++)
                        to[i] = scale * sums[i] + (kept != 0 ? kept * to[i] : 0);
                    return true;
                });
        return CUDNN_STATUS_SUCCESS;
    }
};

bool is_deterministic(cudnnConvolutionFwdAlgo_t algorithm)
{
    return algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
}

cudnnStatus_t set_shape(cudnnTensorStruct *shape, cudnnTensorFormat_t format, cudnnDataType_t type,
                        cudnnTensorStruct value)
{
    require(format == CUDNN_TENSOR_NHWC && type == CUDNN_DATA_FLOAT, "an unknown kind of tensor");
    *shape = value;
    return value.count() > 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

} // namespace

#define LIFE_CYCLE(noun, type)                                                                     \
    cudnnStatus_t cudnnCreate##noun(cudnn##type##_t *made)                                         \
    {                                                                                              \
        return create(made);                                                                       \
    }                                                                                              \
    cudnnStatus_t cudnnDestroy##noun(cudnn##type##_t made)                                         \
    {                                                                                              \
        return destroy(made);                                                                      \
    }

LIFE_CYCLE(, Handle)
LIFE_CYCLE(TensorDescriptor, TensorDescriptor)
LIFE_CYCLE(FilterDescriptor, FilterDescriptor)
LIFE_CYCLE(ConvolutionDescriptor, ConvolutionDescriptor)

const char *cudnnGetErrorString(cudnnStatus_t /*status*/)
{
    return "CUDNN_STATUS_BAD_PARAM";
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w)
{
    return set_shape(tensor, format, type, {n, c, h, w});
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w)
{
    return set_shape(filter, format, type, {k, c, h, w});
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t window, int pad_h,
                                              int pad_w, int u, int v, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute)
{
    require(pad_h == pad_w && u == v && dilation_h == 1 && dilation_w == 1 &&
                mode == CUDNN_CROSS_CORRELATION && compute == CUDNN_DATA_FLOAT,
            "an unknown kind of convolution");
    *window = {pad_h, u, CUDNN_DEFAULT_MATH};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t window, cudnnMathType_t math)
{
    window->math = math;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t *bytes)
{
    if (quirk("no_precomp") && algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM)
        return CUDNN_STATUS_NOT_SUPPORTED;
    return convolution{{*x, *w, *y}, *window}.check(is_deterministic(algorithm), bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t x,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t *bytes)
{
    return convolution{{*x, *w, *y}, *window}.check(algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1,
                                                    bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t window, cudnnFilterDescriptor_t w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t *bytes)
{
    return convolution{{*x, *w, *y}, *window}.check(
        algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t x, const void *x_data,
                                      cudnnFilterDescriptor_t w, const void *w_data,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void *workspace,
                                      size_t bytes, const void *beta, cudnnTensorDescriptor_t y,
                                      void *y_data)
{
    return convolution{{*x, *w, *y}, *window}.queue(handle, OUTPUT, x_data, w_data, y_data, alpha,
                                                    beta, workspace, bytes,
                                                    is_deterministic(algorithm));
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha,
                                           cudnnFilterDescriptor_t w, const void *w_data,
                                           cudnnTensorDescriptor_t y, const void *y_data,
                                           cudnnConvolutionDescriptor_t window,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void *workspace,
                                           size_t bytes, const void *beta,
                                           cudnnTensorDescriptor_t x, void *x_data)
{
    return convolution{{*x, *w, *y}, *window}.queue(handle, INPUT, x_data, w_data, y_data, alpha,
                                                    beta, workspace, bytes,
                                                    algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void *alpha,
                                             cudnnTensorDescriptor_t x, const void *x_data,
                                             cudnnTensorDescriptor_t y, const void *y_data,
                                             cudnnConvolutionDescriptor_t window,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void *workspace, size_t bytes, const void *beta,
                                             cudnnFilterDescriptor_t w, void *w_data)
{
    return convolution{{*x, *w, *y}, *window}.queue(
        handle, FILTER, x_data, w_data, y_data, alpha, beta, workspace, bytes,
        algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1);
}
