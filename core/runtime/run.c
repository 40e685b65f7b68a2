/* Runs a micro-batch: takes the strategy through the units, and does the model's work in each. */
#include "core/runtime/executor.h"

#include <inttypes.h>

typedef struct runner {
    network *network;
    const instance *strategy;
    network_batch batch;
    executor executor; /* It has no program for a model's own code, nor for an empty batch. */
} runner;

static levin_status run_unit(runner *self, uint32_t unit, bool backward, levin_error *error)
{
    const network *owner = self->network;
    if (self->batch.pass.count == 0)
        return LEVIN_OK;
    if (self->executor.program)
        return executor_run_stage(
            &self->executor, backward ? 2 * owner->source.spec.unit_count - 1 - unit : unit, error);
    const levin_model *table = owner->model->table;
    const int64_t begin = span_begin(owner);
    LEVIN_TRY((backward ? table->backward : table->forward)(owner->model->self, &self->batch.pass,
                                                            unit, error));
    return span_end(owner, backward ? "model backward" : "model", begin, error);
}

static levin_status clear(const network *self, float *values, int64_t begin, int64_t end,
                          levin_error *error)
{
    if (begin == end)
        return LEVIN_OK;
    return levin_device_scale_add(self->device, 0, NULL, 0, values + begin, end - begin, error);
}

/* Zeroes whatever no kernel will overwrite. That includes the padding, since a strategy may lend
 * one buffer to many units, and the gradient's norm covers all of it. */
static levin_status clear_gradients(const runner *self, const levin_visit *visit,
                                    levin_error *error)
{
    const network *owner = self->network;
    const model_spec *spec = &owner->source.spec;
    const program *planned = self->executor.program;
    int64_t done = 0;
    for (uint32_t i = spec->first_members[visit->unit];
         planned && i < spec->first_members[visit->unit + 1]; i++) {
        const model_parameter *parameter = &spec->parameters[spec->members[i]];
        if (planned->overwritten[spec->members[i]]) {
            LEVIN_TRY(clear(owner, visit->gradients, done, parameter->offset, error));
            done = parameter->offset + parameter->count;
        }
    }
    return clear(owner, visit->gradients, done, spec->groups[visit->unit].count, error);
}

static void point_parameters(network *self, uint32_t group, const float *weights, float *gradients)
{
    const model_spec *spec = &self->source.spec;
    const int64_t per_float = spec->rounded_groups[group] ? 2 : 1;
    for (uint32_t i = spec->first_members[group]; i < spec->first_members[group + 1]; i++) {
        const uint32_t index = spec->members[i];
        const model_parameter *parameter = &spec->parameters[index];
        const bool frozen = parameter->spec.flags & LEVIN_PARAMETER_FROZEN;
        self->weights[index] = weights ? weights + parameter->offset / per_float : NULL;
        self->gradients[index] = gradients && !frozen ? gradients + parameter->offset : NULL;
    }
}

static levin_status submit_for_strategy(const runner *self, levin_error *error)
{
    const levin_strategy *strategy = self->strategy->table;
    return strategy->flags & LEVIN_STRATEGY_DEFERS ? LEVIN_OK
                                                   : work_defer(self->network, false, error);
}

/* Also after a failure, since memory cannot be released until then. */
static levin_status submit_at_end(const network *self, levin_status status, levin_error *error)
{
    levin_error ignored;
    const levin_status submitted = work_defer(self, false, status == LEVIN_OK ? error : &ignored);
    return status == LEVIN_OK ? submitted : status;
}

static levin_status enter(const runner *self, uint32_t group, int32_t direction, levin_error *error)
{
    const levin_strategy *strategy = self->strategy->table;
    levin_visit *visit = &self->network->visits[group];
    *visit =
        (levin_visit){sizeof *visit, group, direction, self->batch.index, self->batch.per_step};
    LEVIN_TRY(submit_for_strategy(self, error));
    LEVIN_TRY(strategy->enter(self->strategy->self, visit, error));
    const bool trains =
        direction == LEVIN_VISIT_BACKWARD && self->network->source.spec.groups[group].trainable;
    point_parameters(self->network, group, visit->weights, trains ? visit->gradients : NULL);
    return trains && !visit->accumulate ? clear_gradients(self, visit, error) : LEVIN_OK;
}

static levin_status leave(const runner *self, uint32_t group, levin_error *error)
{
    const levin_strategy *strategy = self->strategy->table;
    point_parameters(self->network, group, NULL, NULL);
    if (!strategy->leave)
        return LEVIN_OK;
    LEVIN_TRY(submit_for_strategy(self, error));
    return strategy->leave(self->strategy->self, &self->network->visits[group], error);
}

