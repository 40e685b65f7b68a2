/* The linear, convolution and attention layers, as adapters over instructions. Their tensors are
 * real, so in bf16-mixed they use TF32; the compiler then offers bf16 instructions in their place.
 */
#include "attention.h"
#include "gemm.h"

#include <math.h>

enum { INPUT, WEIGHT, BIAS, RESIDUAL };

static const levin_view NONE;

static levin_view rows_at(const levin_tensor *tensor, void *data)
{
    return row_major(data, tensor->type, 2, (int64_t[]){row_count(tensor), last_size(tensor)});
}

/* The bias, repeated to the shape of `like`, along whose `axis` it runs. */
static levin_view bias_like(const levin_op *op, levin_view like, int32_t axis)
{
    like.data = op->inputs[BIAS].data;
    like.type = op->inputs[BIAS].type;
    for (int32_t each = 0; each < like.rank; each++)
        like.strides[each] = each == axis;
    return like;
}

/* With an activation, `saved` holds its input. */
static int product_needs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)arithmetic;
    needs->tensors = 1U << INPUT | 1U << WEIGHT;
    needs->saved_bytes = op->activation ? (uint64_t)levin_tensor_count(&op->output) * 4 : 0;
    return op->code == LEVIN_OP_LINEAR || op->ints[2] == 0;
}

static void *scratch_output(gpu *self, const levin_op *op)
{
    return gpu_scratch(self, (uint64_t)levin_tensor_count(&op->output) * 4);
}

static void *before_activation(gpu *self, const levin_op *op)
{
    return !op->activation ? op->output.data : op->training ? op->saved : scratch_output(self, op);
}

static levin_op activation_of(const levin_op *op, void *input)
{
    levin_op activation = {sizeof activation, op->activation, .inputs = {op->output},
                           .output = op->output, .output_gradient = op->output_gradient};
    activation.inputs[0].data = input;
    return activation;
}

static void activate(gpu *self, const levin_op *op, void *input)
{
    const levin_op activation = activation_of(op, input);
    if (op->activation)
        activation_operation.forward(self, &activation);
}

/* Returns the gradient before the activation, and gives the bias its sums over all rows. */
static void *product_gradient(gpu *self, const levin_op *op, int64_t columns)
{
    void *gradient = op->output_gradient.data;
    if (op->activation) {
        levin_op activation = activation_of(op, op->saved);
        activation.input_gradients[0] = op->output;
        activation.input_gradients[0].data = gradient = scratch_output(self, op);
        activation_operation.backward(self, &activation);
    }
    sum_columns(self, gradient_of(op, BIAS), gradient, levin_tensor_count(&op->output) / columns,
                columns, accumulates(op, BIAS));
    return gradient;
}

/* [outputs, inputs], however it is stored. */
static levin_view weight_at(const levin_op *op, void *data)
{
    const levin_view stored = rows_at(&op->inputs[WEIGHT], data);
    return op->ints[0] ? transposed(stored) : stored;
}

static void linear_forward(gpu *self, const levin_op *op)
{
    const levin_view result = rows_at(&op->output, before_activation(self, op));
    gpu_matmul(self, result, rows_at(&op->inputs[INPUT], op->inputs[INPUT].data),
               transposed(weight_at(op, op->inputs[WEIGHT].data)), bias_like(op, result, 1));
    activate(self, op, result.data);
    if (op->inputs[RESIDUAL].type)
        gpu_copy_view(self, rows_at(&op->output, op->output.data),
                      rows_at(&op->output, op->inputs[RESIDUAL].data), 1);
}

static void linear_backward(gpu *self, const levin_op *op)
{
    const levin_tensor *input = &op->inputs[INPUT];
    const levin_view dy = rows_at(&op->output, product_gradient(self, op, last_size(&op->output)));
    if (gradient_of(op, INPUT)) {
        const levin_view dx = rows_at(input, gradient_of(op, INPUT));
        gpu_matmul(self, dx, dy, weight_at(op, op->inputs[WEIGHT].data),
                   accumulates(op, INPUT) ? dx : NONE);
    }
    if (gradient_of(op, WEIGHT)) {
        const levin_view x = rows_at(input, input->data);
        const levin_view dw = rows_at(&op->inputs[WEIGHT], gradient_of(op, WEIGHT));
        gpu_matmul(self, dw, transposed(op->ints[0] ? x : dy), op->ints[0] ? dy : x,
                   accumulates(op, WEIGHT) ? dw : NONE);
    }
    if (gradient_of(op, RESIDUAL))
        gpu_copy_view(self, rows_at(&op->output, gradient_of(op, RESIDUAL)),
                      rows_at(&op->output, op->output_gradient.data), accumulates(op, RESIDUAL));
}

