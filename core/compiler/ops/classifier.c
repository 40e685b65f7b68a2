/* The classifier: a linear layer and its cross-entropy as one instruction, which never stores the
 * logits. Its gradient is the same instruction with more outputs, and gives the losses again. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

enum { X, WEIGHT, BIAS, LABELS, FACTORS, WEIGHT_WINDOW, BIAS_WINDOW };
enum { LOSSES, ANSWERS, X_GRADIENT, WEIGHT_GRADIENT, BIAS_GRADIENT };

/* Whether it gives the answers, as `flags`. */
static void infer_classifier(ir_graph *g, ir_node *node)
{
    ir_value **in = node->inputs;
    for (int i = X; i <= FACTORS; i++)
        if (in[i])
            in[i] = ir_conform(g, in[i], ROW_MAJOR);
    const ir_layout rows = ir_dense(g, 1, in[X]->layout.shape, ROW_MAJOR);
    ir_result(g, node, LOSSES, LEVIN_F32, &rows);
    if (node->attributes.flags)
        ir_result(g, node, ANSWERS, LEVIN_I64, &rows);
    if (in[FACTORS] && in[X]->trains) {
        const ir_layout layout = ir_dense(g, 2, in[X]->layout.shape, ROW_MAJOR);
        ir_result(g, node, X_GRADIENT, LEVIN_F32, &layout);
    }
    for (int i = WEIGHT; i <= BIAS; i++)
        if (in[FACTORS + i])
            ir_tied_result(g, node, X_GRADIENT + i, in[FACTORS + i]);
    batch_follow(g, node, 1, 1);
}

const ir_op op_classifier_gradient = {"classifier_gradient", 0, LEVIN_INSTRUCTION_CLASSIFIER,
                                      infer_classifier};

static void differentiate_classifier(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_node backward = *node;
    backward.op = &op_classifier_gradient;
    backward.inputs[FACTORS] = dy;
    for (int i = WEIGHT; i <= BIAS; i++)
        if (node->inputs[i] && node->inputs[i]->trains)
            backward.inputs[FACTORS + i] = gradient_window(g, node->inputs[i]);
    const ir_node *terms = ir_append(g, &backward);
    terms->outputs[LOSSES]->original = node->outputs[LOSSES]->original;
    for (int i = WEIGHT; i <= BIAS; i++)
        if (terms->outputs[X_GRADIENT + i])
            gradient_replace(g, node->inputs[i], terms->outputs[X_GRADIENT + i]);
    gradient_add(g, node->inputs[X], terms->outputs[X_GRADIENT]);
}

static const ir_op op_classifier = {"classifier", 0, LEVIN_INSTRUCTION_CLASSIFIER, infer_classifier,
                                    differentiate_classifier};

/* The instruction skips every negative label, but only the ignored one may be. A gather from as
 * many zeros as there are classes refuses the others. */
static ir_value *checked_labels(ir_graph *g, ir_value *labels, ir_value *counted, levin_dim classes)
{
    ir_value *zero = ir_integer(g, 0), *indices = ir_where(g, counted, labels, zero);
    ir_value *zeros = ir_gather(g, ir_expand(g, zero, 1, &classes), 0, indices);
    return ir_where(g, counted, ir_add(g, labels, zeros), ir_integer(g, -1));
}

ir_value *ir_classifier_loss(ir_graph *g, const ir_classifier *given, const ir_node **made)
{
    ir_value *x = ir_reshape(g, given->x, 2, (levin_dim[]){-1, ir_size(given->x, -1)});
    ir_value *labels = ir_cast(g, given->labels, LEVIN_I64);
    labels = ir_reshape(g, labels, 1, x->layout.shape);
    ir_value *counted =
        ir_binary(g, LEVIN_FN_NOT_EQUAL, labels, ir_integer(g, given->ignored_label));
    ir_value *checked = checked_labels(g, labels, counted, ir_size(given->weight, 0));
    *made = ir_append(g, &(ir_node){&op_classifier,
                                    {x, given->weight, given->bias, checked},
                                    .attributes.flags = given->answers});

    ir_value *loss = (*made)->outputs[LOSSES];
    loss = given->reduction == LEVIN_LOSS_EACH ? ir_reshape_as(g, loss, given->labels)
                                               : ir_total(g, loss);
    if (given->reduction == LEVIN_LOSS_MEAN)
        loss = ir_divide(g, loss, ir_total(g, ir_cast(g, counted, LEVIN_F32)));
    return ir_apply(g, &op_classified, .inputs = {loss, (*made)->outputs[ANSWERS], labels},
                    .attributes.integer = given->ignored_label);
}
