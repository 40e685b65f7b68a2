/* Included ahead of the cpu kernels in a build for AVX2, this makes them take their AVX-512
 * branches. Clang splits the 16-lane vectors, and the intrinsics are defined here. */
#include <immintrin.h>

#define __AVX512F__ 1

#define LOW(v) __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7)
#define HIGH(v) __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15)
#define JOINED(low, high)                                                                          \
    __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)

#define _mm512_sqrt_ps(a) JOINED(_mm256_sqrt_ps(LOW(a)), _mm256_sqrt_ps(HIGH(a)))
#define _mm512_max_ps(a, b) JOINED(_mm256_max_ps(LOW(a), LOW(b)), _mm256_max_ps(HIGH(a), HIGH(b)))
#define _mm512_min_ps(a, b) JOINED(_mm256_min_ps(LOW(a), LOW(b)), _mm256_min_ps(HIGH(a), HIGH(b)))
#define _mm512_fmadd_ps(a, b, c)                                                                   \
    JOINED(_mm256_fmadd_ps(LOW(a), LOW(b), LOW(c)), _mm256_fmadd_ps(HIGH(a), HIGH(b), HIGH(c)))
#define _mm512_cvtps_pd(a) __builtin_convertvector(a, __m512d)
#define _mm512_cvtepu16_epi32(a) __builtin_convertvector((__v16hu)(a), __v16su)
#define _mm512_maskz_loadu_ps masked_load
#define _mm512_mask_storeu_ps masked_store

/* These go lane by lane, so that AddressSanitizer sees each access. */

__attribute__((noinline, unused)) static __m512 masked_load(__mmask16 mask, const float *from)
{
    __m512 values = {0};
    for (int lane = 0; lane < 16; lane++)
        if (mask >> lane & 1)
            values[lane] = from[lane];
    return values;
}

__attribute__((noinline, unused)) static void masked_store(float *to, __mmask16 mask, __m512 values)
{
    for (int lane = 0; lane < 16; lane++)
        if (mask >> lane & 1)
            to[lane] = values[lane];
}
