/* The head, the outputs and the class names of a classifier that may be pretrained.
 *
 * The core decides whether a stored head suits the data's classes, and replaces or reorders it.
 * This declares a head with as many outputs as the data calls for, which starts from the folder's
 * where that has its shape. A plugin's state starts with a `classifier`. */
#ifndef LEVIN_MODELS_CLASSIFIER_H
#define LEVIN_MODELS_CLASSIFIER_H

#include "plugins/models/common/pretrained.h"

/* What a config.json says of its head. */
typedef struct head_config {
    int64_t outputs; /* 0 if it has none. */
    bool has_classes;
    json_t *names; /* An array, an object with the indices as keys, or NULL. */
} head_config;

typedef struct classifier {
    pretrained files;
    head_config (*read_head)(const json_t *config);
    bool has_config;     /* The run's initial weights come with a config.json. */
    head_config trained; /* What that says. */
    head_config head;    /* Of the model as built. Its names are an array. */
    levin_node targets;  /* 0 if the data has none. */
} classifier;

/* Opens `files`, and has `read_head` look at the config.json that goes with the initial weights.
 * The names that it gives are borrowed. */
levin_status classifier_open(classifier *self, const levin_host *host,
                             const pretrained_format *format,
                             head_config (*read_head)(const json_t *config), levin_error *error);
void classifier_destroy(void *self);
/* The model's slots. */
int64_t classifier_classes(void *self);
const char *classifier_class_name(void *self, int64_t index);

/* For `build`. Sizes the head for the targets, which may be 0, and begins the declarations.
 * `samples` is the default batch size if --model is a folder. */
levin_status classifier_begin(classifier *self, levin_graph *graph, levin_node targets,
                              int64_t samples, levin_error *error);
/* Declares the predictions and the loss, and ends the declarations. `logits` is 0 if the head has
 * no outputs, as when a model without one only embeds. */
levin_status classifier_end(const classifier *self, levin_graph *graph, levin_node embedding,
                            levin_node logits, levin_error *error);

#endif