/* A unit runs at the turn of its last group, for which an earlier one stays entered. */
static levin_status run_forward(runner *self, int32_t direction, levin_error *error)
{
    const model_spec *spec = &self->network->source.spec;
    for (uint32_t group = 0, unit = 0; group < spec->group_count; group++) {
        LEVIN_TRY(enter(self, group, direction, error));
        if (self->network->last_groups[unit] == group)
            LEVIN_TRY(run_unit(self, unit++, false, error));
        for (uint32_t used = 0; used <= group; used++)
            if (spec->groups[used].last_user == group)
                LEVIN_TRY(leave(self, used, error));
    }
    return LEVIN_OK;
}

static levin_status run_backward(runner *self, levin_error *error)
{
    const model_spec *spec = &self->network->source.spec;
    for (uint32_t group = spec->group_count, units = spec->unit_count; group-- > 0;) {
        for (uint32_t used = group + 1; used-- > 0;)
            if (spec->groups[used].last_user == group)
                LEVIN_TRY(enter(self, used, LEVIN_VISIT_BACKWARD, error));
        if (units > 0 && self->network->last_groups[units - 1] == group)
            LEVIN_TRY(run_unit(self, --units, true, error));
        LEVIN_TRY(leave(self, group, error));
    }
    return LEVIN_OK;
}

static levin_status start(runner *self, levin_error *error)
{
    network *owner = self->network;
    const network_use *use = &owner->use;
    const int32_t mode = self->batch.pass.mode;
    const int64_t samples = self->batch.pass.count;
    const bool planned =
        mode == use->mode || (mode == LEVIN_PASS_EVALUATE && use->mode == LEVIN_PASS_TRAIN);
    if (!owner->device || !planned || samples < 0 || samples > use->samples ||
        self->batch.length > use->length)
        return levin_fail(error, LEVIN_FAILED,
                          "a micro-batch of %" PRId64 " samples in mode %d was not planned for.",
                          samples, mode);
    if (samples == 0 || network_has_own_code(owner))
        return LEVIN_OK;
    return executor_start(&self->executor, owner, mode, &self->batch, error);
}

levin_status network_prepare(network *self, int32_t mode, int64_t samples, int64_t length,
                             levin_error *error)
{
    return start(&(runner){self, .batch = {{.mode = mode, .count = samples}, .length = length}},
                 error);
}

double *network_sums(const network *self, int32_t mode, int64_t *count)
{
    const model_spec *spec = &self->source.spec;
    *count = mode == LEVIN_PASS_TRAIN      ? spec->sum_count
             : mode == LEVIN_PASS_EVALUATE ? 2 * (int64_t)spec->metric_count
                                           : 0;
    return *count && self->memory ? (double *)(self->memory + self->sums_offset) : NULL;
}

levin_status network_run(network *self, const instance *strategy, const network_batch *batch,
                         levin_error *error)
{
    runner running = {self, strategy, *batch};
    levin_pass *pass = &running.batch.pass;
    pass->weights = self->weights;
    pass->gradients = self->gradients;
    pass->device = self->device;
    LEVIN_TRY(start(&running, error));
    int64_t count;
    double *sums = network_sums(self, pass->mode, &count);
    if (batch->index == 0) /* A double of zero bits is two such floats. */
        LEVIN_TRY(clear(self, (float *)sums, 0, 2 * count, error));
    if (running.executor.program && batch->past == 0)
        LEVIN_TRY(clear(self, (float *)(self->memory + self->cache_offset), 0,
                        running.executor.program->cache_floats, error));

    const bool trains = pass->mode == LEVIN_PASS_TRAIN;
    levin_status status =
        run_forward(&running, trains ? LEVIN_VISIT_FORWARD : LEVIN_VISIT_EVALUATE, error);
    if (trains && status == LEVIN_OK)
        status = run_backward(&running, error);
    return submit_at_end(self, status, error);
}

levin_status network_commit(network *self, levin_error *error)
{
    const network_batch batch = {.pass.count = 1};
    executor commit;
    if (self->executables[PROGRAM_COMMIT].program.instruction_count == 0)
        return LEVIN_OK;
    LEVIN_TRY(executor_start(&commit, self, PROGRAM_COMMIT, &batch, error));
    return submit_at_end(self, executor_run_stage(&commit, 0, error), error);
}
