/* A model that builds whatever graph a JSON file lists; tests/support/graphs.py writes them. Each
 * entry makes one node, which later entries name by its position plus 3: 0 is none, 1 the input and
 * 2 the target. */
#include <jansson.h>
#include <levin/graph.h>
#include <string.h>

#define MOST_ENTRIES 1024

static const levin_option options[] = {
    {"script", LEVIN_OPTION_TEXT, NULL, "The JSON file", NULL},
    {"context", LEVIN_OPTION_INTEGER, "1", "Tokens per sample", NULL},
};

static levin_status product_forward(void *context, const levin_op *op, const levin_device *device,
                                    levin_error *error)
{
    (void)context, (void)device, (void)error;
    const float *a = op->inputs[0].data, *b = op->inputs[1].data;
    float *y = op->output.data;
    for (int64_t i = 0; i < levin_tensor_count(&op->output); i++)
        y[i] = a[i] * b[i];
    return LEVIN_OK;
}

static levin_status product_backward(void *context, const levin_op *op, const levin_device *device,
                                     levin_error *error)
{
    (void)context, (void)device, (void)error;
    const float *dy = op->output_gradient.data;
    for (int side = 0; side < 2; side++) {
        const float *other = op->inputs[!side].data;
        float *gradient = op->input_gradients[side].data;
        for (int64_t i = 0; gradient && i < levin_tensor_count(&op->output); i++)
            gradient[i] += dy[i] * other[i];
    }
    return LEVIN_OK;
}

static levin_status quartic_forward(void *context, const levin_op *op, const levin_device *device,
                                    levin_error *error)
{
    (void)context, (void)device, (void)error;
    const float *x = op->inputs[0].data, *target = op->inputs[1].data;
    levin_totals *totals = op->output.data;
    for (int64_t i = 0; i < levin_tensor_count(&op->inputs[0]); i++) {
        const double miss = x[i] - target[i];
        totals->loss += miss * miss * miss * miss;
        totals->weight++;
    }
    return LEVIN_OK;
}

static levin_status quartic_backward(void *context, const levin_op *op, const levin_device *device,
                                     levin_error *error)
{
    (void)context, (void)device, (void)error;
    const float *x = op->inputs[0].data, *target = op->inputs[1].data;
    float *gradient = op->input_gradients[0].data;
    for (int64_t i = 0; i < levin_tensor_count(&op->inputs[0]); i++)
        gradient[i] += 4 * (x[i] - target[i]) * (x[i] - target[i]) * (x[i] - target[i]);
    return LEVIN_OK;
}

static const levin_custom_op customs[] = {
    {sizeof customs[0], 0, "product", NULL, product_forward, product_backward},
    {sizeof customs[0], 0, "detached_product", NULL, product_forward, NULL},
    {sizeof customs[0], LEVIN_CUSTOM_LOSS, "quartic_loss", NULL, quartic_forward, quartic_backward},
};

static int32_t read_integers(const json_t *entry, const char *key, int64_t values[LEVIN_MAX_RANK])
{
    const json_t *list = json_object_get(entry, key);
    for (size_t i = 0; i < LEVIN_MAX_RANK; i++)
        values[i] = json_integer_value(json_array_get(list, i));
    return (int32_t)json_array_size(list);
}

static levin_node add_entry(levin_graph *graph, const json_t *entry, const levin_node *nodes)
{
    const char *kind = json_string_value(json_object_get(entry, "kind"));
    const char *name = json_string_value(json_object_get(entry, "name"));
    if (strcmp(kind, "unit") == 0) {
        graph->unit(graph, name);
        return 0;
    }
    if (strcmp(kind, "parameter") == 0) {
        levin_parameter parameter = {.struct_size = sizeof parameter, .name = name};
        parameter.rank = read_integers(entry, "shape", parameter.shape);
        if (json_is_true(json_object_get(entry, "frozen")))
            parameter.flags = LEVIN_PARAMETER_FROZEN;
        return graph->parameter(graph, &parameter);
    }

    levin_graph_op operation = {.struct_size = sizeof operation};
    operation.code = (int32_t)json_integer_value(json_object_get(entry, "code"));
    operation.reals[0] = json_number_value(json_object_get(entry, "real"));
    operation.rank = read_integers(entry, "shape", operation.shape);
    read_integers(entry, "ints", operation.ints);
    int64_t inputs[LEVIN_MAX_RANK];
    read_integers(entry, "inputs", inputs);
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        operation.inputs[i] = nodes[inputs[i]];
    for (size_t i = 0; i < LEVIN_COUNT(customs); i++)
        if (strcmp(kind, customs[i].name) == 0)
            operation.custom = &customs[i];
    return graph->apply(graph, &operation);
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    json_error_t fault;
    json_t *script = json_load_file(host->option(host, "script")->text, 0, &fault);
    if (!script)
        return levin_fail(error, LEVIN_INVALID, "%s", fault.text);
    levin_node nodes[3 + MOST_ENTRIES] = {0, graph->input, graph->target};
    for (size_t i = 0; i < json_array_size(script) && i < MOST_ENTRIES; i++)
        nodes[3 + i] = add_entry(graph, json_array_get(script, i), nodes);
    json_decref(script);
    return LEVIN_OK;
}

static int64_t tokens_per_sample(void *self)
{
    const levin_host *host = self;
    return host->option(host, "context")->integer;
}

static const levin_model model = {
    .struct_size = sizeof model, .context = tokens_per_sample, .build = build};
static const levin_plugin plugin = {sizeof plugin, LEVIN_COUNT(options), options, &model};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "script", "", "1.0", 0, "Any graph, for tests");
