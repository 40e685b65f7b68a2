/* Prints a graph or a program, for `levin plan --dump-graph`. */
#include "core/compiler/passes/passes.h"

#include <inttypes.h>

typedef struct printer {
    ir_graph *graph;
    buffer *text;
    uint32_t stage; /* Of the last heading, plus one. */
} printer;

__attribute__((format(printf, 2, 3))) static void put(const printer *self, const char *format, ...)
{
    char piece[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    levin_error cause;
    if (buffer_printf(self->text, &cause, "%s", piece) != LEVIN_OK)
        ir_throw(self->graph->context, LEVIN_NO_MEMORY, "%s", cause.message);
}

static void put_heading(printer *self, uint32_t stage)
{
    const ir_graph *g = self->graph;
    const uint32_t unit = ir_unit(g, stage);
    if (self->stage != stage + 1)
        put(self, "unit %u '%s', %s:\n", unit, g->model->units[unit].name,
            stage == unit ? "forward" : "backward");
    self->stage = stage + 1;
}

static void put_storage(const printer *self, ir_storage storage)
{
    const model_spec *model = self->graph->model;
    static const char *const kinds[] = {[STORAGE_NONE] = "position",
                                        [STORAGE_BLOCK] = "block",
                                        [STORAGE_CONSTANT] = "constant",
                                        [STORAGE_TOTALS] = "totals",
                                        [STORAGE_PREDICTION] = "prediction",
                                        [STORAGE_SUMS] = "sums",
                                        [STORAGE_CACHE] = "cache"};
    if (storage.kind == STORAGE_WEIGHTS || storage.kind == STORAGE_GRADIENTS)
        put(self, "%s%s", model->parameters[storage.index].spec.name,
            storage.kind == STORAGE_GRADIENTS ? ".grad" : "");
    else if (storage.kind == STORAGE_BUFFER)
        put(self, "%s", model->buffers[storage.index].name);
    else if (storage.kind == STORAGE_BATCH && storage.index >= SLOT_FIELDS)
        put(self, "%s", model->data.fields[storage.index - SLOT_FIELDS].name);
    else if (storage.kind == STORAGE_BATCH)
        put(self, "%s", storage.index == SLOT_INPUT ? "x" : "y");
    else
        put(self, "%s%" PRId64, kinds[storage.kind], storage.index);
}

/* Strides and the offset are left out where they are a row-major tensor's. */
static void put_type(const printer *self, const ir_value *x)
{
    ir_graph *g = self->graph;
    const ir_layout *layout = &x->layout;
    put(self, "%s", ir_describe(g, x).text);
    if (!ir_has_order(g, layout, ROW_MAJOR))
        put(self, " by %s", dim_format_list(g->context, layout->rank, layout->strides).text);
    if (layout->offset != 0)
        put(self, " from %s", dim_format(g->context, layout->offset).text);
}

static void put_operation(const printer *self, const ir_node *node)
{
    static const char *const reductions[] = {
        [LEVIN_REDUCE_SUM] = "sum", "product", "max", "min", "logsumexp", "argmax", "argmin"};
    const ir_attributes *attributes = &node->attributes;
    if (node->op == &op_external)
        put_storage(self, attributes->storage);
    else if (node->op == &op_fill)
        put(self, "%g",
            attributes->type == LEVIN_F32 ? attributes->real : (double)attributes->integer);
    else if (node->op == &op_map)
        put(self, "%s",
            attributes->type == node->inputs[0]->type && attributes->function == LEVIN_FN_CAST
                ? "copy"
                : ir_function_name(attributes->function));
    else if (node->op == &op_reduce)
        put(self, "%s", reductions[attributes->function]);
    else if (node->op == &op_layer || node->op == &op_layer_gradient)
        put(self, "%s%s", attributes->layer.name, node->op == &op_layer ? "" : " backward");
    else if (node->op->instruction == LEVIN_INSTRUCTION_ATTENTION && attributes->flags)
        put(self, "causal attention");
    else
        put(self, "%s", node->op->name);
}

/* A view that has no node of its own goes by its root's number. */
static uint32_t number_of(const ir_value *x)
{
    return x->node->op->flags & OP_VIEW ? x->number : x->root->number;
}

static void put_node(const printer *self, const ir_node *node, uint32_t *next_number)
{
    static const char *const batchings[] = {"invariant", "per sample", "total", "mean", "coupled"};
    const char *separator = "  ";
    for (int i = 0; i < IR_OUTPUTS; i++) {
        if (!node->outputs[i])
            continue;
        ir_value *written = node->op->flags & OP_VIEW ? node->outputs[i] : node->outputs[i]->root;
        put(self, "%s%%%u ", separator, written->number = (*next_number)++);
        put_type(self, node->outputs[i]);
        separator = ", ";
    }
    put(self, " = ");
    put_operation(self, node);
    for (int i = 0; i < IR_INPUTS; i++)
        if (node->inputs[i])
            put(self, " %%%u", number_of(node->inputs[i]));
    if (node->stage < self->graph->model->unit_count)
        put(self, "  # %s%s%s", batchings[node->outputs[0]->batching.kind], node->place ? ", " : "",
            node->place ? node->place : "");
    put(self, "\n");
}

void print_graph(ir_graph *g, buffer *text)
{
    static const char *const roles[] = {"loss",   "metric", "prediction",
                                        "update", "write",  "scores"};
    printer self = {g, text};
    uint32_t next_number = 0;
    for (uint32_t i = 0; i < g->node_count; i++) {
        put_heading(&self, g->nodes[i]->stage);
        put_node(&self, g->nodes[i], &next_number);
    }
    for (uint32_t i = 0; i < g->output_count; i++)
        put(&self, "%s %%%u\n", roles[g->outputs[i].role], g->outputs[i].value->number);
}

static void put_operands(const printer *self, const ir_value *const *values, uint32_t count)
{
    const char *separator = " ";
    for (uint32_t i = 0; i < count; i++) {
        if (!values[i])
            continue;
        put(self, "%s", separator);
        put_storage(self, values[i]->root->storage);
        put(self, " ");
        put_type(self, values[i]);
        separator = ", ";
    }
}

void print_program(program *compiled, buffer *text)
{
    printer self = {&compiled->graph, text};
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const instruction *next = &compiled->instructions[i];
        put_heading(&self, next->stage);
        put(&self, "  %s:", next->name);
        put_operands(&self, next->inputs, next->input_count);
        put(&self, " ->");
        put_operands(&self, next->outputs, next->output_count);
        put(&self,
            next->code && next->overwrites && !next->store ? "  # only to accumulate\n" : "\n");
    }
    put(&self, "%u instructions, and %u blocks in %" PRIu64 " bytes\n", compiled->instruction_count,
        compiled->block_count, compiled->bytes);
}
