/* Losses, the gradient norm and the optimizers. kernels/training.cuh gives their formulas. */
#include "gpu.h"

#include <math.h>

static cross_entropy_arguments cross_entropy_of(const levin_op *op)
{
    return (cross_entropy_arguments){.logits = op->inputs[0].data,
                                     .labels = op->inputs[1].data,
                                     .rows = row_count(&op->inputs[0]),
                                     .columns = last_size(&op->inputs[0])};
}

static void cross_entropy_forward(gpu *self, const levin_op *op)
{
    cross_entropy_arguments arguments = cross_entropy_of(op);
    arguments.statistics = saved_of(op);
    arguments.losses = gpu_scratch(self, arguments.rows * sizeof(double));
    arguments.hits = gpu_scratch(self, arguments.rows * sizeof(double));
    launch_cross_entropy_forward(self, row_blocks(arguments.rows), 1, arguments);
    LAUNCH(self, total, 1, .sums = arguments.losses, .hits = arguments.hits, .to = op->output.data,
           .count = arguments.rows, .weight = (double)arguments.rows);
}

static void cross_entropy_backward(gpu *self, const levin_op *op)
{
    cross_entropy_arguments arguments = cross_entropy_of(op);
    arguments.statistics = op->saved;
    arguments.to = gradient_of(op, 0);
    arguments.accumulate = accumulates(op, 0);
    launch_cross_entropy_backward(self, quad_blocks(arguments.rows, arguments.columns), 1,
                                  arguments);
}

static void squares_forward(gpu *self, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->inputs[0]);
    const int64_t blocks = min_i64(quad_blocks(1, count), MIN_SCRATCH / sizeof(double));
    double *sums = gpu_scratch(self, blocks * sizeof *sums);
    LAUNCH(self, squares, blocks, .left = op->inputs[0].data, .sums = sums, .count = count);
    LAUNCH(self, total, 1, .sums = sums, .to = op->output.data, .count = blocks);
}

static void scale_add(gpu *self, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output);
    LAUNCH(self, scale_add, quad_blocks(1, count), .from = op->inputs[0].data,
           .to = op->output.data, .rows = 1, .columns = count, .a = (float)op->reals[0],
           .b = (float)op->reals[1]);
}

static void gradient_scale(gpu *self, const levin_op *op)
{
    LAUNCH(self, gradient_scale, 1, .weight = op->inputs[0].data, .squares = op->inputs[1].data,
           .to = op->output.data, .clip = op->reals[0]);
}

static void adam(gpu *self, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output);
    const double rate = op->reals[0], decay = op->reals[1], step = (double)op->ints[0];
    const double beta1 = op->reals[2], beta2 = op->reals[3];
    const int decoupled = op->ints[1] != 0;
    LAUNCH(self, adam, quad_blocks(1, count), .gradients = op->inputs[0].data,
           .factor = op->inputs[1].data, .first = op->inputs[2].data, .second = op->inputs[3].data,
           .weights = op->output.data, .count = count, .decay = decoupled ? 0 : (float)decay,
           .shrink = decoupled ? (float)(1 - rate * decay) : 1, .first_rate = (float)(1 - beta1),
           .beta2 = (float)beta2, .second_rate = (float)(1 - beta2),
           .step_size = (float)(rate / (1 - pow(beta1, step))),
           .correction = (float)(1 / sqrt(1 - pow(beta2, step))), .epsilon = (float)op->reals[4]);
}

static void sgd(gpu *self, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output);
    LAUNCH(self, sgd, quad_blocks(1, count), .gradients = op->inputs[0].data,
           .factor = op->inputs[1].data, .velocity = floats(&op->inputs[2]),
           .weights = op->output.data, .count = count, .rate = (float)op->reals[0],
           .decay = (float)op->reals[1], .momentum = (float)op->reals[2],
           .nesterov = op->ints[0] != 0);
}

const operation cross_entropy_operation = {needs_inputs_and_statistics, cross_entropy_forward,
                                           cross_entropy_backward};
const operation scale_add_operation = {NULL, scale_add, NULL};
const operation sum_squares_operation = {NULL, squares_forward, NULL};
const operation gradient_scale_operation = {NULL, gradient_scale, NULL};
const operation adam_operation = {NULL, adam, NULL};
const operation sgd_operation = {NULL, sgd, NULL};
