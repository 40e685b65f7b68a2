/* An element-wise program. INPUTS, OUTPUTS and STAGED list views as X(view, type, access). PROGRAM
 * computes element i of the outputs' vectors from the inputs'. */

DEVICE f32 sigmoid(f32 x)
{
    return __fdividef(1, 1 + expf(-x));
}

DEVICE f32 remainder_of_reals(f32 x, f32 y)
{
    const f32 rest = fmodf(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* Python's rule: flooring x / y would be wrong where that quotient rounds up to an integer. */
DEVICE f32 floor_divide_reals(f32 x, f32 y)
{
    if (y == 0)
        return x / y;
    const f32 rest = fmodf(x, y);
    const f32 quotient = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0) ? 1.0f : 0.0f);
    return quotient == 0 ? copysignf(0, x / y) : rintf(quotient);
}

/* `errors` is null past the end of the views. */
DEVICE i64 floor_divide_integers(i64 x, i64 y, fault *errors)
{
    if (y == 0 && errors)
        report_fault(errors, FAULT_DIVISION, 0, 0);
    if (y == 0 || y == -1)
        return (i64)((u64)x * (u64)y);
    const i64 quotient = x / y, rest = x - quotient * y;
    return quotient - (rest != 0 && (rest < 0) != (y < 0));
}

/* NaN and reals out of range give the least integer, as on the CPU. */
#define TRUNCATE(x)                                                                                \
    ((x) > -9223372036854775808.0f && (x) < 9223372036854775808.0f ? (i64)(x) : I64_MIN)

/* levin_random_uniform, of a key that the host has mixed. */
DEVICE f32 uniform(u64 mixed_key, u64 position)
{
    u64 bits = mixed_key + (position + 1) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
    return (f32)(i32)(bits >> 40) * (1.0f / 16777216.0f);
}

/* How a view steps along the innermost axis. */
enum { DENSE, BROADCAST, STRIDED };
#define STEP(view, access)                                                                         \
    ((access) == DENSE       ? 1                                                                   \
     : (access) == BROADCAST ? 0                                                                   \
                             : (i64)((u64)a.axes[0].strides[view] / WIDTH))

#define DEFINE_VECTOR(view, type, access) typedef VECTOR_OF(type) vector##view;
INPUTS(DEFINE_VECTOR)
OUTPUTS(DEFINE_VECTOR)
STAGED(DEFINE_VECTOR)

#define ELEMENT(view, type) ((type *)a.data[view] + offsets[view])
#define DECLARE(view, type, access) vector##view v##view = {{0}};
#define LOAD_ELEMENTS(view, type, access)                                                          \
    EACH (i, WIDTH)                                                                                \
        if (i < left)                                                                              \
            v##view.at[i] = ELEMENT(view, type)[i * STEP(view, access)];
#define STORE_ELEMENTS(view, type, access)                                                         \
    EACH (i, WIDTH)                                                                                \
        if (i < left)                                                                              \
            ELEMENT(view, type)[i * STEP(view, access)] = v##view.at[i];

#if !TILED

#define AND_ALIGNED(view, type, access) &&(access != DENSE || IS_ALIGNED(ELEMENT(view, type)))
#define LOAD_VECTOR(view, type, access)                                                            \
    if (access == DENSE)                                                                           \
        v##view = AS(vector##view, ELEMENT(view, type));                                           \
    else                                                                                           \
        LOAD_ELEMENTS(view, type, access)
#define STORE_VECTOR(view, type, access)                                                           \
    if (access == DENSE)                                                                           \
        AS(vector##view, ELEMENT(view, type)) = v##view;                                           \
    else                                                                                           \
        STORE_ELEMENTS(view, type, access)

/* A thread takes one vector. Scalar 0 is the number of elements. */
KERNEL(map)
{
    const counter first = thread_number() * WIDTH, count = (counter)a.scalars[0].as_i64;
    if (first >= count)
        return;
    const int left = (int)MIN(count - first, WIDTH);
    i64 offsets[VIEWS] = {0};
    locate(&a, 0, AXES, thread_number(), offsets);
    const int whole = WIDTH == 1 || (left == WIDTH INPUTS(AND_ALIGNED) OUTPUTS(AND_ALIGNED));
    INPUTS(DECLARE)
    OUTPUTS(DECLARE)
    if (whole) {
        INPUTS(LOAD_VECTOR)
    } else {
        INPUTS(LOAD_ELEMENTS)
    }
    EACH (i, WIDTH) {
        PROGRAM
    }
    if (whole) {
        OUTPUTS(STORE_VECTOR)
    } else {
        OUTPUTS(STORE_ELEMENTS)
    }
}

#else

enum { TILE_ROWS = BLOCK / TILE };

/* The padding spreads a column over the banks. */
#define STAGE(view, type, access)                                                                  \
    __shared__ type tile##view[TILE][TILE + 1];                                                    \
    EACH (part, TILE / TILE_ROWS) {                                                                \
        const int column = part * TILE_ROWS + slow;                                                \
        if (column < columns && fast < rows)                                                       \
            tile##view[column][fast] =                                                             \
                ((type *)a.data[view])[corner[view] + column * TILE_STEP(0, view) + fast];         \
    }
#define UNSTAGE(view, type, access) const vector##view v##view = {{tile##view[fast][row]}};
#define TILE_STEP(axis, view) (i64)((u64)a.axes[axis].strides[view] / TILE)

/* A block takes a square tile of axes 0 and 1, whose sizes are scalars 0 and 1. The staged inputs
 * are dense along axis 1, and are transposed in shared memory. */
KERNEL(map)
{
    const int fast = threadIdx.x % TILE, slow = threadIdx.x / TILE, left = 1;
    const counter band = divide(blockIdx.x, &a.axes[0]);
    const i64 columns = a.scalars[0].as_i64 - (blockIdx.x - band * a.axes[0].size) * TILE;
    const i64 rows =
        a.scalars[1].as_i64 - (band - divide(band, &a.axes[1]) * a.axes[1].size) * TILE;
    i64 corner[VIEWS] = {0};
    locate(&a, 0, AXES, blockIdx.x, corner);
    STAGED(STAGE)
    __syncthreads();
    EACH (part, TILE / TILE_ROWS) {
        const int row = part * TILE_ROWS + slow;
        if (row >= rows || fast >= columns)
            return;
        i64 offsets[VIEWS];
        EACH (view, VIEWS)
            offsets[view] = corner[view] + fast * TILE_STEP(0, view) + row * TILE_STEP(1, view);
        INPUTS(DECLARE)
        OUTPUTS(DECLARE)
        INPUTS(LOAD_ELEMENTS)
        STAGED(UNSTAGE)
        EACH (i, WIDTH) {
            PROGRAM
        }
        OUTPUTS(STORE_ELEMENTS)
    }
}

#endif
