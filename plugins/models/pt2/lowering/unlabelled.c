/* Predicting from data that lacks an input, such as the labels, which only the loss needs. */
#include "plugins/models/pt2/lowering/bindings.h"
#include "plugins/models/pt2/lowering/emit.h"
#include "plugins/models/pt2/lowering/ports.h"

static int lacks_data(const lowering *self, const argument *arguments, uint32_t count)
{
    for (const argument *given = arguments; given < arguments + count; given++) {
        if (given->kind == ARGUMENT_LIST && lacks_data(self, given->items, given->count))
            return 1;
        if (given->kind == ARGUMENT_VALUE && value_lacks_data(self, given->value))
            return 1;
    }
    return 0;
}

int value_lacks_data(const lowering *self, const program_value *value)
{
    return self->facts[self->facts[value->index].base].lacks_data;
}

/* Marks all that is computed from the input's elements. Its sizes are known without them. */
static void mark_dependents(lowering *self, const program_value *input)
{
    self->facts[input->index].lacks_data = 1;
    for (int32_t n = 0; n < self->plan_count; n++) {
        const program_node *node = self->plan[n].node;
        if (strncmp(node->target, "aten.sym_", strlen("aten.sym_")) == 0 ||
            !lacks_data(self, node->arguments, node->argument_count))
            continue;
        for (uint32_t i = 0; i < node->result_count; i++)
            if (node->results[i])
                self->facts[self->facts[node->results[i]->index].base].lacks_data = 1;
    }
}

/* The first output that is no scalar, or else the logits of the last cross-entropy; or NULL. */
static const program_value *default_prediction(const lowering *self)
{
    for (int32_t i = 0; i < self->program->output_count; i++)
        if (!is_scalar(self->program->outputs[i].value))
            return self->program->outputs[i].value;
    for (int32_t n = self->plan_count - 1; n >= 0; n--) {
        const program_node *node = self->plan[n].node;
        if (strcmp(node->target, "aten.cross_entropy_loss.default") == 0 &&
            node->argument_count > 0 && node->arguments->kind == ARGUMENT_VALUE)
            return node->arguments->value;
    }
    return NULL;
}

/* Binds a size's symbol as that of another input which was as long in the export's example. */
static void guess_size(lowering *self, const program_size *size)
{
    char symbol[MAX_SYMBOL];
    if (!size_unbound_symbol(self, size, symbol))
        return;
    term guess = integer_term(size->value);
    for (int32_t i = 0; i < self->program->input_count; i++) {
        const program_value *other = self->program->inputs[i].value;
        for (int32_t axis = 1; axis < other->rank && self->bindings[other->index]; axis++)
            if (other->sizes[axis].expression && other->sizes[axis].value == size->value)
                guess = size_evaluate(self, &other->sizes[axis]);
    }
    size_bind(self, symbol, guess);
}

int bind_absent_input(lowering *self, const program_value *input)
{
    const program_value *prediction = default_prediction(self);
    if (self->host->run->command != LEVIN_COMMAND_PREDICT || !prediction)
        return 0;
    mark_dependents(self, input);
    if (value_lacks_data(self, prediction))
        return 0;
    for (int32_t axis = 1; axis < input->rank; axis++)
        guess_size(self, &input->sizes[axis]);
    const levin_shape shape = declared_shape(self, input);
    self->bindings[input->index] = binding_new(self, node_term(emit_full(self, &shape, 0)));
    return 1;
}
