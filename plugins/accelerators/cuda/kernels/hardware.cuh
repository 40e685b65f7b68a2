/* All that the kernels need beyond plain CUDA C++. The tests put their own in its place, to run the
 * kernels on the host. Tensor cores for bfloat16 begin with compute capability 8.0; the plugin
 * refuses that precision on older cards. */
#pragma once

#include <cuda_bf16.h>
#include <stdint.h>

#if __CUDA_ARCH__ >= 800
#define SINCE_AMPERE(...) asm volatile(__VA_ARGS__)
#else
#define SINCE_AMPERE(...) __trap()
#endif

#define DEVICE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

DEVICE uint32_t pack_bf16x2(float low, float high)
{
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return pair.x | (uint32_t)pair.y << 16;
}

/* 2 to the x, within two units in the last place. */
DEVICE float fast_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

DEVICE uint16_t *dynamic_shared()
{
    extern __shared__ __align__(128) uint16_t dynamic_shared_memory[];
    return dynamic_shared_memory;
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Starts copying 16 bytes to shared memory. */
DEVICE void cp_async(uint16_t *to, const uint16_t *from)
{
    SINCE_AMPERE("cp.async.cg.shared.global [%0], [%1], 16;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from))
                 : "memory");
}

DEVICE void cp_async_wait()
{
    SINCE_AMPERE("cp.async.wait_all;" : : : "memory");
}

/* Four 8 by 8 matrices, whose rows the warp's lanes name in order. */
DEVICE void ldmatrix(uint32_t (&to)[4], const uint16_t *row)
{
    SINCE_AMPERE("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

DEVICE void ldmatrix_trans(uint32_t (&to)[4], const uint16_t *row)
{
    SINCE_AMPERE("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* sum[16,8] += a[16,16] b[16,8], each spread over the warp. */
DEVICE void mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    SINCE_AMPERE("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
