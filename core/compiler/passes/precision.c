/* Chooses which tensors are stored as bf16. Up to here every real is fp32, and arithmetic stays so:
 * only loads and stores change.
 *
 * Some weights are bf16 to begin with. Under autocast, products, convolutions and attention *round*
 * their operands to bf16. Their results are *low*, and so is whatever PyTorch's autocast would then
 * hold in bf16: element-wise functions, pools and batch norms of low tensors, and the gradients of
 * all these. A sum with an fp32 tensor is not low, which keeps a residual stream in fp32; nor is
 * anything that leads to no further product, such as a model's outputs, its loss and the
 * parameters' gradients.
 *
 * A tensor is stored as bf16 if it is low, or if all its readers would round it anyway, unless the
 * accelerator then declines one of the instructions that use it. A cast is put before each reader
 * that needs the other type, and the scheduler fuses it with an element-wise producer.
 *
 * A result that may stay in registers remains fp32, and a bf16 one is always read from memory. So
 * what is rounded does not depend on what is fused, nor on what is recomputed. */
#include "core/compiler/passes/passes.h"

/* What is known of a tensor. A root shares these with its recomputed copy and with the outputs that
 * are tied to it: they are the `number` of its `original`. */
enum {
    LEADS_TO_PRODUCT = 1 << 0,
    FROM_LOW = 1 << 1,      /* Something that it is computed from is low, */
    FROM_HIGH = 1 << 2,     /* or is not. */
    LOW_GRADIENT = 1 << 3,  /* It is the gradient of a low tensor, */
    HIGH_GRADIENT = 1 << 4, /* or of one that is used in fp32. */
    WRITTEN_BF16 = 1 << 5,
    NEEDED_F32 = 1 << 6, /* By an instruction that reads or writes it. */
    READ_ROUNDED = 1 << 7,
    READ_AS_IS = 1 << 8,
    ELEMENTWISE_RESULT = 1 << 9,
    READ_FROM_MEMORY = 1 << 10 /* By an instruction that is not element-wise. */
};

static uint32_t *facts_of(const ir_value *x)
{
    return &x->root->original->number;
}

static bool is_low(const ir_value *x)
{
    const uint32_t facts = *facts_of(x);
    return facts & LEADS_TO_PRODUCT && !(facts & HIGH_GRADIENT) &&
           (facts & LOW_GRADIENT || (facts & (FROM_LOW | FROM_HIGH)) == FROM_LOW);
}

static bool is_only_rounded(const ir_value *x)
{
    return (*facts_of(x) & (READ_ROUNDED | READ_AS_IS)) == READ_ROUNDED;
}

static bool is_stored_as_bf16(const ir_value *x)
{
    const uint32_t facts = *facts_of(x);
    const bool stored = !(facts & ELEMENTWISE_RESULT) || facts & READ_FROM_MEMORY;
    return facts & WRITTEN_BF16 ||
           (!(facts & NEEDED_F32) && ((is_low(x) && stored) || is_only_rounded(x)));
}

static bool is_forward(const ir_graph *g, uint32_t stage)
{
    return stage < g->model->unit_count;
}

static bool is_real(const ir_value *x)
{
    return x && x->type == LEVIN_F32;
}

static void start_facts(ir_graph *g)
{
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_node *node = g->nodes[i];
        for (int output = 0; output < IR_OUTPUTS && !(node->op->flags & OP_VIEW); output++) {
            ir_value *root = node->outputs[output];
            if (!root)
                continue;
            if (node->tied[output])
                root->original = node->tied[output]->root->original;
            root->replacement = NULL;
            *facts_of(root) = 0;
        }
    }
}

static bool is_activation(const ir_graph *g, const ir_value *x)
{
    return is_forward(g, x->root->original->node->stage);
}

/* An activation does not lead to a product through the gradients that it is kept for. */
static bool leads_to_product(const ir_graph *g, const ir_node *node, const ir_value *input)
{
    bool leads = bf16_rule_of(node)->is_product;
    for (int i = 0; i < IR_OUTPUTS; i++)
        leads |= node->outputs[i] && *facts_of(node->outputs[i]) & LEADS_TO_PRODUCT &&
                 is_activation(g, node->outputs[i]) == is_activation(g, input);
    return leads;
}

static void find_paths_to_products(ir_graph *g)
{
    for (uint32_t i = g->node_count; i-- > 0;)
        for (int input = 0; input < IR_INPUTS; input++) {
            const ir_value *x = g->nodes[i]->inputs[input];
            if (x && leads_to_product(g, g->nodes[i], x))
                *facts_of(x) |= LEADS_TO_PRODUCT;
        }
}

/* Autocast computes powers, exponentials, logarithms and their kin in fp32. */
static bool keeps_type(const ir_node *node)
{
    const int32_t function = node->attributes.function;
    if (node->op == &op_update)
        return true;
    if (function == LEVIN_FN_MULTIPLY)
        return node->inputs[0] != node->inputs[1];
    return function != LEVIN_FN_POWER && function != LEVIN_FN_UNIFORM &&
           (function < LEVIN_FN_EXP || function > LEVIN_FN_COS);
}

