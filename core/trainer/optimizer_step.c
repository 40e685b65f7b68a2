#include "core/trainer/optimizer_step.h"
#include "core/config/names.h"
#include "core/trainer/averaged_weights.h"
#include "sdk/support/integers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { STATE_CHECK_INTERVAL = 32 };
static const double HUGE_LOSS = 1e12;

static levin_status add_state(model_state *state, const instance *callback, const char *name,
                              levin_error *error)
{
    if (state->state_count == LEVIN_MAX_STATES)
        return levin_fail(
            error, LEVIN_INVALID,
            "with the callback %s, the optimizer and the callbacks keep more than %d "
            "values for each weight, which is the most that a strategy holds. Leave a "
            "callback out.",
            callback->identity->name, LEVIN_MAX_STATES);
    bool is_usable = name && name_is_plain(name);
    for (uint32_t i = 0; is_usable && i < state->state_count; i++)
        is_usable = strcmp(name, state->state_names[i]) != 0;
    if (!is_usable)
        return levin_fail(error, LEVIN_INVALID,
                          "the callback %s has a state named '%.100s'. It needs a name of letters, "
                          "digits and '_' that no other plugin of the run has for one.",
                          callback->identity->name, name ? name : "");
    state->state_names[state->state_count++] = name;
    return LEVIN_OK;
}

static levin_status add_callback(const instance *callback, bool is_remote, model_state *state,
                                 state_range *own, levin_error *error)
{
    const levin_callback *table = callback->table;
    if (table->updated && is_remote && !(table->flags & LEVIN_CALLBACK_ON_DEVICE))
        return levin_fail(error, LEVIN_INVALID,
                          "the callback %s works only in host memory, not on %s. Leave it out, or "
                          "choose another accelerator.",
                          callback->identity->name, callback->host.run->accelerator);
    const char *names[LEVIN_MAX_STATES + 1] = {0};
    *own =
        (state_range){state->state_count, table->states ? table->states(callback->self, names) : 0};
    for (uint32_t i = 0; i < own->count; i++)
        LEVIN_TRY(add_state(state, callback, names[i], error));
    if (!(table->flags & LEVIN_CALLBACK_AVERAGES))
        return LEVIN_OK;
    if (state->averaged_plane)
        return levin_fail(
            error, LEVIN_INVALID,
            "the callback %s is the second that averages the weights, and a run takes "
            "one.",
            callback->identity->name);
    LEVIN_TRY(add_state(state, callback, CURRENT_WEIGHTS_STATE, error));
    state->averaged_plane = state->state_count;
    return LEVIN_OK;
}

/* With room for an operation on each state of each parameter, a pass is usually one batch. */
static levin_status allocate_batch(optimizer_step *self, levin_error *error)
{
    op_batch *batch = &self->empty_batch;
    batch->capacity = (uint32_t)max_i64(1, network_spec(self->state->network)->parameter_count *
                                               max_i64(1, self->optimizer_states.count));
    batch->ops = malloc(batch->capacity * sizeof *batch->ops);
    batch->pointers = malloc(batch->capacity * sizeof(const levin_op *));
    return batch->ops && batch->pointers ? LEVIN_OK : out_of_memory(error);
}

levin_status optimizer_step_prepare(optimizer_step *self, model_state *state, levin_error *error)
{
    const plugin_set *plugins = self->plugins;
    const levin_accelerator *accelerator = plugins->accelerator->table;
    self->optimizer_states.count = state->state_count;
    for (size_t i = plugins->logger_count; i < plugins->observer_count; i++) {
        LEVIN_TRY(add_callback(plugins->observers[i], accelerator->flags & LEVIN_ACCELERATOR_DEVICE,
                               state, &self->observer_states[i], error));
        self->calls_updated |=
            ((const levin_callback *)plugins->observers[i]->table)->updated != NULL;
    }
    LEVIN_TRY(allocate_batch(self, error));
    return param_groups_resolve(&self->config->param_groups, network_spec(state->network),
                                &self->settings, error);
}

void optimizer_step_free(optimizer_step *self)
{
    free(self->settings);
    free(self->empty_batch.ops);
    free(self->empty_batch.pointers);
}

static uint32_t settings_count(const optimizer_step *self)
{
    return self->settings ? network_spec(self->state->network)->parameter_count : 0;
}

