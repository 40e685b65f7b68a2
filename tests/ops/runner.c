/* runner ACCELERATOR INSTRUCTIONS THREADS PRECISION all|layers|primitives
 *
 * Compiles and runs the graphs that tests/support/runner.py sends, on one accelerator behind the
 * checks of checked.h. With `layers` it has only the operations of ABI 1.0, and with `primitives`
 * it declines those and the composites.
 *
 * A request is a line of JSON and then `bytes` bytes of memory, into which the JSON points by
 * offsets. The reply is a line of JSON, the memory as the run left it, and any prediction. */
#include "core/runtime/network.h"
#include "tests/ops/checked.h"
#include "tests/ops/instruction.h"
#include "tests/ops/script.h"
#include "tests/unit/cpu/harness.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_FIELDS = 64, MAX_UNITS = 64 };

typedef struct job {
    const json_t *request;
    json_t *reply;
    const levin_device *device;
    bool autocast;
    char *memory;     /* The request's, on the device. */
    void *prediction; /* Also there. */
    uint64_t prediction_bytes;

    levin_field fields[MAX_FIELDS];
    instance model, accelerator, strategy;
    network *network;
    float *weights[MAX_UNITS], *gradients[MAX_UNITS];
} job;

static int64_t integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void *address_of(const job *self, const json_t *array)
{
    return self->memory + integer_at(array, "offset");
}

static levin_tensor tensor_of(const job *self, const json_t *array)
{
    const json_t *sizes = json_object_get(array, "shape");
    int64_t shape[LEVIN_MAX_RANK] = {0};
    for (size_t axis = 0; axis < json_array_size(sizes); axis++)
        shape[axis] = json_integer_value(json_array_get(sizes, axis));
    return levin_tensor_of(address_of(self, array), (int32_t)integer_at(array, "type"),
                           (int32_t)json_array_size(sizes), shape);
}

static levin_status allocate(const job *self, uint64_t bytes, void *pointer, levin_error *error)
{
    return self->device->accelerator->allocate(self->device->self, LEVIN_MEMORY_DEVICE, bytes,
                                               pointer, error);
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    return script_build(json_object_get(((job *)self)->request, "script"), graph, error);
}

/* The whole of a strategy for one rank that takes no step. */
static levin_status enter(void *context, levin_visit *visit, levin_error *error)
{
    (void)error;
    const job *self = context;
    visit->weights = self->weights[visit->unit];
    visit->gradients = self->gradients[visit->unit];
    visit->accumulate = visit->pass > 0;
    return LEVIN_OK;
}

/* The fields "tokens" and "labels" are the schema's input and target too. */
static void data_add(job *self, model_data *data, const char *name, const json_t *array)
{
    const levin_tensor batch = tensor_of(self, array);
    const levin_tensor sample = levin_tensor_of(NULL, batch.type, batch.rank - 1, batch.shape + 1);
    levin_field *field = &self->fields[data->field_count++];
    *field = (levin_field){.type = sample.type, .rank = sample.rank};
    (void)snprintf(field->name, sizeof field->name, "%s", name);
    memcpy(field->shape, sample.shape, sizeof field->shape);
    if (strcmp(name, "tokens") == 0) {
        data->schema.input = sample;
        data->schema.vocabulary = 1;
    } else if (strcmp(name, "labels") == 0) {
        data->schema.target = sample;
        data->schema.classes = 1;
    }
}

