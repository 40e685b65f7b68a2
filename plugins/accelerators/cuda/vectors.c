/* The operations on vectors, many to a launch. kernels/vectors.cuh gives their formulas. The table
 * of vectors travels in the kernel's parameters, so nothing is uploaded. */
#include "gpu.h"

#include <math.h>

_Static_assert(sizeof(vectors_arguments) <= 4096, "a kernel cannot take more");

static update_settings settings_of(const levin_op *op)
{
    update_settings settings = {0};
    const double beta1 = op->reals[2], beta2 = op->reals[3];
    if (op->code == LEVIN_OP_SGD)
        settings = (update_settings){op->inputs[1].data, .momentum = (float)beta1,
                                     .nesterov = op->ints[0] != 0};
    if (op->code == LEVIN_OP_ADAM)
        settings =
            (update_settings){op->inputs[1].data,
                              .first_rate = (float)(1 - beta1),
                              .beta2 = (float)beta2,
                              .second_rate = (float)(1 - beta2),
                              .correction = (float)(1 / sqrt(1 - pow(beta2, (double)op->ints[0]))),
                              .epsilon = (float)op->reals[4]};
    return settings;
}

/* Whether two operations have the same settings, and so can share a launch. */
static int are_alike(const levin_op *a, const levin_op *b)
{
    return a->inputs[1].data == b->inputs[1].data && a->ints[0] == b->ints[0] &&
           a->reals[2] == b->reals[2] && a->reals[3] == b->reals[3] && a->reals[4] == b->reals[4];
}

static vector_operands operands_of(const levin_op *op)
{
    const double rate = op->reals[0], decay = op->reals[1];
    const int sums = op->code == LEVIN_OP_SUM_SQUARES;
    vector_operands v = {.from = floats(&op->inputs[0]),
                         .to = sums ? NULL : op->output.data,
                         .first = floats(&op->inputs[2]),
                         .second = floats(&op->inputs[3]),
                         .rounded = op->saved,
                         .count = levin_tensor_count(sums ? &op->inputs[0] : &op->output),
                         .scale = (float)rate,
                         .keep = 1};
    if (op->code == LEVIN_OP_SCALE_ADD)
        v.keep = (float)op->reals[1];
    else if (op->code == LEVIN_OP_ADAM && op->ints[1])
        v.keep = (float)(1 - rate * decay);
    else
        v.decay = (float)decay;
    if (op->code == LEVIN_OP_ADAM)
        v.scale = (float)(rate / (1 - pow(op->reals[2], (double)op->ints[0])));
    return v;
}

static void launch(gpu *self, const levin_op *op, vectors_arguments *table)
{
    if (op->code != LEVIN_OP_SUM_SQUARES) {
        const kernel which = op->code == LEVIN_OP_ADAM  ? KERNEL_adam
                             : op->code == LEVIN_OP_SGD ? KERNEL_sgd
                                                        : KERNEL_scale_add;
        gpu_launch(self, which, min_i64(table->chunks, 1 << 16), 1, table);
        return;
    }
    const int64_t blocks = min_i64(table->chunks, MIN_SCRATCH / sizeof(double));
    self->scratch_used = 0; /* The stream has done with the last table's sums by then. */
    table->sums = gpu_scratch(self, blocks * sizeof(double));
    gpu_launch(self, KERNEL_sum_squares, blocks, 1, table);
    LAUNCH(self, total, 1, .sums = table->sums, .to = op->output.data, .count = blocks);
}

static void run_many(gpu *self, const levin_op *const *ops, uint32_t count)
{
    for (uint32_t i = 0; i < count;) {
        const levin_op *first = ops[i];
        vectors_arguments table = {.settings = settings_of(first)};
        for (; i < count && table.count < MOST_VECTORS && are_alike(ops[i], first); i++) {
            vector_operands *added = &table.vectors[table.count++];
            *added = operands_of(ops[i]);
            added->first_chunk = table.chunks;
            table.chunks += (int32_t)divide_up(added->count, VECTOR_CHUNK);
        }
        launch(self, first, &table);
    }
}

levin_status gpu_forward_many(void *opaque, const levin_op *const *ops, uint32_t count,
                              levin_error *error)
{
    gpu *self = opaque;
    self->status = LEVIN_OK;
    self->error = error;
    const int32_t code = count > 0 ? ops[0]->code : 0;
    if (code != LEVIN_OP_SCALE_ADD && code != LEVIN_OP_SUM_SQUARES && code != LEVIN_OP_ADAM &&
        code != LEVIN_OP_SGD) {
        for (uint32_t i = 0; i < count; i++)
            LEVIN_TRY(gpu_forward(self, NULL, ops[i], error));
        return LEVIN_OK;
    }
    run_many(self, ops, count);
    return self->status;
}

static void run_one(gpu *self, const levin_op *op)
{
    run_many(self, &op, 1);
}

static void gradient_scale(gpu *self, const levin_op *op)
{
    LAUNCH(self, gradient_scale, 1, .weight = op->inputs[0].data, .squares = op->inputs[1].data,
           .to = op->output.data, .clip = op->reals[0]);
}

const operation vector_operation = {NULL, run_one, NULL};
const operation gradient_scale_operation = {NULL, gradient_scale, NULL};
