/* Causal attention: P = softmax(scale Q K'), Y = P V. Backward recomputes P. In bf16-mixed it
 * runs the kernels of flash.cuh. Otherwise, and for heads too wide for those, cuBLAS forms one
 * head's scores at a time in scratch memory. */
#include "gemm.h"

#include <math.h>

enum { NARROW = 64, WIDE = 128, MAX_BATCHES = 65535 };
enum { QUERIES, KEYS, VALUES };

static flash_arguments shape_of(const levin_op *op)
{
    const int32_t heads = (int32_t)op->ints[0], width = (int32_t)last_size(&op->output) / heads;
    return (flash_arguments){.samples = (int32_t)op->output.shape[0],
                             .tokens = (int32_t)op->output.shape[1],
                             .heads = heads,
                             .width = width,
                             .padded = width <= NARROW ? NARROW : WIDE,
                             .scale = (float)(1 / sqrt(width))};
}

static int is_flash(const flash_arguments *shape, precision arithmetic)
{
    return arithmetic == PRECISION_BF16 && shape->width <= WIDE;
}

static int64_t head_rows(const flash_arguments *shape)
{
    return (int64_t)shape->samples * shape->tokens * shape->heads;
}

/* `saved` holds the bf16 input, and then each row's log-sum-exp. */
static int64_t bf16_bytes(const flash_arguments *shape)
{
    return head_rows(shape) * 3 * shape->padded * 2;
}

static int needs_of(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    const flash_arguments shape = shape_of(op);
    const int flash = is_flash(&shape, arithmetic);
    needs->tensors = flash ? LEVIN_NEEDS_OUTPUT : 1;
    needs->saved_bytes = flash ? (uint64_t)(bf16_bytes(&shape) + head_rows(&shape) * 4) : 0;
    return 1;
}

static void launch_flash(gpu *self, kernel narrow, kernel wide, flash_arguments *arguments)
{
    const int64_t tiles = divide_up(arguments->tokens, FLASH_TILE);
    gpu_launch(self, arguments->padded == NARROW ? narrow : wide,
               tiles * arguments->heads * arguments->samples, 1, arguments);
}

static void flash_forward(gpu *self, const levin_op *op, flash_arguments shape)
{
    char *saved = saved_of(op);
    void *qkv = saved ? saved : gpu_scratch(self, bf16_bytes(&shape));
    const int64_t rows = head_rows(&shape) * 3;
    LAUNCH(self, to_bf16, quad_blocks(rows, shape.padded), .from = op->inputs[0].data,
           .to = {qkv, shape.padded, 1}, .rows = rows, .columns = shape.width, .padded_rows = rows);
    shape.qkv = qkv;
    shape.output = op->output.data;
    shape.lse = saved ? (float *)(saved + bf16_bytes(&shape)) : NULL;
    launch_flash(self, KERNEL_flash_forward_64, KERNEL_flash_forward_128, &shape);
}

static void flash_backward(gpu *self, const levin_op *op, flash_arguments shape)
{
    shape.qkv = op->saved;
    shape.lse = (float *)((char *)op->saved + bf16_bytes(&shape));
    shape.output = op->output.data;
    shape.output_gradient = op->output_gradient.data;
    shape.packed_gradient = gpu_scratch(self, head_rows(&shape) * shape.padded * 2);
    shape.row_stats = gpu_scratch(self, head_rows(&shape) * 8);
    shape.qkv_gradient = gradient_of(op, 0);
    shape.accumulate = accumulates(op, 0);
    launch_flash_prepare(self, row_blocks(head_rows(&shape)), 1, shape);
    launch_flash(self, KERNEL_flash_keys_64, KERNEL_flash_keys_128, &shape);
    launch_flash(self, KERNEL_flash_queries_64, KERNEL_flash_queries_128, &shape);
}

/* One head of some of the samples. */
typedef struct head {
    const flash_arguments *shape;
    int64_t index, first_sample, samples;
    float *probs, *dscores; /* [samples, tokens, tokens] */
} head;

