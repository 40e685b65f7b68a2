/* An accelerator in plain C, with just the operations that an MLP classifier needs.
 *
 *     levin fit --accelerator=@NAME@ --model.hidden=32
 *
 * To add an operation, add it to `describe`, `forward` and `backward`. <levin/operation.h> defines
 * them, and <levin/accelerator.h> explains the slots. To run every model, add `accepts`, `compile`
 * and `execute` for the primitives of <levin/instruction.h>. */
#include <levin/accelerator.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The gradient of input `index`, ready to be added to; NULL if it is not wanted. */
static float *gradient_of(const levin_op *op, int index)
{
    const levin_tensor *gradient = &op->input_gradients[index];
    if (!gradient->type)
        return NULL;
    if (!(op->accumulate & 1U << index))
        memset(gradient->data, 0, (size_t)levin_tensor_count(gradient) * sizeof(float));
    return gradient->data;
}

/* y[rows,O] = x[rows,I] weight[O,I]' + bias[O] */
static void linear_forward(const levin_op *op)
{
    const float *x = op->inputs[0].data, *weight = op->inputs[1].data, *bias = op->inputs[2].data;
    const int64_t outputs = op->inputs[1].shape[0], inputs = op->inputs[1].shape[1];
    float *y = op->output.data;
    for (int64_t row = 0; row < levin_tensor_count(&op->output) / outputs; row++)
        for (int64_t o = 0; o < outputs; o++) {
            float sum = op->inputs[2].type ? bias[o] : 0;
            for (int64_t i = 0; i < inputs; i++)
                sum += x[row * inputs + i] * weight[o * inputs + i];
            y[row * outputs + o] = sum;
        }
}

static void linear_backward(const levin_op *op)
{
    const float *x = op->inputs[0].data, *weight = op->inputs[1].data;
    const float *dy = op->output_gradient.data;
    const int64_t outputs = op->inputs[1].shape[0], inputs = op->inputs[1].shape[1];
    float *dx = gradient_of(op, 0), *dweight = gradient_of(op, 1), *dbias = gradient_of(op, 2);
    for (int64_t row = 0; row < levin_tensor_count(&op->output_gradient) / outputs; row++)
        for (int64_t o = 0; o < outputs; o++) {
            const float d = dy[row * outputs + o];
            for (int64_t i = 0; dx && i < inputs; i++)
                dx[row * inputs + i] += d * weight[o * inputs + i];
            for (int64_t i = 0; dweight && i < inputs; i++)
                dweight[o * inputs + i] += d * x[row * inputs + i];
            if (dbias)
                dbias[o] += d;
        }
}

static void relu_forward(const levin_op *op)
{
    const float *x = op->inputs[0].data;
    for (int64_t i = 0; i < levin_tensor_count(&op->output); i++)
        ((float *)op->output.data)[i] = x[i] < 0 ? 0 : x[i];
}

static void relu_backward(const levin_op *op)
{
    const float *x = op->inputs[0].data, *dy = op->output_gradient.data;
    float *dx = gradient_of(op, 0);
    for (int64_t i = 0; dx && i < levin_tensor_count(&op->inputs[0]); i++)
        dx[i] += x[i] > 0 ? dy[i] : 0;
}

/* Adds the loss to `totals`, or else its gradient to `dlogits`. */
static void cross_entropy(const levin_op *op, levin_totals *totals, float *dlogits)
{
    const int64_t classes = op->inputs[0].shape[op->inputs[0].rank - 1];
    for (int64_t row = 0; row < levin_tensor_count(&op->inputs[1]); row++) {
        const float *logits = (const float *)op->inputs[0].data + row * classes;
        const int32_t label = ((const int32_t *)op->inputs[1].data)[row];
        int64_t best = 0;
        float sum = 0;
        for (int64_t k = 1; k < classes; k++)
            best = logits[k] > logits[best] ? k : best;
        for (int64_t k = 0; k < classes; k++)
            sum += expf(logits[k] - logits[best]);
        for (int64_t k = 0; dlogits && k < classes; k++)
            dlogits[row * classes + k] +=
                expf(logits[k] - logits[best]) / sum - (float)(k == label);
        if (totals) {
            totals->loss += logf(sum) + logits[best] - logits[label];
            totals->correct += best == label;
            totals->weight++, totals->judged++;
        }
    }
}

static void scale_add(const levin_op *op)
{
    const float a = (float)op->reals[0], b = (float)op->reals[1], *x = op->inputs[0].data;
    float *y = op->output.data;
    for (int64_t i = 0; i < levin_tensor_count(&op->output); i++)
        y[i] = (a != 0 ? a * x[i] : 0) + (b != 0 ? b * y[i] : 0);
}

static void sum_squares(const levin_op *op)
{
    const float *x = op->inputs[0].data;
    for (int64_t i = 0; i < levin_tensor_count(&op->inputs[0]); i++)
        *(double *)op->output.data += (double)x[i] * x[i];
}

static void gradient_scale(const levin_op *op)
{
    const double weight = *(const double *)op->inputs[0].data, limit = op->reals[0];
    double scale = weight > 0 ? 1 / weight : 0;
    if (limit > 0)
        scale *= fmin(1, limit / (sqrt(*(const double *)op->inputs[1].data) * scale + 1e-6));
    *(float *)op->output.data = (float)scale;
}

