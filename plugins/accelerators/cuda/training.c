/* Losses, the gradient norm and the optimizers. kernels/training.cuh gives their formulas. */
#include "gpu.h"

#include <math.h>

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

const operation scale_add_operation = {NULL, scale_add, NULL};
const operation sum_squares_operation = {NULL, squares_forward, NULL};
const operation gradient_scale_operation = {NULL, gradient_scale, NULL};
const operation adam_operation = {NULL, adam, NULL};
const operation sgd_operation = {NULL, sgd, NULL};
