#include "tests/unit/cpu/reference.h"

#include <levin/random.h>
#include <math.h>

static number activated(int32_t code, number x)
{
    switch (code) {
    case LEVIN_OP_RELU:
        return creal(x) > 0 ? x : 0;
    case LEVIN_OP_GELU:
        return x / 2 * (1 + ctanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case LEVIN_OP_SILU:
        return x / (1 + cexp(-x));
    case LEVIN_OP_TANH:
        return ctanh(x);
    case LEVIN_OP_SIGMOID:
        return 1 / (1 + cexp(-x));
    default:
        return x;
    }
}

static int64_t width_of(const levin_tensor *tensor)
{
    return tensor->shape[tensor->rank - 1];
}

/* The coordinates of the element at an offset in a dense tensor, and back. */
static void locate(const levin_tensor *tensor, int64_t offset, int64_t *at)
{
    for (int axis = 0; axis < tensor->rank; axis++)
        at[axis] = offset / tensor->strides[axis] % tensor->shape[axis];
}

static int64_t offset_of(const levin_tensor *tensor, const int64_t *at)
{
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        offset += at[axis] * tensor->strides[axis];
    return offset;
}

static int inside(const levin_tensor *image, int64_t row, int64_t column)
{
    return row >= 0 && row < image->shape[2] && column >= 0 && column < image->shape[3];
}

static number linear(const levin_op *op, number *const *in, int64_t i)
{
    const int64_t inputs = width_of(&op->inputs[0]), outputs = width_of(&op->output);
    const int64_t row = i / outputs, column = i % outputs;
    number sum = in[2] ? in[2][column] : 0;
    for (int64_t k = 0; k < inputs; k++)
        sum += in[0][row * inputs + k] *
               in[1][op->ints[0] ? k * outputs + column : column * inputs + k];
    return activated(op->activation, sum) + (in[3] ? in[3][i] : 0);
}

static number convolved(const levin_op *op, number *const *in, const int64_t *at)
{
    const levin_tensor *image = &op->inputs[0];
    const int64_t *shape = op->inputs[1].shape;
    const number *filter = in[1] + at[1] * op->inputs[1].strides[0];
    number sum = in[2] ? in[2][at[1]] : 0;
    for (int64_t i = 0; i < shape[2]; i++) {
        for (int64_t j = 0; j < shape[3]; j++) {
            const int64_t row = at[2] * op->ints[0] - op->ints[1] + i;
            const int64_t column = at[3] * op->ints[0] - op->ints[1] + j;
            if (!inside(image, row, column))
                continue;
            const number *pixel = in[0] + offset_of(image, (int64_t[]){at[0], 0, row, column});
            for (int64_t c = 0; c < shape[1]; c++)
                sum += pixel[c] * filter[(c * shape[2] + i) * shape[3] + j];
        }
    }
    return activated(op->activation, sum);
}

static number convolution(const levin_op *op, number *const *in, const int64_t *at)
{
    const int64_t pool = op->ints[2] ? op->ints[2] : 1;
    number best = -INFINITY;
    for (int64_t i = 0; i < pool * pool; i++) {
        const number value = convolved(
            op, in, (int64_t[]){at[0], at[1], at[2] * pool + i / pool, at[3] * pool + i % pool});
        best = creal(value) > creal(best) ? value : best;
    }
    return best;
}

static number pooled(const levin_op *op, const number *x, const int64_t *at)
{
    const int64_t size = op->ints[0];
    number best = -INFINITY, sum = 0;
    for (int64_t i = 0; i < size * size; i++) {
        const int64_t row = at[2] * op->ints[1] - op->ints[2] + i / size;
        const int64_t column = at[3] * op->ints[1] - op->ints[2] + i % size;
        if (!inside(&op->inputs[0], row, column))
            continue;
        const number value = x[offset_of(&op->inputs[0], (int64_t[]){at[0], at[1], row, column})];
        best = creal(value) > creal(best) ? value : best;
        sum += value;
    }
    return op->code == LEVIN_OP_MAX_POOL ? best : sum / (double)(size * size);
}

static void norm(const levin_op *op, number *const *in, number *y)
{
    const int64_t width = width_of(&op->output), count = levin_tensor_count(&op->output);
    for (const number *x = in[0]; x < in[0] + count; x += width, y += width) {
        number mean = 0, variance = 0;
        for (int64_t j = 0; op->code == LEVIN_OP_LAYER_NORM && j < width; j++)
            mean += x[j] / (double)width;
        for (int64_t j = 0; j < width; j++)
            variance += (x[j] - mean) * (x[j] - mean) / (double)width;
        for (int64_t j = 0; j < width; j++)
            y[j] =
                (x[j] - mean) / csqrt(variance + op->reals[0]) * in[1][j] + (in[2] ? in[2][j] : 0);
    }
}

static void attention(const levin_op *op, const number *qkv, number *y)
{
    const int64_t tokens = op->output.shape[1], width = op->output.shape[2];
    const int64_t size = width / op->ints[0];
    for (int64_t at = 0; at < levin_tensor_count(&op->output); at += size) {
        const int64_t row = at / width;
        const number *q = qkv + row * 3 * width + at % width;
        number total = 0;
        for (int64_t d = 0; d < size; d++)
            y[at + d] = 0;
        for (int64_t back = 0; back <= row % tokens; back++) {
            const number *k = q - back * 3 * width + width, *v = k + width;
            number score = 0;
            for (int64_t d = 0; d < size; d++)
                score += q[d] * k[d];
            const number weight = cexp(score / sqrt((double)size));
            total += weight;
            for (int64_t d = 0; d < size; d++)
                y[at + d] += weight * v[d];
        }
        for (int64_t d = 0; d < size; d++)
            y[at + d] /= total;
    }
}

static number loss(const levin_op *op, number *const *in)
{
    const int64_t classes = width_of(&op->inputs[0]);
    const int32_t *labels = op->inputs[1].data;
    number sum = 0, exponentials = 0;
    for (int64_t i = 0; i < levin_tensor_count(&op->inputs[0]); i++) {
        if (op->code == LEVIN_OP_MEAN_SQUARED_ERROR) {
            sum += (in[0][i] - in[1][i]) * (in[0][i] - in[1][i]);
            continue;
        }
        exponentials += cexp(in[0][i]);
        if (i % classes == classes - 1) {
            sum += clog(exponentials) - in[0][i / classes * classes + labels[i / classes]];
            exponentials = 0;
        }
    }
    return sum;
}

static number dropped(const levin_op *op, number x, int64_t i)
{
    const int64_t first = op->first_sample * op->output.strides[0];
    const float draw = levin_random_uniform(op->random_key, (uint64_t)(first + i));
    return draw < (float)op->reals[0] ? 0 : x / (1 - op->reals[0]);
}

static number element(const levin_op *op, number *const *in, int64_t i)
{
    int64_t at[LEVIN_MAX_RANK] = {0};
    locate(&op->output, i, at);
    const int64_t width = width_of(&op->output), *first = op->inputs[0].shape;
    switch (op->code) {
    case LEVIN_OP_LINEAR:
        return linear(op, in, i);
    case LEVIN_OP_CONVOLUTION:
        return convolution(op, in, at);
    case LEVIN_OP_MAX_POOL:
    case LEVIN_OP_AVERAGE_POOL:
        return pooled(op, in[0], at);
    case LEVIN_OP_EMBEDDING:
        return in[1][((const int32_t *)op->inputs[0].data)[i / width] * width + i % width];
    case LEVIN_OP_DROPOUT:
        return dropped(op, in[0][i], i);
    case LEVIN_OP_ADD:
        return in[0][i] + in[1][i % levin_tensor_count(&op->inputs[1])];
    case LEVIN_OP_MULTIPLY:
        return in[0][i] * in[1][i % levin_tensor_count(&op->inputs[1])];
    case LEVIN_OP_COPY:
    case LEVIN_OP_CONCATENATE:
        if (at[op->ints[0]] < first[op->ints[0]])
            return in[0][offset_of(&op->inputs[0], at)];
        at[op->ints[0]] -= first[op->ints[0]];
        return in[1][offset_of(&op->inputs[1], at)];
    default:
        return activated(op->code, in[0][i]);
    }
}

void reference_forward(const levin_op *op, number *const inputs[LEVIN_OP_INPUTS], number *output)
{
    if (op->code == LEVIN_OP_LAYER_NORM || op->code == LEVIN_OP_RMS_NORM)
        norm(op, inputs, output);
    else if (op->code == LEVIN_OP_ATTENTION)
        attention(op, inputs[0], output);
    else if (op->output.type == LEVIN_F64)
        *output = loss(op, inputs);
    else
        for (int64_t i = 0, count = levin_tensor_count(&op->output); i < count; i++)
            output[i] = element(op, inputs, i);
}
