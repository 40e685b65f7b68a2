#include "plugins/models/pt2/operators/operators.h"

/* ATen's values of `reduction`. */
enum { EACH, MEAN, SUM };

static levin_node reduce_loss(lowering *self, levin_node losses)
{
    const int64_t reduction = integer_argument(self, "reduction", MEAN);
    if (reduction == EACH)
        return as_result(self, losses);
    return emit_reduce(self, reduction == MEAN ? REDUCE_MEAN : LEVIN_REDUCE_SUM, losses,
                       axes_between(0, rank_of(self, losses)));
}

/* The rule's formula gives each element's loss. */
static levin_node lower_elementwise(lowering *self)
{
    return reduce_loss(self, FORMULA(self, self->rule->formula, 0));
}

static int32_t class_axis(lowering *self, levin_node scores)
{
    return rank_of(self, scores) > 1;
}

static levin_node cross_entropy_of_probabilities(lowering *self, levin_node logits)
{
    const int32_t axis = class_axis(self, logits);
    levin_node weight = optional_tensor(self, "weight");
    weight = weight ? emit_along(self, weight, axis, rank_of(self, logits)) : 0;
    const levin_node classes = emit_integer(self, size_of(self, logits, axis));
    const levin_node terms =
        FORMULA(self, "s = label_smoothing ?? 0; -$0 * (target * (1 - s) + s / $1) * ($2 ?? 1)",
                emit_log_softmax(self, logits, axis), classes, weight);
    ignore_arguments(self, "ignore_index");
    return reduce_loss(self, emit_reduce(self, LEVIN_REDUCE_SUM, terms, 1U << axis));
}

static levin_node lower_cross_entropy(lowering *self)
{
    const levin_node logits = input_argument(self), labels = tensor_argument(self, "target");
    if (shape_of(self, labels).type == LEVIN_F32)
        return cross_entropy_of_probabilities(self, logits);
    const int64_t reduction = integer_argument(self, "reduction", MEAN);
    const term ignored = term_argument(self, "ignore_index");
    if (ignored.kind == TERM_NODE || is_symbolic(ignored))
        refuse(self, "needs an `ignore_index` that is the same for every batch.");
    levin_classification classification = {.struct_size = sizeof classification, .labels = labels};
    classification.logits = emit_move(self, logits, class_axis(self, logits), -1);
    classification.class_weights = optional_tensor(self, "weight");
    classification.reduction = reduction == MEAN  ? LEVIN_LOSS_MEAN
                               : reduction == SUM ? LEVIN_LOSS_SUM
                                                  : LEVIN_LOSS_EACH;
    classification.ignored_label = ignored.kind ? &ignored.integer : NULL;
    classification.smoothing = real_argument(self, "label_smoothing", 0);
    return EMIT(self, cross_entropy, &classification);
}

/* Each label's class weight, in the labels' shape; or 0 without `weight`. */
static levin_node weights_of(lowering *self, levin_node labels)
{
    const levin_node weight = optional_tensor(self, "weight");
    if (!weight)
        return 0;
    const levin_shape shape = shape_of(self, labels);
    return emit_reshape(self, EMIT(self, embedding, labels, emit_unsqueeze(self, weight, 1)),
                        &shape);
}

static levin_node lower_nll(lowering *self)
{
    const levin_node scores = input_argument(self);
    const int32_t axis = class_axis(self, scores);
    const levin_node target = emit_unsqueeze(self, tensor_argument(self, "target"), axis);
    const levin_node counts = FORMULA(self, "$0 != (ignore_index ?? -100)", target);
    const levin_node labels = FORMULA(self, "where($0, $1, 0)", counts, target);
    const levin_node weights =
        FORMULA(self, "real($0) * ($1 ?? 1)", counts, weights_of(self, labels));
    const levin_node losses = FORMULA(self, "where($0, -$1 * $2, 0)", counts,
                                      EMIT(self, gather, scores, axis, labels), weights);
    if (integer_argument(self, "reduction", MEAN) != MEAN)
        return reduce_loss(self, losses);
    const uint32_t axes = axes_between(0, rank_of(self, losses));
    const levin_node total = emit_reduce(self, LEVIN_REDUCE_SUM, losses, axes);
    return FORMULA(self, "$0 / $1", total, emit_reduce(self, LEVIN_REDUCE_SUM, weights, axes));
}

