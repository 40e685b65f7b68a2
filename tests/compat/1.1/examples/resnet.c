/* A small residual network for images, as a graph: Levin derives its backward pass, and it runs on
 * any accelerator.
 *
 *     levin fit --plugin-dir=. --model=resnet --data=/usr/share/datasets/fashion-mnist
 */
#include <levin/graph.h>

static const levin_option options[] = {
    {"channels", LEVIN_OPTION_INTEGER, "16", "Channels in every block", "[1,4096]"},
    {"blocks", LEVIN_OPTION_INTEGER, "2", "Residual blocks", "[0,1000]"},
};

static levin_node residual_block(levin_graph *graph, levin_node x)
{
    const int64_t channels = levin_size(graph, x, 0);
    levin_node branch = levin_convolution_layer(graph, "conv1", x, channels, 3, 1, 1);
    branch = levin_relu(graph, branch);
    branch = levin_convolution_layer(graph, "conv2", branch, channels, 3, 1, 1);
    return levin_relu(graph, levin_add(graph, x, branch));
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    if (graph->schema->input.rank != 3)
        return levin_fail(error, LEVIN_INVALID, "resnet needs images, of shape [C,H,W].");

    levin_graph_unit(graph, "stem");
    const int64_t channels = host->option(host, "channels")->integer;
    levin_node x = levin_convolution_layer(graph, "", graph->input, channels, 3, 2, 1);
    x = levin_relu(graph, x);

    for (int block = 0; block < host->option(host, "blocks")->integer; block++) {
        levin_graph_unit(graph, "blocks.%d", block);
        x = residual_block(graph, x);
    }

    levin_graph_unit(graph, "head");
    x = levin_flatten(graph, levin_average_pool(graph, x, 2, 2, 0));
    levin_loss(graph, levin_linear_layer(graph, "", x, levin_graph_outputs(graph)));
    return LEVIN_OK;
}

static const levin_model table = {.struct_size = sizeof table, .build = build};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "resnet", "", "1.0", 0,
             "Convolutions with skip connections");
