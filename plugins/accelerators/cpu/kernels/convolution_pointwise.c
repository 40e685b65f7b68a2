/* Convolutions with a single tap, and no stride or padding. Channels-last images are matrices with
 * a row for each pixel, so these are GEMMs of the tensors as they lie.
 *
 *   y = x weight' + bias;  dx = dy weight;  dweight = dy' x */
#include "plugins/accelerators/cpu/convolution_kernel.h"
#include "plugins/accelerators/cpu/kernels/gemm.h"

static int accepts(const convolution_shape *shape)
{
    for (int axis = 0; axis < shape->spatial_axes; axis++)
        if (shape->filter[axis] > 1 || shape->window.stride[axis] > 1 ||
            shape->window.padding[axis])
            return 0;
    /* Tasks never split the pixels of the weight's gradient, so it must be large enough to share.
     */
    const int summed = shape->direction == WEIGHT_GRADIENT;
    return shape->groups == 1 && !(summed && shape->has_bias) &&
           min_i64(shape->inputs, shape->outputs) >= (summed ? 96 : PANEL);
}

static cpu_scratch scratch(const convolution_shape *shape)
{
    (void)shape;
    return (cpu_scratch){.local_bytes = GEMM_SCRATCH_BYTES};
}

typedef struct bias_args {
    const float *bias;
    float *y;
    int64_t outputs;
} bias_args;

static void add_bias(const void *context, cpu_range rows, cpu_range columns)
{
    const bias_args *args = context;
    for (int64_t row = rows.begin; row < rows.end; row++)
        floats_store(args->y + row * args->outputs + columns.begin, args->bias + columns.begin,
                     columns.end - columns.begin, 1);
}

static void run(const thread_pool *threads, const convolution_shape *shape,
                const convolution_operands *operands)
{
    float *const *data = operands->data;
    const int64_t inputs = shape->inputs, outputs = shape->outputs;
    int64_t pixels = shape->samples;
    for (int axis = 0; axis < shape->spatial_axes; axis++)
        pixels *= shape->dst[axis];
    const matrix x = {data[SRC], inputs, 1}, dy = {data[DST], outputs, 1};
    const matrix weight = {data[FILTERS], inputs, 1};
    if (shape->direction == FORWARD)
        gemm_run(threads, &(gemm_args){pixels, outputs, inputs, x, matrix_transposed(weight),
                                       data[DST], .epilogue = data[BIAS] ? add_bias : NULL,
                                       .context = &(bias_args){data[BIAS], data[DST], outputs}});
    else if (shape->direction == INPUT_GRADIENT)
        gemm_run(threads, &(gemm_args){pixels, inputs, outputs, dy, weight, data[SRC],
                                       is_added(operands, SRC)});
    else
        gemm_run(threads, &(gemm_args){outputs, inputs, pixels, matrix_transposed(dy), x,
                                       data[FILTERS], is_added(operands, FILTERS)});
}

const convolution_kernel PER_ISA(pointwise_convolution) = {accepts, scratch, run};
