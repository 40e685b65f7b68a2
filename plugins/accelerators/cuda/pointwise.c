/* The layers that are made of generated kernels: element-wise ones, copies, embeddings and the
 * squared error. */
#include "generated/expression.h"
#include "views.h"

#include <math.h>

int is_activation(int32_t code)
{
    return code >= LEVIN_OP_RELU && code <= LEVIN_OP_SIGMOID;
}

int needs_inputs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)arithmetic;
    needs->tensors = op->inputs[1].type ? 3 : 1;
    return 1;
}

static levin_view rows_of(const void *data, int64_t rows, int64_t columns)
{
    return row_major((void *)data, LEVIN_F32, 2, (int64_t[]){rows, columns});
}

/* The elements of a dense tensor, in the order of memory. */
static levin_view flat(const levin_tensor *tensor)
{
    return rows_of(tensor->data, 1, levin_tensor_count(tensor));
}

void sum_columns(gpu *self, float *to, const float *from, int64_t rows, int64_t columns,
                 int accumulate)
{
    if (to)
        gpu_sum_view(self, rows_of(to, 1, columns), rows_of(from, rows, columns), accumulate);
}

static int times(expression *e, int x, int y)
{
    return expression_apply(e, LEVIN_FN_MULTIPLY, x, y);
}

/* a x + b */
static int affine(expression *e, double a, int x, double b)
{
    const int product = times(e, expression_real(e, a), x);
    return expression_apply(e, LEVIN_FN_ADD, product, expression_real(e, b));
}

static void activation_forward(gpu *self, const levin_op *op)
{
    static const int32_t functions[] = {[LEVIN_OP_RELU] = LEVIN_FN_RELU,
                                        [LEVIN_OP_GELU] = LEVIN_FN_GELU_TANH,
                                        [LEVIN_OP_SILU] = LEVIN_FN_SILU,
                                        [LEVIN_OP_TANH] = LEVIN_FN_TANH,
                                        [LEVIN_OP_SIGMOID] = LEVIN_FN_SIGMOID};
    expression e = {0};
    const int x = expression_load(&e, flat(&op->inputs[0]));
    expression_store(self, &e, flat(&op->output), expression_apply(&e, functions[op->code], x, -1),
                     0);
}

/* GELU and SiLU are x sigmoid(u), with u = a x + b x^3 and u = x. */
static int derivative(expression *e, int32_t code, int x)
{
    if (code == LEVIN_OP_TANH) {
        const int y = expression_apply(e, LEVIN_FN_TANH, x, -1);
        return affine(e, -1, times(e, y, y), 1);
    }
    int u = x, x_du = x;
    if (code == LEVIN_OP_GELU) {
        const double a = M_2_SQRTPI * M_SQRT2, b = 0.044715 * a;
        const int square = times(e, x, x);
        u = times(e, x, affine(e, b, square, a));
        x_du = times(e, x, affine(e, 3 * b, square, a));
    }
    const int gate = expression_apply(e, LEVIN_FN_SIGMOID, u, -1);
    const int slope = times(e, gate, affine(e, -1, gate, 1));
    return code == LEVIN_OP_SIGMOID
               ? slope
               : expression_apply(e, LEVIN_FN_ADD, gate, times(e, slope, x_du));
}

static void activation_backward(gpu *self, const levin_op *op)
{
    expression e = {0};
    const int x = expression_load(&e, flat(&op->inputs[0]));
    int gradient = expression_load(&e, flat(&op->output_gradient));
    if (op->code == LEVIN_OP_RELU) {
        const int zero = expression_real(&e, 0);
        gradient = expression_where(&e, expression_apply(&e, LEVIN_FN_LESS_EQUAL, x, zero), zero,
                                    gradient);
    } else {
        gradient = times(&e, gradient, derivative(&e, op->code, x));
    }
    expression_store(self, &e, flat(&op->input_gradients[0]), gradient, accumulates(op, 0));
}

