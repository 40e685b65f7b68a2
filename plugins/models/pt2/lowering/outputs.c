#include "plugins/models/pt2/lowering/bindings.h"
#include "plugins/models/pt2/lowering/emit.h"
#include "plugins/models/pt2/lowering/ports.h"

int is_scalar(const program_value *value)
{
    for (int32_t axis = 0; axis < value->rank; axis++)
        if (value->sizes[axis].expression || value->sizes[axis].value != 1)
            return 0;
    return 1;
}

static int may_be_loss(const program_port *port)
{
    return is_scalar(port->value) && element_is_real(port->value->type);
}

static const program_port *port_named(const program *source, const char *name)
{
    for (int32_t i = 0; i < source->output_count; i++)
        if (strcmp(source->outputs[i].name, name) == 0)
            return &source->outputs[i];
    return NULL;
}

const program_port *loss_port(const program *source)
{
    const program_port *loss = port_named(source, "loss");
    for (int32_t i = 0; !loss && i < source->output_count; i++)
        if (may_be_loss(&source->outputs[i]))
            loss = &source->outputs[i];
    return loss;
}

void explain_loss(const lowering *self)
{
    const program *source = self->program;
    const program_port *loss = loss_port(source), *targets = targets_port(self);
    int candidates = 0;
    for (int32_t i = 0; i < source->output_count; i++)
        candidates += may_be_loss(&source->outputs[i]);
    if (candidates > 1 && !port_named(source, "loss"))
        levin_say(self->host, LEVIN_WARNING,
                  "none of the %d scalar outputs is named `loss`, so only the first, `%s`, is "
                  "minimized. To choose, return a dict with the key `loss`.",
                  candidates, loss->name);
    if (!loss && targets)
        levin_say(self->host, LEVIN_WARNING,
                  "the program reads the targets `%s` but returns no scalar, so --loss compares "
                  "`%s` with them. If that output is a loss for each sample, return its mean.",
                  targets->name, source->outputs[0].name);
}

/* A scalar as a real, a tensor as it is if it has a row for each sample, and 0 for the rest. */
static levin_node read_output(lowering *self, const program_port *port)
{
    if (declared_empty(port->value) || port->value->is_complex)
        return 0;
    const levin_node x = binding_read(self, binding_of(self, port->value)).node;
    if (x && is_scalar(port->value))
        return emit_reshape(self, emit_cast(self, x, LEVIN_F32), NO_SIZES);
    return x && size_of(self, x, 0) == LEVIN_DIM_BATCH && !value_lacks_data(self, port->value) ? x
                                                                                               : 0;
}

program_results collect_results(lowering *self)
{
    const program *source = self->program;
    program_results results = {source, 0,
                               allocate(self, (size_t)source->output_count, sizeof(levin_node))};
    for (int32_t i = 0; i < source->output_count; i++)
        results.outputs[i] = read_output(self, &source->outputs[i]);

    const program_port *loss = loss_port(source);
    if (!loss) {
        if (source->output_count == 0 || !results.outputs[0])
            refuse(self, "the program returns no loss, and its first output is no prediction that "
                         "starts with the batch axis.");
        const levin_node targets = find_targets(self);
        results.loss =
            targets ? EMIT(self, chosen_loss, results.outputs[0], targets) : emit_real(self, 0);
        return results;
    }
    if (!is_scalar(loss->value))
        refuse(self, "the output `loss` is not a scalar. Return its mean.");
    results.loss = results.outputs[loss - source->outputs];
    results.outputs[loss - source->outputs] = 0;
    return results;
}

static levin_node output_named(const program_results *results, const char *name)
{
    const program_port *port = port_named(results->program, name);
    return port ? results->outputs[port - results->program->outputs] : 0;
}

static levin_node metric_named(lowering *self, const program_results *results, const char *name)
{
    const levin_node x = output_named(results, name);
    return x && rank_of(self, x) == 0 ? x : 0;
}

static levin_node by_mode(lowering *self, levin_node training, levin_node evaluation)
{
    return training == evaluation ? training : EMIT(self, by_mode, training, evaluation);
}

void declare_outputs(lowering *self, const program_results *training,
                     const program_results *evaluation)
{
    levin_graph *graph = self->graph;
    evaluation = evaluation ? evaluation : training;
    self->ops->output(graph, LEVIN_OUTPUT_LOSS, "loss",
                      by_mode(self, training->loss, evaluation->loss));
    for (int32_t i = 0; i < evaluation->program->output_count; i++) {
        const char *name = evaluation->program->outputs[i].name;
        const levin_node x = evaluation->outputs[i];
        if (x && rank_of(self, x) > 0)
            self->ops->output(graph, LEVIN_OUTPUT_PREDICTION, name, x);
        else if (x)
            self->ops->output(graph, LEVIN_OUTPUT_METRIC, name,
                              by_mode(self, metric_named(self, training, name), x));
    }
    for (int32_t i = 0; i < training->program->output_count; i++) {
        const char *name = training->program->outputs[i].name;
        const levin_node metric = metric_named(self, training, name);
        if (metric && !output_named(evaluation, name))
            self->ops->output(graph, LEVIN_OUTPUT_METRIC, name, by_mode(self, metric, 0));
    }
}
