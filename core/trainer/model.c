#include "core/trainer/model.h"
#include "core/config/json.h"
#include "core/config/names.h"
#include "core/predict/prompt.h"
#include "core/trainer/loss_options.h"
#include "core/trainer/metrics.h"
#include "sdk/support/comma_list.h"

#include <stdlib.h>
#include <string.h>

static bool any_matches(const levin_value *patterns, const char *name)
{
    for (uint32_t p = 0; p < patterns->count; p++)
        if (name_matches(patterns->items[p].text, name))
            return true;
    return false;
}

/* Adds the flag to the parameters that some pattern matches or, if `inverted`, that none does. */
static levin_status mark(rank_model *self, const char *option, const levin_value *patterns,
                         uint32_t flag, bool inverted, levin_error *error)
{
    const model_parameter *parameters = network_spec(self->network)->parameters;
    const uint32_t count = network_spec(self->network)->parameter_count;
    for (uint32_t p = 0; p < patterns->count; p++) {
        bool found = false;
        for (uint32_t i = 0; i < count && !found; i++)
            found = name_matches(patterns->items[p].text, parameters[i].spec.name);
        if (!found)
            return levin_fail(error, LEVIN_INVALID,
                              "--%s=%s matches no parameter. They have names such as %s; * stands "
                              "for any text.",
                              option, patterns->items[p].text,
                              count ? parameters[inverted ? count - 1 : 0].spec.name
                                    : "(there are none)");
    }
    for (uint32_t i = 0; i < count && patterns->count > 0; i++)
        if (any_matches(patterns, parameters[i].spec.name) != inverted)
            network_mark(self->network, i, flag);
    return LEVIN_OK;
}

typedef struct lora_targets {
    const levin_value *patterns;
    bool *used; /* By pattern. */
    const model_spec *spec;
    const char *example; /* The first weight that could be adapted. */
} lora_targets;

/* As in PEFT, a pattern may also be the end of a layer's name: "q_proj". */
static bool is_target(void *context, const char *name, bool by_default)
{
    lora_targets *self = context;
    /* A head is trained in full. */
    for (uint32_t i = 0; i < self->spec->lora.first; i++) {
        const levin_parameter *each = &self->spec->parameters[i].spec;
        if (each->flags & LEVIN_PARAMETER_HEAD && strcmp(each->name, name) == 0)
            return false;
    }
    self->example = self->example ? self->example : name;
    bool found = self->patterns->count == 0 && by_default;
    for (uint32_t p = 0; p < self->patterns->count; p++) {
        char ending[1024];
        (void)snprintf(ending, sizeof ending, "*.%s", self->patterns->items[p].text);
        if (name_matches(self->patterns->items[p].text, name) || name_matches(ending, name))
            found = self->used[p] = true;
    }
    return found;
}

static levin_status add_adapters(network *net, const struct lora_config *config, levin_error *error)
{
    const model_spec *spec = network_spec(net);
    const int64_t rank = config->rank.integer;
    if (!config->rank.text && (config->alpha.text || config->dropout.text || config->targets.text))
        return levin_fail(error, LEVIN_INVALID, "the --lora options need --lora.rank, such as 8.");
    if (!config->rank.text)
        return LEVIN_OK;
    lora_targets targets = {&config->targets, calloc(config->targets.count + 1, sizeof(bool)),
                            spec};
    const model_lora lora = {rank, config->alpha.text ? config->alpha.real : 2.0 * (double)rank,
                             config->dropout.real};
    levin_status status =
        targets.used ? network_adapt(net, lora, is_target, &targets, error) : out_of_memory(error);
    for (uint32_t p = 0; p < config->targets.count && status == LEVIN_OK; p++)
        if (!targets.used[p])
            status = levin_fail(
                error, LEVIN_INVALID,
                "--lora.targets=%s matches no linear layer whose weight is its own alone. "
                "Those have names such as %s.",
                config->targets.items[p].text,
                targets.example ? targets.example : "(there are none)");
    free(targets.used);
    if (status == LEVIN_OK && spec->parameter_count == spec->lora.first)
        return levin_fail(error, LEVIN_INVALID,
                          "the model has no linear layer for LoRA to adapt, other than its output. "
                          "Name layers with --lora.targets, or leave out --lora.rank.");
    return status;
}

