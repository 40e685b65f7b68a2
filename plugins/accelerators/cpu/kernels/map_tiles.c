/* Moves tiles between strided views and the dense registers of an element-wise program, widening
 * and narrowing their elements. */
#include "plugins/accelerators/cpu/kernels/map.h"
#include "sdk/support/elements.h"

typedef uint32_t __attribute__((may_alias)) bits_32;
typedef uint64_t __attribute__((may_alias)) bits_64;

/* Moves element `at` of a view to or from element `i` of a register. */
INLINE void element_move(const int32_t type, const int stores, void *view, int64_t at, void *dense,
                         int64_t i)
{
#define MOVE(stored, held, narrowed, widened)                                                      \
    do {                                                                                           \
        if (stores) {                                                                              \
            const held value = ((const held *)dense)[i];                                           \
            ((stored *)view)[at] = (stored)(narrowed);                                             \
        } else {                                                                                   \
            const stored value = ((const stored *)view)[at];                                       \
            ((held *)dense)[i] = (held)(widened);                                                  \
        }                                                                                          \
    } while (0)
    if (type == LEVIN_F32)
        MOVE(bits_32, bits_32, value, value);
    else if (type == LEVIN_I64)
        MOVE(bits_64, bits_64, value, value);
    else if (type == LEVIN_I32)
        MOVE(int32_t, int64_t, value, value);
    else if (type == LEVIN_U8)
        MOVE(uint8_t, int64_t, value, value);
    else if (type == LEVIN_BOOL)
        MOVE(uint8_t, int32_t, value & 1, -(value != 0));
    else
        MOVE(uint16_t, bits_32, element_round_to_bf16(value), (uint32_t)value << 16);
#undef MOVE
}

/* Moves `count` elements, which start at `at` in the view and at `first` in the register. */
INLINE void row_move(const int32_t type, const int stores, void *view, int64_t at, int64_t stride,
                     void *dense, int64_t first, int64_t count)
{
    if (type == LEVIN_F32 && stride == 1) {
        float *strided = (float *)view + at, *row = (float *)dense + first;
        floats_store(stores ? strided : row, stores ? row : strided, count, 0);
    } else if (type == LEVIN_F32 && stride == 0 && !stores) {
        const vec value = (vec)((uvec){0} + ((const bits_32 *)view)[at]);
        for (int64_t i = 0; i < count; i += LANES)
            vec_store_n((float *)dense + first + i, value, count - i);
    } else if (stride == 1) {
        VECTORISE
        for (int64_t i = 0; i < count; i++)
            element_move(type, stores, view, at + i, dense, first + i);
    } else {
        for (int64_t i = 0; i < count; i++)
            element_move(type, stores, view, at + i * stride, dense, first + i);
    }
}

/* Moves 8 rows of a float view whose rows, not columns, are adjacent. Returns the columns done. */
INLINE int64_t rows_transpose(const int stores, float *view, int64_t stride, float *dense,
                              int64_t columns)
{
    int64_t done = 0;
    for (; done + 8 <= columns; done += 8) {
        if (stores)
            transpose_block(view + done * stride, stride, dense + done, columns);
        else
            transpose_block(dense + done, columns, view + done * stride, stride);
    }
    return done;
}

INLINE void tile_move(const int32_t type, const int stores, const view_tile *tile, void *dense)
{
    const int64_t columns = tile->shape[0], rows = tile->shape[1], planes = tile->shape[2];
    const int64_t stride = tile->strides[0], row_stride = tile->strides[1];
    const int transposed = type == LEVIN_F32 && stride > 1 && row_stride == 1;
    void *view = tile->data;
    /* Rows as short as an image's three channels would be all overhead, so columns go first. */
    for (int64_t plane = 0; columns < 4 && plane < planes; plane++)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = 0; row < rows; row++)
                element_move(type, stores, view,
                             plane * tile->strides[2] + row * row_stride + column * stride, dense,
                             (plane * rows + row) * columns + column);
    for (int64_t plane = 0, first = 0; columns >= 4 && plane < planes; plane++) {
        int64_t at = plane * tile->strides[2], done = 0;
        for (int64_t row = 0; row < rows; row++, at += row_stride, first += columns) {
            if (transposed && row % 8 == 0)
                done = row + 8 > rows ? 0
                                      : rows_transpose(stores, (float *)view + at, stride,
                                                       (float *)dense + first, columns);
            row_move(type, stores, view, at + done * stride, stride, dense, first + done,
                     columns - done);
        }
    }
}

/* Gives each type a loop of its own. */
INLINE void tile_move_any(const int stores, const view_tile *tile, void *dense)
{
    if (tile->type == LEVIN_F32)
        tile_move(LEVIN_F32, stores, tile, dense);
    else if (tile->type == LEVIN_I32)
        tile_move(LEVIN_I32, stores, tile, dense);
    else if (tile->type == LEVIN_U8)
        tile_move(LEVIN_U8, stores, tile, dense);
    else if (tile->type == LEVIN_BOOL)
        tile_move(LEVIN_BOOL, stores, tile, dense);
    else if (tile->type == LEVIN_BF16)
        tile_move(LEVIN_BF16, stores, tile, dense);
    else
        tile_move(LEVIN_I64, stores, tile, dense);
}

void tile_load(void *to, const view_tile *from)
{
    tile_move_any(0, from, to);
}

void tile_store(const view_tile *to, const void *from)
{
    tile_move_any(1, to, (void *)from);
}

void tile_positions(int64_t *to, const view_tile *from, uint64_t start)
{
    const int64_t *strides = from->strides, columns = from->shape[0], stride = strides[0];
    for (int64_t plane = 0; plane < from->shape[2]; plane++) {
        for (int64_t row = 0; row < from->shape[1]; row++, to += columns) {
            const uint64_t first = start + (uint64_t)(plane * strides[2] + row * strides[1]);
            VECTORISE
            for (int64_t i = 0; i < columns; i++)
                to[i] = (int64_t)(first + (uint64_t)(i * stride));
        }
    }
}