/* The head's part of an array of [samples, tokens, parts, heads, width]. */
static operand part_of(const head *at, const float *array, int parts, int part)
{
    const flash_arguments *shape = at->shape;
    const int64_t channels = (int64_t)shape->heads * shape->width, stride = channels * parts;
    array += at->first_sample * shape->tokens * stride + part * channels + at->index * shape->width;
    return (operand){f32_rows(array, stride), 0, shape->tokens * stride};
}

static operand square(const head *at, float *values, int transposed)
{
    const int64_t tokens = at->shape->tokens;
    return (operand){f32_rows(values, tokens), transposed, tokens * tokens};
}

/* scores = scale left right' */
static void gemm_scores(gpu *self, const head *at, float *scores, operand left, operand right,
                        float scale)
{
    right.transposed = 1;
    gemm(self, (gemm_args){left, right, square(at, scores, 0), at->shape->tokens, at->shape->tokens,
                           at->shape->width, at->samples, scale});
}

/* result (+)= scale weights rows */
static void gemm_weighted(gpu *self, const head *at, operand result, operand probs, operand rows,
                          float scale, int accumulate)
{
    gemm(self,
         (gemm_args){probs, rows, result, at->shape->tokens, at->shape->width, at->shape->tokens,
                     at->samples, scale, accumulate ? result.values.data : NULL});
}

static void run_head(gpu *self, const levin_op *op, const head *at)
{
    const float *qkv = op->inputs[0].data, scale = at->shape->scale;
    const operand queries = part_of(at, qkv, 3, QUERIES), keys = part_of(at, qkv, 3, KEYS);
    const operand values = part_of(at, qkv, 3, VALUES);
    const softmax_arguments softmax = {at->probs, at->dscores, at->samples * at->shape->tokens,
                                       at->shape->tokens};
    gemm_scores(self, at, at->probs, queries, keys, scale);
    launch_softmax_forward(self, row_blocks(softmax.rows), 1, softmax);
    if (!at->dscores) {
        gemm_weighted(self, at, part_of(at, op->output.data, 1, 0), square(at, at->probs, 0),
                      values, 1, 0);
        return;
    }
    const operand gradient = part_of(at, op->output_gradient.data, 1, 0);
    const float *to = gradient_of(op, 0);
    const int add = accumulates(op, 0);
    gemm_scores(self, at, at->dscores, gradient, values, 1);
    launch_softmax_backward(self, row_blocks(softmax.rows), 1, softmax);
    gemm_weighted(self, at, part_of(at, to, 3, QUERIES), square(at, at->dscores, 0), keys, scale,
                  add);
    gemm_weighted(self, at, part_of(at, to, 3, KEYS), square(at, at->dscores, 1), queries, scale,
                  add);
    gemm_weighted(self, at, part_of(at, to, 3, VALUES), square(at, at->probs, 1), gradient, 1, add);
}

static void run_heads(gpu *self, const levin_op *op, const flash_arguments *shape, int is_backward)
{
    const int64_t bytes = (int64_t)shape->tokens * shape->tokens * 4;
    const int64_t most = min_i64(shape->samples, min_i64(divide_up(256 << 20, bytes), MAX_BATCHES));
    head at = {.shape = shape, .probs = gpu_scratch(self, most * bytes)};
    at.dscores = is_backward ? gpu_scratch(self, most * bytes) : NULL;
    for (at.first_sample = 0; at.first_sample < shape->samples; at.first_sample += most) {
        at.samples = min_i64(shape->samples - at.first_sample, most);
        for (at.index = 0; at.index < shape->heads; at.index++)
            run_head(self, op, &at);
    }
}

static void forward(gpu *self, const levin_op *op)
{
    const flash_arguments shape = shape_of(op);
    if (is_flash(&shape, self->precision))
        flash_forward(self, op, shape);
    else
        run_heads(self, op, &shape, 0);
}

static void backward(gpu *self, const levin_op *op)
{
    const flash_arguments shape = shape_of(op);
    if (is_flash(&shape, self->precision))
        flash_backward(self, op, shape);
    else
        run_heads(self, op, &shape, 1);
}

const operation attention_operation = {needs_of, forward, backward};
