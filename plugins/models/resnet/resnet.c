/* ResNet (He et al., 2016), with the names and layouts that `timm` and torchvision share, and
 * torchvision's initial values. */
#include "plugins/common/plugin.h"
#include "plugins/models/resnet/config.h"

#include <config.h>
#include <inttypes.h>
#include <math.h>

enum { STEM_CHANNELS = 64, DEFAULT_BATCH = 32 };

static const levin_option options[] = {
    {"depth", LEVIN_OPTION_TEXT, "18", "Layers; from 50 on, the blocks are bottlenecks",
     "18|34|50|101|152"},
    {"blocks", LEVIN_OPTION_INTEGER + LEVIN_OPTION_LIST, NULL,
     "The blocks in each of the four stages (default: the depth's)", "[1,1000]"},
    {"channels", LEVIN_OPTION_INTEGER + LEVIN_OPTION_LIST, "64,128,256,512",
     "The channels within each stage's blocks", "[1,65536]"},
    {"input-channels", LEVIN_OPTION_INTEGER, NULL,
     "The channels that it takes, to which grey images are repeated (default: the data's)",
     "[1,65536]"},
    {"dropout", LEVIN_OPTION_REAL, "0", "The share of the head's inputs to drop", "[0,1)"},
};

/* A convolution and its batch norm. */
typedef struct layer {
    const char *convolution, *norm;
    int64_t channels, size, stride;
} layer;

static levin_node convolve(pretrained *files, levin_graph *graph, levin_node x, layer given)
{
    const int64_t channels = given.channels, size = given.size;
    const levin_parameter kernel = {.name = "weight",
                                    .rank = 4,
                                    .init = LEVIN_INIT_NORMAL,
                                    .shape = {channels, levin_size(graph, x, 0), size, size},
                                    .init_scale = sqrt(2 / (double)(channels * size * size))};
    const levin_window window = {{given.stride, given.stride}, {size / 2, size / 2}, {1, 1}};
    levin_batch_norm norm = {.struct_size = sizeof norm, .momentum = 0.1, .epsilon = 1e-5};
    norm.x = graph->ops->convolution(
        graph, x, pretrained_declare(files, graph, given.convolution, kernel), 0, &window, 1);
    norm.weight = pretrained_parameter(files, graph, given.norm, "weight", channels, 0,
                                       LEVIN_INIT_CONSTANT, 1);
    norm.bias =
        pretrained_parameter(files, graph, given.norm, "bias", channels, 0, LEVIN_INIT_CONSTANT, 0);
    norm.running_mean = pretrained_buffer(files, graph, given.norm, "running_mean", channels, 0);
    norm.running_variance = pretrained_buffer(files, graph, given.norm, "running_var", channels, 1);
    return graph->ops->batch_norm(graph, &norm);
}

static levin_node relu(levin_graph *graph, levin_node x)
{
    return graph->ops->unary(graph, LEVIN_FN_RELU, x);
}

static levin_node block(resnet *self, levin_graph *graph, levin_node x, int64_t width,
                        int64_t stride)
{
    pretrained *files = &self->base.files;
    const bool is_bottleneck = resnet_has_bottlenecks(self);
    const int64_t outputs = is_bottleneck ? RESNET_EXPANSION * width : width;
    levin_node y = x;
    if (is_bottleneck) {
        y = relu(graph, convolve(files, graph, y, (layer){"conv1", "bn1", width, 1, 1}));
        y = relu(graph, convolve(files, graph, y, (layer){"conv2", "bn2", width, 3, stride}));
        y = convolve(files, graph, y, (layer){"conv3", "bn3", outputs, 1, 1});
    } else {
        y = relu(graph, convolve(files, graph, y, (layer){"conv1", "bn1", width, 3, stride}));
        y = convolve(files, graph, y, (layer){"conv2", "bn2", outputs, 3, 1});
    }
    if (stride != 1 || levin_size(graph, x, 0) != outputs)
        x = convolve(files, graph, x, (layer){"downsample.0", "downsample.1", outputs, 1, stride});
    return relu(graph, graph->ops->binary(graph, LEVIN_FN_ADD, y, x));
}