/* Whether a node adds something to its input, which a product gives. */
static bool adds_to_product(const ir_node *node, int input)
{
    return node->op == &op_map && node->attributes.function == LEVIN_FN_ADD &&
           bf16_rule_of(node->inputs[input]->root->node)->is_product;
}

/* A bias belongs to its product, and is rounded like the other operands. */
static bool is_bias(const ir_node *node, int input)
{
    const ir_value *x = node->inputs[input];
    return adds_to_product(node, !input) && is_low(node->inputs[!input]) && ir_is_parameter(x) &&
           x->root->layout.rank == 1 && ir_broadcast_axes(&x->layout);
}

static bf16_form study_elementwise(ir_graph *g, const ir_node *node)
{
    bf16_form form = {.optional = UINT32_MAX};
    uint32_t *result = facts_of(node->outputs[0]);
    *result |= keeps_type(node) ? 0 : FROM_HIGH;
    bool may_fuse = node->op == &op_map;
    for (int i = node->tied[0] != NULL; i < IR_INPUTS && node->inputs[i]; i++) {
        const ir_value *x = node->inputs[i];
        /* The product may take this sum over, and must then store it. */
        may_fuse &= !(adds_to_product(node, i) && is_stored_as_bf16(x));
        if (is_bias(node, i))
            form.rounded = SLOT_IN(i);
        else if (is_real(x) && ir_count(g, &x->root->layout) != 1) /* Scalars do not promote. */
            *result |= is_low(x) ? FROM_LOW : FROM_HIGH;
    }
    *result |= may_fuse ? ELEMENTWISE_RESULT : 0;
    return form;
}

/* To round the cache would take a pass over all of it for each token. */
static bool reads_cache(const ir_node *node)
{
    for (int i = 0; i < IR_INPUTS; i++)
        if (node->inputs[i] && node->inputs[i]->root->original->storage.kind == STORAGE_CACHE)
            return true;
    return false;
}

static bf16_form study_instruction(const compilation *self, const ir_node *node)
{
    const bf16_rule *rule = bf16_rule_of(node);
    const ir_value *leader = node->inputs[node->inputs[rule->leader] ? rule->leader : 0];
    const bool low = rule->is_product ? self->options->autocast && !reads_cache(node)
                                      : rule->together && is_low(leader);
    const bool copies_bf16 =
        node->op->instruction == LEVIN_INSTRUCTION_GATHER && *facts_of(leader) & WRITTEN_BF16;
    const bf16_form form = offer_bf16(self, node, low || copies_bf16);
    for (int i = 0; i < IR_OUTPUTS; i++) {
        const bool follows = (rule->together | rule->each) & SLOT_OUT(i) && low && form.rounded;
        if (node->outputs[i])
            *facts_of(node->outputs[i]) |= !follows           ? FROM_HIGH
                                           : rule->is_product ? FROM_LOW
                                                              : FROM_LOW | LEADS_TO_PRODUCT;
    }
    return form;
}

static bf16_form study(const compilation *self, ir_graph *g, const ir_node *node)
{
    if (node->op->flags & OP_ELEMENTWISE)
        return study_elementwise(g, node);
    if (node->op == &op_empty)
        return (bf16_form){.optional = SLOT_OUT(0)};
    const ir_storage storage = node->attributes.storage;
    if (node->op == &op_external && storage.kind == STORAGE_WEIGHTS &&
        model_gives_bf16(g->model, storage.index))
        return (bf16_form){.rounded = SLOT_OUT(0)};
    return node->op->flags & OP_SOURCE ? (bf16_form){0} : study_instruction(self, node);
}

/* A bias's gradient is summed from the same rounded numbers as its weight's, if there are any. */
static bool sums_gradients(const ir_graph *g, const ir_node *node, bf16_form form)
{
    return node->op == &op_reduce && form.optional && !is_activation(g, node->outputs[0]);
}

static void note_uses(const ir_graph *g, const ir_node *node, bf16_form form)
{
    for (int i = 0; i < IR_OUTPUTS; i++)
        if (is_real(node->outputs[i]))
            *facts_of(node->outputs[i]) |= form.rounded & SLOT_OUT(i)    ? WRITTEN_BF16
                                           : form.optional & SLOT_OUT(i) ? 0
                                                                         : NEEDED_F32;
    for (int i = node->op == &op_update; i < IR_INPUTS; i++) {
        if (!is_real(node->inputs[i]))
            continue;
        uint32_t *facts = facts_of(node->inputs[i]);
        *facts |= node->op->flags & OP_ELEMENTWISE ? 0 : READ_FROM_MEMORY;
        if (!sums_gradients(g, node, form))
            *facts |= form.rounded & SLOT_IN(i)    ? READ_ROUNDED
                      : form.optional & SLOT_IN(i) ? READ_AS_IS
                                                   : READ_AS_IS | NEEDED_F32;
    }
}

