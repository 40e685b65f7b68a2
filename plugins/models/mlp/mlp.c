/* Linear layers with ReLU between them. The data decides the inputs, the outputs and the loss. */
#include "plugins/common/plugin.h"

#include <config.h>
#include <levin/graph.h>

static const levin_option options[] = {
    {"hidden", LEVIN_OPTION_INTEGER + LEVIN_OPTION_LIST, "512,512",
     "The hidden layers' widths; empty for a linear model", "[1,)"},
    {"dropout", LEVIN_OPTION_REAL, "0", "The share of each hidden layer to drop", "[0,1)"},
};

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    const levin_value *hidden = host->option(host, "hidden");
    const double dropout = host->option(host, "dropout")->real;
    if (graph->schema->input.type != LEVIN_F32)
        return levin_fail(error, LEVIN_INVALID,
                          "model mlp needs real inputs, but the data has tokens. Use --model=gpt.");

    levin_node x = levin_flatten(graph, graph->input);
    for (uint32_t layer = 0; layer < hidden->count; layer++) {
        levin_graph_unit(graph, "layers.%u", layer);
        x = levin_linear_layer(graph, "", x, hidden->items[layer].integer);
        x = levin_dropout(graph, levin_relu(graph, x), dropout);
    }
    levin_graph_unit(graph, "layers.%u", hidden->count);
    levin_loss(graph, levin_linear_layer(graph, "", x, levin_graph_outputs(graph)));
    return LEVIN_OK;
}

static const levin_model model = {.struct_size = sizeof model, .build = build};
DEFINE_PLUGIN(model, WITH_OPTIONS(options));

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "mlp", "", PACKAGE_VERSION, 0, "A multilayer perceptron");
