/* A model of release 1.0 that has every layer of its graph builder, with dropout in between.
 * Dropout's mask depends on the node's number, which counts the builder's own layout copies. */
#include <levin/graph.h>

static levin_node image_part(levin_graph *graph)
{
    levin_graph_unit(graph, "image");
    levin_node x = levin_dropout(graph, graph->input, 0.1);
    x = levin_convolution_layer(graph, "stem", x, 4, 3, 1, 1);
    x = levin_dropout(graph, levin_silu(graph, x), 0.1);
    const levin_node branch = levin_convolution_layer(graph, "branch", x, 4, 1, 1, 0);
    x = levin_add(graph, x, levin_tanh(graph, branch));
    const levin_node largest = levin_max_pool(graph, x, 2, 2, 0);
    x = levin_concatenate(graph, largest, levin_average_pool(graph, x, 2, 2, 0), 0);
    return levin_dropout(graph, x, 0.2);
}

static levin_node sequence_part(levin_graph *graph, levin_node x)
{
    const int64_t shape[] = {-1, 8};
    levin_graph_unit(graph, "sequence");
    x = levin_dropout(graph, levin_reshape(graph, x, 2, shape), 0);
    const int64_t length = levin_size(graph, x, 0), table[] = {length + 2, 8};
    const levin_node positions = levin_weights(graph, "table", 2, table, LEVIN_INIT_NORMAL, 0.5);
    x = levin_add(graph, x, levin_first_rows(graph, positions, length));
    const levin_node normal = levin_layer_norm_layer(graph, "norm", x);
    levin_node y = levin_causal_attention(graph, levin_linear_layer(graph, "qkv", normal, 24), 2);
    x = levin_add(graph, x, levin_dropout(graph, y, 0.1));
    const levin_node gain = levin_weights(graph, "gain", 1, &shape[1], LEVIN_INIT_CONSTANT, 1);
    y = levin_gelu(graph, levin_linear_layer(graph, "up", levin_rms_norm(graph, x, gain, 1e-5), 8));
    return levin_multiply(graph, levin_sigmoid(graph, x), levin_dropout(graph, y, 0.1));
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    (void)self, (void)error;
    levin_node x = sequence_part(graph, image_part(graph));
    levin_graph_unit(graph, "head");
    x = levin_dropout(graph, levin_flatten(graph, x), 0.1);
    levin_loss(graph, levin_linear_layer(graph, "", x, levin_graph_outputs(graph)));
    return LEVIN_OK;
}

static const levin_model table = {.struct_size = sizeof table, .build = build};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "every_layer", "", "1.0", 0, "Every layer of release 1.0");
