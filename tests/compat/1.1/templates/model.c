/* A model with one hidden layer. Levin derives the backward pass from this description.
 *
 *     levin fit --model=@NAME@ --model.width=64
 *
 * <levin/graph.h> lists the layers, which every accelerator has. For any other operation, named
 * fields, buffers, metrics or a loss of your own, use `graph->ops` from <levin/tensor.h>, and
 * define LEVIN_TARGET_ABI_MINOR as 1 before the includes. */
#include <levin/graph.h>

static const levin_option options[] = {
    {"width", LEVIN_OPTION_INTEGER, "128", "Units in the hidden layer", "[1,1000000]"},
};

/* Without `create`, a slot's `self` is the host table. */
static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    if (graph->schema->vocabulary > 0)
        return levin_fail(error, LEVIN_INVALID, "@NAME@ takes numbers, but the data is tokens.");

    /* A unit is what a sharding strategy gathers at a time. */
    levin_graph_unit(graph, "hidden");
    levin_node x = levin_flatten(graph, graph->input);
    x = levin_relu(graph, levin_linear_layer(graph, "", x, host->option(host, "width")->integer));

    levin_graph_unit(graph, "head");
    levin_loss(graph, levin_linear_layer(graph, "", x, levin_graph_outputs(graph)));
    return LEVIN_OK;
}

static const levin_model table = {.struct_size = sizeof table, .build = build};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "@NAME@", "", "0.1", 0, "One hidden layer");
