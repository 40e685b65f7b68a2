/* The linear layer: a GEMM with bias, activation and residual in its epilogue.
 *
 *   y = activation(x W' + bias) + residual
 *   dz = dy activation';  dx = dz W;  dW = dz' x;  dbias = colsum(dz);  dresidual = dy */
#include "plugins/accelerators/cpu/kernels/activations.h"
#include "plugins/accelerators/cpu/kernels/gemm.h"

enum { X, WEIGHT, BIAS, RESIDUAL };

/* ReLU's derivative follows from its output. For other activations, forward saves the
 * derivative, which spares backward a second exponential. */
static int saves_derivative(const levin_op *op)
{
    return op->activation && (op->activation != LEVIN_OP_RELU || op->inputs[RESIDUAL].type);
}

static int describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = 1 << X | 1 << WEIGHT;
    if (saves_derivative(op))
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
                         max_i64(GEMM_SCRATCH_BYTES, float_bytes(last_size(&op->output)))};
}

/* As [inputs, outputs], however it is stored. */
static matrix weight_of(const levin_op *op)
{
    const matrix stored = {op->inputs[WEIGHT].data, op->inputs[WEIGHT].shape[1], 1};
    return op->ints[0] ? stored : matrix_transposed(stored);
}

INLINE void apply_epilogue(int32_t code, const levin_op *op, cpu_range rows, cpu_range columns)
{
    const int64_t width = last_size(&op->output);
    const float *bias = floats(&op->inputs[BIAS]), *residual = floats(&op->inputs[RESIDUAL]);
    float *y = op->output.data,
          *derivatives = op->training && saves_derivative(op) ? op->saved : NULL;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t j = columns.begin; j < columns.end; j += LANES) {
            const int64_t at = row * width + j, left = columns.end - j;
            vec value = vec_load_n(y + at, left), derivative;
            if (bias)
                value += vec_load_n(bias + j, left);
            value = activate(code, value, &derivative);
            if (residual)
                value += vec_load_n(residual + at, left);
            vec_store_n(y + at, value, left);
            if (derivatives)
                vec_store_n(derivatives + at, derivative, left);
        }
    }
}

static void epilogue(const void *context, cpu_range rows, cpu_range columns)
{
    const levin_op *op = context;
    WITH_ACTIVATION(op->activation, apply_epilogue, op, rows, columns);
}

static void forward(const thread_pool *threads, const levin_op *op)
{
    const int64_t inputs = last_size(&op->inputs[X]);
    const int plain = !op->activation && !op->inputs[BIAS].type && !op->inputs[RESIDUAL].type;
    /* Only generation, with one token for each sample, may change the order of the sums: a run of
     * release 1.0 resumes to the same bits at any batch size. */
    const int generates = !op->training && op->output.rank == 3 && op->output.shape[1] == 1;
    gemm_run(threads, &(gemm_args){.rows = row_count(&op->inputs[X]),
                                   .columns = last_size(&op->output),
                                   .depth = inputs,
                                   .a = {op->inputs[X].data, inputs, 1},
                                   .b = weight_of(op),
                                   .c = op->output.data,
                                   .epilogue = plain ? NULL : epilogue,
                                   .context = op,
                                   .may_be_thin = generates});
}

typedef struct epilogue_args {
    const levin_op *op;
    float *dz; /* Receives the gradient before the activation, if there is one. */
} epilogue_args;

/* dz, dbias and dresidual, in one pass over dy. */
static void epilogue_backward_task(const void *context, cpu_task task)
{
    const epilogue_args *args = context;
    const levin_op *op = args->op;
    const int64_t width = last_size(&op->output);
    const cpu_range rows = task_range(task, row_count(&op->output), 1);
    const float *dy = op->output_gradient.data, *y = op->output.data;
    const float *derivatives = saves_derivative(op) ? op->saved : NULL;
    float *residual = floats(&op->input_gradients[RESIDUAL]), *dz = args->dz;
    float *bias = task.scratch;
    const int add = accumulates(op, RESIDUAL);
    floats_clear(bias, width);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t at = row * width + j, left = width - j;
            vec gradient = vec_load_n(dy + at, left);
            if (residual)
                vec_update(residual + at, gradient, left, add);
            if (dz) {
                gradient = derivatives ? gradient * vec_load_n(derivatives + at, left)
                                       : relu_gradient(vec_load_n(y + at, left), gradient);
                vec_store_n(dz + at, gradient, left);
            }
            vec_store(bias + j, vec_load(bias + j) + gradient);
        }
    }
}

static void backward(const thread_pool *threads, const levin_op *op)
{
    const int64_t rows = row_count(&op->inputs[X]);
    const int64_t inputs = last_size(&op->inputs[X]), outputs = last_size(&op->output);
    const epilogue_args args = {op, op->activation ? (float *)threads->shared : NULL};
    if (args.dz || op->input_gradients[BIAS].type || op->input_gradients[RESIDUAL].type) {
        const int tasks = task_count(threads, rows * outputs / 2);
        parallel_run(threads, tasks, epilogue_backward_task, &args);
        sum_partials(threads, tasks, 0, floats(&op->input_gradients[BIAS]), outputs,
                     accumulates(op, BIAS));
    }
    const matrix dy = {args.dz ? args.dz : op->output_gradient.data, outputs, 1};
    const matrix x = {op->inputs[X].data, inputs, 1};
    float *dx = floats(&op->input_gradients[X]), *dw = floats(&op->input_gradients[WEIGHT]);
    if (dx)
        gemm_run(threads, &(gemm_args){rows, inputs, outputs, dy, matrix_transposed(weight_of(op)),
                                       dx, accumulates(op, X)});
    if (dw) {
        const matrix left = op->ints[0] ? x : dy, right = op->ints[0] ? dy : x;
        gemm_run(threads, &(gemm_args){left.row_step, right.row_step, rows, matrix_transposed(left),
                                       right, dw, accumulates(op, WEIGHT)});
    }
}

const cpu_kernel PER_ISA(linear) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = backward};