/* Where to compute an input's gradient: in scratch memory, if it is to be added to the old one. */
static levin_view new_gradient(gpu *self, const levin_op *op, int input)
{
    const levin_tensor *like = &op->inputs[input];
    return view_at(like, accumulates(op, input)
                             ? gpu_scratch(self, (uint64_t)levin_tensor_count(like) * 4)
                             : gradient_of(op, input));
}

static void add_gradient(gpu *self, const levin_op *op, int input, levin_view computed)
{
    if (accumulates(op, input))
        gpu_copy_view(self, view_at(&op->inputs[input], gradient_of(op, input)), computed, 1);
}

static void convolve(gpu *self, const levin_op *op, int32_t code, levin_view first,
                     levin_view second, levin_view result)
{
    const int64_t stride = op->ints[0], padding = op->ints[1];
    gpu_run(self, &(levin_instruction){sizeof(levin_instruction), code, 2, 1,
                                       (levin_view[]){first, second}, &result, .groups = 1,
                                       .window = {{stride, stride}, {padding, padding}, {1, 1}}});
}

static void convolution_forward(gpu *self, const levin_op *op)
{
    const levin_view result = view_at(&op->output, before_activation(self, op));
    convolve(self, op, LEVIN_INSTRUCTION_CONVOLUTION, view_of(&op->inputs[INPUT]),
             view_of(&op->inputs[WEIGHT]), result);
    if (op->inputs[BIAS].type)
        gpu_copy_view(self, result, bias_like(op, result, 1), 1);
    activate(self, op, result.data);
}

static void convolution_backward(gpu *self, const levin_op *op)
{
    static const int32_t codes[] = {[INPUT] = LEVIN_INSTRUCTION_CONVOLUTION_INPUT_GRADIENT,
                                    [WEIGHT] = LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT};
    const levin_view dy = view_at(&op->output, product_gradient(self, op, op->output.shape[1]));
    for (int input = INPUT; input <= WEIGHT; input++) {
        if (!gradient_of(op, input))
            continue;
        const levin_view gradient = new_gradient(self, op, input);
        convolve(self, op, codes[input], dy, view_of(&op->inputs[input == INPUT ? WEIGHT : INPUT]),
                 gradient);
        add_gradient(self, op, input, gradient);
    }
}

/* [N,H,T,D], of one part of [N,T,parts,H,D]. */
static levin_view heads_at(const levin_op *op, void *data, int64_t parts, int64_t part)
{
    const int64_t *output = op->output.shape, heads = op->ints[0];
    const int64_t shape[] = {output[0], output[1], parts, heads, output[2] / heads};
    return axes_swapped(selected(row_major(data, LEVIN_F32, 5, shape), 2, part), 1, 2);
}

static attention attention_of(const levin_op *op)
{
    void *qkv = op->inputs[INPUT].data;
    const levin_view q = heads_at(op, qkv, 3, 0);
    return (attention){q, heads_at(op, qkv, 3, 1), heads_at(op, qkv, 3, 2), .causal = 1,
                       .scale = (float)(1 / sqrt((double)q.shape[3]))};
}

static int attention_needs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)op;
    (void)arithmetic;
    needs->tensors = 1U << INPUT;
    return 1;
}

static void attention_forward(gpu *self, const levin_op *op)
{
    attention given = attention_of(op);
    given.y = heads_at(op, op->output.data, 1, 0);
    attend_by_products(self, &given);
}

static void attention_backward(gpu *self, const levin_op *op)
{
    const levin_view gradient = new_gradient(self, op, INPUT);
    attention given = attention_of(op);
    given.dy = heads_at(op, op->output_gradient.data, 1, 0);
    given.dq = heads_at(op, gradient.data, 3, 0);
    given.dk = heads_at(op, gradient.data, 3, 1);
    given.dv = heads_at(op, gradient.data, 3, 2);
    attend_by_products(self, &given);
    add_gradient(self, op, INPUT, gradient);
}

const operation linear_operation = {product_needs, linear_forward, linear_backward};
const operation convolution_operation = {product_needs, convolution_forward, convolution_backward};
const operation attention_operation = {attention_needs, attention_forward, attention_backward};
