/* The contract between the host code, in C, and the kernels: each takes one of these by value. */
#ifndef LEVIN_CUDA_ARGUMENTS_H
#define LEVIN_CUDA_ARGUMENTS_H

#include "fault.h"

#include <levin/operation.h>

enum {
    WARP = 32,
    BLOCK = 256,
    BLOCK_WARPS = BLOCK / WARP,
    QUAD = 4,             /* Floats that a thread moves at once. */
    STRIPE = WARP * QUAD, /* Columns that a warp moves at once. */
    THIN_ROWS = 8,
    FLASH_BLOCK = 128,
    FLASH_TILE = 64 /* Tokens that a block of flash attention takes at once. */
};

#define FLASH_SHARED(tiles, width) ((tiles)*FLASH_TILE * (width)*2)

/* X(name, its arguments, threads per block, bytes of dynamic shared memory) */
#define KERNELS(X)                                                                                 \
    X(to_bf16, to_bf16, BLOCK, 0)                                                                  \
    X(epilogue, epilogue, BLOCK, 0)                                                                \
    X(epilogue_backward, epilogue_backward, BLOCK, 0)                                              \
    X(scale_add, scale_add, BLOCK, 0)                                                              \
    X(activation_backward, activation, BLOCK, 0)                                                   \
    X(dropout, dropout, BLOCK, 0)                                                                  \
    X(binary, binary, BLOCK, 0)                                                                    \
    X(strided_copy, strided_copy, BLOCK, 0)                                                        \
    X(pool_forward, pool, BLOCK, 0)                                                                \
    X(pool_backward, pool, BLOCK, 0)                                                               \
    X(embedding_forward, embedding, BLOCK, 0)                                                      \
    X(embedding_spans, embedding, BLOCK, 0)                                                        \
    X(embedding_backward, embedding, BLOCK, 0)                                                     \
    X(norm_forward, norm, BLOCK, 0)                                                                \
    X(norm_backward, norm, BLOCK, 0)                                                               \
    X(norm_parameters, norm, BLOCK, 0)                                                             \
    X(thin_product, thin_product, BLOCK, 0)                                                        \
    X(attention_weights, attention_weights, BLOCK, 0)                                              \
    X(flash_forward_64, flash, FLASH_BLOCK, FLASH_SHARED(5, 64))                                   \
    X(flash_forward_128, flash, FLASH_BLOCK, FLASH_SHARED(5, 128))                                 \
    X(flash_queries_64, flash, FLASH_BLOCK, FLASH_SHARED(6, 64))                                   \
    X(flash_queries_128, flash, FLASH_BLOCK, FLASH_SHARED(6, 128))                                 \
    X(flash_keys_64, flash, FLASH_BLOCK, FLASH_SHARED(6, 64))                                      \
    X(flash_keys_128, flash, FLASH_BLOCK, FLASH_SHARED(6, 128))                                    \
    X(cross_entropy_forward, cross_entropy, BLOCK, 0)                                              \
    X(cross_entropy_backward, cross_entropy, BLOCK, 0)                                             \
    X(squares, squares, BLOCK, 0)                                                                  \
    X(total, total, BLOCK, 0)                                                                      \
    X(gradient_scale, gradient_scale, 1, 0)                                                        \
    X(adam, adam, BLOCK, 0)                                                                        \
    X(sgd, sgd, BLOCK, 0)

/* Rows of floats or of bfloat16. The latter are aligned to 16 bytes and padded to the stride. */
typedef struct matrix {
    void *data;
    int64_t stride;
    int32_t bf16;
} matrix;

/* Converts to bfloat16, and zeroes the padding. */
typedef struct to_bf16_arguments {
    const float *from;
    matrix to;
    int64_t rows, columns, padded_rows;
} to_bf16_arguments;

/* to = activation(from + bias) + residual. `to` may be `from`. */
typedef struct epilogue_arguments {
    matrix from;
    const float *bias, *residual;
    float *to;
    int64_t rows, columns;
    int32_t activation;
} epilogue_arguments;

