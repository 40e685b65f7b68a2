/* Counter-based random numbers: a value is a pure function of a key and a position, so it does
 * not depend on which rank, thread or device asks, nor in which order. Not for cryptography. */
#ifndef LEVIN_RANDOM_H
#define LEVIN_RANDOM_H

#include <stdint.h>

#ifdef __CUDACC__
#define LEVIN_RANDOM_INLINE static inline __host__ __device__
#else
#define LEVIN_RANDOM_INLINE static inline
#endif

/* The finaliser of SplitMix64: every input bit reaches every output bit. */
LEVIN_RANDOM_INLINE uint64_t levin_random_mix(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

/* 64 random bits. They also serve as a new key: `levin_random(levin_random(seed, epoch), i)`. */
LEVIN_RANDOM_INLINE uint64_t levin_random(uint64_t key, uint64_t position)
{
    return levin_random_mix(levin_random_mix(key) + (position + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

/* Uniform in [0, 1). */
LEVIN_RANDOM_INLINE float levin_random_uniform(uint64_t key, uint64_t position)
{
    return (float)(int32_t)(levin_random(key, position) >> 40) * (1.0F / 16777216.0F);
}

#endif
