#include "core/trainer/model.h"

#include <fnmatch.h>
#include <stdlib.h>

/* A pattern also covers what lies below it: "h.0" matches "h.0.ln_1.weight". */
static int matches(const char *pattern, const char *name)
{
    char below[1024];
    (void)snprintf(below, sizeof below, "%s.*", pattern);
    return fnmatch(pattern, name, 0) == 0 || fnmatch(below, name, 0) == 0;
}

static levin_status mark(rank_model *self, const char *option, const levin_value *patterns,
                         uint32_t flag, levin_error *error)
{
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(self->network, &count);
    for (uint32_t p = 0; p < patterns->count; p++) {
        int found = 0;
        for (uint32_t i = 0; i < count; i++) {
            if (matches(patterns->items[p].text, parameters[i].spec.name)) {
                network_mark(self->network, i, flag);
                found = 1;
            }
        }
        if (!found)
            return levin_fail(error, LEVIN_INVALID,
                              "--%s=%s matches no parameter. They have names such as %s; * stands "
                              "for any text.",
                              option, patterns->items[p].text,
                              count ? parameters[0].spec.name : "(there are none)");
    }
    return LEVIN_OK;
}

levin_status rank_model_build(rank_model *self, const levin_schema *schema,
                              const plugin_set *plugins, const run_config *config,
                              levin_error *error)
{
    self->schema = *schema;
    LEVIN_TRY(network_build(plugins->model, &self->schema, &self->network, error));
    LEVIN_TRY(mark(self, "freeze", &config->freeze, LEVIN_PARAMETER_FROZEN, error));
    LEVIN_TRY(mark(self, "no-decay", &config->no_decay, LEVIN_PARAMETER_NO_DECAY, error));
    const network_parameter *parameters = network_parameters(self->network, &self->parameter_count);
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
    if (config->command == LEVIN_COMMAND_PLAN || !accelerator->capacity)
        return LEVIN_OK;
    const double gib = 1 << 30;
    const double free_bytes = (double)accelerator->capacity(plugins->accelerator->self);
    const int32_t ranks = remote ? 1 : run->local_size;
    const double needed = (double)self->total_bytes * ranks;
    if (free_bytes == 0 || needed <= free_bytes)
        return LEVIN_OK;
    return levin_fail(
        error, LEVIN_INVALID,
        "the model is too large for memory: it needs %.1f GiB on %s (%d x %.1f GiB of "
        "state and %.1f GiB of activations), and %.1f GiB are free. %s",
        needed / gib, run->accelerator, ranks, (double)self->state_bytes / gib,
        (double)self->activation_bytes / gib, free_bytes / gib,
        self->activation_bytes > self->state_bytes
            ? "Lower --batch-size and raise --accumulate-grad-batches, or use "
              "--activation-checkpointing."
            : "Use a smaller model, or a sharded strategy over more devices.");
}

levin_status rank_model_plan(rank_model *self, const plugin_set *plugins, const run_config *config,
                             int64_t samples, levin_workload *workload, levin_error *error)
{
    const network_use use = {
        .samples = samples,
        .mode = config->trains                             ? LEVIN_PASS_TRAIN
                : config->command == LEVIN_COMMAND_PREDICT ? LEVIN_PASS_PREDICT
                                                           : LEVIN_PASS_EVALUATE,
        .recompute = (int32_t)config->activation_checkpointing,
    };
    LEVIN_TRY(
        network_plan(self->network, plugins->accelerator, &use, &self->activation_bytes, error));

    workload->trains = config->trains;
    workload->state_count = self->state.state_count;
    workload->units = network_units(self->network, &workload->unit_count);
    const levin_strategy *strategy = plugins->strategy->table;
    self->state_bytes = strategy->memory ? strategy->memory(plugins->strategy->self, workload)
                                         : replica_bytes(workload);
    const levin_accelerator *accelerator = plugins->accelerator->table;
    self->total_bytes = self->state_bytes + self->activation_bytes;
    if (!(accelerator->flags & LEVIN_ACCELERATOR_DEVICE))
        self->total_bytes += model_state_transfer_bytes(self->network);
    return check_accelerator(self, plugins, config, error);
}
