/* Instructions: what a compiled graph asks of an accelerator, beyond the operations of
 * operation.h. Since ABI 1.1.
 *
 * An instruction reads and writes strided, typed views, and has the arithmetic of its namesake in
 * PyTorch. Levin derives gradients as further instructions, so none has a backward pass of its own.
 * No input overlaps an output, except where noted, and an output has at least one element.
 *
 * Later releases add codes, functions, reductions and element types, so decline any that you do not
 * know, wherever it occurs. They never give an old code a new attribute or view: a new form gets a
 * new code. */
#ifndef LEVIN_INSTRUCTION_H
#define LEVIN_INSTRUCTION_H

#include <levin/types.h>

LEVIN_BEGIN_DECLS

#define LEVIN_MAX_AXES 8

/* Memory that someone else owns. Strides count elements and are never negative; an input's may be
 * 0. The stride of an axis of size 1 means nothing. A view of type 0 is absent. */
typedef struct levin_view {
    void *data;
    int32_t type;
    int32_t rank;
    int64_t shape[LEVIN_MAX_AXES];
    int64_t strides[LEVIN_MAX_AXES];
    uint64_t start; /* For LEVIN_FN_POSITION. Like `data`, it is set only for `execute`. */
} levin_view;

/* Element-wise functions. Arithmetic is on LEVIN_F32, LEVIN_I64 or LEVIN_BOOL, and all arguments
 * have one type. Integers wrap. Only a cast, a sum, a product or a quotient may be of LEVIN_F64. */
enum {
    /* Of a real or an integer. */
    LEVIN_FN_NEGATE = 1,
    LEVIN_FN_ABS,
    LEVIN_FN_SIGN,
    /* Of a real. */
    LEVIN_FN_EXP,
    LEVIN_FN_EXPM1,
    LEVIN_FN_LOG,
    LEVIN_FN_LOG1P,
    LEVIN_FN_SQRT,
    LEVIN_FN_RSQRT,
    LEVIN_FN_SIN,
    LEVIN_FN_COS,
    LEVIN_FN_TANH,
    LEVIN_FN_SIGMOID,
    LEVIN_FN_ERF,
    LEVIN_FN_FLOOR,
    LEVIN_FN_ROUND, /* Halves go to the even neighbour. */
    LEVIN_FN_RELU,
    LEVIN_FN_GELU, /* By erf. */
    LEVIN_FN_GELU_TANH,
    LEVIN_FN_SILU,

    /* Of two reals or two integers. */
    LEVIN_FN_ADD = 32,
    LEVIN_FN_SUBTRACT,
    LEVIN_FN_MULTIPLY,
    LEVIN_FN_FLOOR_DIVIDE, /* Dividing an integer by 0 is an error, here and in the remainder. */
    LEVIN_FN_REMAINDER,    /* With the divisor's sign. */
    LEVIN_FN_MAXIMUM,      /* NaN if either is, as is the minimum. */
    LEVIN_FN_MINIMUM,
    /* Of two reals. */
    LEVIN_FN_DIVIDE,
    LEVIN_FN_POWER,
    LEVIN_FN_ATAN2,
    /* Of two reals or two integers; the result is a boolean. */
    LEVIN_FN_EQUAL,
    LEVIN_FN_NOT_EQUAL,
    LEVIN_FN_LESS,
    LEVIN_FN_LESS_EQUAL,
    /* Of two booleans, or bit by bit of two integers. */
    LEVIN_FN_AND,
    LEVIN_FN_OR,
    LEVIN_FN_XOR,

    /* The rest occur only in a program's steps. */
    LEVIN_FN_WHERE = 64, /* A boolean, and the results where it is true and where it is false. */
    LEVIN_FN_CAST,       /* To the step's type. A real is cut toward 0; all but 0 is true. */
    /* An integer p -> levin_random_uniform(levin_random(random_key, `integer`), p). */
    LEVIN_FN_UNIFORM,
    LEVIN_FN_CONSTANT, /* `real` or, for an integer or a boolean, `integer`. */
    /* The element of input number `integer`. LEVIN_I32 and LEVIN_U8 widen to LEVIN_I64, and
     * LEVIN_BF16 to LEVIN_F32. */
    LEVIN_FN_LOAD,
    /* Input number `integer` has no data: the result is `start` plus the element's offset. */
    LEVIN_FN_POSITION,
    /* Writes its argument to output number `integer`, narrowing it as a load widens. A real becomes
     * LEVIN_BF16 by rounding to nearest even. */
    LEVIN_FN_STORE
};

