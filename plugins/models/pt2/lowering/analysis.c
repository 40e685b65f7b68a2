#include "plugins/models/pt2/lowering/analysis.h"

#include "plugins/models/pt2/lowering/ports.h"
#include "plugins/models/pt2/operators/operators.h"

static const program_value *value_named(const program_node *node, const char *name)
{
    for (uint32_t i = 0; i < node->argument_count; i++)
        if (node->arguments[i].kind == ARGUMENT_VALUE && strcmp(node->arguments[i].name, name) == 0)
            return node->arguments[i].value;
    return NULL;
}

static value_facts *base_of(const lowering *self, const program_value *value)
{
    return &self->facts[self->facts[value->index].base];
}

static void mark_written(lowering *self, const program_value *value)
{
    if (value)
        base_of(self, value)->is_written = 1;
}

static void plan_node(lowering *self, planned_node *planned)
{
    const program_node *node = planned->node;
    int in_place = 0;
    planned->rule = find_rule(self, node->target, &in_place);
    const uint32_t flags = planned->rule ? planned->rule->flags : 0;
    const program_value *first =
        node->argument_count ? value_named(node, node->arguments->name) : NULL;
    planned->written = in_place && !(flags & RULE_VIEW) ? first : value_named(node, "out");
    mark_written(self, planned->written);
    if (flags & RULE_RUNNING_STATS) {
        mark_written(self, value_named(node, "running_mean"));
        mark_written(self, value_named(node, "running_var"));
    }
    const program_value *shared = flags & RULE_VIEW ? first : planned->written;
    for (uint32_t i = 0; i < node->result_count; i++) {
        if (!node->results[i])
            continue;
        value_facts *facts = &self->facts[node->results[i]->index];
        facts->source = node;
        facts->base = shared ? self->facts[shared->index].base : facts->base;
    }
}

static void mark_reaching(lowering *self, const argument *given)
{
    for (uint32_t i = 0; given->kind == ARGUMENT_LIST && i < given->count; i++)
        mark_reaching(self, &given->items[i]);
    if (given->kind == ARGUMENT_VALUE && element_is_real(given->value->type) &&
        !given->value->is_number) {
        const stored_tensor *stored = self->facts[given->value->index].stored;
        self->facts[(stored ? stored->value : given->value)->index].reaches_loss = 1;
        base_of(self, given->value)->base_reaches_loss = 1;
    }
}

/* Walks back from the loss. A write counts as reaching it if any view of its target does. */
static void find_what_reaches_the_loss(lowering *self)
{
    const program *source = self->program;
    const program_port *loss = loss_port(source);
    if (loss || source->output_count > 0)
        mark_reaching(self, &(argument){.kind = ARGUMENT_VALUE,
                                        .value = (loss ? loss : source->outputs)->value});
    for (int32_t n = self->plan_count - 1; n >= 0; n--) {
        const planned_node *planned = &self->plan[n];
        const program_node *node = planned->node;
        int reaches = planned->written && base_of(self, planned->written)->base_reaches_loss;
        for (uint32_t i = 0; i < node->result_count; i++)
            reaches |= node->results[i] && self->facts[node->results[i]->index].reaches_loss;
        const int passes_gradient = (!node->without_gradient || planned->written) &&
                                    !(planned->rule && planned->rule->flags & RULE_NO_GRADIENT);
        for (uint32_t i = 0; reaches && passes_gradient && i < node->argument_count; i++)
            mark_reaching(self, &node->arguments[i]);
    }
}

void analyse_program(lowering *self)
{
    const program *source = self->program;
    self->facts = allocate(self, (size_t)source->value_count, sizeof *self->facts);
    self->bindings = allocate(self, (size_t)source->value_count, sizeof(void *));
    self->plan = allocate(self, (size_t)source->node_count, sizeof *self->plan);
    for (int32_t i = 0; i < source->value_count; i++)
        self->facts[i].base = i;
    for (int32_t i = 0; i < source->stored_count; i++) {
        const stored_tensor *tensor = &source->stored[i];
        value_facts *facts = &self->facts[tensor->value->index];
        facts->stored = tensor->tied_to ? tensor->tied_to : tensor;
        facts->base = facts->stored->value->index;
        mark_written(self, tensor->update ? tensor->value : NULL);
    }
    self->plan_count = 0;
    for (const program_node *node = source->nodes; node; node = node->next) {
        self->plan[self->plan_count].node = node;
        plan_node(self, &self->plan[self->plan_count++]);
    }
    find_what_reaches_the_loss(self);
}
