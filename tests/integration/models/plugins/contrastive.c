/* Two towers, trained to find each sample's partner in its micro-batch. The data has no targets,
 * and the samples are coupled in evaluation too. */
#include "tests/integration/models/plugins/field.h"

enum { WIDTH = 4 };

static const levin_option options[] = {{"dropout", LEVIN_OPTION_REAL, "0", "Of the inputs"}};

static levin_status tower(const levin_host *host, levin_graph *graph, const char *name,
                          levin_node *embedding, levin_error *error)
{
    const levin_tensor_ops *ops = graph->ops;
    levin_node x = 0;
    LEVIN_TRY(find_field(graph, name, &x, error));
    graph->unit(graph, name);
    x = ops->dropout(graph, x, host->option(host, "dropout")->real);
    *embedding = ops->unary(graph, LEVIN_FN_TANH, levin_linear_layer(graph, "", x, WIDTH));
    ops->output(graph, LEVIN_OUTPUT_PREDICTION, name, *embedding);
    return LEVIN_OK;
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_tensor_ops *ops = graph->ops;
    levin_node left = 0, right = 0;
    LEVIN_TRY(tower(self, graph, "left", &left, error));
    LEVIN_TRY(tower(self, graph, "right", &right, error));

    levin_graph_unit(graph, "head");
    ops->locate(graph, "the similarities");
    const levin_node similarities =
        ops->matmul(graph, left, ops->permute(graph, right, (const int32_t[]){1, 0}));
    const levin_node scale = levin_weights(graph, "scale", 0, NULL, LEVIN_INIT_CONSTANT, 2);
    const levin_classification partners = {
        sizeof partners, ops->binary(graph, LEVIN_FN_MULTIPLY, similarities, scale),
        ops->arange(graph, LEVIN_DIM_BATCH)};
    ops->output(graph, LEVIN_OUTPUT_LOSS, "loss", ops->cross_entropy(graph, &partners));
    ops->output(graph, LEVIN_OUTPUT_METRIC, "similarity",
                ops->mean(graph, similarities, LEVIN_ALL_AXES));
    return LEVIN_OK;
}

static const levin_model model = {sizeof model, LEVIN_MODEL_TAKES_FIELDS, .build = build};
static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .table = &model,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "contrastive", "", "1.0", 0, "A test's contrastive model");
