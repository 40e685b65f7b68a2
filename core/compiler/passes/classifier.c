/* Fuses a linear layer that feeds only a cross-entropy into a classifier, where the accelerator has
 * that instruction. Whatever rearranged the logits' rows on the way, such as the slice that drops
 * each sample's last position, is done to the layer's input instead.
 *
 * Once the graph is differentiated, the classifier's gradient takes over its forward instruction.
 * That needs a loss which is linear in the rows' losses, as their sum and their mean are. */
#include "core/compiler/passes/passes.h"

/* The axis of a node's input that is `axis` of its result, if the node only moves the vectors along
 * that axis about. Otherwise -1. */
static int32_t source_axis(ir_graph *g, const ir_node *node, int32_t axis)
{
    const bool copies = node->op == &op_map && node->attributes.function == LEVIN_FN_CAST &&
                        node->inputs[0]->type == node->outputs[0]->type;
    return copies ? axis : ir_viewed_axis(g, node, axis);
}

/* The linear layer whose outputs are `axis` of the logits, if only these `readers` use them. */
static const ir_node *linear_of(ir_graph *g, const ir_value *logits, int32_t axis, uint32_t readers)
{
    const ir_node *node = logits->node;
    const ir_layer *layer = &node->attributes.layer;
    if (logits->root->readers != readers)
        return NULL;
    if (node->op == &op_layer)
        return layer->code == LEVIN_OP_LINEAR && !layer->ints[0] && axis == logits->layout.rank - 1
                   ? node
                   : NULL;
    axis = source_axis(g, node, axis);
    return axis < 0 ? NULL
                    : linear_of(g, node->inputs[0], axis, node->op->flags & OP_VIEW ? readers : 1);
}

/* That layer's input in the new graph, with its rows arranged as the logits' are. */
static ir_value *rearranged_input(ir_graph *g, const ir_value *logits, int32_t axis)
{
    const ir_node *node = logits->node;
    if (node->op == &op_layer)
        return node->inputs[0]->replacement;
    const int32_t from = source_axis(g, node, axis);
    ir_value *x = rearranged_input(g, node->inputs[0], from);
    return node->op == &op_map ? x : ir_view_like(g, node, x, axis, ir_size(x, from));
}

/* Whether a weight or a bias is the same for all samples, and can still be read at that stage. */
static bool is_usable(const ir_graph *g, const ir_value *x, uint32_t stage)
{
    return x->batching.kind == BATCH_INVARIANT &&
           (!ir_is_parameter(x) || stage <= g->model->units[x->root->node->stage].last_user);
}

/* Offers the instruction with the gradients and the types that later passes will give it. */
static bool is_accepted(const compilation *self, ir_graph *g, const ir_node *node)
{
    enum { X, WEIGHT, BIAS, LABELS, FACTORS, LOSSES, ANSWERS, GRADIENTS };
    const compile_options *options = self->options;
    const instruction offered = instruction_of(g, node);
    levin_view views[LEVIN_MAX_VIEWS];
    levin_instruction described;
    instruction_describe(g, &offered, options->largest, views, &described);
    const ir_value *weight = node->inputs[WEIGHT];
    const bool is_bf16 = ir_is_parameter(weight) &&
                         g->model->parameters[weight->root->storage.index].type == LEVIN_BF16;
    for (int i = X; i <= BIAS && g->mode == LEVIN_PASS_TRAIN; i++)
        if (node->inputs[i] && node->inputs[i]->trains) {
            views[FACTORS] = views[LOSSES];
            views[GRADIENTS + i] = views[i];
        }
    if (is_bf16)
        views[WEIGHT].type = LEVIN_BF16;
    if (options->autocast)
        views[X].type = views[WEIGHT].type = LEVIN_BF16;
    levin_error declined;
    return options->accelerator->accepts(options->accelerator_self, &described, &declined) ==
           LEVIN_OK;
}

