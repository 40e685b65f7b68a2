/* Everything that can be found wrong before a device is opened: data, model, sizes and memory. */
#include "core/trainer/session.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

/* A pattern also covers what lies below it: "h.0" matches "h.0.ln_1.weight". */
static int matches(const char *pattern, const char *name)
{
    char below[1024];
    (void)snprintf(below, sizeof below, "%s.*", pattern);
    return fnmatch(pattern, name, 0) == 0 || fnmatch(below, name, 0) == 0;
}

static levin_status mark(session *self, const char *option, uint32_t flag, levin_error *error)
{
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(self->network, &count);
    const levin_value *patterns = session_option(self, option);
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

static levin_status build(session *self, levin_error *error)
{
    LEVIN_TRY(network_build(self->model, &self->schema, &self->network, error));
    LEVIN_TRY(mark(self, "freeze", LEVIN_PARAMETER_FROZEN, error));
    LEVIN_TRY(mark(self, "no-decay", LEVIN_PARAMETER_NO_DECAY, error));
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(self->network, &count);
    self->specs = calloc(count + 1, sizeof(const levin_parameter *));
    if (!self->specs)
        return out_of_memory(error);
    int trainable = 0;
    for (uint32_t i = 0; i < count; i++) {
        self->specs[i] = &parameters[i].spec;
        trainable |= !(parameters[i].spec.flags & LEVIN_PARAMETER_FROZEN);
    }
    if (!trainable && session_trains(self))
        return levin_fail(error, LEVIN_INVALID, "every parameter is frozen: nothing would train.");

    self->state = (model_state){.network = self->network, .strategy = self->strategy};
    const levin_optimizer *optimizer = self->optimizer->table;
    if (session_trains(self) && optimizer->states)
        self->state.state_count = optimizer->states(self->optimizer->self, self->state.state_names);
    if (self->state.state_count > LEVIN_MAX_STATES)
        return levin_fail(error, LEVIN_INVALID, "the optimizer %s keeps more than %d states.",
                          self->optimizer->identity->name, LEVIN_MAX_STATES);
    return LEVIN_OK;
}

static levin_status match_weights(session *self, levin_error *error)
{
    const call *parent = self->call;
    if (parent->checkpoint)
        return weight_source_match(&self->weights, parent->checkpoint, self->network, NULL, error);
    if (parent->initial.path)
        return weight_source_match(&self->weights, &parent->initial, self->network, self->model,
                                   error);
    return LEVIN_OK;
}

levin_status session_prepare(session *self, levin_error *error)
{
    LEVIN_TRY(predict_check(self, error));
    const levin_value *time = session_option(self, "max-time");
    self->deadline = time->text ? self->call->started + time->real : INFINITY;
    self->seed = (uint64_t)session_option(self, "seed")->integer;
    self->clip = session_option(self, "gradient-clip-val")->real;
    self->rate_scale = session_option(self, "lr-scale")->real;

    /* A checkpoint's model keeps its shapes, whatever data it meets now. */
    if (self->call->checkpoint) {
        LEVIN_TRY(snapshot_restore_schema(self, error));
        LEVIN_TRY(build(self, error));
    }
    LEVIN_TRY(session_open_main_data(self, error));
    if (!self->network)
        LEVIN_TRY(build(self, error));
    LEVIN_TRY(match_weights(self, error));
    LEVIN_TRY(session_open_other_data(self, error));
    LEVIN_TRY(session_size_batches(self, error));
    LEVIN_TRY(snapshot_restore_position(self, error));
    if (session_trains(self))
        LEVIN_TRY(session_measure_run(self, error));
    return session_plan_memory(self, error);
}
