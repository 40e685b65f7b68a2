/* Matrix products. The right factor is copied into panels, narrow enough that a few rows of the
 * result, a tile, are summed in registers. The left factor is read where it lies. */
#ifndef LEVIN_CPU_MATRIX_H
#define LEVIN_CPU_MATRIX_H

#include "plugins/accelerators/cpu/kernels/kernels.h"

#define matrix_pack IN_SET(matrix_pack)
#define matrix_tile IN_SET(matrix_tile)
#define matrix_multiply IN_SET(matrix_multiply)

/* A tile is two vectors wide, and as tall as 32 or 16 registers allow. */
#define PANEL ((int64_t)2 * LANES)
#if LANES == 16 || defined(__aarch64__)
#define TILE_ROWS 8
#else
#define TILE_ROWS 6
#endif

/* The panels of one block stay in the second-level cache while the left factor streams by. */
enum { BLOCK_DEPTH = 256, BLOCK_COLUMNS = 256, BLOCK_ROWS = 48 };
enum { STRIP_FLOATS = TILE_ROWS * BLOCK_DEPTH + LINE_FLOATS };
#define MATRIX_SCRATCH_BYTES                                                                       \
    float_bytes(BLOCK_COLUMNS *BLOCK_DEPTH + 2 * BLOCK_ROWS / TILE_ROWS * STRIP_FLOATS)

/* Element (i, j) is data[i * down + j * across]. One of the two steps is 1. */
typedef struct matrix {
    const float *data;
    int64_t down, across;
} matrix;

static inline matrix matrix_transposed(matrix m)
{
    return (matrix){m.data, m.across, m.down};
}

/* What lies below and to the right of an element. */
static inline matrix matrix_from(matrix m, int64_t row, int64_t column)
{
    return (matrix){m.data + row * m.down + column * m.across, m.down, m.across};
}

/* Lays `b` out as panels of `depth` rows and PANEL columns, the last one padded with zeros. */
void matrix_pack(float *panels, matrix b, int64_t depth, int64_t columns);

/* c = a panel, or c += a panel, for at most TILE_ROWS rows and PANEL columns. */
void matrix_tile(const matrix *a, const float *panel, int64_t depth, float *c, int64_t c_stride,
                 int64_t rows, int64_t columns, int add);

typedef struct matrix_product {
    int64_t rows, columns, depth;
    matrix a, b;
    float *c; /* Dense and row-major. */
    int add;
    /* Optional. Told of each finished piece of `c`, while that is still in the nearest cache. */
    void (*finish)(const void *context, cpu_range rows, cpu_range columns);
    const void *context;
} matrix_product;

/* The result does not depend on the number of threads. */
void matrix_multiply(const cpu_team *team, const matrix_product *product);

#endif