static bool fuse(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    const ir_node *old = node->outputs[0]->node;
    const ir_attributes *given = &node->attributes;
    const bool is_layer = node->op == &op_layer && given->layer.code == LEVIN_OP_CROSS_ENTROPY;
    const bool is_plain = node->op == &op_classified && given->flags & CLASSIFIED_PLAIN;
    const ir_value *logits = old->inputs[is_plain];
    ir_value *labels = node->inputs[is_plain + 1];
    if (!(is_layer || is_plain) || !labels)
        return false;
    const int32_t last = logits->layout.rank - 1;
    /* In primitives, a gather and a logsumexp read the logits. */
    const ir_node *linear = linear_of(g, logits, last, is_layer ? 1 : 2);
    if (!linear)
        return false;
    const ir_value *weight = linear->inputs[1], *bias = linear->inputs[2];
    if (!is_usable(g, weight, node->stage) ||
        (bias && (!is_usable(g, bias, node->stage) || bias->root == weight->root)))
        return false;

    const ir_classifier classifier = {rearranged_input(g, logits, last),
                                      weight->replacement,
                                      bias ? bias->replacement : NULL,
                                      labels,
                                      is_layer ? LEVIN_LOSS_MEAN : given->function,
                                      is_layer ? IGNORED_LABEL : given->integer,
                                      is_layer || ir_reports_accuracy(g, labels)};
    const ir_node *made;
    results[0] = ir_classifier_loss(g, &classifier, &made);
    const bool couples = results[0]->batching.kind == BATCH_COUPLED;
    return couples == (old->outputs[0]->batching.kind == BATCH_COUPLED) &&
           is_accepted(self, g, made);
}

void pass_classifier(compilation *self)
{
    if (!self->options->accelerator->accepts || self->options->mode == LEVIN_PASS_PREDICT)
        return;
    count_readers(&self->program->graph);
    rewrite_graph(self, fuse);
}

/* Sets each node's `number` to whether it depends on `forward`, up to and with node `last`. Returns
 * false unless they can all run after that one, in its stage. */
static bool mark_dependents(ir_graph *g, const ir_node *forward, uint32_t last)
{
    const uint32_t unit = ir_unit(g, g->nodes[last]->stage);
    for (uint32_t i = 0; i <= last; i++) {
        ir_node *node = g->nodes[i];
        node->number = node == forward;
        for (int input = 0; input < IR_INPUTS; input++)
            node->number |= node->inputs[input] && node->inputs[input]->node->number;
        if (node->number && (i == last || ir_unit(g, node->stage) != unit))
            return false;
    }
    return true;
}

/* Lets the gradient, which is node `last`, give the forward node's results, and moves the nodes
 * that read those behind it. */
static void take_over_forward(ir_graph *g, uint32_t last)
{
    ir_node *gradient = g->nodes[last];
    ir_node *forward = gradient->outputs[0]->original->node;
    if (!mark_dependents(g, forward, last))
        return;
    for (int i = 0; i < IR_OUTPUTS && forward->outputs[i]; i++) {
        gradient->outputs[i] = forward->outputs[i];
        gradient->outputs[i]->node = gradient;
        forward->outputs[i] = NULL;
    }
    ir_node **moved = IR_NEW(g, ir_node *, last);
    uint32_t kept = 0, count = 0;
    for (uint32_t i = 0; i <= last; i++)
        *(g->nodes[i]->number ? &moved[count++] : &g->nodes[kept++]) = g->nodes[i];
    for (uint32_t i = 0; i < count; i++) {
        moved[i]->stage = gradient->stage;
        g->nodes[kept++] = moved[i];
    }
}

void pass_sink(compilation *self)
{
    ir_graph *g = &self->program->graph;
    for (uint32_t i = 0; i < g->node_count; i++)
        if (g->nodes[i]->op == &op_classifier_gradient)
            take_over_forward(g, i);
    ir_prune(g);
}
