/* Low-rank adaptation (Hu et al., 2021), as PEFT has it. A linear layer's frozen weight W[O,I] gets
 * the adapters A[R,I] and B[O,R], and the layer becomes W x + (alpha / R) B A dropout(x). */
#include "core/compiler/passes/passes.h"

#include <math.h>
#include <string.h>

/* Keeps these random streams apart from the model's own. */
#define FIRST_STREAM (UINT64_C(1) << 33)

/* The parameter that is a linear layer's whole weight, or -1. */
static int64_t weight_of(const ir_node *node)
{
    const ir_value *weight = node->inputs[1];
    const bool linear = node->op == &op_layer && node->attributes.layer.code == LEVIN_OP_LINEAR;
    return linear && ir_is_parameter(weight) && ir_is_whole(weight) ? weight->root->storage.index
                                                                    : -1;
}

typedef struct declaration {
    source_model *source;
    lora_filter chosen;
    void *context;
} declaration;

/* How the graph reads a parameter, as bits. */
enum { AS_WEIGHT = 1, AS_TRANSPOSED = 2, OTHERWISE = 4 };

static void add_adapter(ir_graph *g, model_spec *spec, uint32_t base, char letter, int64_t rows,
                        int64_t columns)
{
    const model_parameter weight = spec->parameters[base];
    const char *name = weight.spec.name, *dot = strrchr(name, '.');
    const int length =
        (int)(dot && strcmp(dot, ".weight") == 0 ? (size_t)(dot - name) : strlen(name));
    ir_pool *pool = &g->context->pool;
    const levin_parameter adapter = {
        .struct_size = sizeof adapter,
        .name = ir_format(g->context, pool, "%.*s.lora_%c.weight", length, name, letter),
        .rank = 2,
        .init = letter == 'A' ? LEVIN_INIT_UNIFORM : LEVIN_INIT_CONSTANT,
        .shape = {rows, columns},
        .init_scale = letter == 'A' ? 1 / sqrt((double)columns) : 0};
    for (uint32_t i = 0; i < spec->lora.first; i++)
        if (strcmp(spec->parameters[i].spec.name, adapter.name) == 0)
            ir_refuse(g, "the model has the adapter %s already. Leave out --lora.rank.",
                      adapter.name);
    spec->parameters =
        ir_extend(g->context, pool, spec->parameters, spec->parameter_count, sizeof weight);
    spec->parameters[spec->parameter_count++] =
        (model_parameter){adapter, weight.unit, rows * columns};
}

/* A weight that is also read in another way, as a tied table is, could not be merged. */
static void declare(void *argument)
{
    const declaration *self = argument;
    ir_graph *g = &self->source->graph;
    model_spec *spec = &self->source->spec;
    uint8_t *uses = IR_NEW(g, uint8_t, spec->parameter_count);
    int64_t output_layer = -1;
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_node *node = g->nodes[i];
        const int64_t weight = weight_of(node);
        for (int input = 0; input < IR_INPUTS && !(node->op->flags & OP_VIEW); input++)
            if (node->inputs[input] && ir_is_parameter(node->inputs[input]))
                uses[node->inputs[input]->root->storage.index] |=
                    input != 1 || weight < 0         ? OTHERWISE
                    : node->attributes.layer.ints[0] ? AS_TRANSPOSED
                                                     : AS_WEIGHT;
        output_layer = weight >= 0 ? weight : output_layer;
    }

    for (uint32_t i = 0; i < spec->lora.first; i++) {
        model_parameter *weight = &spec->parameters[i];
        weight->spec.flags |= LEVIN_PARAMETER_FROZEN;
        if ((uses[i] != AS_WEIGHT && uses[i] != AS_TRANSPOSED) ||
            !self->chosen(self->context, weight->spec.name, i != output_layer))
            continue;
        weight->adapter = spec->parameter_count;
        weight->transposed = uses[i] == AS_TRANSPOSED;
        const int64_t outputs = weight->spec.shape[weight->transposed];
        add_adapter(g, spec, i, 'A', spec->lora.rank, weight->spec.shape[!weight->transposed]);
        add_adapter(g, spec, i, 'B', outputs, spec->lora.rank);
    }
}

levin_status lora_declare(source_model *source, model_lora lora, lora_filter chosen, void *context,
                          levin_error *error)
{
    source->spec.lora = lora;
    source->spec.lora.first = source->spec.parameter_count;
    return ir_try(&source->context, declare, &(declaration){source, chosen, context}, error);
}

/* A parameter has one node, however many layers use it, so that its gradient has one place. */
static ir_value *adapter_node(compilation *self, ir_graph *g, uint32_t index)
{
    const levin_parameter *adapter = &g->model->parameters[index].spec;
    if (!self->table)
        self->table = IR_NEW(g, ir_node *, g->model->parameter_count);
    if (!self->table[index])
        self->table[index] =
            ir_external(g, (ir_storage){STORAGE_WEIGHTS, index}, LEVIN_F32, 2, adapter->shape)
                ->node;
    return self->table[index]->outputs[0];
}

static bool adapt(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    const model_lora *lora = &g->model->lora;
    const int64_t weight = weight_of(node);
    const uint32_t adapter = weight < 0 ? 0 : g->model->parameters[weight].adapter;
    if (!adapter)
        return false;
    ir_value *base = ir_append(g, node)->outputs[0];
    ir_value *x = ir_dropout(g, node->inputs[0], lora->dropout, FIRST_STREAM + adapter);
    x = ir_scale(g, ir_linear(g, x, adapter_node(self, g, adapter), NULL),
                 lora->alpha / (double)lora->rank);
    results[0] = ir_add(g, base, ir_linear(g, x, adapter_node(self, g, adapter + 1), NULL));
    return true;
}

void pass_lora(compilation *self)
{
    rewrite_graph(self, adapt);
}
