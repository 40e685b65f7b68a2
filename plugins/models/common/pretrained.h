/* What the models share that load from, and export to, the folders of `transformers` and `timm`.
 *
 * A model's config.json comes from the folder that --model names, or else from the one that
 * --init-weights names. Its sizes become the plugin's options. A folder given as --model also
 * supplies the weights, which the core asks for a tensor at a time. They are read and not mapped,
 * so the file's pages never count towards the process's memory.
 *
 * A plugin's state starts with a `pretrained`, so the functions that take `void *` can fill its
 * slots directly. */
#ifndef LEVIN_MODELS_PRETRAINED_H
#define LEVIN_MODELS_PRETRAINED_H

#include "sdk/support/model_folder.h"

#include <levin/tensor.h>
#include <limits.h>

typedef struct pretrained_format {
    const char *names[2];       /* The plugin's name, and its alias or NULL. */
    const char *model_types[8]; /* Those of config.json that it implements, and then NULL. */
    const char *(*import_name)(void *self, const char *name); /* As levin_model's. */
    const char *type_key; /* What config.json calls "model_type", or NULL for just that. */
} pretrained_format;

typedef struct pretrained {
    const levin_host *host;
    const pretrained_format *format;
    const char *folder;  /* --model, if that is a folder. */
    const char *source;  /* The folder that `config` came from, if any. */
    json_t *config;      /* NULL for a model from scratch. */
    char path[PATH_MAX]; /* Of `config`, for messages. */
    bool is_restored;    /* The run starts from a checkpoint. */

    safetensors weights;  /* Not open if the folder has none. */
    json_t *indices;      /* Of each tensor in `weights`, by the model's name for it. */
    json_t *unclaimed;    /* Those for which no parameter has been declared yet. */
    char unit[64];        /* What the names of the next parameters start with. It may be empty. */
    bool in_head;         /* Set by the model. The folder may lack them, or have other outputs. */
    char new_layers[128]; /* The head's layers for which that is so. */
    levin_status status;  /* The first failure among the declarations. */
    levin_error error;
} pretrained;

/* The configuration. */

/* Reads config.json, if there is one for this plugin. `self` starts zeroed. */
levin_status pretrained_open(pretrained *self, const levin_host *host,
                             const pretrained_format *format, levin_error *error);
void pretrained_destroy(void *self);
int32_t pretrained_recognise(void *self, const char *path);

/* The value of a key, or NULL if it is missing or null. */
json_t *pretrained_get(const json_t *object, const char *key);
/* Sets one of the plugin's options to a key's value, or to `fallback` if there is none. */
levin_status pretrained_set_size(const pretrained *self, const char *option, const char *key,
                                 int64_t fallback, levin_error *error);
/* An integer option of the plugin, or `fallback` if it has no value. */
int64_t pretrained_size(const pretrained *self, const char *option, int64_t fallback);
/* `*value` holds the default, which need not be in range. */
levin_status pretrained_real(const pretrained *self, const json_t *object, const char *key,
                             double least, double most, double *value, levin_error *error);
/* Refuses by name any setting of `object` that has none of its supported values. `supported` maps
 * each key to an array of those, and is consumed; it is NULL if memory ran out. */
levin_status pretrained_check(const pretrained *self, const json_t *object, json_t *supported,
                              levin_error *error);
/* Sets any option to a number, unless the user, a checkpoint or another plugin has set it. */
levin_status pretrained_default(const pretrained *self, const char *option, double value,
                                levin_error *error);

/* Whether the command is a fit, or the plan of one. */
bool pretrained_trains(const pretrained *self);
/* Sets the default learning rate of Adam and AdamW, if --model is a folder. */
levin_status pretrained_default_rate(const pretrained *self, double rate, levin_error *error);

/* A checkpoint carries `config`, which replaces the folder's. */
levin_status pretrained_save_state(void *self, const levin_sink *sink, levin_error *error);
levin_status pretrained_load_state(void *self, levin_bytes state, levin_error *error);

/* The weights. Like the calls of graph.h, the declarations between the first two need no checking.
 */

levin_status pretrained_begin(pretrained *self, levin_error *error);
/* Fails unless the declared parameters are exactly the folder's tensors. */
levin_status pretrained_end(const pretrained *self, levin_error *error);

__attribute__((format(printf, 3, 4))) void pretrained_unit(pretrained *self, levin_graph *graph,
                                                           const char *format, ...);
/* Declares UNIT.LAYER.NAME, where `layer` may be empty. The parameter's `init` and `init_scale`
 * apply to a model from scratch. */
levin_node pretrained_declare(pretrained *self, levin_graph *graph, const char *layer,
                              levin_parameter parameter);
/* The same for a matrix or, if `columns` is 0, a vector. */
levin_node pretrained_parameter(pretrained *self, levin_graph *graph, const char *layer,
                                const char *name, int64_t rows, int64_t columns, int32_t init,
                                double scale);
/* Likewise a buffer, which from scratch has `value` everywhere. */
levin_node pretrained_buffer(pretrained *self, levin_graph *graph, const char *layer,
                             const char *name, int64_t length, double value);
levin_status pretrained_initial_values(void *self, const char *name, void *values,
                                       levin_error *error);
/* Refuses a folder that has a tensor `copy` with other values than the parameter it is tied to. */
levin_status pretrained_check_tied(const pretrained *self, const char *parameter, const char *copy,
                                   levin_error *error);

/* Export. */

/* Writes config.json, which is the model's own with `changes` applied, and copies the source's
 * generation_config.json. `changes` is consumed; it is NULL if memory ran out. */
levin_status pretrained_export(const pretrained *self, const char *folder, json_t *changes,
                               levin_error *error);

#endif
