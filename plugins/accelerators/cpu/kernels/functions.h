/* Vector forms of the C library's functions, over their whole domains and accurate to a few units
 * in the last place. Denormal numbers count as zero. */
#ifndef LEVIN_CPU_FUNCTIONS_H
#define LEVIN_CPU_FUNCTIONS_H

#include "plugins/accelerators/cpu/kernels/activations.h"

/* c[0] + c[1] x + c[2] x^2 + ..., by Horner's rule. */
INLINE vec horner(vec x, const float *coefficients, int count)
{
    vec sum = vec_splat(coefficients[count - 1]);
    UNROLL
    for (int i = count - 2; i >= 0; i--)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

#define POLYNOMIAL(x, ...)                                                                         \
    horner(x, (const float[]){__VA_ARGS__}, (int)LEVIN_COUNT(((const float[]){__VA_ARGS__})))

/* Unlike `vec_exp`, this overflows to infinity. */
INLINE vec vec_exp_unbounded(vec x)
{
    const ivec large = x > 87.0F;
    return vec_exp(vec_select(large, x - 1.0F, x)) *
           vec_select(large, vec_splat((float)M_E), vec_splat(1));
}

INLINE vec vec_expm1(vec x)
{
    vec power;
    const vec rest = exp_split(x, &power);
    return vec_select(x > 87.0F, vec_exp_unbounded(x), vec_fma(power, rest, power - 1.0F));
}

INLINE vec vec_log(vec x)
{
    /* x = 2^e m, with m between sqrt(1/2) and sqrt(2);  log m = 2 atanh((m - 1) / (m + 1)). */
    const ivec exponent = (ivec)((uvec)x - (uvec)vec_splat((float)M_SQRT1_2)) >> 23;
    const vec m = (vec)((uvec)x - ((uvec)exponent << 23)), s = (m - 1.0F) / (m + 1.0F);
    const vec series = s * POLYNOMIAL(s * s, 2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
    const vec y = vec_fma(__builtin_convertvector(exponent, vec), vec_splat((float)M_LN2), series);
    const vec special =
        vec_select(x == 0.0F, vec_splat(-INFINITY), vec_select(x < 0.0F, vec_splat(NAN), x));
    return vec_select((x > 0.0F) & (x < INFINITY), y, special);
}

INLINE vec vec_log1p(vec x)
{
    /* The quotient restores what rounding 1 + x lost. */
    const vec u = 1.0F + x, y = vec_log(u);
    return vec_select((u > 0.0F) & (u < INFINITY), y + (x - (u - 1.0F)) / u, y);
}

/* Halves go to the even neighbour. Floats from 2^23 up are integers already. */
INLINE vec vec_round(vec x)
{
    const vec size = vec_abs(x);
    return vec_select(size < 0x1p23F, vec_with_sign(size + 0x1p23F - 0x1p23F, x), x);
}

INLINE vec vec_floor(vec x)
{
    const vec nearest = vec_round(x);
    return vec_select(nearest > x, nearest - 1.0F, nearest);
}

/* The largest argument that `vec_sine` reduces accurately. */
#define SINE_LIMIT 8192.0F

/* sin(x + quarters pi/2). */
INLINE vec vec_sine(vec x, uint32_t quarters)
{
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits. */
    const vec biased = vec_fma(x, vec_splat((float)M_2_PI), vec_splat(0x1.8p23F));
    const vec whole = biased - 0x1.8p23F;
    const uvec quadrant = (uvec)biased + quarters;
    /* pi/2 in four parts, the first three so short that their products are exact. */
    vec r = vec_fma(whole, vec_splat(-0x1.92p0F), x);
    r = vec_fma(whole, vec_splat(-0x1.fb4p-12F), r);
    r = vec_fma(whole, vec_splat(-0x1.444p-24F), r);
    r = vec_fma(whole, vec_splat((float)(0x1.92p0 + 0x1.fb4p-12 + 0x1.444p-24 - M_PI_2)), r);
    const vec square = r * r;
    const vec sine = r * POLYNOMIAL(square, 1, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
    const vec cosine =
        POLYNOMIAL(square, 1, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
    return (vec)((uvec)vec_select((quadrant & 1) != 0, cosine, sine) ^ (quadrant & 2) << 30);
}

/* erfc x = exp(-x^2) t p(t) for x >= 0, with t = 1 / (1 + 0.4 x). The polynomial is a least-squares
 * fit at Chebyshev nodes for x up to 10, whose relative error is 7e-8. */
INLINE vec erfc_of_positive(vec x)
{
    const vec t = 1.0F / vec_fma(x, vec_splat(0.4F), vec_splat(1));
    return vec_exp(-x * x) * t *
           POLYNOMIAL(t, 0.225637768F, 0.226379133F, 0.202369641F, 0.191415136F, 0.0846027009F,
                      0.0806835723F, 0.0905594424F, -0.14358913F, 0.0419418034F);
}

INLINE vec vec_erf(vec x)
{
    /* 1 - erfc cancels near zero, where the Taylor series serves. */
    const vec size = vec_abs(x);
    const vec series =
        size * (float)M_2_SQRTPI *
        POLYNOMIAL(x * x, 1, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
    return vec_with_sign(vec_select(size < 0.5F, series, 1.0F - erfc_of_positive(size)), x);
}

/* x Phi(x), with the normal distribution Phi(x) = erfc(-x / sqrt 2) / 2. */
INLINE vec vec_gelu(vec x)
{
    const vec tail = 0.5F * erfc_of_positive(vec_abs(x) * (float)M_SQRT1_2);
    return x * vec_select(x < 0.0F, tail, 1.0F - tail);
}

#endif
