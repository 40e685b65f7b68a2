/* Everything that can be found wrong before a device is opened: data, model, sizes and memory. */
#include "core/predict/predict.h"
#include "core/trainer/load_watch.h"
#include "core/trainer/loss_options.h"
#include "core/trainer/stages.h"
#include "sdk/support/plural.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Opens the parts that are still closed: with a checkpoint, that includes the main one. */
static levin_status open_other_parts(rank_state *self, const model_data *expected,
                                     levin_error *error)
{
    if (self->shared->source.checkpoint)
        LEVIN_TRY(data_module_open_main(&self->data, self->plugins.model, expected, error));
    return data_module_open_rest(&self->data, self->plugins.model, expected, error);
}

/* The model may take more classes and tokens than `data` has, and so may the other parts. */
static levin_status build_for_schema(rank_state *self, model_data data, levin_error *error)
{
    LEVIN_TRY(rank_model_build(&self->model, &data, &self->plugins, &self->config, error));
    return open_other_parts(self, &network_spec(self->model.network)->data, error);
}

/* The parts may differ in length, and only the model knows whether it can take that. */
static levin_status build_for_fields(rank_state *self, model_data data, levin_error *error)
{
    levin_error difference = {""};
    LEVIN_TRY(open_other_parts(self, &data, error));
    LEVIN_TRY(data_module_merge_fields(&self->data, &data, &difference, error));
    const levin_status status =
        rank_model_build(&self->model, &data, &self->plugins, &self->config, error);
    if (status != LEVIN_INVALID || self->model.network || !difference.message[0])
        return status;
    const levin_error cause = *error;
    return levin_fail(error, status, "%.400s With that size left variable, %.550s",
                      difference.message, cause.message);
}

static levin_status build(rank_state *self, model_data data, levin_error *error)
{
    const plugin_set *plugins = &self->plugins;
    model_data prompt_data = data;
    if (!config_generates(&self->config) ||
        !prompt_describe(&self->prompt, &self->data, plugins->model, plugins->accelerator,
                         &prompt_data))
        return data.field_count ? build_for_fields(self, data, error)
                                : build_for_schema(self, data, error);
    LEVIN_TRY(rank_model_build(&self->model, &prompt_data, plugins, &self->config, error));
    self->model.data = data; /* A later library call builds the model from this. */
    return LEVIN_OK;
}

static bool brings_weights(const model_spec *spec)
{
    for (uint32_t i = 0; i < spec->parameter_count; i++)
        if (spec->parameters[i].spec.init != LEVIN_INIT_FROM_MODEL)
            return false;
    return true;
}

static levin_status refuse_without_weights(levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID,
                      "there are no weights to work with. Give --ckpt-path=FILE, --ckpt-path=last "
                      "or --init-weights=FILE.");
}

/* A model that has weights of its own can be evaluated as it comes. */
static bool needs_own_weights(const rank_state *self)
{
    const resume_source *source = &self->shared->source;
    return !self->config.trains && !source->checkpoint && !source->init_weights.path;
}

/* Beside pretrained weights, a head that is new and frozen is almost certainly a mistake. */
static void warn_of_untrained(const rank_state *self)
{
    const model_spec *spec = network_spec(self->model.network);
    const weight_source *weights = &self->model.weights;
    const char *untrained = NULL;
    bool is_pretrained = weights->file;
    for (uint32_t i = 0; i < (spec->lora.rank ? spec->lora.first : spec->parameter_count); i++) {
        const levin_parameter *each = &spec->parameters[i].spec;
        is_pretrained |= each->init == LEVIN_INIT_FROM_MODEL;
        if (!untrained && each->flags & LEVIN_PARAMETER_FROZEN &&
            each->init != LEVIN_INIT_FROM_MODEL && !(weights->file && weights->entries[i]))
            untrained = each->name;
    }
    if (is_pretrained && untrained && self->config.trains)
        levin_say(rank_host(self), LEVIN_WARNING,
                  "%s starts anew, but it is frozen, so it will stay untrained. Check --freeze, "
                  "--train-only and --lora.rank.",
                  untrained);
}

static levin_status import_weights(rank_state *self, levin_error *error)
{
    const safetensors *file = &self->shared->source.init_weights;
    rank_model *model = &self->model;
    const weight_import import = {self->plugins.model, self->config.strict_loading,
                                  self->config.trains};
    if (file->path)
        LEVIN_TRY(weight_source_match(&model->weights, file, model->network, &import, error));
    LEVIN_TRY(model_classes_fit_head(&model->classes, &self->data, model->network, &model->weights,
                                     error));
    warn_of_untrained(self);
    return LEVIN_OK;
}

static levin_status match_weights(rank_state *self, levin_error *error)
{
    const resume_source *source = &self->shared->source;
    rank_model *model = &self->model;
    if (needs_own_weights(self) && !brings_weights(network_spec(model->network)))
        return refuse_without_weights(error);
    if (!source->checkpoint)
        return import_weights(self, error);
    LEVIN_TRY(
        weight_source_match(&model->weights, source->checkpoint, model->network, NULL, error));
    if (model->checksum != source->saved.model_checksum)
        levin_say(rank_host(self), LEVIN_WARNING,
                  "--model=%s is not the file that %s was trained with. The weights fit, but it "
                  "may compute something else%s.",
                  self->config.model.text, source->checkpoint->path,
                  source->resumes ? ", and then this is no exact resume" : "");
    return LEVIN_OK;
}