/* Nothing is saved: the backward pass draws the same numbers again. */
static void drop(gpu *self, const levin_op *op, levin_view to, levin_view from, int accumulate)
{
    const double probability = op->reals[0];
    levin_view positions = from;
    positions.start = (uint64_t)(op->first_sample * (view_count(&from) / op->output.shape[0]));
    expression e = {0};
    const int x = expression_load(&e, from);
    const int kept = times(&e, x, expression_real(&e, probability < 1 ? 1 / (1 - probability) : 0));
    const int drawn = expression_uniform(&e, op->random_key, positions);
    const int dropped =
        expression_apply(&e, LEVIN_FN_LESS, drawn, expression_real(&e, probability));
    expression_store(self, &e, to, expression_where(&e, dropped, expression_real(&e, 0), kept),
                     accumulate);
}

static void dropout_forward(gpu *self, const levin_op *op)
{
    drop(self, op, flat(&op->output), flat(&op->inputs[0]), 0);
}

static void dropout_backward(gpu *self, const levin_op *op)
{
    drop(self, op, flat(&op->input_gradients[0]), flat(&op->output_gradient), accumulates(op, 0));
}

/* to (+)= left + right, or their product. `right` is repeated. */
static void binary(gpu *self, const levin_op *op, float *to, const float *left,
                   const levin_tensor *right, int accumulate)
{
    const int64_t columns = levin_tensor_count(right);
    const int64_t rows = levin_tensor_count(&op->output) / columns;
    levin_view repeated = rows_of(right->data, rows, columns);
    repeated.strides[0] = 0;
    expression e = {0};
    const int x = expression_load(&e, rows_of(left, rows, columns));
    const int y = expression_load(&e, repeated);
    const int32_t function = op->code == LEVIN_OP_ADD ? LEVIN_FN_ADD : LEVIN_FN_MULTIPLY;
    expression_store(self, &e, rows_of(to, rows, columns), expression_apply(&e, function, x, y),
                     accumulate);
}

static void binary_forward(gpu *self, const levin_op *op)
{
    binary(self, op, op->output.data, op->inputs[0].data, &op->inputs[1], 0);
}

/* Sums terms of the output's size into the gradient of an input that may have been repeated. */
static void sum_repeats(gpu *self, const levin_op *op, int input, const float *terms)
{
    const int64_t columns = levin_tensor_count(&op->inputs[input]);
    sum_columns(self, gradient_of(op, input), terms, levin_tensor_count(&op->output) / columns,
                columns, accumulates(op, input));
}

static void add_backward(gpu *self, const levin_op *op)
{
    sum_repeats(self, op, 0, op->output_gradient.data);
    sum_repeats(self, op, 1, op->output_gradient.data);
}

static void multiply_backward(gpu *self, const levin_op *op)
{
    const float *gradient = op->output_gradient.data;
    const int64_t count = levin_tensor_count(&op->output);
    if (gradient_of(op, 0))
        binary(self, op, gradient_of(op, 0), gradient, &op->inputs[1], accumulates(op, 0));
    if (gradient_of(op, 1) && levin_tensor_count(&op->inputs[1]) == count) {
        binary(self, op, gradient_of(op, 1), gradient, &op->inputs[0], accumulates(op, 1));
    } else if (gradient_of(op, 1)) {
        float *terms = gpu_scratch(self, count * sizeof *terms);
        binary(self, op, terms, gradient, &op->inputs[0], 0);
        sum_repeats(self, op, 1, terms);
    }
}

/* The slice of the output, or of its gradient, that one input fills. For a copy it is the whole. */
static levin_view slice_for(const levin_op *op, int input, void *data)
{
    const levin_view whole = view_at(&op->output, data);
    const int32_t axis = (int32_t)op->ints[0];
    if (op->code == LEVIN_OP_COPY)
        return whole;
    return sliced(whole, axis, input ? op->inputs[0].shape[axis] : 0,
                  op->inputs[input].shape[axis]);
}

static void concat_forward(gpu *self, const levin_op *op)
{
    for (int input = 0; input < 2 && op->inputs[input].type; input++)
        gpu_copy_view(self, slice_for(op, input, op->output.data), view_of(&op->inputs[input]), 0);
}

