/* A linear classifier that copies its logits with the driver, on a stream that it asks for only
 * once. It does so in a custom operation after `depth` more layers, or in its own code. */
#include "plugins/common/nvidia/driver.h"
#include "plugins/common/plugin.h"

#include <levin/graph.h>

static const levin_option options[] = {
    {"depth", LEVIN_OPTION_INTEGER, "0", "Layers before the copy, and again after it"},
};

typedef struct classifier {
    const levin_host *host;
    levin_custom_op custom;
    driver cuda;
    CUstream stream;
    int64_t inputs, classes;
    /* For its own code: the logits, their copy, their gradient, and what the loss saves. */
    void *buffers[4];
} classifier;

static levin_status copy(classifier *self, const levin_device *device, void *to,
                         const levin_tensor *from, levin_error *error)
{
    if (!self->stream) {
        LEVIN_TRY(driver_load(&self->cuda, error));
        self->stream = device->accelerator->native_stream(device->self);
    }
    const size_t bytes = (size_t)levin_tensor_count(from) * sizeof(float);
    const CUresult result =
        self->cuda.cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from->data, bytes, self->stream);
    return driver_check(&self->cuda, result, "copy", error);
}

static void declare(classifier *self, levin_graph *graph, levin_node *parameters)
{
    self->inputs = levin_tensor_count(&graph->schema->input);
    self->classes = graph->schema->classes;
    levin_graph_unit(graph, "head");
    parameters[0] =
        levin_matrix(graph, "weight", self->classes, self->inputs, LEVIN_INIT_UNIFORM, 0.1);
    parameters[1] = levin_vector(graph, "bias", self->classes, LEVIN_INIT_UNIFORM, 0.1);
}

#ifdef OWN_CODE

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    (void)error;
    declare(self, graph, (levin_node[2]){0});
    return LEVIN_OK;
}

static levin_status reserve(void *opaque, int64_t samples, const levin_device *device,
                            levin_error *error)
{
    classifier *self = opaque;
    for (size_t i = 0; i < LEVIN_COUNT(self->buffers); i++)
        LEVIN_TRY(device->accelerator->allocate(device->self, LEVIN_MEMORY_DEVICE,
                                                (uint64_t)(samples * self->classes) * sizeof(float),
                                                &self->buffers[i], error));
    return LEVIN_OK;
}

static levin_tensor matrix_of(const void *data, int64_t rows, int64_t columns)
{
    levin_tensor tensor = levin_tensor_of((void *)data, LEVIN_F32, 2, (int64_t[]){rows, columns});
    tensor.on_device = 1;
    return tensor;
}

static void describe(const classifier *self, const levin_pass *pass, levin_op *linear,
                     levin_op *loss)
{
    const levin_device *device = pass->device;
    const int64_t rows = pass->count, classes = self->classes;
    const int trains = pass->mode == LEVIN_PASS_TRAIN;
    *linear =
        (levin_op){sizeof *linear, LEVIN_OP_LINEAR, .training = trains,
                   .inputs = {matrix_of(pass->inputs, rows, self->inputs),
                              matrix_of(pass->weights[0], classes, self->inputs),
                              levin_device_vector(device, pass->weights[1], LEVIN_F32, classes)},
                   .output = matrix_of(self->buffers[0], rows, classes)};
    *loss = (levin_op){sizeof *loss,
                       LEVIN_OP_CROSS_ENTROPY,
                       .training = trains,
                       .inputs = {matrix_of(self->buffers[1], rows, classes),
                                  levin_device_vector(device, pass->targets, LEVIN_I32, rows)},
                       .output = levin_device_vector(device, pass->totals, LEVIN_F64, 4),
                       .saved = self->buffers[3]};
    if (!trains)
        return;
    loss->input_gradients[0] = linear->output_gradient = matrix_of(self->buffers[2], rows, classes);
    for (int i = 1; i <= 2; i++) {
        linear->input_gradients[i] = linear->inputs[i];
        linear->input_gradients[i].data = pass->gradients[i - 1];
        linear->accumulate |= 1U << i;
    }
}

static levin_status run(const levin_device *device, const levin_op *op, int is_backward,
                        levin_error *error)
{
    const levin_accelerator *table = device->accelerator;
    void *kernel = NULL;
    LEVIN_TRY(table->prepare(device->self, op, &kernel, error));
    return (is_backward ? table->backward : table->forward)(device->self, kernel, op, error);
}

static levin_status forward(void *self, const levin_pass *pass, uint32_t unit, levin_error *error)
{
    (void)unit;
    levin_op linear, loss;
    describe(self, pass, &linear, &loss);
    LEVIN_TRY(run(pass->device, &linear, 0, error));
    LEVIN_TRY(copy(self, pass->device, loss.inputs[0].data, &linear.output, error));
    return run(pass->device, &loss, 0, error);
}

static levin_status backward(void *self, const levin_pass *pass, uint32_t unit, levin_error *error)
{
    (void)unit;
    levin_op linear, loss;
    describe(self, pass, &linear, &loss);
    LEVIN_TRY(run(pass->device, &loss, 1, error));
    return run(pass->device, &linear, 1, error);
}

#define NAME "native_code"
static const levin_model table = {sizeof table,       LEVIN_MODEL_ON_DEVICE, .build = build,
                                  .reserve = reserve, .forward = forward,    .backward = backward};

#else

static levin_status forward(void *self, const levin_op *op, const levin_device *device,
                            levin_error *error)
{
    return copy(self, device, op->output.data, &op->inputs[0], error);
}

static levin_status backward(void *self, const levin_op *op, const levin_device *device,
                             levin_error *error)
{
    (void)self;
    return levin_device_scale_add(device, 1, op->output_gradient.data, 1,
                                  op->input_gradients[0].data, levin_tensor_count(&op->output),
                                  error);
}

static levin_node add_layers(const classifier *self, levin_graph *graph, const char *unit,
                             levin_node x)
{
    for (int64_t i = 0; i < self->host->option(self->host, "depth")->integer; i++) {
        levin_graph_unit(graph, "%s%d", unit, (int)i);
        x = levin_linear_layer(graph, "", x, self->classes);
    }
    return x;
}

static levin_status build(void *opaque, levin_graph *graph, levin_error *error)
{
    (void)error;
    classifier *self = opaque;
    self->custom = (levin_custom_op){
        sizeof self->custom, LEVIN_CUSTOM_ON_DEVICE, "copy", self, forward, backward};
    levin_node parameters[2];
    declare(self, graph, parameters);
    levin_node x =
        levin_linear(graph, levin_flatten(graph, graph->input), parameters[0], parameters[1]);
    x = levin_custom(graph, &self->custom, add_layers(self, graph, "before", x), 0);
    levin_loss(graph, add_layers(self, graph, "after", x));
    return LEVIN_OK;
}

#define NAME "native_op"
static const levin_model table = {sizeof table, .build = build};

#endif

DEFINE_CREATE(classifier, .host = host)
DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free);
LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, NAME, "", "1.0", 0, "Uses the accelerator's stream");