/* Each batch maps the fields' names to their arrays, and the first is the largest. */
static levin_status network_start(job *self, levin_error *error)
{
    json_t *first = json_array_get(json_object_get(self->request, "batches"), 0), *array;
    model_data data = {.fields = self->fields};
    network_use use = {.mode = (int32_t)integer_at(self->request, "mode"),
                       .recompute = (int32_t)integer_at(self->request, "recompute"),
                       .autocast = self->autocast};
    const char *name;
    json_object_foreach(first, name, array)
    {
        data_add(self, &data, name, array);
        use.samples = tensor_of(self, array).shape[0];
    }
    uint64_t bytes;
    LEVIN_TRY(network_build(&self->model, &data, &self->network, error));
    const json_t *weights = json_object_get(self->request, "weights");
    for (uint32_t i = 0; i < json_array_size(weights); i++)
        if (integer_at(json_array_get(weights, i), "type") == LEVIN_BF16)
            network_allow_bf16(self->network, i);
    LEVIN_TRY(network_plan(self->network, &self->accelerator, &use, &bytes, error));
    json_object_set_new(self->reply, "coupled",
                        json_boolean(network_coupling(self->network, use.mode)));
    return network_open(self->network, self->device, error);
}

/* Copies the weights to their units, or the units' gradients back. `key` names the request's list.
 */
static levin_status parameters_copy(const job *self, const char *key, int to_units,
                                    levin_error *error)
{
    const model_spec *spec = network_spec(self->network);
    for (uint32_t i = 0; i < spec->parameter_count; i++) {
        const model_parameter *parameter = &spec->parameters[i];
        void *array = address_of(self, json_array_get(json_object_get(self->request, key), i));
        float *unit =
            (to_units ? self->weights : self->gradients)[parameter->group] + parameter->offset;
        LEVIN_TRY(levin_device_copy(
            self->device, LEVIN_COPY_ON_DEVICE, to_units ? unit : array, to_units ? array : unit,
            (uint64_t)(parameter->count * levin_type_size(parameter->type)), error));
    }
    return LEVIN_OK;
}

/* Gradients start as NaN, since the first micro-batch must overwrite them. */
static levin_status units_allocate(job *self, levin_error *error)
{
    const model_spec *spec = network_spec(self->network);
    for (uint32_t unit = 0; unit < spec->group_count; unit++) {
        const int64_t count = spec->groups[unit].count;
        LEVIN_TRY(allocate(self, (uint64_t)count * sizeof(float), &self->weights[unit], error));
        LEVIN_TRY(allocate(self, (uint64_t)count * sizeof(float), &self->gradients[unit], error));
        if (count && spec->groups[unit].trainable)
            LEVIN_TRY(levin_device_scale_add(self->device, 0, NULL, __builtin_nan(""),
                                             self->gradients[unit], count, error));
    }
    return parameters_copy(self, "weights", 1, error);
}

static levin_status prediction_allocate(job *self, int64_t samples, levin_error *error)
{
    const levin_tensor sample = network_prediction(self->network, 0);
    json_t *shape = json_pack("[I]", (json_int_t)samples);
    for (int32_t axis = 0; axis < sample.rank; axis++)
        json_array_append_new(shape, json_integer(sample.shape[axis]));
    json_object_set_new(self->reply, "prediction", shape);
    self->prediction_bytes = (uint64_t)(samples * levin_tensor_count(&sample)) * sizeof(float);
    return allocate(self, self->prediction_bytes, &self->prediction, error);
}

static levin_status batches_run(job *self, levin_error *error)
{
    const json_t *batches = json_object_get(self->request, "batches");
    const void *fields[MAX_FIELDS];
    network_batch batch = {
        .pass = {sizeof batch.pass, (int32_t)integer_at(self->request, "mode"),
                 .random_key = (uint64_t)integer_at(self->request, "random_key"),
                 .totals = address_of(self, json_object_get(self->request, "totals"))},
        .fields = fields,
        .step_samples = integer_at(self->request, "samples"),
        .per_step = (uint32_t)json_array_size(batches)};
    if (batch.pass.mode == LEVIN_PASS_PREDICT)
        LEVIN_TRY(prediction_allocate(self, batch.step_samples, error));
    batch.pass.outputs = self->prediction;
    for (; batch.index < batch.per_step; batch.index++) {
        const json_t *arrays = json_array_get(batches, batch.index);
        batch.pass.inputs = address_of(self, json_object_get(arrays, "tokens"));
        batch.pass.targets = address_of(self, json_object_get(arrays, "labels"));
        for (uint32_t i = 0; i < network_spec(self->network)->data.field_count; i++) {
            const levin_tensor field =
                tensor_of(self, json_object_get(arrays, self->fields[i].name));
            fields[i] = field.data;
            batch.pass.count = field.shape[0];
        }
        LEVIN_TRY(network_run(self->network, &self->strategy, &batch, error));
        batch.pass.first_sample += batch.pass.count;
    }
    return LEVIN_OK;
}

