/* Losses, written in primitives so that the batch analysis can see what each is a mean over. */
#include "core/compiler/ops/ops.h"

static void infer_classified(ir_graph *g, ir_node *node)
{
    ir_view_result(g, node, &node->inputs[0]->layout);
}

const ir_op op_classified = {"classified", OP_VIEW, .infer = infer_classified};

static void check_classification(ir_graph *g, const ir_classification *given)
{
    const ir_value *logits = given->logits, *labels = given->labels;
    ir_layout rows = logits->layout;
    rows.rank--;
    if (logits->type != LEVIN_F32 || ir_wide_type(labels->type) != LEVIN_I64 ||
        !ir_same_shape(&rows, &labels->layout))
        ir_refuse(g,
                  "cross-entropy needs real logits[...,K] and integer labels[...], but was given "
                  "%s and %s.",
                  ir_describe(g, logits).text, ir_describe(g, labels).text);
    if (!(given->smoothing >= 0 && given->smoothing <= 1) || given->reduction < LEVIN_LOSS_MEAN ||
        given->reduction > LEVIN_LOSS_EACH)
        ir_refuse(g, "cross-entropy needs a smoothing from 0 to 1, and a LEVIN_LOSS_*.");
}

static ir_value *mark_classified(ir_graph *g, ir_value *loss, const ir_classification *given,
                                 uint32_t flags)
{
    return ir_apply(g, &op_classified, .inputs = {loss, given->logits, given->labels},
                    .attributes = {.function = given->reduction,
                                   .flags = flags,
                                   .integer = given->ignored_label});
}

/* The labels as [...,1], with 0 in place of those that are not `counted`. */
static ir_value *label_indices(ir_graph *g, const ir_classification *given, ir_value **counted)
{
    ir_value *labels =
        ir_unsqueeze(g, ir_cast(g, given->labels, LEVIN_I64), given->labels->layout.rank);
    *counted = ir_binary(g, LEVIN_FN_NOT_EQUAL, labels, ir_integer(g, given->ignored_label));
    return ir_where(g, *counted, labels, ir_integer(g, 0));
}

ir_value *ir_cross_entropy(ir_graph *g, const ir_classification *given)
{
    check_classification(g, given);
    ir_value *logits = given->logits, *weights = given->class_weights;
    const int32_t last = logits->layout.rank - 1;
    const levin_dim classes = ir_size(logits, last);
    ir_value *counted, *labels = label_indices(g, given, &counted);

    /* The gather comes first, so that its gradient comes last and is added in place. */
    ir_value *chosen = ir_gather(g, logits, last, labels);
    ir_value *log_sum = ir_reduce(g, LEVIN_REDUCE_LOGSUMEXP, logits, 1U << last);
    ir_value *each = ir_subtract(g, log_sum, chosen), *weight = ir_real(g, 1);
    if (weights) {
        weights = ir_expand(g, ir_cast(g, weights, LEVIN_F32), 1, &classes);
        weight = ir_gather(g, ir_expand_as(g, weights, logits), last, labels);
        each = ir_multiply(g, each, weight);
    }
    if (given->smoothing > 0) {
        ir_value *all = ir_subtract(g, log_sum, logits);
        all = ir_mean(g, weights ? ir_multiply(g, all, weights) : all, 1U << last);
        each =
            ir_add(g, ir_scale(g, each, 1 - given->smoothing), ir_scale(g, all, given->smoothing));
    }

    ir_value *loss = ir_squeeze(g, ir_where(g, counted, each, ir_real(g, 0)), 1U << last);
    if (given->reduction != LEVIN_LOSS_EACH)
        loss = ir_total(g, loss);
    if (given->reduction == LEVIN_LOSS_MEAN)
        loss = ir_divide(g, loss, ir_total(g, ir_where(g, counted, weight, ir_real(g, 0))));
    return mark_classified(g, loss, given, weights || given->smoothing > 0 ? 0 : CLASSIFIED_PLAIN);
}

ir_classification ir_classify(ir_graph *g, ir_value *logits, ir_value *labels)
{
    const int32_t rank = logits->layout.rank;
    if (rank > 1 && labels->layout.rank == rank && ir_size(labels, -1) == 1)
        labels = ir_squeeze(g, labels, 1U << (rank - 1));
    bool on_axis_1 = rank > 2 && labels->layout.rank == rank - 1;
    for (int32_t axis = 2; axis < rank && on_axis_1; axis++)
        on_axis_1 = ir_size(logits, axis) == ir_size(labels, axis - 1);
    if (on_axis_1 && ir_size(logits, 1) == ir_size(labels, 1) && rank == 3)
        ir_refuse(g,
                  "the classes of %s could be on either of its last two axes. Return the loss from "
                  "the model.",
                  ir_describe(g, logits).text);
    if (on_axis_1)
        logits = ir_permute(g, logits, ir_channels_last(rank));
    return (ir_classification){logits, labels, .ignored_label = IGNORED_LABEL};
}

/* max(x, 0) - x y + log(1 + exp(-|x|)), in a form whose gradient is right at x = 0 too. */
static ir_value *binary_cross_entropy(ir_graph *g, ir_value *x, ir_value *y)
{
    ir_value *size = ir_unary(g, LEVIN_FN_ABS, x);
    ir_value *tail = ir_unary(g, LEVIN_FN_LOG1P, ir_unary(g, LEVIN_FN_EXP, ir_scale(g, size, -1)));
    ir_value *positive = ir_binary(g, LEVIN_FN_MAXIMUM, x, ir_real(g, 0));
    return ir_add(g, ir_subtract(g, positive, ir_multiply(g, x, y)), tail);
}

ir_value *ir_one_hot_loss(ir_graph *g, const ir_classification *given)
{
    check_classification(g, given);
    ir_value *logits = given->logits, *counted;
    const int32_t last = logits->layout.rank - 1;
    ir_value *chosen = ir_gather(g, logits, last, label_indices(g, given, &counted));
    ir_value *as_negatives =
        ir_reduce(g, LEVIN_REDUCE_SUM, binary_cross_entropy(g, logits, ir_real(g, 0)), 1U << last);
    ir_value *each =
        ir_divide(g, ir_subtract(g, as_negatives, chosen), ir_integer(g, ir_size(logits, last)));
    ir_value *loss = ir_divide(g, ir_total(g, ir_where(g, counted, each, ir_real(g, 0))),
                               ir_total(g, ir_cast(g, counted, LEVIN_F32)));
    return mark_classified(g, loss, given, 0);
}

ir_value *ir_loss(ir_graph *g, loss_kind kind, ir_value *prediction, ir_value *target)
{
    /* Broadcasting [B,1] against [B] would compare every sample with every other. */
    if (ir_count(g, &prediction->layout) != ir_count(g, &target->layout))
        ir_refuse(g,
                  "this loss needs a target for each number, but the model gives %s and the "
                  "targets are %s.",
                  ir_describe(g, prediction).text, ir_describe(g, target).text);
    target = ir_reshape_as(g, ir_cast(g, target, LEVIN_F32), prediction);
    ir_value *miss = ir_subtract(g, prediction, target);
    ir_value *each = kind == LOSS_BCE  ? binary_cross_entropy(g, prediction, target)
                     : kind == LOSS_L1 ? ir_unary(g, LEVIN_FN_ABS, miss)
                                       : ir_multiply(g, miss, miss);
    return ir_reshape(g, ir_mean(g, each, ir_all_axes(each->layout.rank)), 0, NULL);
}