levin_status optimizer_step_schedule(optimizer_step *self, const schedule *from, double *rate,
                                     levin_error *error)
{
    schedule_value value;
    double factor = 1;
    LEVIN_TRY(schedule_next(from, factor, &value, error));
    *rate = self->config->lr_scale * value.rate;
    self->momentum = value.momentum;
    for (uint32_t i = 0; i < settings_count(self); i++) {
        parameter_settings *each = &self->settings[i];
        if (each->lr_factor != factor)
            LEVIN_TRY(schedule_next(from, each->lr_factor, &value, error));
        factor = each->lr_factor;
        each->learning_rate = self->config->lr_scale * value.rate;
    }
    return LEVIN_OK;
}

void optimizer_step_set_rate(optimizer_step *self, double rate)
{
    for (uint32_t i = 0; i < settings_count(self); i++)
        self->settings[i].learning_rate = self->settings[i].lr_factor * rate;
}

/* What the strategy has handed over. */
typedef struct slice_list {
    const levin_slice *slices;
    uint32_t count;
    int32_t holding;
} slice_list;

static levin_status batch_submit(const optimizer_step *self, op_batch *batch, levin_error *error)
{
    const levin_device *table = self->workload.device;
    const uint32_t count = batch->count;
    batch->count = 0;
    return count ? table->accelerator->forward_many(table->self, batch->pointers, count, error)
                 : LEVIN_OK;
}

static levin_status batch_add(const optimizer_step *self, op_batch *batch, const levin_op *op,
                              levin_error *error)
{
    if (!self->workload.device->accelerator->forward_many)
        return device_apply(self->stats->device, op, error);
    if (batch->count == batch->capacity || (batch->count > 0 && batch->ops[0].code != op->code))
        LEVIN_TRY(batch_submit(self, batch, error));
    levin_op *added = &batch->ops[batch->count];
    *added = *op;
    batch->pointers[batch->count++] = added;
    return LEVIN_OK;
}

/* The part of a slice that lies in one trainable parameter. */
typedef struct weight_segment {
    const levin_slice *slice;
    int64_t skip, count;
    uint32_t parameter;
    bool is_shard;
    op_batch *batch;
} weight_segment;

typedef levin_status (*segment_action)(const optimizer_step *self, const weight_segment *segment,
                                       levin_error *error);

static levin_status each_segment(const optimizer_step *self, const slice_list *list,
                                 segment_action action, levin_error *error)
{
    const model_spec *spec = network_spec(self->state->network);
    op_batch batch = self->empty_batch;
    for (const levin_slice *slice = list->slices; slice < list->slices + list->count; slice++) {
        for (uint32_t i = spec->first_members[slice->unit];
             i < spec->first_members[slice->unit + 1]; i++) {
            const model_parameter *parameter = &spec->parameters[spec->members[i]];
            const int64_t begin = max_i64(parameter->offset, slice->offset);
            const int64_t end =
                min_i64(parameter->offset + parameter->count, slice->offset + slice->count);
            const weight_segment segment = {slice,
                                            begin - slice->offset,
                                            end - begin,
                                            spec->members[i],
                                            list->holding == LEVIN_SLICES_SHARD,
                                            &batch};
            if (segment.count > 0 && !(parameter->spec.flags & LEVIN_PARAMETER_FROZEN))
                LEVIN_TRY(action(self, &segment, error));
        }
    }
    return batch_submit(self, &batch, error);
}

/* `values` are the whole slice's. */
static levin_status add_squares(const optimizer_step *self, const weight_segment *segment,
                                const float *values, double *sum, levin_error *error)
{
    const levin_device *table = self->workload.device;
    const levin_op op = {
        .struct_size = sizeof op,
        .code = LEVIN_OP_SUM_SQUARES,
        .inputs = {levin_device_vector(table, values + segment->skip, LEVIN_F32, segment->count)},
        .output = levin_device_vector(table, sum, LEVIN_F64, 1),
    };
    return batch_add(self, segment->batch, &op, error);
}

static levin_status add_gradient_squares(const optimizer_step *self, const weight_segment *segment,
                                         levin_error *error)
{
    return add_squares(self, segment, segment->slice->gradients,
                       &self->stats->on_device->sums.gradient_squares, error);
}

static levin_status add_state_squares(const optimizer_step *self, const weight_segment *segment,
                                      levin_error *error)
{
    for (uint32_t i = 0; i < self->optimizer_states.count; i++)
        LEVIN_TRY(add_squares(self, segment, segment->slice->states[i],
                              &self->stats->on_device->sums.state_squares, error));
    return LEVIN_OK;
}