static levin_status run_graph(job *self, levin_error *error)
{
    LEVIN_TRY(network_start(self, error));
    LEVIN_TRY(units_allocate(self, error));
    LEVIN_TRY(batches_run(self, error));
    if (integer_at(self->request, "mode") != LEVIN_PASS_TRAIN)
        return LEVIN_OK;
    LEVIN_TRY(network_commit(self->network, error));
    return parameters_copy(self, "gradients", 0, error);
}

/* Runs one operation forward, outside any graph. Its arrays are the inputs and then the output.
 * With `gradients` for the inputs, it is a loss that saves nothing, and then runs backward. */
static levin_status run_operation(const job *self, levin_error *error)
{
    const json_t *request = self->request, *arrays = json_object_get(request, "arrays");
    levin_op op = {sizeof op, (int32_t)integer_at(request, "code"),
                   .random_key = (uint64_t)integer_at(request, "random_key"),
                   .first_sample = integer_at(request, "first_sample")};
    for (size_t i = 0; i < LEVIN_COUNT(op.ints); i++) {
        op.ints[i] = json_integer_value(json_array_get(json_object_get(request, "ints"), i));
        op.reals[i] = json_number_value(json_array_get(json_object_get(request, "reals"), i));
    }
    for (size_t i = 0; i < json_array_size(arrays); i++)
        if (!json_is_null(json_array_get(arrays, i)))
            *(i + 1 < json_array_size(arrays) ? &op.inputs[i] : &op.output) =
                tensor_of(self, json_array_get(arrays, i));
    const json_t *gradients = json_object_get(request, "gradients");
    for (size_t i = 0; i < json_array_size(gradients); i++) {
        op.input_gradients[i] = tensor_of(self, json_array_get(gradients, i));
        op.training = 1;
    }
    const levin_accelerator *table = self->device->accelerator;
    void *kernel = NULL;
    if (op.code < LEVIN_OP_SCALE_ADD)
        LEVIN_TRY(table->prepare(self->device->self, &op, &kernel, error));
    LEVIN_TRY(table->forward(self->device->self, kernel, &op, error));
    return op.training ? table->backward(self->device->self, kernel, &op, error) : LEVIN_OK;
}

/* `memory` has the request's bytes, and is replaced by the reply's. */
static levin_status job_run(job *self, char **memory, uint64_t *bytes, levin_error *error)
{
    const levin_device *device = self->device;
    LEVIN_TRY(allocate(self, *bytes, &self->memory, error));
    LEVIN_TRY(
        levin_device_copy(device, LEVIN_COPY_TO_DEVICE, self->memory, *memory, *bytes, error));
    if (json_object_get(self->request, "script"))
        LEVIN_TRY(run_graph(self, error));
    else if (json_object_get(self->request, "instruction"))
        LEVIN_TRY(run_instruction(device, self->request, self->memory, error));
    else
        LEVIN_TRY(run_operation(self, error));
    /* The buffers' values follow the prediction. */
    const model_spec *spec = self->network ? network_spec(self->network) : &(model_spec){0};
    uint64_t size = *bytes + self->prediction_bytes;
    for (uint32_t i = 0; i < spec->buffer_count; i++)
        size += (uint64_t)spec->buffers[i].count * sizeof(float);
    free(*memory);
    *memory = malloc(size);
    LEVIN_TRY(levin_device_copy(device, LEVIN_COPY_TO_HOST, *memory, self->memory, *bytes, error));
    LEVIN_TRY(levin_device_copy(device, LEVIN_COPY_TO_HOST, *memory + *bytes, self->prediction,
                                self->prediction_bytes, error));
    *bytes += self->prediction_bytes;
    for (uint32_t i = 0; i < spec->buffer_count; i++) {
        LEVIN_TRY(network_read_buffer(self->network, i, *memory + *bytes, error));
        *bytes += (uint64_t)spec->buffers[i].count * sizeof(float);
    }
    return LEVIN_OK;
}