/* to = gradient * activation'(from + bias), and its column sums. Either may be absent. The grid
 * is column stripes by row splits, and each split writes one row of partial sums. */
typedef struct epilogue_backward_arguments {
    const float *gradient, *bias;
    matrix from, to;
    float *sums;
    int64_t rows, columns;
    int32_t activation, accumulate;
} epilogue_backward_arguments;

/* to = a from + b to. A term whose factor is 0 is not read. */
typedef struct scale_add_arguments {
    const float *from;
    float *to;
    int64_t rows, columns, from_stride;
    float a, b;
} scale_add_arguments;

typedef struct activation_arguments {
    const float *input, *gradient;
    float *to;
    int64_t count;
    int32_t activation, accumulate;
} activation_arguments;

typedef struct dropout_arguments {
    const float *from;
    float *to;
    int64_t count;
    uint64_t key, first;
    float probability, scale;
    int32_t accumulate;
} dropout_arguments;

/* to = left * right, or scale * left + scale_right * right. `right` is one row. */
typedef struct binary_arguments {
    const float *left, *right;
    float *to;
    int64_t rows, columns;
    float scale, scale_right;
    int32_t multiply, accumulate;
} binary_arguments;

/* The axes come innermost first. */
typedef struct strided_copy_arguments {
    const float *from;
    float *to;
    int64_t count;
    int64_t shape[LEVIN_MAX_RANK], from_strides[LEVIN_MAX_RANK], to_strides[LEVIN_MAX_RANK];
    int32_t rank, accumulate;
} strided_copy_arguments;

typedef struct pool_arguments {
    const float *from;
    float *to;
    int32_t *argmax; /* Of a max pool: for each output, a pixel of its image. May be absent. */
    int64_t count;   /* Of `to`. */
    int32_t channels, height, width, pooled_height, pooled_width;
    int32_t size, stride, padding, maximum, accumulate;
} pool_arguments;

typedef struct embedding_arguments {
    const int32_t *indices;
    const float *from;
    float *to;
    int32_t *spans; /* For each entry: count - its first use, and 1 + its last use. */
    int64_t count, entries, columns;
    int32_t accumulate;
} embedding_arguments;

typedef struct norm_arguments {
    const float *input, *weight, *bias, *gradient;
    float *to;
    float *statistics;              /* For each row: its mean, and 1 over its deviation. */
    float *weight_sums, *bias_sums; /* One row for each row split. */
    int64_t rows, columns;
    float epsilon;
    int32_t centred, accumulate;
} norm_arguments;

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

typedef struct cross_entropy_arguments {
    const float *logits;
    const int32_t *labels;
    float *statistics; /* For each row: its maximum, and the log of its sum after that. */
    double *losses, *hits;
    float *to;
    int64_t rows, columns;
    int32_t accumulate;
} cross_entropy_arguments;

/* Each block leaves its sum of (left - right) squared. `right` may be absent. */
typedef struct squares_arguments {
    const float *left, *right;
    double *sums;
    int64_t count;
} squares_arguments;

/* One block adds `sums` to `*to`. With a weight, `to` is a levin_totals. */
typedef struct total_arguments {
    const double *sums, *hits;
    double *to;
    int64_t count;
    double weight;
} total_arguments;

typedef struct gradient_scale_arguments {
    const double *weight, *squares;
    float *to;
    double clip;
} gradient_scale_arguments;

typedef struct adam_arguments {
    const float *gradients, *factor;
    float *first, *second, *weights;
    int64_t count;
    float decay, shrink, first_rate, beta2, second_rate, step_size, correction, epsilon;
} adam_arguments;

typedef struct sgd_arguments {
    const float *gradients, *factor;
    float *velocity, *weights;
    int64_t count;
    float rate, decay, momentum;
    int32_t nesterov;
} sgd_arguments;

#endif