/* One step of an element-wise program. Its arguments are the results of earlier steps. */
typedef struct levin_step {
    int32_t function;
    int32_t type;         /* Of its result. */
    int32_t arguments[3]; /* -1 where there is none. */
    int32_t reserved;
    int64_t integer;
    double real;
} levin_step;

/* A program's limits. Its views are its inputs and outputs together. */
enum { LEVIN_MAX_STEPS = 96, LEVIN_MAX_VIEWS = 24 };

/* Reductions, of reals or integers. The maximum of anything with a NaN is NaN. */
enum {
    LEVIN_REDUCE_SUM = 1,
    LEVIN_REDUCE_PRODUCT,
    LEVIN_REDUCE_MAX,
    LEVIN_REDUCE_MIN,
    LEVIN_REDUCE_LOGSUMEXP, /* Of reals. */
    LEVIN_REDUCE_ARGMAX,    /* Along one axis: the LEVIN_I64 position of the first maximum. */
    LEVIN_REDUCE_ARGMIN
};

/* How a window slides over one to three spatial axes. Padding is on both sides. */
typedef struct levin_window {
    int64_t stride[3], padding[3], dilation[3];
} levin_window;

/* Views are LEVIN_F32 with any strides, unless noted. Absent ones at the end of a list may be left
 * out. An *image* is [N,C,...] in shape, with one to three spatial axes, and dense in channels-last
 * order.
 *
 * A *fusion* is a form of an instruction that an accelerator may decline while it accepts the plain
 * one. So is every form with *bf16* views, which Levin then casts; but MAP must take LEVIN_BF16.
 * Sums are in fp32 all the same, and a result is rounded once. */
enum {
    /* Primitives, which every graph may need. */

    /* Runs `steps` for each element. All views have one shape, and any type. The loads of an
     * element come before its stores, so an input may be the very same view as an output. */
    LEVIN_INSTRUCTION_MAP = 1,
    /* x, real, bf16 or integer -> `reduction` over `axes`, which the output has with size 1. Only a
     * sum or a product may be over no elements. */
    LEVIN_INSTRUCTION_REDUCE,
    /* x, real or integer -> its running sums along `axis`. */
    LEVIN_INSTRUCTION_CUMSUM,
    /* x, real or integer -> the LEVIN_I64 positions that sort it along `axis`, rising and stable,
     * with NaN last. */
    LEVIN_INSTRUCTION_ARGSORT,
    /* x of any type, LEVIN_I64 index -> y[..,i,..] = x[..,index[..,i,..],..] along `axis`. The
     * index has y's shape, and so has x but along that axis. An index out of range is an error. */
    LEVIN_INSTRUCTION_GATHER,
    /* x, real or integer, LEVIN_I64 index of its shape -> y[..,index[..,i,..],..] += x[..,i,..], in
     * an order that the index decides. The output holds values to add to. An index out of range is
     * an error. */
    LEVIN_INSTRUCTION_SCATTER_ADD,
    /* a[...,M,K], b[...,K,N], c[...,M,N] or none -> a b + c, row-major. The leading axes are alike.
     * In a and b, one of the last two strides is 1 and the other is at least the size of the axis
     * that has it. Each of a, b and the output is real or bf16.
     * Fusion: c. It is a row with strides of 0 on its other axes, real or of the output's type; or
     * it is laid out like the output, and may be the very same view.
     * Fusion: where the views have two axes, a second, dense output: [M,1] for the sums of a's
     * rows, or [1,N] for those of b's columns. */
    LEVIN_INSTRUCTION_MATMUL,
    /* image[N,C,...], row-major weight[O,C/groups,...] -> image[N,O,...], by `window`. Here and in
     * the next two, all views are real, or all bf16. */
    LEVIN_INSTRUCTION_CONVOLUTION,
    /* The gradient of that output, the weight -> the gradient of the image. This is also the
     * transposed convolution. The output may reach up to a stride less 1 past the last window. */
    LEVIN_INSTRUCTION_CONVOLUTION_INPUT_GRADIENT,
    /* The gradient of that output, the image -> the row-major gradient of the weight. */
    LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT,

    /* Composites. Levin replaces one that is declined by primitives. An accelerator that accepts
     * one accepts its gradient too, with all the views that go with that form. */

