/* GEMM: C (+)= A B.
 *
 * B is packed, a cache block at a time, into panels PANEL columns wide. A microkernel
 * accumulates a tile of TILE_ROWS by PANEL elements of C in registers, reading A in place. Tasks
 * split C and never the reduction axis, so the order of each sum depends on the shapes alone.
 * An operand of bfloat16s is widened as it is packed. */
#ifndef LEVIN_CPU_GEMM_H
#define LEVIN_CPU_GEMM_H

#include "plugins/accelerators/cpu/kernels/kernels.h"

#define gemm_pack PER_ISA(gemm_pack)
#define gemm_pack_bf16 PER_ISA(gemm_pack_bf16)
#define gemm_tile PER_ISA(gemm_tile)
#define gemm_task PER_ISA(gemm_task)
#define gemm_thin_task PER_ISA(gemm_thin_task)
#define gemm_run PER_ISA(gemm_run)

/* A tile is two vectors wide, and as tall as 32 or 16 registers allow. */
#define PANEL ((int64_t)2 * LANES)
#if LANES == 16 || defined(__aarch64__)
#define TILE_ROWS 8
#else
#define TILE_ROWS 6
#endif

/* A packed block of B stays in the L2 cache while A streams through. */
enum { BLOCK_DEPTH = 256, BLOCK_COLUMNS = 256, BLOCK_ROWS = 48 };
enum { STRIP_FLOATS = TILE_ROWS * BLOCK_DEPTH + LINE_FLOATS };
#define GEMM_SCRATCH_BYTES                                                                         \
    float_bytes(BLOCK_COLUMNS *BLOCK_DEPTH + 2 * BLOCK_ROWS / TILE_ROWS * STRIP_FLOATS)

/* Element (i, j) is data[i * row_step + j * col_step]. One of the two steps is 1. */
typedef struct matrix {
    const float *data;
    int64_t row_step, col_step;
} matrix;

static inline matrix matrix_transposed(matrix m)
{
    return (matrix){m.data, m.col_step, m.row_step};
}

/* The matrix that starts at (row, column). */
static inline matrix submatrix(matrix m, int64_t row, int64_t column)
{
    return (matrix){m.data + row * m.row_step + column * m.col_step, m.row_step, m.col_step};
}

/* Like `vec_load_n`, from element `at` of an array of floats or, if `narrow`, of bfloat16s. */
INLINE vec elements_load(const int narrow, const void *data, int64_t at, int64_t left)
{
    return narrow ? vec_load_bf16((const uint16_t *)data + at, left)
                  : vec_load_n((const float *)data + at, left);
}

/* Lays `b` out as panels of `depth` rows and PANEL columns, the last one padded with zeros. */
void gemm_pack(float *panels, matrix b, int64_t depth, int64_t columns);
/* The same for bfloat16s that have the steps of `b`. */
void gemm_pack_bf16(float *panels, const uint16_t *data, matrix b, int64_t depth, int64_t columns);

/* c = a panel, or c += a panel, for at most TILE_ROWS rows and PANEL columns. */
void gemm_tile(const matrix *a, const float *panel, int64_t depth, float *c, int64_t c_stride,
               int64_t rows, int64_t columns, int add);

typedef struct gemm_args {
    int64_t rows, columns, depth;
    matrix a, b;
    float *c; /* Dense and row-major. */
    int add;
    /* Optional. Called on each finished piece of `c`, while that is still in the L1 cache. */
    void (*epilogue)(const void *context, cpu_range rows, cpu_range columns);
    const void *context;
    /* Optional. The elements of A or B as bfloat16s, in place of that matrix's `data`. */
    const uint16_t *a_bf16, *b_bf16;
    /* Lets a product of a few rows take a faster kernel, which sums in another order. */
    int may_be_thin;
} gemm_args;

/* Whether packing B would cost more than multiplying by it. */
static inline int gemm_is_thin(const gemm_args *gemm)
{
    return gemm->may_be_thin && gemm->rows <= 4 && gemm->a.col_step == 1;
}

/* Roughly the time that it takes on one thread. */
static inline int64_t gemm_cycles(const gemm_args *gemm)
{
    return max_i64(gemm->rows, 8) * gemm->columns * gemm->depth / PANEL;
}

void gemm_thin_task(const gemm_args *gemm, cpu_task task);
/* One task's share of the GEMM that `context` points to, whose depth is not 0. */
void gemm_task(const void *context, cpu_task task);
/* The result does not depend on the number of threads. */
void gemm_run(const thread_pool *threads, const gemm_args *gemm);

#endif
