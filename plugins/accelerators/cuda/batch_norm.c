/* Batch norm of channels-last images and of [N,C]. kernels/batch_norm.cuh gives its formulas. */
#include "packs.h"

/* The grid has at most about this many blocks, and a thread at least about this many rows, so
 * that the splits' partial sums are small beside the image. */
enum { MOST_BLOCKS = 1024, FEWEST_ROWS = 8 };

static int accepts(const levin_instruction *instruction, precision arithmetic)
{
    (void)arithmetic;
    const levin_view *x = instruction->inputs;
    const int forward = instruction->code == LEVIN_INSTRUCTION_BATCH_NORM;
    return has_signature(instruction, forward ? "xffx>xff" : "xxffffxx>xffx") &&
           x->shape[1] <= LONGEST_ROW && (x->shape[1] == 1 || x->strides[1] == 1) &&
           (!instruction->activation || instruction->activation == LEVIN_FN_RELU);
}

static int64_t stripes_of(row_teams shape)
{
    return divide_up(shape.columns, (int64_t)shape.team * PACK);
}

/* The arguments that both directions have. `bytes` is the size of a pack's partial sums. */
static batch_norm_arguments arguments_of(gpu *self, const levin_instruction *instruction,
                                         levin_view x, int64_t bytes)
{
    const int64_t channels = x.shape[1];
    const row_teams shape = teams_for(view_count(&x) / channels, channels, 1, WARP);
    const int64_t splits = min_i64(divide_up(team_blocks(shape), FEWEST_ROWS),
                                   divide_up(MOST_BLOCKS, stripes_of(shape)));
    return (batch_norm_arguments){.shape = shape,
                                  .x = matrix_of(x, channels),
                                  .partials =
                                      gpu_scratch(self, splits * divide_up(channels, PACK) * bytes),
                                  .splits = splits,
                                  .epsilon = (float)instruction->epsilon,
                                  .rectifies = instruction->activation != 0};
}

static void forward(gpu *self, const levin_instruction *instruction)
{
    batch_norm_arguments a = arguments_of(self, instruction, instruction->inputs[0], MOMENTS_BYTES);
    const int64_t channels = a.shape.columns, stripes = stripes_of(a.shape);
    a.weight = instruction->inputs[1].data;
    a.bias = instruction->inputs[2].data;
    a.addend = matrix_of(input_of(instruction, 3), channels);
    a.to = matrix_of(instruction->outputs[0], channels);
    a.mean = instruction->outputs[1].data;
    a.variance = instruction->outputs[2].data;
    launch_batch_norm_moments(self, stripes, a.splits, a);
    launch_batch_norm_statistics(self, divide_up(channels, PACK), 1, a);
    launch_batch_norm_forward(self, stripes, a.splits, a);
}

static void backward(gpu *self, const levin_instruction *instruction)
{
    batch_norm_arguments a =
        arguments_of(self, instruction, instruction->inputs[1], PARAMETER_SUMS_BYTES);
    const int64_t channels = a.shape.columns, stripes = stripes_of(a.shape);
    a.gradient = matrix_of(instruction->inputs[0], channels);
    a.weight = instruction->inputs[2].data;
    a.mean = instruction->inputs[3].data;
    a.variance = instruction->inputs[4].data;
    a.bias = data_of(input_of(instruction, 5));
    a.result = matrix_of(input_of(instruction, 6), channels);
    a.addend = matrix_of(input_of(instruction, 7), channels);
    a.to = matrix_of(output_of(instruction, 3), channels);
    a.weight_gradient = instruction->outputs[1].data;
    a.bias_gradient = instruction->outputs[2].data;
    launch_batch_norm_sums(self, stripes, a.splits, a);
    LAUNCH(self, parameter_gradients, divide_up(channels, PACK), .partials = a.partials,
           .weight = a.weight_gradient, .bias = a.bias_gradient, .splits = (int32_t)a.splits,
           .columns = a.shape.columns);
    if (a.to.data) { /* The addend's gradient has passed the ReLU already. */
        a.gradient = a.to;
        a.rectifies = 0;
    }
    a.to = matrix_of(instruction->outputs[0], channels);
    launch_batch_norm_backward(self, stripes, a.splits, a);
}

const instruction_kind batch_norm_instruction = {accepts, forward};
const instruction_kind batch_norm_gradient_instruction = {accepts, backward};
