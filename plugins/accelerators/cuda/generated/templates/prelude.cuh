/* What every template may use. source.c defines VIEWS, AXES, SCALARS, WIDTH, WIDE and each view's
 * TYPE_n before it. The templates need no header and are also plain C, so they compile quickly, and
 * the tests can run them on the host. */

#define DEVICE static __device__ __forceinline__
#ifdef __cplusplus
#define KERNEL(name) extern "C" __global__ void name(const arguments a)
#else
#define KERNEL(name) void name(const arguments a)
#endif

#define UNROLL _Pragma("unroll")
#define UNROLL_4 _Pragma("unroll 4")
#define EACH(i, count)                                                                             \
    UNROLL                                                                                         \
    for (int i = 0; i < (count); i++)
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef float f32;
typedef double f64;
typedef int i32;
typedef long long i64;
typedef unsigned char u8, boolean;
typedef unsigned short bf16;
typedef unsigned u32;
typedef unsigned long long u64;

/* Counts a kernel's items. Offsets in memory always have 64 bits, which costs no division. */
#if WIDE
typedef u64 counter;
#else
typedef u32 counter;
#endif

#define F32_INFINITY __uint_as_float(0x7f800000u)
#define I64_MAX 0x7fffffffffffffffLL
#define I64_MIN (-I64_MAX - 1)

typedef struct axis {
    i64 size;
    u32 multiplier, shift; /* They divide by the size. */
    i64 strides[VIEWS];
} axis;

/* kernel_call_launch packs this. */
typedef struct arguments {
    void *data[VIEWS];
    struct fault *fault;
    union {
        i64 as_i64;
        f64 as_f64;
        f32 as_f32;
    } scalars[SCALARS];
    axis axes[AXES];
} arguments;

DEVICE counter thread_number(void)
{
    return (counter)blockIdx.x * BLOCK + threadIdx.x;
}

DEVICE counter divide(counter item, const axis *by)
{
#if WIDE
    return item / (counter)by->size;
#else
    return (__umulhi(item, by->multiplier) + item) >> by->shift;
#endif
}

/* The number of items in the axes from `first` up to `end`. */
DEVICE counter count_items(const arguments *a, int first, int end)
{
    counter count = 1;
    EACH (i, end - first)
        count *= (counter)a->axes[first + i].size;
    return count;
}

/* Adds each view's offset of an item of those axes, which come innermost first. */
DEVICE void locate(const arguments *a, int first, int end, counter item, i64 *offsets)
{
    EACH (i, end - first) {
        const axis *along = &a->axes[first + i];
        const counter outer = first + i + 1 < end ? divide(item, along) : 0;
        const counter coordinate = item - outer * (counter)along->size;
        EACH (view, VIEWS)
            offsets[view] += (i64)coordinate * along->strides[view];
        item = outer;
    }
}

/* A vector is WIDTH elements, which move in accesses of up to 16 bytes if they are aligned. */
#define ALIGNMENT(type) MIN(WIDTH * sizeof(type), 16)
#define VECTOR_OF(type)                                                                            \
    struct __align__(ALIGNMENT(type))                                                              \
    {                                                                                              \
        type at[WIDTH];                                                                            \
    }
#define IS_ALIGNED(pointer) ((u64)(pointer) % ALIGNMENT(*(pointer)) == 0)
#define AS(vector, pointer) (*(vector *)__builtin_assume_aligned(pointer, ALIGNMENT(*(pointer))))

/* Between an element in memory and its value in arithmetic. */
#define WIDEN(type, element) JOIN(widen_, type)(element)
#define NARROW(type, value) JOIN(narrow_, type)(value)
#define widen_f32(x) (x)
#define widen_f64(x) (x)
#define widen_i32(x) ((i64)(x))
#define widen_i64(x) (x)
#define widen_u8(x) ((i64)(x))
#define widen_boolean(x) ((x) != 0)
#define widen_bf16(x) __uint_as_float((u32)(x) << 16)
#define narrow_f32(x) (x)
#define narrow_f64(x) (x)
#define narrow_i32(x) ((i32)(x))
#define narrow_i64(x) (x)
#define narrow_u8(x) ((u8)(x))
#define narrow_boolean(x) (x)

DEVICE bf16 narrow_bf16(f32 x)
{
#if __CUDA_ARCH__ >= 800
    bf16 rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
    return rounded;
#else
    const u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bf16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

/* An element of a sorted line, and where in the line it came from. */
typedef struct sort_item {
    i64 key, position;
} sort_item;
