/* SIMD vectors as wide as the target instruction set. GCC's vector extensions provide the
 * arithmetic, and intrinsics the rest. */
#ifndef LEVIN_CPU_SIMD_H
#define LEVIN_CPU_SIMD_H

#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define X86(name) _mm512_##name
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define LANES 8
#define X86(name) _mm256_##name
#elif defined(__x86_64__)
#include <emmintrin.h>
#define LANES 4
#define X86(name) _mm_##name
#elif defined(__aarch64__)
#include <arm_neon.h>
#define LANES 4
#else
#define LANES 4
#endif

#define INLINE static inline __attribute__((always_inline))
/* For loops over an array of vectors, which stays in registers only if they are unrolled. */
#define UNROLL _Pragma("GCC unroll 16")

typedef float vec __attribute__((vector_size(LANES * 4)));
/* Also what a comparison gives: all ones where it holds. */
typedef int32_t ivec __attribute__((vector_size(LANES * 4)));
typedef uint32_t uvec __attribute__((vector_size(LANES * 4)));
typedef float unaligned_vec __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

INLINE vec vec_splat(float value)
{
    return value - (vec){0};
}

INLINE vec vec_load(const float *from)
{
    return *(const unaligned_vec *)from;
}

INLINE void vec_store(float *to, vec values)
{
    *(unaligned_vec *)to = values;
}

/* True in the first `count` lanes, for 0 to LANES of them. */
INLINE ivec vec_first(int64_t count)
{
    static const int32_t edge[32] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                     -1, -1, -1, -1, -1, -1, -1, -1};
    ivec mask;
    memcpy(&mask, edge + 16 - count, sizeof mask);
    return mask;
}

/* Masked load and store of at most `left` floats, so that one loop serves an array's body and
 * its tail. Missing lanes read as zero. */
INLINE vec vec_load_n(const float *from, int64_t left)
{
    if (__builtin_expect(left >= LANES, 1))
        return vec_load(from);
#ifdef __AVX512F__
    return _mm512_maskz_loadu_ps((__mmask16)((1U << left) - 1), from);
#elif LANES == 8
    return _mm256_maskload_ps(from, (__m256i)vec_first(left));
#else
    float lanes[LANES] = {0};
    for (int64_t lane = 0; lane < left; lane++)
        lanes[lane] = from[lane];
    return vec_load(lanes);
#endif
}

INLINE void vec_store_n(float *to, vec values, int64_t left)
{
    if (__builtin_expect(left >= LANES, 1)) {
        vec_store(to, values);
        return;
    }
#ifdef __AVX512F__
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << left) - 1), values);
#elif LANES == 8
    _mm256_maskstore_ps(to, (__m256i)vec_first(left), values);
#else
    float lanes[LANES];
    vec_store(lanes, values);
    for (int64_t lane = 0; lane < left; lane++)
        to[lane] = lanes[lane];
#endif
}

/* Like `vec_load_n`, of floats that are `stride` apart. */
INLINE vec vec_load_strided(const float *from, int64_t stride, int64_t left)
{
    if (stride == 1)
        return vec_load_n(from, left);
    float lanes[LANES] = {0};
    for (int64_t lane = 0; lane < LANES && lane < left; lane++)
        lanes[lane] = from[lane * stride];
    return vec_load(lanes);
}

/* A bfloat16 is the upper half of a float. */
INLINE float float_of_bf16(uint16_t bits)
{
    return ((union {
               uint32_t bits;
               float value;
           }){(uint32_t)bits << 16})
        .value;
}

/* Like `vec_load_n`, of bfloat16s. */
INLINE vec vec_load_bf16(const uint16_t *from, int64_t left)
{
    uint16_t tail[LANES];
    if (__builtin_expect(left < LANES, 0)) {
        for (int64_t lane = 0; lane < LANES; lane++)
            tail[lane] = lane < left ? from[lane] : 0;
        from = tail;
    }
#if LANES == 16
    return (vec)((uvec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)) << 16);
#elif LANES == 8
    return (vec)((uvec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from)) << 16);
#else
    uint16_t __attribute__((vector_size(LANES * 2))) halves;
    memcpy(&halves, from, sizeof halves);
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
#endif
}

/* to = values, or to += values. */
INLINE void vec_update(float *to, vec values, int64_t left, int add)
{
    vec_store_n(to, add ? values + vec_load_n(to, left) : values, left);
}

