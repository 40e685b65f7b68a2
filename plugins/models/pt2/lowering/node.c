#include "plugins/models/pt2/lowering/node.h"

#include "plugins/models/pt2/lowering/arguments.h"
#include "plugins/models/pt2/lowering/formula.h"
#include "plugins/models/pt2/lowering/state.h"

/* Binds an integer whose size expression says all there is to know, whatever its operator. */
static int bind_size(lowering *self)
{
    const program_value *result = self->node->result_count == 1 ? self->node->results[0] : NULL;
    if (!result || !result->is_number || !result->sizes)
        return 0;
    const term size = size_evaluate(self, result->sizes);
    if (size.kind != TERM_INTEGER)
        return 0;
    self->bindings[result->index] = binding_new(self, size);
    return 1;
}

static int uses_refused(const lowering *self, const argument *arguments, uint32_t count)
{
    for (const argument *given = arguments; given < arguments + count; given++) {
        if (given->kind == ARGUMENT_LIST && uses_refused(self, given->items, given->count))
            return 1;
        if (given->kind == ARGUMENT_VALUE && !self->bindings[given->value->index] &&
            !self->facts[given->value->index].stored)
            return 1;
    }
    return 0;
}

/* Gives a result its declared type, and checks its shape. */
static levin_node conform(lowering *self, levin_node x, uint32_t position)
{
    const levin_shape declared = result_shape(self, position);
    x = emit_cast(self, x, declared.type);
    if (!self->rule->lower)
        x = emit_expand(self, x, &declared);
    const levin_shape shape = shape_of(self, x);
    if (!same_sizes(&shape, &declared))
        refuse(self, "gives the shape %s here, and the archive says %s.",
               format_sizes(shape.rank, shape.sizes).text,
               format_sizes(declared.rank, declared.sizes).text);
    return x;
}

static binding *bind_result(lowering *self, const planned_node *planned, uint32_t position)
{
    levin_node x = self->results[position];
    if (!x)
        return binding_new(self, node_term(0));
    if (result_value(self, position)->is_number)
        return binding_new(self, node_term(x));
    x = conform(self, x, position);
    if (planned->written) {
        const program_node *origin = self->facts[self->facts[planned->written->index].base].source;
        if (origin && strcmp(origin->target, "aten.unfold.default") == 0)
            refuse(self, "writes through `unfold`, whose windows Levin copies. Clone them first.");
        binding *target = binding_of(self, planned->written);
        const levin_shape old = shape_of(self, binding_read(self, target).node);
        x = emit_reshape(self, emit_cast(self, x, old.type), &old);
        (self->node->without_gradient ? binding_write_detached : binding_write)(self, target, x);
        return target;
    }
    if (self->node->without_gradient)
        x = emit_detach(self, x);
    binding *view = view_find(self, x);
    return view ? view : binding_new(self, node_term(x));
}

static void apply_rule(lowering *self)
{
    const program_node *node = self->node;
    const operator_rule *rule = self->rule;
    if (rule->flags & RULE_VIEW && node->argument_count > 0)
        self->viewed = written_argument(self, node->arguments->name);
    if (rule->lower) {
        const levin_node first = rule->lower(self);
        if (first)
            set_result(self, 0, first);
    } else if (result_value(self, 0)->is_number) {
        self->bindings[node->results[0]->index] =
            binding_new(self, formula_evaluate(self, rule->formula, NULL, 0));
    } else {
        set_result(self, 0, formula_node(self, rule->formula, NULL, 0));
    }
    if (!(rule->flags & RULE_BY_SHAPE))
        require_all_read(self);
}

/* Checks the declared results. Returns whether there are some, and none has an element. */
static int has_only_empty_results(lowering *self)
{
    uint32_t empty = 0;
    for (uint32_t i = 0; i < self->node->result_count; i++) {
        const program_value *result = self->node->results[i];
        if (result && !result->is_number && i == 0) {
            check_complex(self, result);
            declared_shape(self, result);
        }
        empty += result && declared_empty(result);
    }
    return empty > 0 && empty == self->node->result_count;
}

void lower_node(lowering *self, const planned_node *planned)
{
    const program_node *node = self->node = planned->node;
    self->rule = planned->rule;
    self->arguments_read = 0;
    self->viewed = self->views = NULL;
    if (planned->unit)
        state_enter_unit(self, planned);
    if (bind_size(self))
        return;
    /* Arithmetic on a size that has been refused is not at fault itself. */
    const int is_arithmetic = node->result_count && node->results[0] && node->results[0]->is_number;
    const int is_blocked = uses_refused(self, node->arguments, node->argument_count);
    if (!self->rule && !(is_arithmetic && is_blocked))
        refuse(self, "is not supported.");
    if (is_blocked || self->ops->failed(self->graph))
        return;

    self->ops->locate(self->graph, node->source[0] ? node->source : node->target);
    self->results = allocate(self, node->result_count, sizeof *self->results);
    if (!has_only_empty_results(self))
        apply_rule(self);
    for (uint32_t i = 0; i < node->result_count; i++)
        if (node->results[i] && !self->bindings[node->results[i]->index])
            self->bindings[node->results[i]->index] = bind_result(self, planned, i);
}