/* A weight from a file stays bf16 only if it is so there. */
static void allow_bf16(rank_model *self, const plugin_set *plugins)
{
    const model_spec *spec = network_spec(self->network);
    if (!(((const levin_strategy *)plugins->strategy->table)->flags &
          LEVIN_STRATEGY_COPIES_FROZEN_BITS) ||
        !((const levin_accelerator *)plugins->accelerator->table)->accepts ||
        ((const levin_model *)plugins->model->table)->forward)
        return;
    for (uint32_t i = 0; i < spec->parameter_count; i++) {
        const safetensors_entry *entry = self->weights.file ? self->weights.entries[i] : NULL;
        if (spec->parameters[i].spec.flags & LEVIN_PARAMETER_BF16 &&
            (!entry || strcmp(entry->dtype, "BF16") == 0))
            network_allow_bf16(self->network, i);
    }
}

static bool is_epoch_mean_of(const char *name, const char *other)
{
    const size_t length = strlen(other);
    return strncmp(name, other, length) == 0 && strcmp(name + length, "_epoch") == 0;
}

static bool is_taken(const model_spec *spec, const char *name)
{
    bool taken = strcmp(name, "loss") == 0 || is_epoch_mean_of(name, "loss") ||
                 is_epoch_mean_of(name, "acc");
    for (uint32_t i = 0; i < spec->metric_count; i++)
        taken |= is_epoch_mean_of(name, spec->metrics[i]);
    return taken;
}

/* Checks what the log and the checkpoint would otherwise refuse only after some training. */
static levin_status check_outputs(const model_spec *spec, levin_error *error)
{
    const size_t longest = METRIC_NAME_SIZE - sizeof "train_" - strlen("_epoch");
    for (uint32_t i = 0; i < spec->metric_count; i++) {
        const char *name = spec->metrics[i];
        if (strlen(name) > longest || !text_is_utf8(name) || is_taken(spec, name))
            return levin_fail(error, LEVIN_INVALID,
                              "the model has a metric named \"%.200s\". Rename it: a name is at "
                              "most %zu bytes of UTF-8, and neither \"loss\" nor another metric's "
                              "name followed by \"_epoch\".",
                              name, longest);
    }
    for (uint32_t i = 0; i < spec->buffer_count; i++)
        if (spec->buffers[i].shape.rank > LEVIN_MAX_RANK)
            return levin_fail(error, LEVIN_INVALID,
                              "the model's buffer %s has %d axes, and a checkpoint holds at most "
                              "%d.",
                              spec->buffers[i].name, spec->buffers[i].shape.rank, LEVIN_MAX_RANK);
    return LEVIN_OK;
}

