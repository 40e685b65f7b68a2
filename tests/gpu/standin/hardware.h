/* The host's version of CUDA's built-ins and of kernels/hardware.cuh. The matrix instructions
 * follow the fragment layouts in NVIDIA's PTX manual, under "Warp Level Matrix
 * Multiply-Accumulate". */
#pragma once

#include "threads.h"

#include <cmath>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
#define DEVICE static inline
#define UNROLL
#define NO_UNROLL

template <typename T> T from_lane(const standin::lane_value *all, unsigned lane)
{
    T value;
    std::memcpy(&value, all[lane].bytes, sizeof value);
    return value;
}

inline void __syncthreads()
{
    standin::block_barrier();
}

inline void __threadfence_system()
{
}

template <typename T> T __shfl_xor_sync(unsigned /*lanes*/, T value, int distance)
{
    const standin::lane_value *all = standin::warp_exchange(&value, sizeof value);
    return from_lane<T>(all, threadIdx.x % 32 ^ distance);
}

inline unsigned __ballot_sync(unsigned /*lanes*/, bool vote)
{
    const standin::lane_value *all = standin::warp_exchange(&vote, sizeof vote);
    unsigned votes = 0;
    for (unsigned lane = 0; lane < 32; lane++)
        votes |= (unsigned)from_lane<bool>(all, lane) << lane;
    return votes;
}

inline float __uint_as_float(uint32_t bits)
{
    return standin::from_bits(bits);
}
// NOLINTEND(bugprone-reserved-identifier)

inline uint32_t pack_bf16x2(float low, float high)
{
    return standin::round_bits(low, 16) >> 16 | standin::round_bits(high, 16);
}

inline float fast_exp2(float x)
{
    return std::exp2(x);
}

inline uint16_t *dynamic_shared()
{
    return standin::shared_memory();
}

/* Until the wait, the destination is neither the old value nor the new. */
inline void cp_async(uint16_t *to, const uint16_t *from)
{
    standin::require(standin::is_shared(to, 16) && ((uintptr_t)to | (uintptr_t)from) % 16 == 0,
                     "cp.async needs aligned addresses, and a shared destination");
    std::memset(to, 0xff, 16);
    standin::copies_under_way().emplace_back(to, from);
}

inline void cp_async_wait()
{
    for (const auto &[to, from] : standin::copies_under_way())
        std::memcpy(to, from, 16);
    standin::copies_under_way().clear();
}

/* Lanes 8m to 8m + 7 name the rows of matrix m. Lane l gets columns 2 (l % 4) and the next, of row
 * l / 4; when transposing, rows and columns change places. */
inline void load_fragments(uint32_t (&to)[4], const uint16_t *row, bool transposing)
{
    standin::require(standin::is_shared(row, 16) && (uintptr_t)row % 16 == 0,
                     "ldmatrix needs aligned rows in shared memory");
    const standin::lane_value *all = standin::warp_exchange(row, 16);
    const unsigned group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    for (unsigned m = 0; m < 4; m++) {
        uint16_t halves[2];
        for (unsigned i = 0; i < 2; i++) {
            const unsigned y = transposing ? pair + i : group, x = transposing ? group : pair + i;
            std::memcpy(&halves[i], all[8 * m + y].bytes + 2 * x, 2);
        }
        to[m] = halves[0] | (uint32_t)halves[1] << 16;
    }
}

inline void ldmatrix(uint32_t (&to)[4], const uint16_t *row)
{
    load_fragments(to, row, false);
}

inline void ldmatrix_trans(uint32_t (&to)[4], const uint16_t *row)
{
    load_fragments(to, row, true);
}

/* m16n8k16. With g = lane / 4 and t = lane % 4, a lane holds pairs that start at
 * A[g][2t], A[g+8][2t], A[g][2t+8], A[g+8][2t+8]; B[2t][g], B[2t+8][g]; C[g][2t], C[g+8][2t]. */
inline void mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    struct fragments {
        uint32_t a[4], b[2];
    } const mine = {{a[0], a[1], a[2], a[3]}, {b0, b1}};
    const standin::lane_value *all = standin::warp_exchange(&mine, sizeof mine);
    for (unsigned i = 0; i < 4; i++) {
        const unsigned row = threadIdx.x % 32 / 4 + i / 2 * 8, column = threadIdx.x % 4 * 2 + i % 2;
        for (unsigned k = 0; k < 16; k += 2) {
            const uint32_t left =
                from_lane<fragments>(all, row % 8 * 4 + k % 8 / 2).a[row / 8 + k / 8 * 2];
            const uint32_t right = from_lane<fragments>(all, column * 4 + k % 8 / 2).b[k / 8];
            sum[i] += __uint_as_float(left << 16) * __uint_as_float(right << 16) +
                      __uint_as_float(left & 0xffff0000) * __uint_as_float(right & 0xffff0000);
        }
    }
}
