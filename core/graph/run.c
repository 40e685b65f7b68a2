/* Runs a pass: takes the strategy through the units, and carries out the model's work in each. */
#include "core/graph/state.h"

#include "sdk/support/clock.h"

#include <levin/random.h>

typedef struct runner {
    network *network;
    const instance *strategy;
    levin_pass pass;
    uint32_t index, passes;
    const program *program; /* NULL for a model's own code, and for an empty batch. */
    void *const *kernels;
    uint32_t next_action;
} runner;

static void *address_of(const runner *self, place at)
{
    switch (at.kind) {
    case IN_BLOCK:
        return self->network->arena + self->program->blocks[at.index].offset;
    case IN_WEIGHTS:
        return (void *)self->network->weights[at.index];
    case IN_GRADIENTS:
        return self->network->gradients[at.index];
    case IN_INPUTS:
        return (void *)self->pass.inputs;
    case IN_TARGETS:
        return (void *)self->pass.targets;
    case IN_TOTALS:
        return self->pass.totals;
    default:
        return NULL;
    }
}

static levin_status run_step(const runner *self, const action *next, levin_error *error)
{
    const blueprint *graph = &self->network->graph;
    const step *run = &self->program->steps[next->step];
    const node *from = &graph->nodes[run->node];
    levin_op op;
    program_describe(self->program, run, self->pass.count, &op);
    op.random_key = levin_random(self->pass.random_key, (uint64_t)run->node);
    /* Dropout on a weight must be the same wherever the batch starts. */
    op.first_sample = from->batched || node_is_loss(from) ? self->pass.first_sample : 0;
    op.output.data = address_of(self, next->output);
    op.saved = address_of(self, next->saved);
    op.output_gradient.data = address_of(self, next->output_gradient);
    op.accumulate = next->accumulate;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        const place gradient = next->input_gradients[i];
        op.inputs[i].data = address_of(self, next->inputs[i]);
        op.input_gradients[i].data = address_of(self, gradient);
        if (gradient.kind == IN_GRADIENTS &&
            self->network->visits[graph->parameters[gradient.index].unit].accumulate)
            op.accumulate |= 1U << i;
    }

    const levin_device *device = self->pass.device;
    const bool forward = next->kind == ACTION_FORWARD;
    if (op.code == LEVIN_OP_CUSTOM)
        return (forward ? from->custom.forward : from->custom.backward)(from->custom.context, &op,
                                                                        device, error);
    return (forward ? device->accelerator->forward : device->accelerator->backward)(
        device->self, self->kernels[next->step], &op, error);
}

static levin_status run_action(const runner *self, const action *next, levin_error *error)
{
    if (next->kind == ACTION_FORWARD || next->kind == ACTION_BACKWARD)
        return run_step(self, next, error);
    const levin_device *device = self->pass.device;
    const float *from = address_of(self, next->inputs[0]);
    const int64_t count = node_elements(&self->network->graph.nodes[next->size], self->pass.count);
    float *to = next->kind == ACTION_PREDICT ? self->pass.outputs : address_of(self, next->output);
    return levin_device_scale_add(device, from != NULL, from, next->accumulate, to, count, error);
}

static int64_t span_begin(const runner *self)
{
    return self->network->model->host.run->tracing ? clock_nanoseconds() : 0;
}

/* Waits for a device, since the span would otherwise time only the queueing. */
static levin_status span_end(const runner *self, const char *name, int64_t begin,
                             levin_error *error)
{
    const levin_host *host = &self->network->model->host;
    if (begin == 0)
        return LEVIN_OK;
    LEVIN_TRY(self->pass.device->finish(self->pass.device, error));
    host->trace(host, &(levin_span){"operation", name, begin, clock_nanoseconds(), 0, 0});
    return LEVIN_OK;
}

static const char *action_name(const runner *self, const action *next)
{
    const step *run = &self->program->steps[next->step];
    if (next->kind == ACTION_FORWARD)
        return run->name;
    return next->kind == ACTION_BACKWARD ? run->backward_name : "copy";
}

static levin_status run_unit(runner *self, uint32_t unit, bool backward, levin_error *error)
{
    if (self->pass.count == 0)
        return LEVIN_OK;
    if (!self->program) {
        const instance *model = self->network->model;
        const levin_model *table = model->table;
        const int64_t begin = span_begin(self);
        LEVIN_TRY(
            (backward ? table->backward : table->forward)(model->self, &self->pass, unit, error));
        return span_end(self, backward ? "model backward" : "model", begin, error);
    }
    const uint32_t stage = backward ? 2 * self->network->graph.unit_count - 1 - unit : unit;
    for (; self->next_action < self->program->action_count; self->next_action++) {
        const action *next = &self->program->actions[self->next_action];
        if (next->stage != stage)
            break;
        const int64_t begin = span_begin(self);
        LEVIN_TRY(run_action(self, next, error));
        LEVIN_TRY(span_end(self, action_name(self, next), begin, error));
    }
    return LEVIN_OK;
}