static levin_status open_data_and_model(rank_state *self, levin_error *error)
{
    const resume_source *source = &self->shared->source;
    const instance *plugin = self->plugins.model;
    if (needs_own_weights(self) && (self->config.command == LEVIN_COMMAND_EXPORT ||
                                    !((const levin_model *)plugin->table)->initial_values))
        return refuse_without_weights(error);
    /* A checkpoint's model keeps its shapes, whatever data it meets now. */
    model_data data = source->saved.data;
    if (!source->checkpoint) {
        LEVIN_TRY(data_module_open_main(&self->data, plugin, NULL, error));
        data = data_module_describe(&self->data, plugin);
    }
    LEVIN_TRY(model_classes_choose(&self->model.classes, &self->data, plugin, &data, error));
    LEVIN_TRY(build(self, data, error));
    LEVIN_TRY(model_classes_check(&self->model.classes, &self->data, error));
    LEVIN_TRY(match_weights(self, error));
    data_module_find_coupling(&self->data, self->model.network);
    return data_module_size_batches(&self->data, error);
}

static void restore_position(rank_state *self, const training_state *saved)
{
    self->run.step = saved->step;
    self->run.epoch = saved->epoch;
    self->run.learning_rate = saved->learning_rate;
    self->progress = (progress){.loss = NAN, .cursor = saved->progress.cursor};
}

/* An evaluation takes only the position, for its logs. A fit that does not resume starts at step 0.
 */
static levin_status restore_progress(rank_state *self, levin_error *error)
{
    const resume_source *source = &self->shared->source;
    if (!source->checkpoint || (self->config.trains && !source->resumes))
        return LEVIN_OK;
    restore_position(self, &source->saved);
    if (!source->resumes)
        return LEVIN_OK;
    self->progress = source->saved.progress;
    LEVIN_TRY(
        resume_check_data(source, &self->data.parts[LEVIN_PART_TRAIN].set, rank_host(self), error));
    LEVIN_TRY(metric_log_restore(&self->log, source->checkpoint, error));
    if (self->run.rank != 0)
        metrics_clear(&self->log.pending);
    return LEVIN_OK;
}

levin_status rank_reopen_checkpoint(rank_state *self, levin_error *error)
{
    rank_model *model = &self->model;
    training_state saved = {0};
    weight_source_free(&model->weights);
    safetensors_close(&self->reopened);
    LEVIN_TRY(checkpoint_open(&self->reopened, self->shared->source.opened.path, error));
    const levin_status status = metadata_get_state(&self->reopened, &saved, error);
    free((levin_field *)saved.data.fields);
    LEVIN_TRY(status);
    restore_position(self, &saved);
    return weight_source_match(&model->weights, &self->reopened, model->network, NULL, error);
}

static levin_status set_up(rank_state *self, levin_error *error)
{
    const run_config *config = &self->config;
    if (config->command == LEVIN_COMMAND_PREDICT)
        LEVIN_TRY(predict_check_options(config, &self->shared->source, error));
    if (config_generates(config))
        LEVIN_TRY(
            prompt_encode(&self->prompt, config, tokenizer_lend(&self->data.tokenizer), error));
    LEVIN_TRY(config_check_portions(config, error));
    LEVIN_TRY(open_data_and_model(self, error));
    LEVIN_TRY(loss_options_complete(network_spec(self->model.network), &self->model.classes,
                                    &self->data, error));
    LEVIN_TRY(scoring_check(self, error));
    self->run.global_batch = self->data.global_batch;
    LEVIN_TRY(restore_progress(self, error));
    if (config->trains)
        LEVIN_TRY(run_length_measure(&self->length, config,
                                     self->data.parts[LEVIN_PART_TRAIN].count,
                                     self->progress.cursor, &self->run, error));
    const resume_source *source = &self->shared->source;
    const int64_t then = source->saved.epoch_samples, now = self->length.epoch_samples;
    if (source->resumes && !config->dev_batches && then > 0 && then != now)
        levin_say(rank_host(self), LEVIN_WARNING,
                  "an epoch had %" PRId64 " sample%s and now has %" PRId64 ", so this is no exact "
                  "resume. A checkpoint does not supply --limit-train-batches.",
                  then, plural(then), now);
    LEVIN_TRY(rank_prepare_update(self, error));
    LEVIN_TRY(
        rank_model_plan(&self->model, &self->plugins, &self->data, &self->update.workload, error));
    if (config->trains)
        LEVIN_TRY(rank_check_monitors(self, error));
    return data_module_bind(&self->data, self->model.network, error);
}

levin_status rank_set_up(rank_state *self, levin_error *error)
{
    load_watch watch;
    load_watch_begin(&watch, self->shared->owns_process);
    const levin_status status = set_up(self, error);
    load_watch_end(&watch);
    return status;
}
