/* Pooling and normalisation. */
#include "gpu.h"

static int pool_needs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)arithmetic;
    if (op->code == LEVIN_OP_MAX_POOL)
        needs->saved_bytes = (uint64_t)levin_tensor_count(&op->output) * 4;
    return 1;
}

static pool_arguments pool_of(const levin_op *op, const float *from, const levin_tensor *to)
{
    return (pool_arguments){.from = from,
                            .to = to->data,
                            .count = levin_tensor_count(to),
                            .channels = (int32_t)op->output.shape[1],
                            .height = (int32_t)op->inputs[0].shape[2],
                            .width = (int32_t)op->inputs[0].shape[3],
                            .pooled_height = (int32_t)op->output.shape[2],
                            .pooled_width = (int32_t)op->output.shape[3],
                            .size = (int32_t)op->ints[0],
                            .stride = (int32_t)op->ints[1],
                            .padding = (int32_t)op->ints[2],
                            .maximum = op->code == LEVIN_OP_MAX_POOL};
}

static void pool_forward(gpu *self, const levin_op *op)
{
    pool_arguments arguments = pool_of(op, op->inputs[0].data, &op->output);
    arguments.argmax = arguments.maximum ? saved_of(op) : NULL;
    launch_pool_forward(self, index_blocks(arguments.count), 1, arguments);
}

static void pool_backward(gpu *self, const levin_op *op)
{
    pool_arguments arguments = pool_of(op, op->output_gradient.data, &op->input_gradients[0]);
    arguments.argmax = op->saved;
    arguments.accumulate = accumulates(op, 0);
    launch_pool_backward(self, index_blocks(arguments.count), 1, arguments);
}

static norm_arguments norm_of(const levin_op *op)
{
    return (norm_arguments){.input = op->inputs[0].data,
                            .weight = op->inputs[1].data,
                            .rows = row_count(&op->output),
                            .columns = last_size(&op->output),
                            .epsilon = (float)op->reals[0],
                            .centred = op->code == LEVIN_OP_LAYER_NORM};
}

static void norm_forward(gpu *self, const levin_op *op)
{
    norm_arguments arguments = norm_of(op);
    arguments.bias = floats(&op->inputs[2]);
    arguments.to = op->output.data;
    arguments.statistics = saved_of(op);
    launch_norm_forward(self, row_blocks(arguments.rows), 1, arguments);
}

static void norm_backward(gpu *self, const levin_op *op)
{
    norm_arguments arguments = norm_of(op);
    arguments.gradient = op->output_gradient.data;
    arguments.to = gradient_of(op, 0);
    arguments.statistics = op->saved;
    arguments.accumulate = accumulates(op, 0);
    if (arguments.to)
        launch_norm_backward(self, row_blocks(arguments.rows), 1, arguments);
    if (!gradient_of(op, 1) && !gradient_of(op, 2))
        return;
    const int64_t columns = arguments.columns, splits = row_splits(arguments.rows, columns);
    arguments.weight_sums = gpu_scratch(self, splits * columns * 4);
    arguments.bias_sums = gpu_scratch(self, splits * columns * 4);
    launch_norm_parameters(self, divide_up(columns, STRIPE), splits, arguments);
    sum_columns(self, gradient_of(op, 1), arguments.weight_sums, splits, columns,
                accumulates(op, 1));
    sum_columns(self, gradient_of(op, 2), arguments.bias_sums, splits, columns, accumulates(op, 2));
}

const operation pool_operation = {pool_needs, pool_forward, pool_backward};
const operation norm_operation = {needs_inputs_and_statistics, norm_forward, norm_backward};
