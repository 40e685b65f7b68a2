/* 3x3 convolutions, each with ReLU and a 2x2 max pool, and then two linear layers. */
#include "plugins/common/plugin.h"
#include "sdk/support/plural.h"

#include <config.h>
#include <inttypes.h>
#include <levin/graph.h>
#include <math.h>

static const levin_option options[] = {
    {"channels", LEVIN_OPTION_INTEGER + LEVIN_OPTION_LIST, "32,64",
     "The channels after each convolution", "[1,)"},
    {"hidden", LEVIN_OPTION_INTEGER, "128", "The width of the hidden linear layer", "[1,)"},
    {"dropout", LEVIN_OPTION_REAL, "0", "The share of each linear layer's inputs to drop", "[0,1)"},
};

/* Derives [C,H,W]. An input [H,W] has one channel, and a flat input is a square image. */
static levin_status image_shape(const levin_tensor *input, int64_t shape[3], levin_error *error)
{
    const int64_t side = llround(sqrt((double)input->shape[0]));
    if (input->type != LEVIN_F32 || input->rank < 1 || input->rank > 3 ||
        (input->rank == 1 && side * side != input->shape[0]))
        return levin_fail(error, LEVIN_INVALID,
                          "model cnn needs images, as [C,H,W], [H,W] or a square's pixels in a "
                          "row, but a sample has %" PRId64 " %s%s on %d %s. Try --model=%s.",
                          levin_tensor_count(input), input->type == LEVIN_F32 ? "value" : "token",
                          plural(levin_tensor_count(input)), input->rank,
                          input->rank == 1 ? "axis" : "axes",
                          input->type == LEVIN_F32 ? "mlp" : "gpt");
    shape[0] = input->rank == 3 ? input->shape[0] : 1;
    shape[1] = input->rank == 1 ? side : input->shape[input->rank - 2];
    shape[2] = input->rank == 1 ? side : input->shape[input->rank - 1];
    return LEVIN_OK;
}

/* Checks that a pixel is left after each layer has halved the image. */
static levin_status check_size(const levin_host *host, const int64_t shape[3], uint32_t layers,
                               levin_error *error)
{
    uint32_t max_layers = 0;
    for (int64_t side = shape[1] < shape[2] ? shape[1] : shape[2]; side >= 2; side /= 2)
        max_layers++;
    char advice[160] = "Try --model=mlp.";
    const int channels_last = shape[2] <= 4 && shape[0] > 4;
    if (channels_last)
        (void)snprintf(advice, sizeof advice,
                       "If the last axis holds the channels, move it "
                       "forward: images must be [N,C,H,W], as x.transpose(0, 3, 1, 2) makes them.");
    else if (max_layers > 0)
        (void)snprintf(advice, sizeof advice,
                       "List at most %u in --model.channels, or try --model=mlp.", max_layers);
    if (layers > max_layers)
        return levin_fail(
            error, LEVIN_INVALID,
            "model cnn halves an image once for each of its layers (%u), but a sample of "
            "[C,H,W] = [%" PRId64 ",%" PRId64 ",%" PRId64 "] is too small for that. %s",
            layers, shape[0], shape[1], shape[2], advice);
    if (channels_last)
        levin_say(host, LEVIN_WARNING,
                  "a sample is taken for %" PRId64 " channels of %" PRId64 "x%" PRId64
                  " pixels. %s",
                  shape[0], shape[1], shape[2], advice);
    return LEVIN_OK;
}

static levin_status build(void *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self;
    const levin_value *channels = host->option(host, "channels");
    const double dropout = host->option(host, "dropout")->real;
    int64_t shape[3];
    LEVIN_TRY(image_shape(&graph->schema->input, shape, error));
    LEVIN_TRY(check_size(host, shape, channels->count, error));

    levin_node x = levin_reshape(graph, graph->input, 3, shape);
    for (uint32_t layer = 0; layer < channels->count; layer++) {
        levin_graph_unit(graph, "conv%u", layer + 1);
        x = levin_convolution_layer(graph, "", x, channels->items[layer].integer, 3, 1, 1);
        x = levin_max_pool(graph, levin_relu(graph, x), 2, 2, 0);
    }
    levin_graph_unit(graph, "fc1");
    x = levin_dropout(graph, levin_flatten(graph, x), dropout);
    x = levin_relu(graph, levin_linear_layer(graph, "", x, host->option(host, "hidden")->integer));
    levin_graph_unit(graph, "fc2");
    x = levin_dropout(graph, x, dropout);
    levin_loss(graph, levin_linear_layer(graph, "", x, levin_graph_outputs(graph)));
    return LEVIN_OK;
}

static const levin_model model = {.struct_size = sizeof model, .build = build};
DEFINE_PLUGIN(model, WITH_OPTIONS(options));

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "cnn", "", PACKAGE_VERSION, 0,
             "A convolutional network for images");