static void sgd(const levin_op *op)
{
    const float *gradients = op->inputs[0].data, scale = *(const float *)op->inputs[1].data;
    const float rate = (float)op->reals[0], decay = (float)op->reals[1];
    const float momentum = (float)op->reals[2];
    float *weights = op->output.data, *velocity = op->inputs[2].data;
    for (int64_t i = 0; i < levin_tensor_count(&op->output); i++) {
        float gradient = gradients[i] * scale + decay * weights[i];
        if (op->inputs[2].type) {
            velocity[i] = momentum * velocity[i] + gradient;
            gradient = op->ints[0] ? gradient + momentum * velocity[i] : velocity[i];
        }
        weights[i] -= rate * gradient;
    }
}

static void adam(const levin_op *op)
{
    const float *gradients = op->inputs[0].data, scale = *(const float *)op->inputs[1].data;
    const double rate = op->reals[0], decay = op->reals[1], epsilon = op->reals[4];
    const double beta1 = op->reals[2], beta2 = op->reals[3], step = (double)op->ints[0];
    const double bias1 = 1 - pow(beta1, step), bias2 = 1 - pow(beta2, step);
    float *weights = op->output.data, *first = op->inputs[2].data, *second = op->inputs[3].data;
    for (int64_t i = 0; i < levin_tensor_count(&op->output); i++) {
        const double gradient = gradients[i] * scale + (op->ints[1] ? 0 : decay * weights[i]);
        first[i] = (float)(beta1 * first[i] + (1 - beta1) * gradient);
        second[i] = (float)(beta2 * second[i] + (1 - beta2) * gradient * gradient);
        const double change = first[i] / bias1 / (sqrt(second[i] / bias2) + epsilon);
        weights[i] -= (float)(rate * (change + (op->ints[1] ? decay * weights[i] : 0)));
    }
}

static levin_status unsupported(const levin_op *op, levin_error *error)
{
    return levin_fail(error, LEVIN_UNSUPPORTED, "@NAME@ has no kernel for operation %d.", op->code);
}

/* Levin offers fused operations first, and decomposes those that are declined. */
static levin_status describe(void *self, const levin_op *op, levin_op_needs *needs,
                             levin_error *error)
{
    (void)self;
    const int plain_linear =
        op->code == LEVIN_OP_LINEAR && !op->activation && !op->inputs[3].type && !op->ints[0];
    if (!plain_linear && op->code != LEVIN_OP_RELU && op->code != LEVIN_OP_CROSS_ENTROPY &&
        op->code < LEVIN_OP_SCALE_ADD)
        return unsupported(op, error);
    needs->tensors = op->code == LEVIN_OP_RELU ? 1 : 1 | 2; /* The inputs that backward reads. */
    return LEVIN_OK;
}

static levin_status prepare(void *self, const levin_op *op, void **kernel, levin_error *error)
{
    (void)self, (void)op, (void)error;
    *kernel = NULL;
    return LEVIN_OK;
}

static levin_status forward(void *self, void *kernel, const levin_op *op, levin_error *error)
{
    (void)self, (void)kernel;
    if (op->code == LEVIN_OP_LINEAR)
        linear_forward(op);
    else if (op->code == LEVIN_OP_RELU)
        relu_forward(op);
    else if (op->code == LEVIN_OP_CROSS_ENTROPY)
        cross_entropy(op, op->output.data, NULL);
    else if (op->code == LEVIN_OP_SCALE_ADD)
        scale_add(op);
    else if (op->code == LEVIN_OP_SUM_SQUARES)
        sum_squares(op);
    else if (op->code == LEVIN_OP_GRADIENT_SCALE)
        gradient_scale(op);
    else if (op->code == LEVIN_OP_SGD)
        sgd(op);
    else if (op->code == LEVIN_OP_ADAM)
        adam(op);
    else
        return unsupported(op, error);
    return LEVIN_OK;
}

static levin_status backward(void *self, void *kernel, const levin_op *op, levin_error *error)
{
    (void)self, (void)kernel;
    if (op->code == LEVIN_OP_LINEAR)
        linear_backward(op);
    else if (op->code == LEVIN_OP_RELU)
        relu_backward(op);
    else if (op->code == LEVIN_OP_CROSS_ENTROPY)
        cross_entropy(op, NULL, gradient_of(op, 0));
    else
        return unsupported(op, error);
    return LEVIN_OK;
}

static levin_status open_device(void *self, levin_error *error)
{
    (void)self, (void)error;
    return LEVIN_OK;
}

static levin_status allocate(void *self, int32_t where, uint64_t size, void **memory,
                             levin_error *error)
{
    (void)self, (void)where;
    *memory = aligned_alloc(64, size / 64 * 64 + 64);
    if (!*memory)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    memset(*memory, 0, size);
    return LEVIN_OK;
}

static void release(void *self, int32_t where, void *memory)
{
    (void)self, (void)where;
    free(memory);
}

static levin_status copy(void *self, int32_t direction, void *to, const void *from, uint64_t size,
                         levin_error *error)
{
    (void)self, (void)direction, (void)error;
    if (size > 0)
        memcpy(to, from, size);
    return LEVIN_OK;
}

static const levin_accelerator table = {
    .struct_size = sizeof table,
    .describe = describe,
    .open = open_device,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .prepare = prepare,
    .forward = forward,
    .backward = backward,
};

static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};

/* With a priority of 0 or more, --accelerator=auto would consider this plugin. */
LEVIN_PLUGIN(plugin, LEVIN_KIND_ACCELERATOR, "@NAME@", "", "0.1", -1, "Plain loops on the host");
