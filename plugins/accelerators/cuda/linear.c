/* The linear layer: y = activation(x W' + bias) + residual. In bf16-mixed the operands are
 * copied to bf16, with rows padded to 16 bytes: cuBLAS's fast kernels need that, and GPT-2 has
 * 50257 outputs. */
#include "gemm.h"

enum { INPUT, WEIGHT, BIAS, RESIDUAL };

typedef struct layer {
    int bf16, transposed;
    int64_t rows, inputs, outputs, padded_inputs, padded_outputs;
    /* `saved` holds the bf16 input, then the GEMM's result before bias and activation. */
    int64_t input_bytes, gemm_bytes;
} layer;

static layer layer_of(const levin_op *op, precision arithmetic)
{
    layer shape = {.bf16 = arithmetic == PRECISION_BF16,
                   .transposed = op->ints[0] != 0,
                   .rows = row_count(&op->inputs[INPUT]),
                   .inputs = last_size(&op->inputs[INPUT]),
                   .outputs = last_size(&op->output)};
    shape.padded_inputs = round_up(shape.inputs, shape.bf16 ? 8 : 1);
    shape.padded_outputs = round_up(shape.outputs, shape.bf16 ? 8 : 1);
    shape.input_bytes = shape.bf16 ? round_up(shape.rows * shape.padded_inputs * 2, 256) : 0;
    shape.gemm_bytes = shape.rows * shape.padded_outputs * (shape.bf16 ? 2 : 4);
    return shape;
}

static int needs_of(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    const layer shape = layer_of(op, arithmetic);
    needs->tensors = 1U << WEIGHT | (shape.bf16 ? 0 : 1U << INPUT) |
                     (op->activation && op->inputs[BIAS].type ? 1U << BIAS : 0);
    needs->saved_bytes = (uint64_t)(shape.input_bytes + (op->activation ? shape.gemm_bytes : 0));
    return 1;
}

static matrix bf16_copy(gpu *self, void *to, const float *from, int64_t rows, int64_t padded_rows,
                        int64_t columns)
{
    const int64_t stride = round_up(columns, 8);
    const matrix copy = {to ? to : gpu_scratch(self, padded_rows * stride * 2), stride, 1};
    LAUNCH(self, to_bf16, quad_blocks(padded_rows, stride), .from = from, .to = copy, .rows = rows,
           .columns = columns, .padded_rows = padded_rows);
    return copy;
}

/* The weight is converted on every use. That is cheap beside the GEMM, and a strategy may have
 * moved or freed it in between. */
static matrix weight_of(gpu *self, const levin_op *op, const layer *shape)
{
    const float *weight = op->inputs[WEIGHT].data;
    const int64_t rows = shape->transposed ? shape->inputs : shape->outputs;
    const int64_t columns = shape->transposed ? shape->outputs : shape->inputs;
    return shape->bf16 ? bf16_copy(self, NULL, weight, rows, round_up(rows, 8), columns)
                       : f32_rows(weight, columns);
}

static void forward(gpu *self, const levin_op *op)
{
    const layer shape = layer_of(op, self->precision);
    char *saved = saved_of(op);
    const float *input = op->inputs[INPUT].data;
    const float *bias = floats(&op->inputs[BIAS]), *residual = floats(&op->inputs[RESIDUAL]);
    gemm_args args = {.rows = shape.rows,
                      .columns = shape.padded_outputs,
                      .depth = shape.padded_inputs,
                      .result = {f32_rows(op->output.data, shape.outputs)}};
    args.right = (operand){weight_of(self, op, &shape), !shape.transposed};
    args.left.values = shape.bf16
                           ? bf16_copy(self, saved, input, shape.rows, shape.rows, shape.inputs)
                           : f32_rows(input, shape.inputs);
    if (!op->activation && shape.padded_outputs == shape.outputs) {
        args.bias = bias;
        args.addend = residual;
        gemm(self, args);
        return;
    }
    args.result.values = (matrix){saved && op->activation ? saved + shape.input_bytes
                                                          : gpu_scratch(self, shape.gemm_bytes),
                                  shape.padded_outputs, shape.bf16};
    gemm(self, args);
    LAUNCH(self, epilogue, quad_blocks(shape.rows, shape.outputs), .from = args.result.values,
           .bias = bias, .residual = residual, .to = op->output.data, .rows = shape.rows,
           .columns = shape.outputs, .activation = op->activation);
}

/* Computes an input's gradient, of `rows` by `columns`, by a GEMM that may be padded. */
static void gemm_into(gpu *self, gemm_args args, const levin_op *op, int input, int64_t rows,
                      int64_t columns)
{
    float *gradient = gradient_of(op, input);
    const int padded = args.rows != rows || args.columns != columns;
    args.result.values =
        f32_rows(padded ? gpu_scratch(self, args.rows * args.columns * 4) : gradient, args.columns);
    args.addend = !padded && accumulates(op, input) ? gradient : NULL;
    gemm(self, args);
    if (padded)
        copy_rows(self, gradient, args.result.values, rows, columns, accumulates(op, input));
}

/* dz = dy activation', as a GEMM operand. The same kernel computes dbias = colsum(dz). */
static matrix gemm_gradient(gpu *self, const levin_op *op, const layer *shape)
{
    epilogue_backward_arguments arguments = {.gradient = op->output_gradient.data,
                                             .sums = gradient_of(op, BIAS),
                                             .rows = shape->rows,
                                             .columns = shape->outputs,
                                             .activation = op->activation,
                                             .accumulate = accumulates(op, BIAS)};
    if (op->activation) {
        arguments.bias = floats(&op->inputs[BIAS]);
        arguments.from =
            (matrix){(char *)op->saved + shape->input_bytes, shape->padded_outputs, shape->bf16};
    }
    if (op->activation || shape->bf16)
        arguments.to =
            (matrix){gpu_scratch(self, shape->gemm_bytes), shape->padded_outputs, shape->bf16};
    epilogue_backward(self, arguments);
    return arguments.to.data ? arguments.to : f32_rows(arguments.gradient, shape->outputs);
}

static void backward(gpu *self, const levin_op *op)
{
    const layer shape = layer_of(op, self->precision);
    const matrix gradient = gemm_gradient(self, op, &shape);
    if (gradient_of(op, INPUT)) {
        const gemm_args args = {.left = {gradient},
                                .right = {weight_of(self, op, &shape), shape.transposed},
                                .rows = shape.rows,
                                .columns = shape.padded_inputs,
                                .depth = shape.padded_outputs};
        gemm_into(self, args, op, INPUT, shape.rows, shape.inputs);
    }
    if (gradient_of(op, WEIGHT)) {
        const matrix input = {shape.bf16 ? op->saved : op->inputs[INPUT].data, shape.padded_inputs,
                              shape.bf16};
        const matrix left = shape.transposed ? input : gradient;
        const matrix right = shape.transposed ? gradient : input;
        const gemm_args args = {.left = {left, 1},
                                .right = {right},
                                .rows = left.stride,
                                .columns = right.stride,
                                .depth = shape.rows};
        gemm_into(self, args, op, WEIGHT, shape.transposed ? shape.inputs : shape.outputs,
                  shape.transposed ? shape.outputs : shape.inputs);
    }
    if (gradient_of(op, RESIDUAL))
        copy_rows(self, gradient_of(op, RESIDUAL), f32_rows(op->output_gradient.data, 0), 1,
                  shape.rows * shape.outputs, accumulates(op, RESIDUAL));
}

const operation linear_operation = {needs_of, forward, backward};