INLINE vec vec_select(ivec mask, vec yes, vec no)
{
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

/* Like `vec_store_n`, to the nearest bfloat16s, and halves to even. */
INLINE void vec_store_bf16(uint16_t *to, vec values, int64_t left)
{
    typedef uint16_t halves __attribute__((vector_size(LANES * 2)));
    const uvec bits = (uvec)values, nearest = bits + 0x7fffU + (bits >> 16 & 1);
    /* Rounding a NaN could make it an infinity. */
    const vec rounded = vec_select((ivec)(bits & 0x7fffffffU) > 0x7f800000,
                                   vec_splat(__builtin_nanf("")), (vec)nearest);
    const halves narrow = __builtin_convertvector((uvec)rounded >> 16, halves);
    if (__builtin_expect(left >= LANES, 1))
        memcpy(to, &narrow, sizeof narrow);
    else
        for (int64_t lane = 0; lane < left; lane++)
            to[lane] = narrow[lane];
}

/* Puts `filler` in the lanes past an array's end. */
INLINE vec vec_fill(vec values, int64_t left, float filler)
{
    return left >= LANES ? values : vec_select(vec_first(left), values, vec_splat(filler));
}

/* a b + c. The compiler is told not to fuse on its own, so that it cannot round two copies of one
 * loop differently. */
INLINE vec vec_fma(vec a, vec b, vec c)
{
#if defined(X86) && defined(__FMA__)
    return X86(fmadd_ps)(a, b, c);
#elif defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

/* Both give `b` where it is NaN. */
INLINE vec vec_max(vec a, vec b)
{
#ifdef X86
    return X86(max_ps)(a, b);
#else
    return vec_select(a > b, a, b);
#endif
}

INLINE vec vec_min(vec a, vec b)
{
#ifdef X86
    return X86(min_ps)(a, b);
#else
    return vec_select(a < b, a, b);
#endif
}

INLINE ivec vec_is_nan(vec values)
{
    return values != values; // NOLINT(misc-redundant-expression): only NaN differs from itself
}

/* Both give NaN where either argument is. */
INLINE vec vec_max_or_nan(vec a, vec b)
{
    return vec_select(vec_is_nan(a), a, vec_max(a, b));
}

INLINE vec vec_min_or_nan(vec a, vec b)
{
    return vec_select(vec_is_nan(a), a, vec_min(a, b));
}

INLINE vec vec_abs(vec values)
{
    return (vec)((uvec)values & 0x7fffffffU);
}

/* `magnitude`, which is not negative, with the sign of `sign`. */
INLINE vec vec_with_sign(vec magnitude, vec sign)
{
    return (vec)((uvec)magnitude | ((uvec)sign & 0x80000000U));
}

INLINE vec vec_sqrt(vec values)
{
#ifdef X86
    return X86(sqrt_ps)(values);
#elif defined(__aarch64__)
    return vsqrtq_f32(values);
#else
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = __builtin_sqrtf(values[lane]);
    return values;
#endif
}

typedef float quad __attribute__((vector_size(16)));
typedef union vec_quads {
    vec whole;
    quad quads[LANES / 4];
} vec_quads;

INLINE float vec_sum(vec values)
{
    const vec_quads split = {values};
    quad sum = split.quads[0];
    UNROLL
    for (int i = 1; i < LANES / 4; i++)
        sum += split.quads[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE float vec_reduce_max(vec values)
{
    float largest = values[0];
    UNROLL
    for (int lane = 1; lane < LANES; lane++)
        largest = largest > values[lane] ? largest : values[lane];
    return largest;
}

/* A byte for each lane. Compilers convert these lane by lane for AVX2, so that has its own. */
typedef uint8_t byte_vec __attribute__((vector_size(LANES)));

INLINE ivec bytes_read(const uint8_t *from, int64_t left)
{
    byte_vec bytes = {0};
    if (left >= LANES)
        memcpy(&bytes, from, LANES);
    else
        for (int64_t lane = 0; lane < left; lane++)
            bytes[lane] = from[lane];
#if LANES == 8
    return (ivec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#else
    return __builtin_convertvector(bytes, ivec);
#endif
}

INLINE void bytes_write(uint8_t *to, ivec values, int64_t left)
{
#if LANES == 8
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                           _mm256_extracti128_si256((__m256i)values, 1));
    const byte_vec bytes = (byte_vec)_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves));
#else
    const byte_vec bytes = __builtin_convertvector(values, byte_vec);
#endif
    if (left >= LANES)
        memcpy(to, &bytes, LANES);
    else
        for (int64_t lane = 0; lane < left; lane++)
            to[lane] = (uint8_t)values[lane];
}

/* Transposes 8 by 8 floats. */
INLINE void transpose_block(float *to, int64_t to_stride, const float *from, int64_t from_stride)
{
#ifdef __AVX2__
    /* The loads exchange the 4 by 4 corners, and shuffles transpose within them. */
    UNROLL
    for (int half = 0; half < 8; half += 4) {
        __m256 rows[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            rows[i] = _mm256_loadu2_m128(from + (i + 4) * from_stride + half,
                                         from + i * from_stride + half);
        const __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]);
        const __m256 b = _mm256_unpacklo_ps(rows[2], rows[3]);
        const __m256 c = _mm256_unpackhi_ps(rows[0], rows[1]);
        const __m256 d = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(to + (half + 0) * to_stride, _mm256_shuffle_ps(a, b, 0x44));
        _mm256_storeu_ps(to + (half + 1) * to_stride, _mm256_shuffle_ps(a, b, 0xee));
        _mm256_storeu_ps(to + (half + 2) * to_stride, _mm256_shuffle_ps(c, d, 0x44));
        _mm256_storeu_ps(to + (half + 3) * to_stride, _mm256_shuffle_ps(c, d, 0xee));
    }
#else
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < 8; j++)
            memcpy(to + j * to_stride + i, from + i * from_stride + j, sizeof *to);
#endif
}

#endif
