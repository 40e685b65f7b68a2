/* Element-wise operations, copies, and the column sums that other operations share. */
#include "gpu.h"

int is_activation(int32_t code)
{
    return code >= LEVIN_OP_RELU && code <= LEVIN_OP_SIGMOID;
}

void copy_rows(gpu *self, float *to, matrix from, int64_t rows, int64_t columns, int accumulate)
{
    LAUNCH(self, scale_add, quad_blocks(rows, columns), .from = from.data, .to = to, .rows = rows,
           .columns = columns, .from_stride = from.stride, .a = 1, .b = accumulate ? 1.0F : 0.0F);
}

void copy_strided(gpu *self, const levin_tensor *to, const levin_tensor *from, int accumulate)
{
    strided_copy_arguments arguments = {.from = from->data,
                                        .to = to->data,
                                        .count = levin_tensor_count(to),
                                        .rank = to->rank,
                                        .accumulate = accumulate};
    /* In the order of the destination's memory, so that neighbouring threads write together. */
    for (int axis = 0; axis < to->rank; axis++) {
        int place = 0;
        for (int other = 0; other < to->rank; other++)
            place += to->strides[other] < to->strides[axis] ||
                     (to->strides[other] == to->strides[axis] && other < axis);
        arguments.shape[place] = to->shape[axis];
        arguments.from_strides[place] = from->strides[axis];
        arguments.to_strides[place] = to->strides[axis];
    }
    launch_strided_copy(self, index_blocks(arguments.count), 1, arguments);
}

void epilogue_backward(gpu *self, epilogue_backward_arguments arguments)
{
    const int64_t columns = arguments.columns, stripes = divide_up(columns, STRIPE);
    const int64_t splits = row_splits(arguments.rows, columns);
    if (!arguments.sums || splits == 1) {
        if (arguments.sums || arguments.to.data)
            launch_epilogue_backward(self, stripes, splits, arguments);
        return;
    }
    float *parts = gpu_scratch(self, splits * columns * 4);
    const epilogue_backward_arguments whole = {.gradient = parts,
                                               .sums = arguments.sums,
                                               .rows = splits,
                                               .columns = columns,
                                               .accumulate = arguments.accumulate};
    arguments.sums = parts;
    arguments.accumulate = 0;
    launch_epilogue_backward(self, stripes, splits, arguments);
    launch_epilogue_backward(self, stripes, 1, whole);
}

void sum_columns(gpu *self, float *to, const float *from, int64_t rows, int64_t columns,
                 int accumulate)
{
    if (to && rows == 1)
        copy_rows(self, to, f32_rows(from, 0), 1, columns, accumulate);
    else
        epilogue_backward(self, (epilogue_backward_arguments){.gradient = from,
                                                              .sums = to,
                                                              .rows = rows,
                                                              .columns = columns,
                                                              .accumulate = accumulate});
}

int needs_inputs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)arithmetic;
    needs->tensors = op->inputs[1].type ? 3 : 1;
    return 1;
}

int needs_inputs_and_statistics(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    needs->saved_bytes = (uint64_t)row_count(&op->inputs[0]) * 2 * sizeof(float);
    return needs_inputs(op, arithmetic, needs);
}

static void activation_forward(gpu *self, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output);
    LAUNCH(self, epilogue, quad_blocks(1, count), .from = f32_rows(op->inputs[0].data, 0),
           .to = op->output.data, .rows = 1, .columns = count, .activation = op->code);
}

static void activation_backward(gpu *self, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output);
    LAUNCH(self, activation_backward, quad_blocks(1, count), .input = op->inputs[0].data,
           .gradient = op->output_gradient.data, .to = gradient_of(op, 0), .count = count,
           .activation = op->code, .accumulate = accumulates(op, 0));
}

/* Nothing is saved: the backward pass draws the same numbers again. */
static void drop(gpu *self, const levin_op *op, float *to, const float *from, int accumulate)
{
    const int64_t count = levin_tensor_count(&op->output);
    const double probability = op->reals[0];
    LAUNCH(self, dropout, quad_blocks(1, count), .from = from, .to = to, .count = count,
           .key = op->random_key,
           .first = (uint64_t)(op->first_sample * (count / op->output.shape[0])),
           .probability = (float)probability,
           .scale = probability < 1 ? (float)(1 / (1 - probability)) : 0, .accumulate = accumulate);
}

