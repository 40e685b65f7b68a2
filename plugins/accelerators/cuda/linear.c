/* The linear layer. In bf16-mixed its factors are rounded into copies, whose rows are padded to 16
 * bytes: cuBLAS's fast kernels take nothing else, and GPT-2 has 50257 outputs. */
#include "product.h"

enum { INPUT, WEIGHT, BIAS, RESIDUAL };

typedef struct layer {
    int bf16, flipped;
    int64_t rows, inputs, outputs, padded_inputs, padded_outputs;
    /* What `saved` holds: the rounded input, then the product before its bias and activation. */
    int64_t input_bytes, product_bytes;
} layer;

static layer layer_of(const levin_op *op, precision arithmetic)
{
    layer shape = {.bf16 = arithmetic == PRECISION_BF16,
                   .flipped = op->ints[0] != 0,
                   .rows = leading_count(&op->inputs[INPUT]),
                   .inputs = last_axis(&op->inputs[INPUT]),
                   .outputs = last_axis(&op->output)};
    shape.padded_inputs = round_up(shape.inputs, shape.bf16 ? 8 : 1);
    shape.padded_outputs = round_up(shape.outputs, shape.bf16 ? 8 : 1);
    shape.input_bytes = shape.bf16 ? round_up(shape.rows * shape.padded_inputs * 2, 256) : 0;
    shape.product_bytes = shape.rows * shape.padded_outputs * (shape.bf16 ? 2 : 4);
    return shape;
}

static int needs_of(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    const layer shape = layer_of(op, arithmetic);
    needs->tensors = 1U << WEIGHT | (shape.bf16 ? 0 : 1U << INPUT) |
                     (op->activation && op->inputs[BIAS].type ? 1U << BIAS : 0);
    needs->saved_bytes = (uint64_t)(shape.input_bytes + (op->activation ? shape.product_bytes : 0));
    return 1;
}

static matrix rounded(gpu *self, void *to, const float *from, int64_t rows, int64_t padded_rows,
                      int64_t columns)
{
    const int64_t stride = round_up(columns, 8);
    const matrix copy = {to ? to : gpu_scratch(self, padded_rows * stride * 2), stride, 1};
    LAUNCH(self, pack, quad_blocks(padded_rows, stride), .from = from, .to = copy, .rows = rows,
           .columns = columns, .padded_rows = padded_rows);
    return copy;
}

/* Rounded again for each pass: that is cheap beside the product, and a strategy may have moved or
 * dropped the weights meanwhile. */
static matrix weight_of(gpu *self, const levin_op *op, const layer *shape)
{
    const float *weight = op->inputs[WEIGHT].data;
    const int64_t rows = shape->flipped ? shape->inputs : shape->outputs;
    const int64_t columns = shape->flipped ? shape->outputs : shape->inputs;
    return shape->bf16 ? rounded(self, NULL, weight, rows, round_up(rows, 8), columns)
                       : floats(weight, columns);
}

static void forward(gpu *self, const levin_op *op)
{
    const layer shape = layer_of(op, self->precision);
    char *saved = saved_of(op);
    const float *input = op->inputs[INPUT].data;
    const float *bias = data_of(&op->inputs[BIAS]), *residual = data_of(&op->inputs[RESIDUAL]);
    product wanted = {.rows = shape.rows,
                      .columns = shape.padded_outputs,
                      .depth = shape.padded_inputs,
                      .result = {floats(op->output.data, shape.outputs)}};
    wanted.right = (factor){weight_of(self, op, &shape), !shape.flipped};
    wanted.left.values = shape.bf16
                             ? rounded(self, saved, input, shape.rows, shape.rows, shape.inputs)
                             : floats(input, shape.inputs);
    if (!op->activation && shape.padded_outputs == shape.outputs) {
        wanted.bias = bias;
        wanted.addend = residual;
        multiply(self, wanted);
        return;
    }
    wanted.result.values =
        (matrix){saved && op->activation ? saved + shape.input_bytes
                                         : gpu_scratch(self, shape.product_bytes),
                 shape.padded_outputs, shape.bf16};
    multiply(self, wanted);
    LAUNCH(self, finish, quad_blocks(shape.rows, shape.outputs), .from = wanted.result.values,
           .bias = bias, .residual = residual, .to = op->output.data, .rows = shape.rows,
           .columns = shape.outputs, .activation = op->activation);
}

/* Gives an input its gradient, of `rows` by `columns`, from a product that may be padded. */
static void multiply_into(gpu *self, product wanted, const levin_op *op, int input, int64_t rows,
                          int64_t columns)
{
    float *gradient = gradient_of(op, input);
    const int padded = wanted.rows != rows || wanted.columns != columns;
    wanted.result.values = floats(
        padded ? gpu_scratch(self, wanted.rows * wanted.columns * 4) : gradient, wanted.columns);
    wanted.addend = !padded && accumulates(op, input) ? gradient : NULL;
    multiply(self, wanted);
    if (padded)
        copy_rows(self, gradient, wanted.result.values, rows, columns, accumulates(op, input));
}

/* The gradient of the product, as a factor. The same pass over memory gives the bias its own. */
static matrix product_gradient(gpu *self, const levin_op *op, const layer *shape)
{
    finish_backward_arguments arguments = {.gradient = op->output_gradient.data,
                                           .sums = gradient_of(op, BIAS),
                                           .rows = shape->rows,
                                           .columns = shape->outputs,
                                           .activation = op->activation,
                                           .accumulate = accumulates(op, BIAS)};
    if (op->activation) {
        arguments.bias = data_of(&op->inputs[BIAS]);
        arguments.from =
            (matrix){(char *)op->saved + shape->input_bytes, shape->padded_outputs, shape->bf16};
    }
    if (op->activation || shape->bf16)
        arguments.to =
            (matrix){gpu_scratch(self, shape->product_bytes), shape->padded_outputs, shape->bf16};
    finish_backward(self, arguments);
    return arguments.to.data ? arguments.to : floats(arguments.gradient, shape->outputs);
}

static void backward(gpu *self, const levin_op *op)
{
    const layer shape = layer_of(op, self->precision);
    const matrix gradient = product_gradient(self, op, &shape);
    if (gradient_of(op, INPUT)) {
        const product wanted = {.left = {gradient},
                                .right = {weight_of(self, op, &shape), shape.flipped},
                                .rows = shape.rows,
                                .columns = shape.padded_inputs,
                                .depth = shape.padded_outputs};
        multiply_into(self, wanted, op, INPUT, shape.rows, shape.inputs);
    }
    if (gradient_of(op, WEIGHT)) {
        const matrix input = {shape.bf16 ? op->saved : op->inputs[INPUT].data, shape.padded_inputs,
                              shape.bf16};
        const matrix left = shape.flipped ? input : gradient;
        const matrix right = shape.flipped ? gradient : input;
        const product wanted = {.left = {left, 1},
                                .right = {right},
                                .rows = left.stride,
                                .columns = right.stride,
                                .depth = shape.rows};
        multiply_into(self, wanted, op, WEIGHT, shape.flipped ? shape.inputs : shape.outputs,
                      shape.flipped ? shape.outputs : shape.inputs);
    }
    if (gradient_of(op, RESIDUAL))
        copy_rows(self, gradient_of(op, RESIDUAL), floats(op->output_gradient.data, 0), 1,
                  shape.rows * shape.outputs, accumulates(op, RESIDUAL));
}

const operation linear_operation = {needs_of, forward, backward};