static levin_node stem(resnet *self, levin_graph *graph, const int64_t *image)
{
    const levin_tensor_ops *ops = graph->ops;
    const levin_dim given[] = {LEVIN_DIM_BATCH, image[0], image[1], image[2]};
    const levin_dim wanted[] = {LEVIN_DIM_BATCH, self->input_channels, image[1], image[2]};
    graph->unit(graph, "stem");
    self->base.files.unit[0] = '\0';
    levin_node x = ops->expand(graph, ops->reshape(graph, graph->input, 4, given), 4, wanted);
    x = convolve(&self->base.files, graph, x, (layer){"conv1", "bn1", STEM_CHANNELS, 7, 2});
    return ops->max_pool(graph, relu(graph, x), (int64_t[]){3, 3},
                         &(levin_window){{2, 2}, {1, 1}, {1, 1}});
}

static levin_node head(resnet *self, levin_graph *graph, levin_node x)
{
    pretrained *files = &self->base.files;
    const int64_t outputs = self->base.head.outputs, inputs = levin_size(graph, x, 0);
    const double bound = 1 / sqrt((double)inputs);
    pretrained_unit(files, graph, "fc");
    files->in_head = true;
    const levin_node weight = pretrained_parameter(files, graph, "", "weight", outputs, inputs,
                                                   LEVIN_INIT_UNIFORM, bound);
    const levin_node bias =
        pretrained_parameter(files, graph, "", "bias", outputs, 0, LEVIN_INIT_UNIFORM, bound);
    return graph->ops->linear(graph, graph->ops->dropout(graph, x, self->dropout), weight, bias);
}

static levin_status build(void *opaque, levin_graph *graph, levin_error *error)
{
    resnet *self = opaque;
    const levin_tensor *input = &graph->schema->input;
    if (input->type != LEVIN_F32 || input->rank < 2 || input->rank > 3)
        return levin_fail(error, LEVIN_INVALID,
                          "model resnet needs images, as [C,H,W] or [H,W]. Give it a folder of "
                          "class folders as --data.");
    const int64_t *sides = input->shape + input->rank - 2;
    const int64_t image[] = {input->rank == 3 ? input->shape[0] : 1, sides[0], sides[1]};
    LEVIN_TRY(resnet_configure(self, image, error));
    LEVIN_TRY(classifier_begin(&self->base, graph, graph->target, DEFAULT_BATCH, error));

    levin_node x = stem(self, graph, image);
    for (int stage = 0; stage < RESNET_STAGES; stage++)
        for (int64_t index = 0; index < self->blocks[stage]; index++) {
            pretrained_unit(&self->base.files, graph, "layer%d.%" PRId64, stage + 1, index);
            x = block(self, graph, x, self->channels[stage], stage > 0 && index == 0 ? 2 : 1);
        }
    x = graph->ops->mean(graph, x, 1U << 2 | 1U << 3);
    return classifier_end(&self->base, graph, x, self->base.head.outputs ? head(self, graph, x) : 0,
                          error);
}

static const levin_model model = {.struct_size = sizeof model,
                                  .build = build,
                                  .import_name = resnet_import_name,
                                  .export_folder = resnet_export_folder,
                                  .recognise = pretrained_recognise,
                                  .initial_values = pretrained_initial_values,
                                  .classes = classifier_classes,
                                  .class_name = classifier_class_name};
DEFINE_PLUGIN(model, WITH_OPTIONS(options), .create = resnet_create, .destroy = classifier_destroy,
              .save_state = pretrained_save_state, .load_state = pretrained_load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_MODEL, "resnet", "", PACKAGE_VERSION, 0,
             "ResNet-18 to 152 from scratch; or one of timm's, given as --model=FOLDER");
