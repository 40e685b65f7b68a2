/* GEMM, by cuBLASLt, with a cache of plans. */
#ifndef LEVIN_CUDA_GEMM_H
#define LEVIN_CUDA_GEMM_H

#include "gpu.h"

typedef struct operand {
    matrix values;
    int transposed;
    int64_t batch_stride;
} operand;

/* result[rows,columns] = scale left[rows,depth] right[depth,columns] + addend + bias, all
 * row-major. A transposed operand is stored column-major. */
typedef struct gemm_args {
    operand left, right, result;
    int64_t rows, columns, depth;
    int64_t batches;     /* 0 means 1. */
    float scale;         /* 0 means 1. */
    const float *addend; /* Optional. Laid out as the result, which it may be. */
    const float *bias;   /* Optional. Only for one dense result of floats. */
} gemm_args;

levin_status cublas_open(gpu *self, levin_error *error);
void cublas_close(gpu *self);
void gemm(gpu *self, gemm_args args);

#endif