/* An infinite second moment stays infinite, and freezes its weight while the loss stays finite.
 * Looking for one costs a pass over the state, so most steps do not. It takes a gradient above
 * 1e19, which nearly always comes with a huge loss; but only the host's is known without a wait. */
static bool checks_state(const optimizer_step *self)
{
    const levin_run *run = self->plugins->context.services.run;
    if (run->step % STATE_CHECK_INTERVAL == 0 || run->step + 1 == run->last_step)
        return true;
    const levin_totals *totals = &self->stats->on_device->sums.totals;
    return !device_is_remote(self->stats->device) && totals->loss > HUGE_LOSS * totals->weight;
}

static void select_states(levin_update *update, const weight_segment *segment, state_range range)
{
    for (uint32_t i = 0; i < LEVIN_MAX_STATES; i++)
        update->states[i] =
            i < range.count ? segment->slice->states[range.first + i] + segment->skip : NULL;
}

static levin_update describe_update(const optimizer_step *self, const weight_segment *segment)
{
    const levin_run *run = self->plugins->context.services.run;
    const model_parameter *parameter =
        &network_spec(self->state->network)->parameters[segment->parameter];
    levin_update update = {.struct_size = sizeof update,
                           .decays = !(parameter->spec.flags & LEVIN_PARAMETER_NO_DECAY),
                           .count = segment->count,
                           .weights = segment->slice->weights + segment->skip,
                           .gradients = segment->slice->gradients + segment->skip,
                           .gradient_scale = &self->stats->on_device->gradient_scale,
                           .step = run->step + 1,
                           .learning_rate = run->learning_rate,
                           .device = self->workload.device,
                           .momentum = isnan(self->momentum) ? NULL : &self->momentum,
                           .offset = segment->slice->offset + segment->skip - parameter->offset,
                           .parameter = segment->parameter,
                           .is_shard = segment->is_shard};
    if (!self->settings)
        return update;
    const parameter_settings *own = &self->settings[segment->parameter];
    update.learning_rate = own->learning_rate;
    if (!isnan(own->weight_decay)) {
        update.weight_decay = &own->weight_decay;
        update.decays = 1;
    }
    return update;
}

/* The bf16 copy of the weights, or NULL if they have none. */
static uint16_t *rounded_weights(const optimizer_step *self, const weight_segment *segment)
{
    const instance *strategy = self->plugins->strategy;
    const levin_strategy *table = strategy->table;
    return self->workload.rounded[segment->slice->unit]
               ? table->rounded_weights(strategy->self, segment->slice) + segment->skip
               : NULL;
}

static levin_status round_segment(const optimizer_step *self, const weight_segment *segment,
                                  levin_error *error)
{
    const float *weights = segment->slice->weights + segment->skip;
    const levin_op op = {
        .struct_size = sizeof op,
        .code = LEVIN_OP_SCALE_ADD,
        .reals = {0, 1},
        .output = levin_device_vector(self->workload.device, weights, LEVIN_F32, segment->count),
        .saved = rounded_weights(self, segment),
    };
    return op.saved ? batch_add(self, segment->batch, &op, error) : LEVIN_OK;
}

static levin_status update_segment(const optimizer_step *self, const weight_segment *segment,
                                   levin_error *error)
{
    const plugin_set *plugins = self->plugins;
    const levin_optimizer *optimizer = plugins->optimizer->table;
    levin_update update = describe_update(self, segment);
    select_states(&update, segment, self->optimizer_states);
    if (!optimizer->describe)
        return optimizer->update(plugins->optimizer->self, &update, error);
    levin_op op = {.struct_size = sizeof op};
    optimizer->describe(plugins->optimizer->self, &update, &op);
    op.saved = self->calls_updated ? NULL : rounded_weights(self, segment);
    return batch_add(self, segment->batch, &op, error);
}

static levin_status notify_callbacks(const optimizer_step *self, const weight_segment *segment,
                                     levin_error *error)
{
    const plugin_set *plugins = self->plugins;
    levin_update update = describe_update(self, segment);
    for (size_t i = plugins->logger_count; i < plugins->observer_count; i++) {
        const levin_callback *callback = plugins->observers[i]->table;
        if (!callback->updated)
            continue;
        select_states(&update, segment, self->observer_states[i]);
        update.average =
            callback->flags & LEVIN_CALLBACK_AVERAGES
                ? segment->slice->states[self->state->averaged_plane - 1] + segment->skip
                : NULL;
        LEVIN_TRY(callback->updated(plugins->observers[i]->self, &update, error));
    }
    return LEVIN_OK;
}

