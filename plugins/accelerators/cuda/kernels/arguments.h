/* The contract between the host code, in C, and the kernels: each takes one of these by value. */
#ifndef LEVIN_CUDA_ARGUMENTS_H
#define LEVIN_CUDA_ARGUMENTS_H

#include "fault.h"

#include <levin/operation.h>

enum {
    WARP = 32,
    BLOCK = 256,
    BLOCK_WARPS = BLOCK / WARP,
    QUAD = 4, /* Floats that a thread moves at once. */
    THIN_ROWS = 8,
    PACK = 8,       /* Elements that a thread of packs.cuh moves at once. */
    HELD = 2,       /* Packs of a row that it keeps in registers. */
    STAGED = 50304, /* Logits that fit the 99 KiB of shared memory that a block may have. */
    PARAMETER_SUMS_BYTES = 64, /* Of norm.cuh's partial sums for a pack, */
    MOMENTS_BYTES = 80,        /* and of batch_norm.cuh's. */
    FLASH_BLOCK = 128,
    FLASH_TILE = 64 /* Tokens that a block of flash attention takes at once. */
};

#define FLASH_SHARED(tiles, width) ((tiles)*FLASH_TILE * (width)*2)

/* X(name, its arguments, threads per block, bytes of dynamic shared memory) */
#define KERNELS(X)                                                                                 \
    X(pool_forward, pool, BLOCK, 0)                                                                \
    X(pool_backward, pool, BLOCK, 0)                                                               \
    X(norm_forward, norm, BLOCK, 0)                                                                \
    X(norm_backward, norm, BLOCK, 0)                                                               \
    X(parameter_gradients, parameter_gradients, BLOCK, 0)                                          \
    X(batch_norm_moments, batch_norm, BLOCK, 0)                                                    \
    X(batch_norm_statistics, batch_norm, BLOCK, 0)                                                 \
    X(batch_norm_forward, batch_norm, BLOCK, 0)                                                    \
    X(batch_norm_sums, batch_norm, BLOCK, 0)                                                       \
    X(batch_norm_backward, batch_norm, BLOCK, 0)                                                   \
    X(softmax, softmax, BLOCK, 0)                                                                  \
    X(softmax_staged, softmax, BLOCK, STAGED * 2)                                                  \
    X(cross_entropy_totals, softmax, BLOCK, 0)                                                     \
    X(thin_product, thin_product, BLOCK, 0)                                                        \
    X(attention_weights, attention_weights, BLOCK, 0)                                              \
    X(flash_forward_64, flash, FLASH_BLOCK, FLASH_SHARED(5, 64))                                   \
    X(flash_forward_128, flash, FLASH_BLOCK, FLASH_SHARED(5, 128))                                 \
    X(flash_queries_64, flash, FLASH_BLOCK, FLASH_SHARED(6, 64))                                   \
    X(flash_queries_128, flash, FLASH_BLOCK, FLASH_SHARED(6, 128))                                 \
    X(flash_keys_64, flash, FLASH_BLOCK, FLASH_SHARED(6, 64))                                      \
    X(flash_keys_128, flash, FLASH_BLOCK, FLASH_SHARED(6, 128))                                    \
    X(scale_add, vectors, BLOCK, 0)                                                                \
    X(sum_squares, vectors, BLOCK, 0)                                                              \
    X(total, total, BLOCK, 0)                                                                      \
    X(gradient_scale, gradient_scale, 1, 0)                                                        \
    X(adam, vectors, BLOCK, 0)                                                                     \
    X(sgd, vectors, BLOCK, 0)

/* Rows of floats or of bfloat16. Absent if it has no data. */
typedef struct matrix {
    void *data;
    int64_t stride;
    int32_t bf16;
} matrix;

/* `team` threads share each row: a power of 2, up to BLOCK. */
typedef struct row_teams {
    int64_t rows;
    int32_t columns, team;
} row_teams;

/* Backward, the images are gradients. */
typedef struct pool_arguments {
    matrix image, pooled;
    matrix places; /* Of the maxima. May be absent. */
    int64_t samples;
    int32_t channels, height, width, pooled_height, pooled_width;
    int32_t size, stride, padding, maximum, accumulate;
} pool_arguments;