levin_status rank_model_build(rank_model *self, const model_data *data, const plugin_set *plugins,
                              const run_config *config, levin_error *error)
{
    self->data = *data;
    loss_options_describe(&self->data, config);
    if (self->data.wants_scores && plugins->callback_flags & LEVIN_CALLBACK_PREDICTIONS)
        self->data.wants_scores = SCORES_ALWAYS;
    LEVIN_TRY(network_build(plugins->model, &self->data, &self->network, error));
    const model_spec *spec = network_spec(self->network);
    LEVIN_TRY(check_outputs(spec, error));
    LEVIN_TRY(plugin_set_hash_model(plugins, config, &self->checksum, error));
    LEVIN_TRY(add_adapters(self->network, &config->lora, error));
    LEVIN_TRY(mark(self, "freeze", &config->freeze, LEVIN_PARAMETER_FROZEN, false, error));
    LEVIN_TRY(mark(self, "train-only", &config->train_only, LEVIN_PARAMETER_FROZEN, true, error));
    LEVIN_TRY(mark(self, "no-decay", &config->no_decay, LEVIN_PARAMETER_NO_DECAY, false, error));
    const model_parameter *parameters = spec->parameters;
    self->parameter_count = spec->parameter_count;
    self->parameters = calloc(self->parameter_count + 1, sizeof(const levin_parameter *));
    if (!self->parameters)
        return out_of_memory(error);
    int trainable = 0;
    for (uint32_t i = 0; i < self->parameter_count; i++) {
        self->parameters[i] = &parameters[i].spec;
        trainable |= !(parameters[i].spec.flags & LEVIN_PARAMETER_FROZEN);
    }
    if (!trainable && config->trains)
        return levin_fail(error, LEVIN_INVALID, "every parameter is frozen: nothing would train.");

    self->state = (model_state){.network = self->network, .strategy = plugins->strategy};
    const levin_optimizer *optimizer = plugins->optimizer->table;
    if (config->trains && optimizer->states)
        self->state.state_count =
            optimizer->states(plugins->optimizer->self, self->state.state_names);
    if (self->state.state_count > LEVIN_MAX_STATES)
        return levin_fail(error, LEVIN_INVALID, "the optimizer %s keeps more than %d states.",
                          plugins->optimizer->identity->name, LEVIN_MAX_STATES);
    return LEVIN_OK;
}

static uint64_t replica_bytes(const levin_workload *workload)
{
    uint64_t count = 0;
    for (uint32_t i = 0; i < workload->unit_count; i++) {
        const levin_unit *unit = &workload->units[i];
        count += (uint64_t)unit->count *
                 (workload->trains && unit->trainable ? 2 + workload->state_count : 1);
    }
    return count * sizeof(float);
}

static levin_status check_accelerator(const rank_model *self, const plugin_set *plugins,
                                      const run_config *config, levin_error *error)
{
    const levin_accelerator *accelerator = plugins->accelerator->table;
    const levin_optimizer *optimizer = plugins->optimizer->table;
    const levin_run *run = plugins->context.services.run;
    const int remote = (accelerator->flags & LEVIN_ACCELERATOR_DEVICE) != 0;
    if (remote && config->trains && !(optimizer->flags & LEVIN_OPTIMIZER_ON_DEVICE))
        return levin_fail(error, LEVIN_INVALID,
                          "the optimizer %s works only in host memory, not on %s. Choose another "
                          "optimizer or accelerator.",
                          plugins->optimizer->identity->name, run->accelerator);
    /* A plan leaves devices closed, so it knows only the host's memory. */
    const bool plans = config->command == LEVIN_COMMAND_PLAN;
    if ((plans && remote) || !accelerator->capacity)
        return LEVIN_OK;
    const double gib = 1 << 30;
    const double free_bytes = (double)accelerator->capacity(plugins->accelerator->self);
    const int32_t ranks = remote ? 1 : run->local_size;
    const double needed = (double)self->total_bytes * ranks;
    if (free_bytes == 0 || needed <= free_bytes)
        return LEVIN_OK;
    levin_error_set(error,
                    "the model is too large for memory: it needs %.1f GiB on %s (%d x %.1f GiB of "
                    "state and %.1f GiB of activations), and %.1f GiB are free. %s",
                    needed / gib, run->accelerator, ranks, (double)self->state_bytes / gib,
                    (double)self->activation_bytes / gib, free_bytes / gib,
                    self->activation_bytes > self->state_bytes
                        ? "Lower --batch-size and raise --accumulate-grad-batches, or use "
                          "--activation-checkpointing."
                        : "Use a smaller model, or a sharded strategy over more devices.");
    if (plans)
        levin_say(&plugins->context.services, LEVIN_WARNING, "on this machine, %s", error->message);
    return plans ? LEVIN_OK : LEVIN_INVALID;
}