/* The bf16 copies take a pass of their own only if the optimizer's operation cannot write them, or
 * if a callback may change the weights after it. */
static levin_status update_weights(const optimizer_step *self, const slice_list *list,
                                   levin_error *error)
{
    const levin_optimizer *optimizer = self->plugins->optimizer->table;
    LEVIN_TRY(each_segment(self, list, update_segment, error));
    if (self->calls_updated)
        LEVIN_TRY(each_segment(self, list, notify_callbacks, error));
    if (self->calls_updated || !optimizer->describe)
        return each_segment(self, list, round_segment, error);
    return LEVIN_OK;
}

static levin_status swap_segment(const optimizer_step *self, const weight_segment *segment,
                                 levin_error *error)
{
    const levin_slice *slice = segment->slice;
    float *weights = slice->weights + segment->skip;
    float *spare = (float *)slice->gradients + segment->skip;
    float *average = slice->states[self->state->averaged_plane - 1] + segment->skip;
    const uint64_t bytes = (uint64_t)segment->count * sizeof(float);
    device *target = self->stats->device;
    LEVIN_TRY(device_queue_copy(target, LEVIN_COPY_ON_DEVICE, spare, weights, bytes, error));
    LEVIN_TRY(device_queue_copy(target, LEVIN_COPY_ON_DEVICE, weights, average, bytes, error));
    LEVIN_TRY(device_queue_copy(target, LEVIN_COPY_ON_DEVICE, average, spare, bytes, error));
    return round_segment(self, segment, error);
}

levin_status optimizer_step_swap_average(optimizer_step *self, levin_error *error)
{
    const instance *strategy = self->plugins->strategy;
    const levin_strategy *table = strategy->table;
    if (!self->state->averaged_plane)
        return LEVIN_OK;
    if (!table->revise)
        return averaged_weights_swap(self->state, error);
    self->is_swapping = true;
    const levin_status status = table->revise(strategy->self, error);
    self->is_swapping = false;
    return status;
}

levin_status optimizer_step_update(const levin_workload *workload, int32_t holding,
                                   const levin_slice *slices, uint32_t count, levin_error *error)
{
    const optimizer_step *self = (const optimizer_step *)workload;
    const slice_list list = {slices, count, holding};
    if (self->is_swapping)
        return each_segment(self, &list, swap_segment, error);
    const double clip = self->config->gradient_clip_val;
    const bool reports_norm = self->plugins->callback_flags & LEVIN_CALLBACK_GRADIENT_NORM;
    device_stats *stats = self->stats->on_device;
    const levin_device *table = self->workload.device;
    LEVIN_TRY(step_stats_wait(self->stats, error));
    if (clip > 0 || reports_norm) {
        LEVIN_TRY(each_segment(self, &list, add_gradient_squares, error));
        if (holding == LEVIN_SLICES_SHARD && workload->group)
            LEVIN_TRY(levin_group_exchange(workload->group, LEVIN_ALL_REDUCE, LEVIN_F64,
                                           &stats->sums.gradient_squares, 1, error));
    }
    const double *weight =
        holding == LEVIN_SLICES_LOCAL ? &stats->own_weight : &stats->sums.totals.weight;
    if (reports_norm)
        LEVIN_TRY(device_queue_copy(self->stats->device, LEVIN_COPY_ON_DEVICE,
                                    &stats->sums.gradient_weight, weight, sizeof *weight, error));
    const levin_op scale = {
        .struct_size = sizeof scale,
        .code = LEVIN_OP_GRADIENT_SCALE,
        .reals = {clip},
        .inputs = {levin_device_vector(table, weight, LEVIN_F64, 1),
                   levin_device_vector(table, &stats->sums.gradient_squares, LEVIN_F64, 1)},
        .output = levin_device_vector(table, &stats->gradient_scale, LEVIN_F32, 1),
    };
    LEVIN_TRY(device_apply(self->stats->device, &scale, error));
    LEVIN_TRY(update_weights(self, &list, error));
    return checks_state(self) ? each_segment(self, &list, add_state_squares, error) : LEVIN_OK;
}