/* A gradient has the type of its tensor. The forward nodes are the first `count`. */
static void note_gradients(const ir_graph *g, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        const ir_value *x = g->nodes[i]->outputs[0];
        if (is_real(x) && x->gradient && (is_low(x) || *facts_of(x) & READ_AS_IS))
            *facts_of(x->gradient) |= is_low(x) ? LOW_GRADIENT : HIGH_GRADIENT;
    }
}

/* Returns each node's form. */
static bf16_form *study_graph(const compilation *self, ir_graph *g)
{
    bf16_form *forms = IR_NEW(g, bf16_form, g->node_count);
    start_facts(g);
    find_paths_to_products(g);
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_node *node = g->nodes[i];
        if (i > 0 && is_forward(g, g->nodes[i - 1]->stage) && !is_forward(g, node->stage))
            note_gradients(g, i);
        if (node->op->flags & OP_VIEW)
            continue;
        forms[i] = study(self, g, node);
        note_uses(g, node, forms[i]);
    }
    return forms;
}

/* Casts. A root's `replacement` is its latest copy in the other type. */

/* A widened copy serves one stage. A rounded one is kept for the backward pass, in place of its
 * source, unless that pass recomputes. */
static bool has_copy(const compilation *self, const ir_graph *g, const ir_value *root)
{
    const ir_value *copy = root->replacement;
    if (!copy || copy->type == LEVIN_F32)
        return copy && copy->node->stage == g->stage;
    return !self->options->recompute || is_forward(g, copy->node->stage) == is_forward(g, g->stage);
}

static ir_value *with_type(const compilation *self, ir_graph *g, ir_value *x, int32_t type)
{
    if (x->type == type)
        return x;
    if (!has_copy(self, g, x->root)) {
        const ir_value compact = ir_without_broadcast(x);
        if (!ir_covers_root(g, &compact))
            return ir_cast(g, x, type);
        x->root->replacement = ir_cast(g, x->root, type);
    }
    return ir_restride(g, x->root->replacement, &x->layout);
}

/* Has the node that gives an fp32 result give its bf16 copy too, if it can. */
static void round_at_source(const compilation *self, ir_graph *g, ir_node *node)
{
    ir_value *result = node->outputs[0];
    const int copy = bf16_rule_of(node)->copy;
    if (node->op == &op_map) /* A cast that follows at once is sure to be fused. */
        (void)with_type(self, g, result, LEVIN_BF16);
    if (!copy)
        return;
    result->replacement = ir_result(g, node, copy, LEVIN_BF16, &result->layout);
    if (!offer_node(self, node))
        result->replacement = node->outputs[copy] = NULL;
}

static void convert(const compilation *self, ir_graph *g, ir_node *node, bf16_form form)
{
    g->stage = node->stage;
    g->place = node->place;
    for (int i = 0; i < IR_INPUTS && !(node->op->flags & OP_VIEW); i++) {
        ir_value *x = node->inputs[i];
        if (!x || ir_wide_type(x->type) != LEVIN_F32)
            continue;
        if (form.rounded & SLOT_IN(i) ||
            (sums_gradients(g, node, form) && has_copy(self, g, x->root)))
            node->inputs[i] = with_type(self, g, x, LEVIN_BF16);
        else if (!(form.optional & SLOT_IN(i)))
            node->inputs[i] = with_type(self, g, x, LEVIN_F32);
    }
    ir_push(g, node);
    for (int i = 0; i < IR_OUTPUTS; i++)
        if (is_real(node->outputs[i]) && is_stored_as_bf16(node->outputs[i]))
            node->outputs[i]->type = LEVIN_BF16;
    if (is_real(node->outputs[0]) && *facts_of(node->outputs[0]) & READ_ROUNDED)
        round_at_source(self, g, node);
}

void pass_precision(compilation *self)
{
    ir_graph *g = &self->program->graph;
    bool needed = self->options->autocast && self->options->accelerator->accepts;
    for (uint32_t i = 0; i < g->model->parameter_count; i++)
        needed |= g->model->parameters[i].type == LEVIN_BF16;
    if (!needed)
        return;
    const bf16_form *forms = study_graph(self, g);
    ir_node **nodes = g->nodes;
    const uint32_t count = g->node_count;
    g->nodes = NULL;
    g->node_count = 0;
    uint8_t *reads = self->program->weight_reads = IR_NEW(g, uint8_t, g->model->parameter_count);
    for (uint32_t i = 0; i < count; i++) {
        const ir_value *x = nodes[i]->outputs[0];
        if (nodes[i]->op == &op_external && ir_is_parameter(x))
            reads[x->storage.index] |= is_only_rounded(x) ? WEIGHTS_ROUNDED : WEIGHTS_AS_STORED;
        convert(self, g, nodes[i], forms[i]);
    }
    ir_prune(g);
}
