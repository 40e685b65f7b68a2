/* Vector exp and activations, accurate to a few units in the last place. NaN propagates. */
#ifndef LEVIN_CPU_ACTIVATIONS_H
#define LEVIN_CPU_ACTIVATIONS_H

#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <math.h>

/* e^x = power (1 + rest), where the power is one of two. It is 0 below about -87.7, and stops
 * growing at 88. */
INLINE vec exp_split(vec x, vec *power)
{
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves it, biased, in the low bits. */
    const vec rounder = vec_splat(0x1.8p23F + 127);
    x = vec_min(vec_splat(88), vec_max(vec_splat(-88), x));
    const vec biased = vec_fma(x, vec_splat((float)M_LOG2E), rounder), whole = biased - rounder;
    *power = (vec)((uvec)biased << 23);
    /* ln 2 in two parts, the first so short that its product is exact. */
    vec r = vec_fma(whole, vec_splat(-0x1.63p-1F), x);
    r = vec_fma(whole, vec_splat((float)(0x1.63p-1 - M_LN2)), r);
    /* The Taylor series, by Estrin's scheme. */
    const vec square = r * r;
    const vec low = vec_fma(r, vec_splat(1.0F / 6), vec_splat(1.0F / 2));
    const vec middle = vec_fma(r, vec_splat(1.0F / 120), vec_splat(1.0F / 24));
    const vec high = vec_fma(r, vec_splat(1.0F / 5040), vec_splat(1.0F / 720));
    return vec_fma(vec_fma(vec_fma(high, square, middle), square, low), square, r);
}

INLINE vec vec_exp(vec x)
{
    vec power;
    const vec rest = exp_split(x, &power);
    return vec_fma(power, rest, power);
}

INLINE vec vec_sigmoid(vec x)
{
    return 1.0F / (1.0F + vec_exp(-x));
}

INLINE vec vec_tanh(vec x)
{
    /* tanh x = expm1(2x) / (expm1(2x) + 2), which is accurate near zero. */
    vec power;
    const vec rest = exp_split(x + x, &power), less_one = vec_fma(power, rest, power - 1.0F);
    return less_one / (less_one + 2.0F);
}

/* ReLU's backward. `value` may be its input or its output. */
INLINE vec relu_gradient(vec value, vec gradient)
{
    return vec_select(value <= 0.0F, (vec){0}, gradient);
}

/* Returns the activation `code` of x, or x for code 0, and sets its derivative. */
INLINE vec activate(int32_t code, vec x, vec *derivative)
{
    vec y = x;
    *derivative = vec_splat(1);
    switch (code) {
    case LEVIN_OP_RELU:
        *derivative = relu_gradient(x, *derivative);
        return vec_max((vec){0}, x);
    case LEVIN_OP_GELU: {
        /* (1 + tanh u) / 2 is the sigmoid of 2u. */
        const float a = (float)(M_2_SQRTPI * M_SQRT2), b = a * 0.044715F;
        const vec square = x * x,
                  gate = vec_sigmoid(x * vec_fma(square, vec_splat(b), vec_splat(a)));
        y = x * gate;
        *derivative =
            vec_fma(y * (1.0F - gate), vec_fma(square, vec_splat(3 * b), vec_splat(a)), gate);
        return y;
    }
    case LEVIN_OP_SILU: {
        const vec gate = vec_sigmoid(x);
        y = x * gate;
        *derivative = vec_fma(y, 1.0F - gate, gate);
        return y;
    }
    case LEVIN_OP_TANH:
        y = vec_tanh(x);
        *derivative = 1.0F - y * y;
        return y;
    case LEVIN_OP_SIGMOID:
        y = vec_sigmoid(x);
        *derivative = y * (1.0F - y);
        return y;
    default:
        return y;
    }
}

/* Calls an inline `function` with the activation's code as a constant first argument, so that each
 * activation gets a loop of its own. */
#define WITH_ACTIVATION(code, function, ...)                                                       \
    ((code) == LEVIN_OP_RELU      ? function(LEVIN_OP_RELU, __VA_ARGS__)                           \
     : (code) == LEVIN_OP_GELU    ? function(LEVIN_OP_GELU, __VA_ARGS__)                           \
     : (code) == LEVIN_OP_SILU    ? function(LEVIN_OP_SILU, __VA_ARGS__)                           \
     : (code) == LEVIN_OP_TANH    ? function(LEVIN_OP_TANH, __VA_ARGS__)                           \
     : (code) == LEVIN_OP_SIGMOID ? function(LEVIN_OP_SIGMOID, __VA_ARGS__)                        \
                                  : function(0, __VA_ARGS__))

/* A row's maximum. It may skip a NaN, which the exponentials that follow propagate. */
INLINE float row_max(const float *row, int64_t count)
{
    vec largest = vec_splat(-INFINITY);
    for (int64_t i = 0; i < count; i += LANES)
        largest = vec_max(largest, vec_fill(vec_load_n(row + i, count - i), count - i, -INFINITY));
    return vec_reduce_max(largest);
}

/* The sum of exp(row - largest), whose terms also go to `terms` unless that is NULL. */
INLINE double sum_exponentials(const float *row, int64_t count, float largest, float *terms)
{
    /* Chunks are added in double, since a float sum over a large vocabulary drops small terms. */
    enum { CHUNK = 64 * LANES };
    double total = 0;
    for (int64_t start = 0; start < count; start += CHUNK) {
        vec sum = {0};
        for (int64_t i = start; i < min_i64(start + CHUNK, count); i += LANES) {
            const vec term = vec_exp(vec_load_n(row + i, count - i) - largest);
            if (terms)
                vec_store_n(terms + i, term, count - i);
            sum += vec_fill(term, count - i, 0);
        }
        total += vec_sum(sum);
    }
    return total;
}

/* PyTorch's rule for a max pool: the first of equal values stays, and a NaN always wins. */
INLINE ivec beats_max(vec value, vec best)
{
    return (value > best) | vec_is_nan(value);
}

#endif
