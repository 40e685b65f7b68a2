/* A linear layer, with its bias, activation and residual applied as the product comes out. */
#include "plugins/accelerators/cpu/kernels/functions.h"
#include "plugins/accelerators/cpu/kernels/matrix.h"

enum { X, WEIGHT, BIAS, RESIDUAL };

/* A ReLU's output shows its slope. For the rest, forward saves the slope, which spares backward a
 * second exponential. */
static int saves_slope(const levin_op *op)
{
    return op->activation && (op->activation != LEVIN_OP_RELU || op->inputs[RESIDUAL].type);
}

static int describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = 1 << X | 1 << WEIGHT;
    if (saves_slope(op))
        needs->saved_bytes = (uint64_t)float_bytes(levin_tensor_count(&op->output));
    else if (op->activation)
        needs->tensors |= LEVIN_NEEDS_OUTPUT;
    return !op->activation ||
           (op->activation >= LEVIN_OP_RELU && op->activation <= LEVIN_OP_SIGMOID);
}

static cpu_scratch scratch(const levin_op *op)
{
    const int64_t gradient = op->activation && op->training ? levin_tensor_count(&op->output) : 0;
    return (cpu_scratch){float_bytes(gradient),
                         max_i64(MATRIX_SCRATCH_BYTES, float_bytes(last_size(&op->output)))};
}

/* As [inputs, outputs], however it is stored. */
static matrix weight_of(const levin_op *op)
{
    const matrix stored = {op->inputs[WEIGHT].data, op->inputs[WEIGHT].shape[1], 1};
    return op->ints[0] ? stored : matrix_transposed(stored);
}

INLINE void finish_with(int32_t code, const levin_op *op, cpu_range rows, cpu_range columns)
{
    const int64_t width = last_size(&op->output);
    const float *bias = floats(&op->inputs[BIAS]), *residual = floats(&op->inputs[RESIDUAL]);
    float *y = op->output.data, *slopes = op->training && saves_slope(op) ? op->saved : NULL;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t j = columns.begin; j < columns.end; j += LANES) {
            const int64_t at = row * width + j, left = columns.end - j;
            vec value = vec_read(y + at, left), slope;
            if (bias)
                value += vec_read(bias + j, left);
            value = activate(code, value, &slope);
            if (residual)
                value += vec_read(residual + at, left);
            vec_write(y + at, value, left);
            if (slopes)
                vec_write(slopes + at, slope, left);
        }
    }
}

static void finish(const void *context, cpu_range rows, cpu_range columns)
{
    const levin_op *op = context;
    WITH_ACTIVATION(op->activation, finish_with, op, rows, columns);
}

static void forward(const cpu_team *team, const levin_op *op)
{
    const int64_t inputs = last_size(&op->inputs[X]);
    const int plain = !op->activation && !op->inputs[BIAS].type && !op->inputs[RESIDUAL].type;
    matrix_multiply(team, &(matrix_product){.rows = row_count(&op->inputs[X]),
                                            .columns = last_size(&op->output),
                                            .depth = inputs,
                                            .a = {op->inputs[X].data, inputs, 1},
                                            .b = weight_of(op),
                                            .c = op->output.data,
                                            .finish = plain ? NULL : finish,
                                            .context = op});
}

typedef struct unwinding {
    const levin_op *op;
    float *inner; /* Receives the gradient before the activation, if there is one. */
} unwinding;

/* Everything but the products, in one pass over the output's gradient. */
static void unwind_part(const void *context, cpu_part part)
{
    const unwinding *job = context;
    const levin_op *op = job->op;
    const int64_t width = last_size(&op->output);
    const cpu_range rows = part_range(part, row_count(&op->output), 1);
    const float *dy = op->output_gradient.data, *y = op->output.data;
    const float *slopes = saves_slope(op) ? op->saved : NULL;
    float *residual = floats(&op->input_gradients[RESIDUAL]), *inner = job->inner;
    float *bias = part.scratch;
    const int add = accumulates(op, RESIDUAL);
    floats_clear(bias, width);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t at = row * width + j, left = width - j;
            vec gradient = vec_read(dy + at, left);
            if (residual)
                vec_put(residual + at, gradient, left, add);
            if (inner) {
                gradient = slopes ? gradient * vec_read(slopes + at, left)
                                  : relu_gradient(vec_read(y + at, left), gradient);
                vec_write(inner + at, gradient, left);
            }
            vec_store(bias + j, vec_load(bias + j) + gradient);
        }
    }
}

static void backward(const cpu_team *team, const levin_op *op)
{
    const int64_t rows = row_count(&op->inputs[X]);
    const int64_t inputs = last_size(&op->inputs[X]), outputs = last_size(&op->output);
    const unwinding job = {op, op->activation ? (float *)team->shared : NULL};
    if (job.inner || op->input_gradients[BIAS].type || op->input_gradients[RESIDUAL].type) {
        const int parts = team_parts(team, rows * outputs / 2);
        team_run(team, parts, unwind_part, &job);
        parts_sum(team, parts, 0, floats(&op->input_gradients[BIAS]), outputs,
                  accumulates(op, BIAS));
    }
    const matrix dy = {job.inner ? job.inner : op->output_gradient.data, outputs, 1};
    const matrix x = {op->inputs[X].data, inputs, 1};
    float *dx = floats(&op->input_gradients[X]), *dw = floats(&op->input_gradients[WEIGHT]);
    if (dx)
        matrix_multiply(team, &(matrix_product){rows, inputs, outputs, dy,
                                                matrix_transposed(weight_of(op)), dx,
                                                accumulates(op, X)});
    if (dw) {
        const matrix left = op->ints[0] ? x : dy, right = op->ints[0] ? dy : x;
        matrix_multiply(team,
                        &(matrix_product){left.down, right.down, rows, matrix_transposed(left),
                                          right, dw, accumulates(op, WEIGHT)});
    }
}

const cpu_kernel IN_SET(linear) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = backward};