/* All but x, and backward its gradient and the statistics, may be absent. `to` may be the addend.
 */
typedef struct norm_arguments {
    row_teams shape;
    matrix x, gradient, addend, to, copy, sum;
    const float *weight, *bias;
    float *scales, *means; /* For each row. */
    void *partials;        /* The parameter sums of each block. */
    float epsilon;
    int32_t centres;
} norm_arguments;

typedef struct parameter_gradients_arguments {
    const void *partials;
    float *weight, *bias; /* Either may be absent. */
    int32_t splits, columns, adds_to_weight, adds_to_bias;
} parameter_gradients_arguments;

/* The matrices are dense, and have one type. The addend is added to the normalised x, or backward
 * to the gradient. */
typedef struct batch_norm_arguments {
    row_teams shape;
    matrix x, gradient, addend, result, to;
    const float *weight, *bias;
    float *mean, *variance, *weight_gradient, *bias_gradient;
    void *partials; /* The moments or the parameter sums of each split. */
    int64_t splits;
    float epsilon;
    int32_t rectifies;
} batch_norm_arguments;

/* All but x may be absent, and `to` may be x. */
typedef struct softmax_arguments {
    row_teams shape;
    matrix x, to;
    const float *bias, *factors;
    const int64_t *labels;       /* A row whose label is negative is skipped, */
    const int32_t *layer_labels; /* but here that is a fault. */
    float *losses;
    int64_t *positions;
    levin_totals *totals;
    volatile struct fault *fault;
    int32_t accumulate;
} softmax_arguments;

/* y[rows,columns] = a[rows,depth] b[columns,depth]' + c, for at most THIN_ROWS rows. */
typedef struct thin_product_arguments {
    const float *a;
    const uint16_t *b;
    const float *c; /* May be absent, or y. */
    float *y;
    int64_t rows, columns, depth, a_stride, b_stride, c_strides[2], y_stride;
} thin_product_arguments;

typedef struct attention_weights_arguments {
    float *products, *gradients; /* [samples, heads, queries, keys], with rows `stride` apart. */
    float *log_sums;             /* May be absent, as may the gradients and the mask. */
    const float *mask;
    int64_t rows, heads, queries, keys, stride, mask_strides[4], log_sum_strides[2];
    int32_t causal;
    float scale;
} attention_weights_arguments;

/* bfloat16 [samples, heads, tokens, width]. */
typedef struct head_tensor {
    uint16_t *data;
    int64_t sample_stride, head_stride, token_stride;
    int32_t heads, tokens, width;
    int32_t aligned; /* Each row starts and ends on a multiple of 16 bytes. */
} head_tensor;

typedef struct flash_arguments {
    head_tensor q, k, v, y, dy, dq, dk, dv;
    const float *mask; /* May be absent. */
    float *log_sums;
    float *query_terms; /* Two for each query, from flash_queries to flash_keys. */
    int64_t mask_strides[4];
    int32_t causal;
    float scale;
} flash_arguments;

/* One block adds `sums` to `*to`. */
typedef struct total_arguments {
    const double *sums;
    double *to;
    int64_t count;
} total_arguments;

typedef struct gradient_scale_arguments {
    const double *weight, *squares;
    float *to;
    double clip;
} gradient_scale_arguments;

/* So many vectors fit in the 4 KiB that a kernel's parameters may take. */
enum { MOST_VECTORS = 60, VECTOR_CHUNK = 4 * BLOCK * QUAD };

typedef struct vector_operands {
    const float *from;
    float *to, *first, *second;
    uint16_t *rounded; /* A bf16 copy of `to`, or NULL. */
    int64_t count;
    int32_t first_chunk;
    float scale, keep, decay;
} vector_operands;

/* What the updates of one launch have in common. */
typedef struct update_settings {
    const float *factor;
    float first_rate, beta2, second_rate, correction, epsilon, momentum;
    int32_t nesterov;
} update_settings;

typedef struct vectors_arguments {
    update_settings settings;
    double *sums;
    int32_t count, chunks;
    vector_operands vectors[MOST_VECTORS];
} vectors_arguments;

#endif