static levin_status clear(const runner *self, float *gradients, int64_t begin, int64_t end,
                          levin_error *error)
{
    if (begin == end)
        return LEVIN_OK;
    return levin_device_scale_add(self->pass.device, 0, NULL, 0, gradients + begin, end - begin,
                                  error);
}

/* Zeroes whatever no kernel will overwrite. That includes the padding, since a strategy may lend
 * one buffer to many units, and the gradient's norm covers all of it. */
static levin_status clear_gradients(const runner *self, const levin_visit *visit,
                                    levin_error *error)
{
    const network *net = self->network;
    int64_t done = 0;
    for (uint32_t i = net->first_parameters[visit->unit];
         self->program && i < net->first_parameters[visit->unit + 1]; i++) {
        const model_parameter *parameter = &net->graph.parameters[i];
        if (self->program->overwritten[i]) {
            LEVIN_TRY(clear(self, visit->gradients, done, parameter->offset, error));
            done = parameter->offset + parameter->count;
        }
    }
    return clear(self, visit->gradients, done, net->graph.units[visit->unit].count, error);
}

static void point_parameters(network *self, uint32_t unit, const float *weights, float *gradients)
{
    for (uint32_t i = self->first_parameters[unit]; i < self->first_parameters[unit + 1]; i++) {
        const model_parameter *parameter = &self->graph.parameters[i];
        const bool frozen = parameter->spec.flags & LEVIN_PARAMETER_FROZEN;
        self->weights[i] = weights ? weights + parameter->offset : NULL;
        self->gradients[i] = gradients && !frozen ? gradients + parameter->offset : NULL;
    }
}

static levin_status enter(const runner *self, uint32_t unit, int32_t direction, levin_error *error)
{
    const levin_strategy *strategy = self->strategy->table;
    levin_visit *visit = &self->network->visits[unit];
    *visit = (levin_visit){sizeof *visit, unit, direction, self->index, self->passes};
    LEVIN_TRY(strategy->enter(self->strategy->self, visit, error));
    const bool trains =
        direction == LEVIN_VISIT_BACKWARD && self->network->graph.units[unit].trainable;
    point_parameters(self->network, unit, visit->weights, trains ? visit->gradients : NULL);
    return trains && !visit->accumulate ? clear_gradients(self, visit, error) : LEVIN_OK;
}

static levin_status leave(const runner *self, uint32_t unit, levin_error *error)
{
    const levin_strategy *strategy = self->strategy->table;
    point_parameters(self->network, unit, NULL, NULL);
    if (!strategy->leave)
        return LEVIN_OK;
    return strategy->leave(self->strategy->self, &self->network->visits[unit], error);
}

static levin_status run_forward(runner *self, int32_t direction, levin_error *error)
{
    const blueprint *graph = &self->network->graph;
    for (uint32_t unit = 0; unit < graph->unit_count; unit++) {
        LEVIN_TRY(enter(self, unit, direction, error));
        LEVIN_TRY(run_unit(self, unit, false, error));
        for (uint32_t used = 0; used <= unit; used++)
            if (graph->units[used].last_user == unit)
                LEVIN_TRY(leave(self, used, error));
    }
    return LEVIN_OK;
}

static levin_status run_backward(runner *self, levin_error *error)
{
    const blueprint *graph = &self->network->graph;
    for (uint32_t unit = graph->unit_count; unit-- > 0;) {
        for (uint32_t used = unit + 1; used-- > 0;)
            if (graph->units[used].last_user == unit)
                LEVIN_TRY(enter(self, used, LEVIN_VISIT_BACKWARD, error));
        LEVIN_TRY(run_unit(self, unit, true, error));
        LEVIN_TRY(leave(self, unit, error));
    }
    return LEVIN_OK;
}

levin_status network_run(network *self, const instance *strategy, const network_batch *batch,
                         levin_error *error)
{
    const levin_pass *pass = &batch->pass;
    LEVIN_TRY(network_check_pass(self, pass->mode, pass->count, error));
    runner running = {self, strategy, *pass, batch->index, batch->per_step};
    running.pass.weights = self->weights;
    running.pass.gradients = self->gradients;
    running.pass.device = self->device;
    if (pass->count > 0 && !network_has_own_code(self)) {
        program *planned = &self->programs[pass->mode];
        LEVIN_TRY(network_kernels(self, planned, pass->count, &running.kernels, error));
        running.program = planned;
    }
    if (pass->mode != LEVIN_PASS_TRAIN)
        return run_forward(&running, LEVIN_VISIT_EVALUATE, error);
    LEVIN_TRY(run_forward(&running, LEVIN_VISIT_FORWARD, error));
    return run_backward(&running, error);
}
