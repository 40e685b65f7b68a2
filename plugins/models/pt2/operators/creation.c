#include "plugins/models/pt2/operators/operators.h"

static levin_node positions_along(lowering *self, int32_t axis)
{
    const levin_shape shape = result_shape(self, 0);
    return emit_arange(self, shape.sizes[checked_axis(self, axis, shape.rank)]);
}

static levin_node lower_arange(lowering *self)
{
    return FORMULA(self, "(start ?? 0) + (step ?? 1) * $0", positions_along(self, 0));
}

static levin_node lower_linspace(lowering *self)
{
    return FORMULA(self, self->rule->formula, positions_along(self, 0));
}

static levin_node lower_eye(lowering *self)
{
    const levin_node rows = emit_along(self, positions_along(self, 0), 0, 2);
    return FORMULA(self, "$0 == $1", rows, positions_along(self, 1));
}

/* By a scatter, so that a class out of range is an error. */
static levin_node lower_one_hot(lowering *self)
{
    const levin_shape shape = result_shape(self, 0);
    const levin_node classes = emit_unsqueeze(self, input_argument(self), shape.rank - 1);
    const levin_node zeros = emit_full(self, &shape, 0);
    return EMIT(self, scatter_add, zeros, shape.rank - 1, classes, emit_integer(self, 1));
}

#define SPACED "start + $0 * ((end - start) / where(steps == 1, 1, steps - 1))"

enum { SOURCE = RULE_BY_SHAPE | RULE_NO_GRADIENT };

static const operator_rule RULES[] = {
    {"zeros zeros_like new_zeros zero", .formula = "0", .flags = SOURCE},
    {"empty empty_like new_empty empty_strided", .formula = "0", .flags = SOURCE},
    {"ones ones_like new_ones", .formula = "1", .flags = SOURCE},
    {"full full_like new_full", .formula = "fill_value", .flags = SOURCE},
    {"fill", .formula = "value", .flags = RULE_BY_SHAPE},
    {"scalar_tensor", .formula = "s"},
    {"arange", lower_arange, .flags = SOURCE},
    {"linspace", lower_linspace, .formula = SPACED},
    {"logspace", lower_linspace, .formula = "pow(base ?? 10, " SPACED ")"},
    {"eye", lower_eye, .flags = SOURCE},
    {"one_hot", lower_one_hot, .flags = SOURCE},
};

OPERATOR_FAMILY(CREATION, "New tensors", RULES);
