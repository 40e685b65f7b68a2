/* Matrix products, by cuBLASLt. */
#ifndef LEVIN_CUDA_PRODUCT_H
#define LEVIN_CUDA_PRODUCT_H

#include "gpu.h"

typedef struct factor {
    matrix values;
    int transposed;
    int64_t batch_stride;
} factor;

/* result[rows,columns] = scale left[rows,depth] right[depth,columns] + addend + bias, all
 * row-major. A transposed factor is stored the other way round. */
typedef struct product {
    factor left, right, result;
    int64_t rows, columns, depth;
    int64_t batches;     /* 0 means 1. */
    float scale;         /* 0 means 1. */
    const float *addend; /* Optional. Laid out as the result, which it may be. */
    const float *bias;   /* Optional. Only for one dense result of floats. */
} product;

levin_status products_open(gpu *self, levin_error *error);
void products_close(gpu *self);
void multiply(gpu *self, product wanted);

#endif