static levin_status find_prediction(const model_spec *spec, const char *name, uint32_t *index,
                                    levin_error *error)
{
    char names[600] = "";
    for (*index = 0; *index < spec->prediction_count; ++*index) {
        const char *each = spec->predictions[*index];
        if (strcmp(each, name) == 0)
            return LEVIN_OK;
        comma_list_add(names, sizeof names, each);
    }
    return levin_fail(error, LEVIN_INVALID,
                      "--prediction=%s, but the model has no such output. It has %s.", name,
                      names[0] ? names : "none by name");
}

/* Whether weights may be updated within the backward pass. That takes the loss's weight from the
 * forward pass, which a model's own code need not give. On a GPU it would only add launches. */
static bool may_update_early(const plugin_set *plugins, const data_module *data)
{
    const levin_accelerator *accelerator = plugins->accelerator->table;
    const levin_model *model = plugins->model->table;
    const bool needs_norm = data->config->gradient_clip_val > 0 ||
                            plugins->callback_flags & LEVIN_CALLBACK_GRADIENT_NORM;
    return data->config->trains && plugins->context.services.run->world_size == 1 &&
           data->requested_micro_batch >= data->global_batch && !needs_norm && !model->forward &&
           !(accelerator->flags & LEVIN_ACCELERATOR_DEVICE);
}

levin_status rank_model_plan(rank_model *self, const plugin_set *plugins, const data_module *data,
                             levin_workload *workload, levin_error *error)
{
    const run_config *config = data->config;
    const model_spec *spec = network_spec(self->network);
    const levin_strategy *strategy = plugins->strategy->table;
    const levin_accelerator *accelerator = plugins->accelerator->table;
    network_use use = {
        .samples = data->micro_batch,
        .length = data_module_longest(data, self->network),
        .mode = config->trains                             ? LEVIN_PASS_TRAIN
                : config->command == LEVIN_COMMAND_PREDICT ? LEVIN_PASS_PREDICT
                                                           : LEVIN_PASS_EVALUATE,
        .is_estimate = config->command == LEVIN_COMMAND_PLAN,
        .recompute = (int32_t)config->activation_checkpointing,
        .autocast = strcmp(config->precision, "bf16-mixed") == 0,
        .rounds_groups =
            strategy->rounded_weights && accelerator->accepts && accelerator->forward_many,
    };
    use.cache_length = config_generates(config) ? use.length : 0;
    allow_bf16(self, plugins);
    if (config->prediction && use.mode == LEVIN_PASS_PREDICT)
        LEVIN_TRY(find_prediction(spec, config->prediction, &use.prediction, error));
    if (config->dump_graph && config->command == LEVIN_COMMAND_PLAN) {
        use.dump = &self->graph;
        use.dump_after = strcmp(config->dump_graph, "true") == 0 ? "" : config->dump_graph;
    }
    LEVIN_TRY(
        network_plan(self->network, plugins->accelerator, &use, &self->activation_bytes, error));

    workload->trains = config->trains;
    workload->state_count = self->state.state_count;
    workload->units = spec->groups;
    workload->unit_count = spec->group_count;
    workload->rounded = spec->rounded_groups;
    workload->updates_early = may_update_early(plugins, data);
    self->state_bytes = strategy->memory ? strategy->memory(plugins->strategy->self, workload)
                                         : replica_bytes(workload);
    self->total_bytes = self->state_bytes + self->activation_bytes;
    const uint64_t host_buffers = self->state.averaged_plane && !strategy->revise ? 2 : 1;
    if (!(accelerator->flags & LEVIN_ACCELERATOR_DEVICE))
        self->total_bytes += host_buffers * model_state_transfer_bytes(self->network);
    return check_accelerator(self, plugins, config, error);
}

void rank_model_free(rank_model *self)
{
    free(self->parameters);
    weight_source_free(&self->weights);
    model_classes_free(&self->classes);
    buffer_free(&self->graph);
}
