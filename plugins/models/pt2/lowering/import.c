/* The order of work: for each program its analysis, inputs, nodes and results; then the outputs. */
#include "plugins/models/pt2/lowering/analysis.h"
#include "plugins/models/pt2/lowering/node.h"
#include "plugins/models/pt2/lowering/ports.h"
#include "plugins/models/pt2/lowering/state.h"
#include "plugins/models/pt2/operators/operators.h"

static void prepare(lowering *self, void *unused)
{
    (void)unused;
    if (!self->is_evaluation)
        index_rules(self);
    analyse_program(self);
    plan_units(self);
}

static void input_step(lowering *self, void *input)
{
    bind_input(self, input);
}

static void node_step(lowering *self, void *planned)
{
    lower_node(self, planned);
}

static void state_step(lowering *self, void *tensor)
{
    state_finish(self, tensor);
}

static void results_step(lowering *self, void *results)
{
    *(program_results *)results = collect_results(self);
}

static void outputs_step(lowering *self, void *both)
{
    const program_results *results = both;
    declare_outputs(self, &results[0], results[1].program ? &results[1] : NULL);
}

/* Returns whether it got as far as the results. */
static int lower_program(lowering *self, const program *source, program_results *results)
{
    self->program = source;
    table_free(&self->symbols);
    if (!attempt(self, prepare, NULL))
        return 0;
    for (int has_field = 1; has_field >= 0; has_field--)
        for (int32_t i = 0; i < source->input_count; i++)
            if ((find_field(self, &source->inputs[i]) != NULL) == has_field)
                attempt(self, input_step, &source->inputs[i]);
    for (int32_t i = 0; i < self->plan_count; i++)
        attempt(self, node_step, &self->plan[i]);
    self->node = NULL;
    self->viewed = NULL;
    self->ops->locate(self->graph, source->archive.path);
    for (int32_t i = 0; i < source->stored_count && !self->is_evaluation; i++)
        attempt(self, state_step, &source->stored[i]);
    if (self->is_evaluation && self->unit_count > 0)
        self->ops->revisit(self->graph, self->unit_count - 1);
    return attempt(self, results_step, results) && !self->problems;
}

static void warn_of_modes(const lowering *self, int has_evaluation)
{
    if (self->evaluating_layers > 0 && self->training_layers == 0)
        levin_say(self->host, LEVIN_WARNING,
                  "all dropout and batch norm layers were exported in evaluation mode, so dropout "
                  "is off and batch norm is frozen. If you did not mean that, call train() on "
                  "them first.");
    if (self->first_random && !has_evaluation)
        levin_say(self->host, LEVIN_WARNING,
                  "%s stays random in evaluation (%s). If module.eval() turns it off, export that "
                  "too, and add --model.eval=FILE.pt2.",
                  self->first_random->target, self->first_random->source);
}

static void lower_all(lowering *self, const program *training, const program *evaluation)
{
    program_results results[2] = {{0}};
    if (!lower_program(self, training, &results[0]))
        return;
    const int32_t command = self->host->run->command;
    if (command == LEVIN_COMMAND_FIT || command == LEVIN_COMMAND_PLAN) {
        explain_loss(self);
        state_warn_of_unreached(self);
        warn_of_modes(self, evaluation != NULL);
    }
    if (command != LEVIN_COMMAND_EXPORT)
        warn_of_padding(self);
    if (evaluation) {
        self->is_evaluation = 1;
        self->unit = 0;
        if (self->unit_count > 0)
            self->ops->revisit(self->graph, 0);
        if (!lower_program(self, evaluation, &results[1]))
            return;
    }
    attempt(self, outputs_step, results);
}

levin_status import_programs(const levin_host *host, levin_graph *graph, const program *training,
                             const program *evaluation, levin_error *error)
{
    lowering self = {.host = host, .graph = graph, .ops = graph->ops};
    lower_all(&self, training, evaluation);
    const levin_status status = report_problems(&self, training->archive.path, error);
    byte_table *tables[] = {&self.problem_texts, &self.rules,   &self.states,      &self.aranges,
                            &self.unit_names,    &self.symbols, &self.module_sizes};
    for (size_t i = 0; i < LEVIN_COUNT(tables); i++)
        table_free(tables[i]);
    pool_free(&self.pool);
    return status;
}
