/* A run's data sets and batch sizes, as in Lightning's DataModule.
 *
 * The main part is the one that the command is about. Unless a checkpoint has fixed the schema, the
 * main part is opened first and decides it; the model is built; and the other parts are then opened
 * and checked against the model. For named fields, all parts are opened before the model is built.
 * Once it is planned, each part is bound to what it reads. Every rank opens the same parts in the
 * same order. */
#ifndef LEVIN_CORE_DATA_MODULE_H
#define LEVIN_CORE_DATA_MODULE_H

#include "core/data/labels.h"
#include "core/data/tokenizer.h"

/* Starts zeroed, but for the first three members. */
typedef struct data_module {
    const run_config *config;
    const plugin_context *context;
    const resume_source *source;
    instance
        *plugins[PART_COUNT]; /* The first is --data's; the others exist only if they differ. */
    run_tokenizer tokenizer;
    subset parts[PART_COUNT];
    levin_field *merged_fields;
    int64_t *stratified_order;
    const char *coupling[PART_COUNT]; /* Why the model couples that part's samples, or NULL. */
    int64_t global_batch, micro_batch;
    int64_t requested_micro_batch; /* Before clamping to the data set. */
} data_module;

/* The LEVIN_PART_* that the command is about. One that needs only a model takes its shapes from
 * training. */
static inline int32_t data_main_part(const run_config *config)
{
    return config->command == LEVIN_COMMAND_VALIDATE                     ? LEVIN_PART_VALIDATION
           : config->command == LEVIN_COMMAND_TEST                       ? LEVIN_PART_TEST
           : config->command == LEVIN_COMMAND_PREDICT && !config->prompt ? LEVIN_PART_PREDICT
                                                                         : LEVIN_PART_TRAIN;
}

static inline int32_t data_part_mode(int32_t part)
{
    return part == LEVIN_PART_TRAIN     ? LEVIN_PASS_TRAIN
           : part == LEVIN_PART_PREDICT ? LEVIN_PASS_PREDICT
                                        : LEVIN_PASS_EVALUATE;
}

/* The option that names a part's data. */
static inline const levin_value *data_option(const run_config *config, int32_t part)
{
    return part == LEVIN_PART_VALIDATION ? &config->val_data
           : part == LEVIN_PART_TEST     ? &config->test_data
                                         : &config->data;
}

/* Creates the plugin for one part's option: the one that it names, or that recognises its path. */
levin_status data_module_find_plugin(data_module *self, int32_t part, levin_error *error);
/* Opens the tokenizer, and creates the plugins for all parts; or for none, if the command needs
 * only what a checkpoint holds. */
levin_status data_module_create_plugins(data_module *self, levin_error *error);

/* `expected` is what the model was built for, or NULL if the main part is to decide that. */
levin_status data_module_open_main(data_module *self, const instance *model,
                                   const model_data *expected, levin_error *error);
/* What the main part offers to the model. */
model_data data_module_describe(const data_module *self, const instance *model);
/* Opens the other parts, for a fit. */
levin_status data_module_open_rest(data_module *self, const instance *model,
                                   const model_data *expected, levin_error *error);
/* Replaces `data`'s fields with a copy that covers all open parts; see `fields_merge`. */
levin_status data_module_merge_fields(data_module *self, model_data *data, levin_error *difference,
                                      levin_error *error);
/* Counts an open part's samples of each class below `classes`, passing over labels of -100. In a
 * fit, the training part is without what --val-split holds out from the moment that it is open.
 * Fails, naming the option `wanted_by`, unless `labels_exist`. Never communicates. */
levin_status data_module_count_classes(const data_module *self, int32_t part, const char *wanted_by,
                                       int64_t classes, int64_t *counts, levin_error *error);
/* Notes for each part whether the built network couples its samples. */
void data_module_find_coupling(data_module *self, const network *net);
/* The reason why --batch-size is part of this command's result, or NULL. */
const char *data_module_coupling(const data_module *self);
levin_status data_module_size_batches(data_module *self, levin_error *error);
/* The length to plan for: the most that a batch's variable axes can be padded to, or 0. */
int64_t data_module_longest(const data_module *self, const network *net);
/* Fails unless each part has what the planned network reads of it. */
levin_status data_module_bind(data_module *self, const network *net, levin_error *error);
/* Destroys the plugins and the bindings. Safe to repeat. */
void data_module_close(data_module *self);

/* Loads positions `first` to `end` of a part, in the present epoch's order. */
levin_status data_module_start_loader(const data_module *self, int32_t part, int64_t first,
                                      int64_t end, device *target, loader **started,
                                      levin_error *error);

#endif
