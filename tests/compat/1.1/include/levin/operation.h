/* Operations are data: a code, tensors and attributes. Models name them through graph.h, and
 * accelerators carry them out. Each has the arithmetic of its namesake in PyTorch.
 *
 * Tensors are LEVIN_F32, dense and row-major unless noted. An *image* is [N,C,H,W] in shape, with
 * the strides of channels-last memory. An operation's output never overlaps its inputs. */
#ifndef LEVIN_OPERATION_H
#define LEVIN_OPERATION_H

#include <levin/types.h>

LEVIN_BEGIN_DECLS

enum {
    /* x[...,I], weight[O,I], bias[O] or none, residual[...,O] or none ->
     * activation(x weight' + bias) + residual. ints[0]: the weight is stored [I,O] instead.
     * `activation` and the residual are fusions, which an accelerator may decline. */
    LEVIN_OP_LINEAR = 1,
    /* image, weight[O,C,KH,KW], bias[O] or none -> image. ints: stride, padding, pool.
     * Fusions: `activation`, and after it, if pool is not 0, a max pool of that size and stride. */
    LEVIN_OP_CONVOLUTION,
    /* image -> image. ints: size, stride, padding. The first of equal maxima gets the gradient;
     * an average counts the padding. */
    LEVIN_OP_MAX_POOL,
    LEVIN_OP_AVERAGE_POOL,
    /* LEVIN_I32 indices[...], table[V,C] -> [...,C]. */
    LEVIN_OP_EMBEDDING,
    /* x[...,C], weight[C], bias[C] or none. reals[0]: epsilon. */
    LEVIN_OP_LAYER_NORM,
    /* x[...,C], weight[C]. reals[0]: epsilon. */
    LEVIN_OP_RMS_NORM,
    /* qkv[N,T,3C] -> [N,T,C], causal and scaled. ints[0]: heads. Saves no T by T scores. */
    LEVIN_OP_ATTENTION,

    /* These go element by element in memory order, so any dense layout will do. */
    LEVIN_OP_RELU,
    LEVIN_OP_GELU, /* The tanh approximation. */
    LEVIN_OP_SILU,
    LEVIN_OP_TANH,
    LEVIN_OP_SIGMOID,
    /* reals[0]: p. Element i in memory is dropped if
     * levin_random_uniform(random_key, first_sample * elements per sample + i) < (float)p. */
    LEVIN_OP_DROPOUT,
    /* a, b. If b has fewer elements than a, it is repeated. */
    LEVIN_OP_ADD,
    LEVIN_OP_MULTIPLY,

    /* x -> the same shape with other strides. Both are dense; gradients have the same strides. */
    LEVIN_OP_COPY,
    /* a, b -> both, joined along the axis ints[0]. */
    LEVIN_OP_CONCATENATE,

    /* Losses add to their output, a levin_totals. Backward, they have no output gradient, and give
     * the gradient of the loss *sum*.
     * logits[...,K], LEVIN_I32 labels[...]; the weight is the number of labels. */
    LEVIN_OP_CROSS_ENTROPY,
    /* x, target of as many elements; the weight is that number. */
    LEVIN_OP_MEAN_SQUARED_ERROR,

    /* The rest work on vectors, have no backward pass and need no prepared kernel. */

    /* output = reals[0] * inputs[0] + reals[1] * output. A term whose factor is 0 is not read, so
     * this also copies and clears. */
    LEVIN_OP_SCALE_ADD = 100,
    /* Adds the sum of the squares of inputs[0] to the output, one LEVIN_F64. */
    LEVIN_OP_SUM_SQUARES,
    /* LEVIN_F64 weight w, LEVIN_F64 sum of squares s -> one LEVIN_F32, the factor that turns summed
     * gradients into clipped means: 1/w, times min(1, c / (sqrt(s)/w + 1e-6)) if c = reals[0] is
     * above 0. It is 0 if w is. */
    LEVIN_OP_GRADIENT_SCALE,
    /* gradients, their factor (one element), first moments, second moments. Updates the moments and
     * the output, which is the weights. reals: learning rate, weight decay, beta 1, beta 2,
     * epsilon. ints: the step, from 1; whether the decay is decoupled, as in AdamW. */
    LEVIN_OP_ADAM,
    /* gradients, their factor, momentum buffer or none. reals: learning rate, weight decay,
     * momentum. ints[0]: Nesterov. A buffer starts at zero. */
    LEVIN_OP_SGD
};

/* Sums over the samples seen. Accuracy is `correct` over `judged`, where `judged` is not 0. */
typedef struct levin_totals {
    double loss, weight, correct, judged;
} levin_totals;

#define LEVIN_OP_INPUTS 4

/* One use of an operation, forward or backward. A tensor of type 0 is absent. */
typedef struct levin_op {
    uint32_t struct_size;
    int32_t code;
    int32_t activation; /* The code of a fused element-wise operation, or 0. */
    int32_t training;   /* A backward pass will follow, so fill `saved`. */
    int64_t ints[6];
    double reals[6];
    uint64_t random_key;
    int64_t first_sample; /* This pass's position within the global batch. */

    levin_tensor inputs[LEVIN_OP_INPUTS];
    levin_tensor output;
    void *saved; /* What forward leaves for backward, in a layout of the kernel's own. */

    /* Backward only. Of the inputs and output, only those named in levin_op_needs have data. */
    levin_tensor output_gradient;                  /* Read, never written. */
    levin_tensor input_gradients[LEVIN_OP_INPUTS]; /* Absent where none is wanted. */
    uint32_t accumulate; /* Bit i: add to input gradient i. Otherwise overwrite all of it. */
    uint32_t reserved;
} levin_op;

enum { LEVIN_NEEDS_OUTPUT = 1 << LEVIN_OP_INPUTS };

/* What a backward pass needs from its forward pass. Arrives zeroed but for its size. */
typedef struct levin_op_needs {
    uint32_t struct_size;
    uint32_t tensors;     /* Bit i for input i, and LEVIN_NEEDS_OUTPUT. */
    uint64_t saved_bytes; /* Never more for a smaller batch. */
} levin_op_needs;

LEVIN_END_DECLS
#endif
