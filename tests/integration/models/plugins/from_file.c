/* A linear regression that --model names by its file: FILE.linear, which holds the weights as
 * floats. */
#include <levin/tensor.h>
#include <string.h>

enum { MOST_WEIGHTS = 64 };

static const levin_option options[] = {
    {"metric", LEVIN_OPTION_TEXT, "error", "The name of the mean absolute error"},
    {"worst", LEVIN_OPTION_BOOLEAN, "false", "Report the largest error instead"}};

static int32_t recognise(void *self, const char *path)
{
    (void)self;
    const char *extension = strrchr(path, '.');
    return extension && strcmp(extension, ".linear") == 0;
}

static levin_status read_weights(const levin_host *host, float *weights, int64_t *count,
                                 levin_error *error)
{
    const char *path = host->run_option(host, "model")->text;
    FILE *file = fopen(path, "rb");
    if (!file)
        return levin_fail(error, LEVIN_INVALID, "cannot open %s.", path);
    *count = (int64_t)fread(weights, sizeof *weights, (size_t)*count, file);
    (void)fclose(file);
    return LEVIN_OK;
}

static levin_status initial_values(void *self, const char *name, void *values, levin_error *error)
{
    (void)name;
    float weights[MOST_WEIGHTS];
    int64_t count = MOST_WEIGHTS;
    LEVIN_TRY(read_weights(self, weights, &count, error));
    memcpy(values, weights, (size_t)count * sizeof *weights);
    return LEVIN_OK;
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    const levin_tensor_ops *ops = graph->ops;
    float weights[MOST_WEIGHTS];
    int64_t count = MOST_WEIGHTS;
    LEVIN_TRY(read_weights(host, weights, &count, error));

    /* Weights past the number of inputs are left unused. */
    levin_graph_unit(graph, "linear");
    const levin_node weight = levin_matrix(graph, "weight", 1, count, LEVIN_INIT_FROM_MODEL, 0);
    const levin_node used = ops->slice(graph, weight, 1, 0, levin_size(graph, graph->input, 0), 1);
    const levin_node value = ops->linear(graph, graph->input, used, 0);
    const levin_node target = ops->reshape(graph, graph->target, 2, (levin_dim[]){-1, 1});
    const levin_node miss = ops->binary(graph, LEVIN_FN_SUBTRACT, value, target);
    ops->output(graph, LEVIN_OUTPUT_PREDICTION, "value", value);
    ops->output(graph, LEVIN_OUTPUT_LOSS, "loss", ops->chosen_loss(graph, value, target));
    const levin_node size = ops->unary(graph, LEVIN_FN_ABS, miss);
    ops->output(graph, LEVIN_OUTPUT_METRIC, host->option(host, "metric")->text,
                host->option(host, "worst")->integer
                    ? ops->reduce(graph, LEVIN_REDUCE_MAX, size, LEVIN_ALL_AXES)
                    : ops->mean(graph, size, LEVIN_ALL_AXES));
    return LEVIN_OK;
}

static const levin_model model = {sizeof model, .build = build, .recognise = recognise,
                                  .initial_values = initial_values};
static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .table = &model,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "from_file", "", "1.0", 0, "A test's model in a file");
