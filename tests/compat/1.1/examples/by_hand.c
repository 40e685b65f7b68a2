/* A classifier with its own forward and backward pass, the way that existing C, C++ or Fortran
 * code gets a cluster. It is the built-in mlp with one hidden layer, so the two can be compared.
 *
 *     levin fit --plugin-dir=. --model=by_hand --strategy=ddp_fully_sharded --devices=2
 *
 * Levin calls it a unit at a time. Under full sharding only that unit's weights exist, and they may
 * be elsewhere at the next call, so nothing here keeps a pointer to them. */
#include <levin/graph.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HIDDEN_UNIT, HEAD_UNIT };

static const levin_option options[] = {
    {"hidden", LEVIN_OPTION_INTEGER, "32", "The hidden layer's width", "[1,1000000]"},
};

typedef struct classifier {
    int64_t widths[3]; /* Inputs, hidden values, classes. Unit u maps width u to width u + 1. */
    /* Each unit's outputs, [samples, width], and the gradient of the loss sum by them. */
    float *outputs[2], *slopes[2];
} classifier;

static levin_status build(void *opaque, levin_graph *graph, levin_error *error)
{
    classifier *self = opaque;
    const levin_schema *schema = graph->schema;
    if (schema->input.type != LEVIN_F32 || schema->classes == 0 ||
        levin_tensor_count(&schema->target) != 1)
        return levin_fail(error, LEVIN_INVALID, "by_hand needs real inputs, and one class each.");
    self->widths[0] = levin_tensor_count(&schema->input);
    self->widths[2] = schema->classes;
    for (int unit = HIDDEN_UNIT; unit <= HEAD_UNIT; unit++) {
        const int64_t inputs = self->widths[unit], outputs = self->widths[unit + 1];
        const double bound = 1 / sqrt((double)inputs);
        levin_graph_unit(graph, "layers.%d", unit);
        levin_matrix(graph, "weight", outputs, inputs, LEVIN_INIT_UNIFORM, bound); /* 2 * unit */
        levin_vector(graph, "bias", outputs, LEVIN_INIT_UNIFORM, bound);           /* and + 1 */
    }
    return LEVIN_OK;
}

static levin_status reserve(void *opaque, int64_t samples, const levin_device *device,
                            levin_error *error)
{
    classifier *self = opaque;
    (void)device;
    for (int unit = HIDDEN_UNIT; unit <= HEAD_UNIT; unit++) {
        const int64_t count = samples * self->widths[unit + 1];
        free(self->outputs[unit]);
        self->outputs[unit] = calloc(2 * (size_t)count, sizeof(float));
        if (!self->outputs[unit])
            return levin_fail(error, LEVIN_NO_MEMORY, "out of memory. Lower --batch-size.");
        self->slopes[unit] = self->outputs[unit] + count;
    }
    return LEVIN_OK;
}

/* Adds one sample's cross-entropy to the totals, and leaves its gradient in `slopes`. */
static void judge(const float *logits, int64_t classes, int32_t label, float *slopes,
                  levin_totals *totals)
{
    int64_t guess = 0;
    for (int64_t k = 0; k < classes; k++)
        if (logits[k] > logits[guess])
            guess = k;
    double total = 0;
    for (int64_t k = 0; k < classes; k++)
        total += slopes[k] = expf(logits[k] - logits[guess]);
    for (int64_t k = 0; k < classes; k++)
        slopes[k] = (float)(slopes[k] / total - (k == label));
    totals->loss += log(total) - (logits[label] - logits[guess]);
    totals->weight += 1;
    totals->correct += guess == label;
    totals->judged += 1;
}

static levin_status forward(void *opaque, const levin_pass *pass, uint32_t unit, levin_error *error)
{
    const classifier *self = opaque;
    const int64_t in = self->widths[unit], out = self->widths[unit + 1];
    const float *weight = pass->weights[2 * unit], *bias = pass->weights[2 * unit + 1];
    const float *inputs = unit == HIDDEN_UNIT ? pass->inputs : self->outputs[HIDDEN_UNIT];
    const int32_t *labels = pass->targets;
    (void)error;
    for (int64_t sample = 0; sample < pass->count; sample++) {
        const float *x = inputs + sample * in;
        float *y = self->outputs[unit] + sample * out;
        for (int64_t j = 0; j < out; j++) {
            float value = bias[j];
            for (int64_t i = 0; i < in; i++)
                value += weight[j * in + i] * x[i];
            y[j] = unit == HIDDEN_UNIT && value < 0 ? 0 : value;
        }
        if (unit == HEAD_UNIT && pass->mode == LEVIN_PASS_PREDICT)
            memcpy(pass->outputs + sample * out, y, (size_t)out * sizeof *y);
        else if (unit == HEAD_UNIT)
            judge(y, out, labels[sample], self->slopes[unit] + sample * out, pass->totals);
    }
    return LEVIN_OK;
}

/* to += factor * from, unless `to` is NULL, as a frozen parameter's gradient is. */
static void add_scaled(float *to, int64_t offset, float factor, const float *from, int64_t count)
{
    for (int64_t i = 0; to && i < count; i++)
        to[offset + i] += factor * from[i];
}

static levin_status backward(void *opaque, const levin_pass *pass, uint32_t unit,
                             levin_error *error)
{
    const classifier *self = opaque;
    const int64_t in = self->widths[unit], out = self->widths[unit + 1];
    const float *inputs = unit == HIDDEN_UNIT ? pass->inputs : self->outputs[HIDDEN_UNIT];
    (void)error;
    for (int64_t sample = 0; sample < pass->count; sample++) {
        const float *x = inputs + sample * in, *dy = self->slopes[unit] + sample * out;
        add_scaled(pass->gradients[2 * unit + 1], 0, 1, dy, out);
        for (int64_t j = 0; j < out; j++)
            add_scaled(pass->gradients[2 * unit], j * in, dy[j], x, in);
        if (unit == HIDDEN_UNIT)
            continue;
        float *dx = memset(self->slopes[HIDDEN_UNIT] + sample * in, 0, (size_t)in * sizeof *dx);
        for (int64_t j = 0; j < out; j++)
            add_scaled(dx, 0, dy[j], pass->weights[2 * unit] + j * in, in);
        for (int64_t i = 0; i < in; i++)
            dx[i] = x[i] > 0 ? dx[i] : 0; /* Through the ReLU. */
    }
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    classifier *self = *created = calloc(1, sizeof *self);
    if (!self)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    self->widths[1] = host->option(host, "hidden")->integer;
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    classifier *self = opaque;
    free(self->outputs[HIDDEN_UNIT]);
    free(self->outputs[HEAD_UNIT]);
    free(self);
}

static const levin_model table = {.struct_size = sizeof table,
                                  .build = build,
                                  .reserve = reserve,
                                  .forward = forward,
                                  .backward = backward};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table,
                                    .create = create,
                                    .destroy = destroy};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "by_hand", "", "1.0", 0,
             "An MLP with its own backward pass");
