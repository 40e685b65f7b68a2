/* Layer and RMS norm, as instructions and as layers. kernels/norm.cuh gives their formulas. */
#include "packs.h"

/* Each block of the backward kernel leaves a row of sums. This many fill a large GPU twice. */
enum { MOST_SPLITS = 512 };

static void backward(gpu *self, norm_arguments arguments, parameter_gradients_arguments sums)
{
    sums.splits = (int32_t)team_blocks(arguments.shape);
    sums.columns = arguments.shape.columns;
    if (sums.weight || sums.bias) {
        sums.splits = (int32_t)min_i64(sums.splits, MOST_SPLITS);
        sums.partials = arguments.partials =
            gpu_scratch(self, sums.splits * divide_up(sums.columns, PACK) * PARAMETER_SUMS_BYTES);
    }
    launch_norm_backward(self, sums.splits, 1, arguments);
    if (sums.partials)
        launch_parameter_gradients(self, divide_up(sums.columns, PACK), 1, sums);
}

static int accepts_norm(const levin_instruction *instruction, precision arithmetic)
{
    (void)arithmetic;
    return has_short_rows(instruction->inputs) &&
           has_signature(instruction, instruction->code == LEVIN_INSTRUCTION_NORM ? "effe>effbf"
                                                                                  : "eefffe>effb");
}

static void run_norm(gpu *self, const levin_instruction *instruction)
{
    const row_teams shape = held_rows(instruction->inputs);
    LAUNCH(self, norm_forward, team_blocks(shape), .shape = shape,
           .x = matrix_of(input_of(instruction, 0), shape.columns),
           .weight = data_of(input_of(instruction, 1)), .bias = data_of(input_of(instruction, 2)),
           .addend = matrix_of(input_of(instruction, 3), shape.columns),
           .sum = matrix_of(output_of(instruction, 4), shape.columns),
           .to = matrix_of(output_of(instruction, 0), shape.columns),
           .scales = data_of(output_of(instruction, 1)),
           .means = data_of(output_of(instruction, 2)),
           .copy = matrix_of(output_of(instruction, 3), shape.columns),
           .epsilon = (float)instruction->epsilon, .centres = output_of(instruction, 2).type != 0);
}

static void run_norm_gradient(gpu *self, const levin_instruction *instruction)
{
    const row_teams shape = held_rows(instruction->inputs);
    backward(self,
             (norm_arguments){.shape = shape,
                              .gradient = matrix_of(input_of(instruction, 0), shape.columns),
                              .x = matrix_of(input_of(instruction, 1), shape.columns),
                              .weight = data_of(input_of(instruction, 2)),
                              .scales = data_of(input_of(instruction, 3)),
                              .means = data_of(input_of(instruction, 4)),
                              .addend = matrix_of(input_of(instruction, 5), shape.columns),
                              .to = matrix_of(output_of(instruction, 0), shape.columns),
                              .copy = matrix_of(output_of(instruction, 3), shape.columns),
                              .centres = input_of(instruction, 4).type != 0},
             (parameter_gradients_arguments){.weight = data_of(output_of(instruction, 1)),
                                             .bias = data_of(output_of(instruction, 2))});
}

const instruction_kind norm_instruction = {accepts_norm, run_norm};
const instruction_kind norm_gradient_instruction = {accepts_norm, run_norm_gradient};

/* A layer saves its scales, and then its means. */
static int layer_needs(const levin_op *op, precision arithmetic, levin_op_needs *needs)
{
    (void)arithmetic;
    needs->tensors = 1 | 2;
    needs->saved_bytes = (uint64_t)row_count(&op->inputs[0]) * 2 * sizeof(float);
    return last_size(&op->inputs[0]) <= LONGEST_ROW;
}

static norm_arguments layer_arguments(const levin_op *op, float *saved, const levin_tensor *to)
{
    const levin_view x = view_of(&op->inputs[0]);
    const row_teams shape = held_rows(&x);
    const int centres = op->code == LEVIN_OP_LAYER_NORM;
    return (norm_arguments){.shape = shape,
                            .x = matrix_of(x, shape.columns),
                            .weight = floats(&op->inputs[1]),
                            .to = matrix_of(view_of(to), shape.columns),
                            .scales = saved,
                            .means = saved && centres ? saved + shape.rows : NULL,
                            .epsilon = (float)op->reals[0],
                            .centres = centres};
}

static void layer_forward(gpu *self, const levin_op *op)
{
    norm_arguments arguments = layer_arguments(op, saved_of(op), &op->output);
    arguments.bias = floats(&op->inputs[2]);
    launch_norm_forward(self, team_blocks(arguments.shape), 1, arguments);
}

static void layer_backward(gpu *self, const levin_op *op)
{
    norm_arguments arguments = layer_arguments(op, op->saved, &op->input_gradients[0]);
    arguments.gradient = matrix_of(view_of(&op->output_gradient), arguments.shape.columns);
    if (accumulates(op, 0))
        arguments.addend = arguments.to;
    backward(self, arguments,
             (parameter_gradients_arguments){.weight = gradient_of(op, 1),
                                             .bias = gradient_of(op, 2),
                                             .adds_to_weight = accumulates(op, 1),
                                             .adds_to_bias = accumulates(op, 2)});
}

const operation norm_operation = {layer_needs, layer_forward, layer_backward};