static void concat_backward(gpu *self, const levin_op *op)
{
    for (int input = 0; input < 2; input++)
        if (gradient_of(op, input))
            gpu_copy_view(self, view_of(&op->input_gradients[input]),
                          slice_for(op, input, op->output_gradient.data), accumulates(op, input));
}

static int embedding_needs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)op;
    (void)arithmetic;
    needs->tensors = 1;
    return 1;
}

/* Gathers rows of `from` into `to`, or scatters them. */
static void index_rows(gpu *self, const levin_op *op, int32_t code, levin_view to, levin_view from)
{
    const int64_t shape[] = {levin_tensor_count(&op->inputs[0]), 1};
    levin_view inputs[] = {from, scratch_view(self, LEVIN_I64, 2, shape)};
    gpu_copy_view(self, inputs[1], row_major(op->inputs[0].data, LEVIN_I32, 2, shape), 0);
    inputs[1].shape[1] = from.shape[1];
    inputs[1].strides[1] = 0;
    gpu_run(self, &(levin_instruction){sizeof(levin_instruction), code, 2, 1, inputs, &to});
}

static void embedding_forward(gpu *self, const levin_op *op)
{
    index_rows(self, op, LEVIN_INSTRUCTION_GATHER,
               rows_of(op->output.data, row_count(&op->output), last_size(&op->output)),
               view_of(&op->inputs[1]));
}

static void embedding_backward(gpu *self, const levin_op *op)
{
    const levin_view table = view_of(&op->input_gradients[1]);
    expression e = {0};
    if (!accumulates(op, 1))
        expression_store(self, &e, table, expression_real(&e, 0), 0);
    index_rows(self, op, LEVIN_INSTRUCTION_SCATTER_ADD, table,
               rows_of(op->output_gradient.data, row_count(&op->output), last_size(&op->output)));
}

/* Input `first`, less the other one. */
static int difference(expression *e, const levin_op *op, int first)
{
    const int x = expression_load(e, flat(&op->inputs[first]));
    const int y = expression_load(e, flat(&op->inputs[1 - first]));
    return expression_apply(e, LEVIN_FN_SUBTRACT, x, y);
}

static void squared_error_forward(gpu *self, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->inputs[0]), one[] = {1, 1};
    const levin_view squares = scratch_view(self, LEVIN_F32, 2, (int64_t[]){1, count});
    const levin_view sum = scratch_view(self, LEVIN_F32, 2, one);
    levin_totals *totals = op->output.data;
    expression e = {0};
    const int error = difference(&e, op, 0);
    expression_store(self, &e, squares, times(&e, error, error), 0);
    gpu_sum_view(self, sum, squares, 0);
    expression_store(self, &e, row_major(&totals->loss, LEVIN_F64, 2, one),
                     expression_cast(&e, expression_load(&e, sum), LEVIN_F64), 1);
    expression_store(self, &e, row_major(&totals->weight, LEVIN_F64, 2, one),
                     expression_constant(&e, LEVIN_F64, (double)count), 1);
}

static void squared_error_backward(gpu *self, const levin_op *op)
{
    for (int input = 0; input < 2; input++) {
        if (!gradient_of(op, input))
            continue;
        expression e = {0};
        const int error = difference(&e, op, input);
        expression_store(self, &e, flat(&op->input_gradients[input]),
                         expression_apply(&e, LEVIN_FN_ADD, error, error), accumulates(op, input));
    }
}

const operation activation_operation = {needs_inputs, activation_forward, activation_backward};
const operation dropout_operation = {NULL, dropout_forward, dropout_backward};
const operation add_operation = {NULL, binary_forward, add_backward};
const operation multiply_operation = {needs_inputs, binary_forward, multiply_backward};
const operation concat_operation = {NULL, concat_forward, concat_backward};
const operation embedding_operation = {embedding_needs, embedding_forward, embedding_backward};
const operation squared_error_operation = {needs_inputs, squared_error_forward,
                                           squared_error_backward};
