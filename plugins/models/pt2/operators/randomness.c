/* Random operators. Without --model.eval, evaluation turns dropout off and replaces an in-place
 * Bernoulli draw by its mean, which undoes stochastic depth; the rest stay random. */
#include "plugins/models/pt2/operators/operators.h"

enum { UNIFORM, NORMAL };

static levin_node draw(lowering *self, int32_t distribution, const levin_shape *shape)
{
    const levin_node like = emit_expand(self, emit_real(self, 0), shape);
    return distribution == NORMAL ? EMIT(self, normal, like) : EMIT(self, uniform, like);
}

static levin_node draw_result(lowering *self, int32_t distribution)
{
    const levin_shape shape = result_shape(self, 0);
    return draw(self, distribution, &shape);
}

static levin_node in_training_only(lowering *self, levin_node training, levin_node evaluation)
{
    const levin_shape shape = shape_of(self, training);
    evaluation = emit_expand(self, emit_cast(self, evaluation, shape.type), &shape);
    return self->is_evaluation ? training : EMIT(self, by_mode, training, evaluation);
}

/* Keeps the first node that stays random in evaluation. LayerDrop leaves a draw that nothing uses.
 */
static void note_random(lowering *self)
{
    if (!self->first_random && self->facts[result_value(self, 0)->index].is_used)
        self->first_random = self->node;
}

/* The rule's formula turns the draw, $0, into the result. */
static levin_node lower_draw(lowering *self)
{
    note_random(self);
    return FORMULA(self, self->rule->formula, draw_result(self, self->rule->variant));
}

static levin_node lower_randperm(lowering *self)
{
    return EMIT(self, argsort, lower_draw(self), 0);
}

/* Draws without replacement, by the order of the weights over exponential noise. */
static levin_node lower_multinomial(lowering *self)
{
    const levin_node weights = input_argument(self);
    const levin_shape shape = shape_of(self, weights);
    const int32_t last = checked_axis(self, -1, shape.rank);
    const int64_t count = integer_argument(self, "num_samples", 1);
    if (integer_argument(self, "replacement", 0) && count > 1)
        refuse(self, "is not supported for several draws with replacement.");
    note_random(self);
    const levin_node keys =
        FORMULA(self, "where(self > 0, -log1p(-$0) / self, inf)", draw(self, UNIFORM, &shape));
    return emit_slice(self, EMIT(self, argsort, keys, last), last, 0, count, 1);
}

static levin_node lower_bernoulli_in_place(lowering *self)
{
    const levin_node mean = FORMULA(self, "p ?? 0.5", 0);
    const levin_node drawn = FORMULA(self, "real($0 < $1)", draw_result(self, UNIFORM), mean);
    return in_training_only(self, drawn, mean);
}

/* The dropout probability, or 0 if the layer was exported in evaluation mode. */
static double dropout_rate(lowering *self)
{
    const double p = real_argument(self, "p", 0.5);
    const int64_t trains = integer_argument(self, "train", 1);
    self->training_layers += trains != 0;
    self->evaluating_layers += !trains && p > 0;
    return trains ? p : 0;
}

static levin_node lower_dropout(lowering *self)
{
    return emit_dropout(self, input_argument(self), dropout_rate(self));
}

/* One for each element or, for variant 1, each channel. */
static levin_shape dropped_shape(lowering *self)
{
    levin_shape shape = result_shape(self, 0);
    for (int32_t axis = 2; axis < shape.rank && self->rule->variant; axis++)
        shape.sizes[axis] = 1;
    return shape;
}

static levin_node lower_feature_dropout(lowering *self)
{
    const levin_node x = input_argument(self);
    const levin_shape shape = dropped_shape(self);
    const double p = dropout_rate(self);
    if (p == 0)
        return x;
    return FORMULA(self, "$0 * $1", x, emit_dropout(self, emit_full(self, &shape, 1), p));
}

static levin_node lower_alpha_dropout(lowering *self)
{
    const levin_node x = input_argument(self);
    const levin_shape shape = dropped_shape(self);
    if (dropout_rate(self) == 0)
        return x;
    const levin_node dropped =
        FORMULA(self,
                "floor = -1.7580993408473766; "
                "gain = 1 / sqrt((1 - p) * (1 + p * floor * floor)); "
                "where(p == 1, 0, gain) * (where($0 < p, floor, $1) - p * floor)",
                draw(self, UNIFORM, &shape), x);
    return in_training_only(self, dropped, x);
}

static levin_node lower_rrelu(lowering *self)
{
    static const char LEAKY[] =
        "low = lower ?? 1 / 8; slope = low + $0 * ((upper ?? 1 / 3) - low); "
        "where(self > 0, self, slope * self)";
    const levin_node average = FORMULA(self, LEAKY, emit_real(self, 0.5));
    if (!integer_argument(self, "training", 0))
        return average;
    return in_training_only(self, FORMULA(self, LEAKY, draw_result(self, UNIFORM)), average);
}

static const operator_rule RULES[] = {
    {"dropout native_dropout", .lower = lower_dropout},
    {"feature_dropout", lower_feature_dropout, .variant = 1},
    {"alpha_dropout", .lower = lower_alpha_dropout},
    {"feature_alpha_dropout", lower_alpha_dropout, .variant = 1},
    {"rrelu", .lower = lower_rrelu},
    {"bernoulli_", lower_bernoulli_in_place, .flags = RULE_BY_SHAPE | RULE_NO_GRADIENT},
    {"bernoulli", lower_draw, "$0 < (p ?? self)", UNIFORM, RULE_BY_SHAPE | RULE_NO_GRADIENT},
    {"rand rand_like uniform", lower_draw, "a = from ?? 0; a + $0 * ((to ?? 1) - a)", UNIFORM,
     RULE_BY_SHAPE | RULE_NO_GRADIENT},
    {"randn randn_like normal", lower_draw, "detach((mean ?? 0) + $0 * (std ?? 1))", NORMAL,
     RULE_BY_SHAPE | RULE_NO_GRADIENT},
    {"randint randint_like", lower_draw, "a = low ?? 0; min(a + floor($0 * (high - a)), high - 1)",
     UNIFORM, RULE_BY_SHAPE | RULE_NO_GRADIENT},
    {"exponential", lower_draw, "-log1p(-max($0, 1e-9)) / (lambd ?? 1)", UNIFORM,
     RULE_BY_SHAPE | RULE_NO_GRADIENT},
    {"randperm", lower_randperm, "$0", UNIFORM, RULE_BY_SHAPE},
    {"multinomial", .lower = lower_multinomial},
};

OPERATOR_FAMILY(RANDOMNESS, "Randomness", RULES);
