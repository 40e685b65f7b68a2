#include "plugins/models/common/classifier.h"

#include "sdk/support/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OUTPUTS = 1 << 20 };

levin_status classifier_open(classifier *self, const levin_host *host,
                             const pretrained_format *format,
                             head_config (*read_head)(const json_t *config), levin_error *error)
{
    self->read_head = read_head;
    LEVIN_TRY(pretrained_open(&self->files, host, format, error));
    const char *weights = host->run_option(host, "init-weights")->text;
    const char *folder = weights ? weights : self->files.folder;
    self->has_config = self->files.source && model_folder_has(folder, MODEL_FOLDER_CONFIG);
    if (!self->has_config)
        return LEVIN_OK;
    json_t *config = NULL;
    LEVIN_TRY(model_folder_read(folder, MODEL_FOLDER_CONFIG, &config, error));
    self->trained = read_head(config);
    json_incref(self->trained.names);
    json_decref(config);
    if (self->trained.outputs < 0 || self->trained.outputs > MOST_OUTPUTS)
        return levin_fail(error, LEVIN_INVALID,
                          "%s/" MODEL_FOLDER_CONFIG " has %" PRId64
                          " classes, and the limit is %d.",
                          folder, self->trained.outputs, MOST_OUTPUTS);
    return LEVIN_OK;
}

void classifier_destroy(void *opaque)
{
    classifier *self = opaque;
    json_decref(self->trained.names);
    json_decref(self->head.names);
    pretrained_destroy(self);
}

/* The outputs of a head for several labels at once are compared with the data's classes too, but
 * they are predicted as values. */
int64_t classifier_classes(void *opaque)
{
    const classifier *self = opaque;
    const bool predicts = self->files.host->run->command == LEVIN_COMMAND_PREDICT;
    return self->trained.outputs > 1 && (self->trained.has_classes || !predicts)
               ? self->trained.outputs
               : 0;
}

/* `transformers` calls a class without a name LABEL_0, and so on. */
const char *classifier_class_name(void *opaque, int64_t index)
{
    const json_t *names = ((const classifier *)opaque)->trained.names;
    char placeholder[32];
    (void)snprintf(placeholder, sizeof placeholder, "LABEL_%" PRId64, index);
    const char *name = json_string_value(
        json_is_array(names) ? json_array_get(names, (size_t)index)
                             : json_object_get(names, placeholder + strlen("LABEL_")));
    return name && strcmp(name, placeholder) != 0 ? name : NULL;
}

static levin_status size_head(classifier *self, levin_graph *graph, levin_error *error)
{
    const levin_host *host = self->files.host;
    const levin_shape shape = graph->ops->shape(graph, self->targets);
    int64_t values = 1;
    for (int32_t axis = 1; axis < shape.rank; axis++)
        values = levin_dim_is_symbolic(shape.sizes[axis]) ? 0 : values * shape.sizes[axis];
    if (values == 0 || (values > 1 && shape.type != LEVIN_F32))
        return levin_fail(error, LEVIN_INVALID,
                          "model %s needs one class for each sample, or real targets of a fixed "
                          "size, but the data has a sequence of labels.",
                          self->files.format->names[0]);
    /* Named arrays do not count their classes. */
    const char *given = host->run_option(host, "data.classes")->text;
    const int64_t classes = graph->schema->classes ? graph->schema->classes
                            : given                ? strtoll(given, NULL, 10)
                                                   : 0;
    const head_config stored =
        self->files.is_restored ? self->read_head(self->files.config) : self->trained;
    self->head = shape.type == LEVIN_F32 ? (head_config){values}
                                         : (head_config){classes ? classes : stored.outputs, true};
    return LEVIN_OK;
}

levin_status classifier_begin(classifier *self, levin_graph *graph, levin_node targets,
                              int64_t samples, levin_error *error)
{
    pretrained *files = &self->files;
    json_decref(self->head.names);
    self->head.names = NULL;
    self->targets = targets;
    LEVIN_TRY(size_head(self, graph, error));
    const levin_host *host = files->host;
    const bool predicts = host->run->command == LEVIN_COMMAND_PREDICT;
    if (!targets && !predicts)
        return levin_fail(error, LEVIN_INVALID, "the data has no labels, which model %s needs.",
                          files->format->names[0]);
    /* A folder predicts with the head that it has, or with none, whatever the data's labels. */
    if (predicts && !files->is_restored && self->has_config && !classifier_classes(self)) {
        self->head = (head_config){self->trained.outputs};
        self->targets = 0;
    } else if (self->head.outputs == 0) {
        return levin_fail(error, LEVIN_INVALID,
                          "neither the data nor the weights say how many classes there are. Give "
                          "--data.classes for arrays, or a model's whole folder as --model.");
    }
    self->head.names = graph->class_names ? json_array() : NULL;
    for (int64_t i = 0; graph->class_names && i < graph->schema->classes; i++)
        if (json_array_append_new(self->head.names, json_string(graph->class_names[i])) != 0)
            return out_of_memory(error);
    if (files->folder && !files->is_restored)
        LEVIN_TRY(pretrained_default(files, "batch-size", (double)samples, error));
    return pretrained_begin(files, error);
}

levin_status classifier_end(const classifier *self, levin_graph *graph, levin_node embedding,
                            levin_node logits, levin_error *error)
{
    const levin_tensor_ops *ops = graph->ops;
    const pretrained *files = &self->files;
    const levin_host *host = files->host;
    if (logits)
        ops->output(graph, LEVIN_OUTPUT_PREDICTION, "logits", logits);
    ops->output(graph, LEVIN_OUTPUT_PREDICTION, "embedding", embedding);
    if (logits && self->targets)
        ops->output(graph, LEVIN_OUTPUT_LOSS, "loss",
                    ops->chosen_loss(graph, logits, self->targets));
    LEVIN_TRY(pretrained_end(files, error));
    if (self->head.outputs == 0 && !host->run_option(host, "prediction")->text)
        levin_say(host, LEVIN_NOTE, "the model has no head, so this writes its embeddings");
    if (!files->new_layers[0] || files->is_restored || host->run_option(host, "init-weights")->text)
        return LEVIN_OK;
    if (!pretrained_trains(files))
        return levin_fail(error, LEVIN_INVALID,
                          "%s has no head for this data: it lacks %s. Fine-tune it first, with "
                          "`levin fit`.",
                          files->folder, files->new_layers);
    /* The core tells of a head for other classes. */
    if (self->trained.outputs < 2 || !graph->schema->classes)
        levin_say(host, LEVIN_NOTE, "--model has no head for this data, so one starts anew (%s)",
                  files->new_layers);
    return LEVIN_OK;
}