static void job_free(job *self)
{
    const levin_device *device = self->device;
    network_destroy(self->network);
    for (int unit = 0; unit < MAX_UNITS; unit++) {
        device->accelerator->release(device->self, LEVIN_MEMORY_DEVICE, self->weights[unit]);
        device->accelerator->release(device->self, LEVIN_MEMORY_DEVICE, self->gradients[unit]);
    }
    device->accelerator->release(device->self, LEVIN_MEMORY_DEVICE, self->prediction);
    device->accelerator->release(device->self, LEVIN_MEMORY_DEVICE, self->memory);
    json_decref(self->reply);
}

/* Returns 0 if the pipes fail. */
static int serve(const harness *plugin, checked_accelerator *checked, const json_t *request)
{
    static const levin_model model = {sizeof model, LEVIN_MODEL_TAKES_FIELDS, .build = build};
    static const levin_strategy strategy = {sizeof strategy, .enter = enter};
    static const levin_identity identity = {.name = "under test"};
    const levin_device device = {sizeof device, &checked->table, checked, finish_by_polling};
    job self = {request, json_pack("{s:{}}", "used"), &device,
                strcmp(plugin->precision.text, "bf16-mixed") == 0};
    self.model = (instance){plugin->host, .identity = &identity, .table = &model, .self = &self};
    self.strategy = (instance){.table = &strategy, .self = &self};
    self.accelerator = (instance){.identity = &identity, .table = &checked->table, .self = checked};
    checked->used = json_object_get(self.reply, "used");
    checked->checks = (int)integer_at(request, "checks");

    uint64_t bytes = (uint64_t)integer_at(request, "bytes");
    char *memory = malloc(bytes);
    int sound = fread(memory, 1, bytes, stdin) == bytes;
    levin_error error;
    if (sound && job_run(&self, &memory, &bytes, &error) != LEVIN_OK) {
        json_object_set_new(self.reply, "error", json_string(error.message));
        bytes = 0;
    }
    json_object_set_new(self.reply, "bytes", json_integer((json_int_t)bytes));
    sound = sound && json_dumpf(self.reply, stdout, 0) == 0 && putchar('\n') != EOF &&
            fwrite(memory, 1, bytes, stdout) == bytes && fflush(stdout) == 0;
    free(memory);
    job_free(&self);
    return sound;
}

int main(int count, char **words)
{
    if (count != 6) {
        (void)fputs(
            "usage: runner ACCELERATOR INSTRUCTIONS THREADS PRECISION all|layers|primitives\n",
            stderr);
        return 2;
    }
    const int primitives = strcmp(words[5], "primitives") == 0;
    harness plugin = {.run.threads = (int32_t)strtol(words[3], NULL, 10),
                      .instructions.text = words[2],
                      .precision.text = words[4],
                      .composites.integer = !primitives};
    if (harness_load(&plugin, words[1]) != LEVIN_OK) {
        (void)fprintf(stderr, "%s\n", plugin.error.message);
        return 1;
    }
    checked_accelerator checked;
    checked_init(&checked, plugin.table, plugin.self);
    checked.declines_layers = primitives;
    if (strcmp(words[5], "layers") == 0)
        checked.table.accepts = NULL;

    char *line = NULL;
    size_t room = 0;
    int sound = 1;
    while (sound && getline(&line, &room, stdin) > 0) {
        json_t *request = json_loads(line, 0, NULL);
        sound = request && serve(&plugin, &checked, request);
        json_decref(request);
    }
    free(line);
    harness_close(&plugin);
    return !sound;
}