static void dropout_forward(gpu *self, const levin_op *op)
{
    drop(self, op, op->output.data, op->inputs[0].data, 0);
}

static void dropout_backward(gpu *self, const levin_op *op)
{
    drop(self, op, gradient_of(op, 0), op->output_gradient.data, accumulates(op, 0));
}

/* to (+)= left op right, where `right` has `columns` elements and is repeated. */
static void binary(gpu *self, const levin_op *op, float *to, const float *left, const float *right,
                   int64_t columns, int accumulate)
{
    const int64_t rows = levin_tensor_count(&op->output) / columns;
    LAUNCH(self, binary, quad_blocks(rows, columns), .left = left, .right = right, .to = to,
           .rows = rows, .columns = columns, .scale = 1, .scale_right = 1,
           .multiply = op->code == LEVIN_OP_MULTIPLY, .accumulate = accumulate);
}

static void binary_forward(gpu *self, const levin_op *op)
{
    binary(self, op, op->output.data, op->inputs[0].data, op->inputs[1].data,
           levin_tensor_count(&op->inputs[1]), 0);
}

static void add_backward(gpu *self, const levin_op *op)
{
    for (int input = 0; input < 2; input++) {
        const int64_t columns = levin_tensor_count(&op->inputs[input]);
        sum_columns(self, gradient_of(op, input), op->output_gradient.data,
                    levin_tensor_count(&op->output) / columns, columns, accumulates(op, input));
    }
}

static void multiply_backward(gpu *self, const levin_op *op)
{
    const float *gradient = op->output_gradient.data;
    const int64_t count = levin_tensor_count(&op->output);
    const int64_t columns = levin_tensor_count(&op->inputs[1]);
    if (gradient_of(op, 0))
        binary(self, op, gradient_of(op, 0), gradient, op->inputs[1].data, columns,
               accumulates(op, 0));
    if (gradient_of(op, 1) && columns == count) {
        binary(self, op, gradient_of(op, 1), gradient, op->inputs[0].data, count,
               accumulates(op, 1));
    } else if (gradient_of(op, 1)) {
        float *terms = gpu_scratch(self, count * 4);
        binary(self, op, terms, gradient, op->inputs[0].data, count, 0);
        sum_columns(self, gradient_of(op, 1), terms, count / columns, columns, accumulates(op, 1));
    }
}

/* The slice of the output that one input fills. For a copy it is the whole. */
static levin_tensor slice_for(const levin_op *op, int input, void *data)
{
    levin_tensor part = op->output;
    const int64_t axis = op->ints[0];
    part.data = (float *)data + (input ? op->inputs[0].shape[axis] * part.strides[axis] : 0);
    for (int i = 0; i < part.rank; i++)
        part.shape[i] = op->inputs[input].shape[i];
    return part;
}

static void concat_forward(gpu *self, const levin_op *op)
{
    for (int input = 0; input < 2 && op->inputs[input].type; input++) {
        const levin_tensor part = slice_for(op, input, op->output.data);
        copy_strided(self, &part, &op->inputs[input], 0);
    }
}

static void concat_backward(gpu *self, const levin_op *op)
{
    for (int input = 0; input < 2; input++) {
        if (!gradient_of(op, input))
            continue;
        const levin_tensor part = slice_for(op, input, op->output_gradient.data);
        copy_strided(self, &op->input_gradients[input], &part, accumulates(op, input));
    }
}

const operation activation_operation = {needs_inputs, activation_forward, activation_backward};
const operation dropout_operation = {NULL, dropout_forward, dropout_backward};
const operation add_operation = {NULL, binary_forward, add_backward};
const operation multiply_operation = {needs_inputs, binary_forward, multiply_backward};
const operation concat_operation = {NULL, concat_forward, concat_backward};