    /* x -> softmax along the last axis, whose stride is 1 in both. Each is real or bf16. */
    LEVIN_INSTRUCTION_SOFTMAX = 32,
    /* x, weight[C], bias[C] -> y, mean[C], biased variance[C], with `epsilon`. x and y are both
     * images, or both row-major [N,C,...] or [N,C]; the vectors are dense. x, y and their gradients
     * are all real, or all bf16.
     * Fusion: with an `activation`, which is LEVIN_FN_RELU, y is rectified. A fourth input like x,
     * if there is one, is added before that. */
    LEVIN_INSTRUCTION_BATCH_NORM,
    /* y's gradient (laid out like x), x, weight, mean, variance -> those of x, weight and bias.
     * With an `activation`, the bias is a sixth input. If there was an addend, y is a seventh, and
     * the addend's gradient a fourth output; and an eighth input, if any, is added to the first. */
    LEVIN_INSTRUCTION_BATCH_NORM_GRADIENT,
    /* q[N,H,T,D], k[N,G,S,D], v[N,G,S,E], mask[N,H,T,S] or none -> y[N,H,T,E], and the row-major
     * log of each softmax's denominator [N,H,T]: y = softmax(scale q k' + mask) v. Head h uses
     * group h / (H/G). With `causal`, query t sees keys 0 to t. A query whose scores are all minus
     * infinity gives zeros. The last axis of q, k, v and y has stride 1. Those four and their
     * gradients are all real, or all bf16. */
    LEVIN_INSTRUCTION_ATTENTION,
    /* q, k, v, mask or none, y, those logs, y's gradient -> the gradients of q, k and v. All
     * gradients have stride 1 on their last axis. */
    LEVIN_INSTRUCTION_ATTENTION_GRADIENT,
    /* x[...,C], weight[C] or none, bias[C] or none -> y[...,C], 1 / deviation[...,1], mean[...,1]
     * or none, with `epsilon`: a layer norm, or without the mean an RMS norm. All are row-major,
     * and x and y are each real or bf16.
     * Fusion, here and in the next: a fourth output, which is a bf16 copy of the first.
     * Fusion: a fourth input like x, real or bf16, is added to x, and that real sum is a fifth
     * output. */
    LEVIN_INSTRUCTION_NORM,
    /* y's gradient, x, weight, 1 / deviation, mean, c like x or none -> x's gradient plus c, and
     * the gradients of weight and bias. Each output may be absent, and each view of x's shape is
     * real or bf16. The first output may be the very same view as c. */
    LEVIN_INSTRUCTION_NORM_GRADIENT,
    /* image[N,C,H,W] -> an image of the `reduction` of each square of `size`, by `window`; and a
     * second one like it or none, which only the gradient reads. LEVIN_REDUCE_SUM stands for the
     * average, which counts the padding. Here and in the next, all are real, or all bf16. */
    LEVIN_INSTRUCTION_POOL,
    /* The gradient of that output, and for LEVIN_REDUCE_MAX the second output -> the gradient of
     * the image. The first of equal maxima gets it. */
    LEVIN_INSTRUCTION_POOL_GRADIENT,
    /* A linear layer and its cross-entropy, whose logits x weight' + bias are never stored.
     * x[R,I], weight[K,I], bias[K] or none, LEVIN_I64 labels[R], factors[R] or none ->
     * losses[R], LEVIN_I64 positions of the first largest logits [R]; and, of the sum of factors
     * times losses, the gradients of x, weight and bias. The last two hold values to add to. Each
     * output may be absent, and all views are row-major. x, its gradient and the weight are each
     * real or bf16. A row whose label is negative is skipped: its loss and its gradient are 0, and
     * its position is -1. A label of K or more is an error. */
    LEVIN_INSTRUCTION_CLASSIFIER
};

typedef struct levin_instruction {
    uint32_t struct_size;
    int32_t code;
    uint32_t input_count, output_count;
    const levin_view *inputs, *outputs;

    /* Attributes. Each code says which it has, and the others may hold anything. A convolution also
     * has `groups`, and every gradient but the norm's has those of its instruction. */
    const levin_step *steps;
    uint32_t step_count;
    int32_t reduction;
    uint32_t axes; /* Bit i for axis i. */
    int32_t axis;
    int32_t groups;
    int32_t causal;
    int32_t activation;
    int32_t size;
    levin_window window;
    double epsilon, scale;

    uint64_t random_key; /* Set only for `execute`. */
} levin_instruction;

LEVIN_END_DECLS
#endif