static levin_node lower_multi_margin(lowering *self)
{
    const levin_node scores = input_argument(self);
    const int32_t axis = class_axis(self, scores);
    const levin_node labels = emit_unsqueeze(self, tensor_argument(self, "target"), axis);
    const levin_node parts[] = {labels, emit_arange(self, size_of(self, scores, axis)),
                                EMIT(self, gather, scores, axis, labels), weights_of(self, labels)};
    const levin_node terms = formula_node(
        self, "where($0 == $1, 0, pow(relu((margin ?? 1) - $2 + self), p ?? 1)) * ($3 ?? 1)", parts,
        4);
    return reduce_loss(self, emit_reduce(self, REDUCE_MEAN, terms, 1U << axis));
}

/* The sums of a formula's results along their last axis. */
static levin_node row_sums(lowering *self, const char *formula)
{
    const levin_node x = FORMULA(self, formula, 0);
    return emit_reduce(self, LEVIN_REDUCE_SUM, x, 1U << checked_axis(self, -1, rank_of(self, x)));
}

static levin_node lower_cosine_embedding(lowering *self)
{
    const levin_node sums[] = {row_sums(self, "input1 * input2"), row_sums(self, "input1 * input1"),
                               row_sums(self, "input2 * input2")};
    return reduce_loss(self,
                       formula_node(self,
                                    "cosine = $0 / sqrt(($1 + 1e-12) * ($2 + 1e-12)); "
                                    "apart = at_least(cosine - (margin ?? 0), 0); "
                                    "where(target == 1, 1 - cosine, where(target == -1, apart, 0))",
                                    sums, 3));
}

static levin_node distance(lowering *self, const char *difference)
{
    const levin_node x = FORMULA(self, "$0 + (eps ?? 1e-6)", FORMULA(self, difference, 0));
    return emit_norm(self, x, real_argument(self, "p", 2),
                     1U << checked_axis(self, -1, rank_of(self, x)));
}

static levin_node lower_triplet_margin(lowering *self)
{
    const levin_node distances[] = {
        distance(self, "anchor - positive"), distance(self, "anchor - negative"),
        integer_argument(self, "swap", 0) ? distance(self, "positive - negative") : 0};
    return reduce_loss(
        self,
        formula_node(self, "at_least((margin ?? 1) + $0 - (min($1, $2) ?? $1), 0)", distances, 3));
}

static const operator_rule RULES[] = {
    {"cross_entropy_loss", .lower = lower_cross_entropy},
    {"nll_loss nll_loss2d nll_loss_nd", .lower = lower_nll},
    {"mse_loss", lower_elementwise, .formula = "d = self - target; d * d"},
    {"l1_loss", lower_elementwise, .formula = "abs(self - target)"},
    {"smooth_l1_loss", lower_elementwise,
     .formula = "b = beta ?? 1; d = abs(self - target); "
                "where(b == 0, d, where(d < b, d * d / (2 * b), d - b / 2))"},
    {"huber_loss", lower_elementwise,
     .formula = "b = delta ?? 1; d = abs(self - target); where(d < b, d * d / 2, b * (d - b / 2))"},
    /* PyTorch bounds both logarithms at -100. */
    {"binary_cross_entropy", lower_elementwise,
     .formula = "yes = where(self == 0, -100, log(where(self == 0, 1, self))); "
                "no = where(self == 1, -100, log1p(-where(self == 1, 0, self))); "
                "-(target * yes + (1 - target) * no) * (weight ?? 1)"},
    {"binary_cross_entropy_with_logits", lower_elementwise,
     .formula = "gain = 1 + (pos_weight - 1) * target ?? 1; "
                "((1 - target) * self + gain * softplus(-self)) * (weight ?? 1)"},
    {"kl_div", lower_elementwise,
     .formula = "where(log_target ?? 0, exp(target) * (target - self), "
                "xlogy(target, target) - target * self)"},
    {"poisson_nll_loss", lower_elementwise,
     .formula =
         "loss = where(log_input, exp(input) - target * input, "
         "input - target * log(input + eps)); t = where(target > 1, target, 1); "
         "loss + where(full, where(target > 1, t * log(t) - t + log(2 * pi * t) / 2, 0), 0)"},
    {"soft_margin_loss", lower_elementwise, .formula = "softplus(-target * self)"},
    {"margin_ranking_loss", lower_elementwise,
     .formula = "at_least((margin ?? 0) - target * (input1 - input2), 0)"},
    {"hinge_embedding_loss", lower_elementwise,
     .formula = "where(target != 1, at_least((margin ?? 1) - self, 0), 0) + "
                "where(target != -1, self, 0)"},
    {"multi_margin_loss", .lower = lower_multi_margin},
    {"cosine_embedding_loss", .lower = lower_cosine_embedding},
    {"triplet_margin_loss", .lower = lower_triplet_margin},
};

OPERATOR_FAMILY(LOSSES, "Losses", RULES);
