/* What a checkpoint holds beside its tensors: the training state, options, metrics and each
 * plugin's own bytes. Safetensors metadata holds only strings, so each is JSON or hexadecimal in a
 * string, under the key levin.NAME. docs/reference/checkpoint-format.md lists the keys. */
#ifndef LEVIN_CORE_METADATA_H
#define LEVIN_CORE_METADATA_H

#include "core/checkpoint/checkpoint.h"

enum { PART_COUNT = LEVIN_PART_PREDICT + 1 };

/* Where training stands, beside the step and the epoch. */
typedef struct progress {
    int64_t cursor, batch;           /* Samples and steps done in this epoch. */
    double epoch_loss, epoch_weight; /* Sums over those. */
    double loss;                     /* Of the last step, or NaN. */
    int64_t logged_step, validated_step;
    int64_t samples[PART_COUNT]; /* Counted in the latest pass over each part of the data. */
    int64_t unfinished;          /* 1 if this step's validation and end of epoch are still to do. */
} progress;

typedef struct training_state {
    model_data data;             /* What the model was built for. */
    uint64_t model_checksum;     /* Of the file that --model named, or 0. */
    uint64_t tokenizer_checksum; /* 0 without a tokenizer. */
    int64_t samples;             /* Of the training set. */
    uint64_t fingerprint;
    uint64_t checksum; /* Of all its content, or 0 if only the fingerprint is known. */
    int64_t global_batch;
    int64_t micro_batch;   /* As requested, before clamping to the data set. */
    int64_t epoch_samples; /* 0 if the checkpoint does not say. */
    int64_t step, epoch;
    double learning_rate;
    progress progress;
    const char *init_weights; /* What the run began with, however often it was resumed; or NULL. */
} training_state;

/* `metadata` is the object for `checkpoint_write`. Takes `value`, which may be NULL for want of
 * memory. */
levin_status metadata_put(json_t *metadata, const char *name, json_t *value, levin_error *error);
levin_status metadata_get(const safetensors *file, const char *name, json_t **value,
                          levin_error *error);

/* The classes' names, if there are any. Exported weights have them too. `*names` is an array of
 * strings or NULL, which the caller releases even after a failure. */
levin_status metadata_put_classes(json_t *metadata, const model_data *data, levin_error *error);
levin_status metadata_get_classes(const safetensors *file, json_t **names, levin_error *error);

/* Also stores the options that a checkpoint supplies. */
levin_status metadata_put_state(json_t *metadata, const training_state *state,
                                const plugin_context *context, levin_error *error);
/* The caller frees the fields of `state->data`, even after a failure. */
levin_status metadata_get_state(const safetensors *file, training_state *state, levin_error *error);

/* Call the plugin's `save_state` and `load_state`, if it has them. The first ignores NULL. */
levin_status metadata_put_plugin(json_t *metadata, const instance *plugin, levin_error *error);
levin_status metadata_load_plugin(const safetensors *file, const instance *plugin,
                                  levin_error *error);
/* Records that the run uses a plugin, and its folder unless it is built in. Ignores NULL. */
levin_status metadata_put_plugin_use(json_t *metadata, const instance *plugin, levin_error *error);
/* The name of the `index`th plugin of a kind that the checkpoint's run used, or NULL. A checkpoint
 * of release 1.0 shows only those that have state. `*folder` is empty if there is none to give. */
const char *metadata_used_plugin(const safetensors *file, int32_t kind, size_t index,
                                 const char **folder);
/* The name of the data plugin whose state the checkpoint holds, or NULL. */
const char *metadata_data_plugin(const safetensors *file);

#endif
