/* A perceptron with batch norm, which couples its samples in training. --loss chooses its loss. */
#include "tests/integration/models/plugins/field.h"

enum { WIDTH = 6, OUTPUTS = 3 };

static const levin_option options[] = {{"dropout", LEVIN_OPTION_REAL, "0", "Of the hidden layer"}};

/* As torch.nn.BatchNorm1d. */
static levin_node batch_norm(levin_graph *graph, levin_node x)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_shape channels = {LEVIN_F32, 1, {WIDTH}};
    levin_batch_norm norm = {sizeof norm, x, .momentum = 0.1, .epsilon = 1e-5};
    norm.weight = levin_vector(graph, "weight", WIDTH, LEVIN_INIT_CONSTANT, 1);
    norm.bias = levin_vector(graph, "bias", WIDTH, LEVIN_INIT_CONSTANT, 0);
    norm.running_mean = ops->buffer(graph, "norm.running_mean", &channels, 0, 0);
    norm.running_variance = ops->buffer(graph, "norm.running_var", &channels, 1, 0);
    const levin_node count =
        ops->buffer(graph, "norm.num_batches_tracked", &(levin_shape){LEVIN_I64}, 0, 0);
    ops->update(graph, count, ops->binary(graph, LEVIN_FN_ADD, count, ops->integer(graph, 1)));
    return ops->batch_norm(graph, &norm);
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    const levin_tensor_ops *ops = graph->ops;
    levin_node x = 0, y = 0;
    LEVIN_TRY(find_field(graph, "x", &x, error));
    LEVIN_TRY(find_field(graph, "y", &y, error));

    levin_graph_unit(graph, "hidden");
    const int64_t inputs = ops->shape(graph, x).sizes[1];
    x = ops->linear(graph, x, levin_matrix(graph, "weight", WIDTH, inputs, LEVIN_INIT_NORMAL, 1),
                    0);
    levin_graph_unit(graph, "norm");
    x = ops->unary(graph, LEVIN_FN_TANH, batch_norm(graph, x));
    const levin_node activity =
        ops->mean(graph, ops->unary(graph, LEVIN_FN_ABS, x), LEVIN_ALL_AXES);
    ops->output(graph, LEVIN_OUTPUT_METRIC, "activity", activity);
    x = ops->dropout(graph, x, host->option(host, "dropout")->real);
    levin_graph_unit(graph, "head");
    x = levin_linear_layer(graph, "", x, OUTPUTS);
    ops->output(graph, LEVIN_OUTPUT_PREDICTION, "scores", x);
    ops->output(graph, LEVIN_OUTPUT_LOSS, "loss", ops->chosen_loss(graph, x, y));
    return LEVIN_OK;
}

static const levin_model model = {sizeof model, LEVIN_MODEL_TAKES_FIELDS, .build = build};
static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .table = &model,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "normed", "", "1.0", 0, "A test's model with batch norm");
