/* Arithmetic on Python numbers, and assertions. An integer that follows from sizes alone needs no
 * rule, since the archive gives its expression. */
#include "plugins/models/pt2/operators/operators.h"

static levin_node lower_assertion(lowering *self)
{
    const term holds = term_argument(self, "self");
    const argument *message = find_argument(self, "assert_msg");
    if (holds.kind == TERM_INTEGER && holds.integer == 0)
        refuse(self, "fails for the data's shapes: %.200s",
               message && message->kind == ARGUMENT_TEXT ? message->text : "");
    return 0;
}

static levin_node lower_nothing(lowering *self)
{
    (void)self;
    return 0;
}

static levin_node lower_item(lowering *self)
{
    return emit_detach(self, emit_reshape(self, input_argument(self), NO_SIZES));
}

static const operator_rule RULES[] = {
    {"item _local_scalar_dense", .lower = lower_item, .flags = RULE_NO_GRADIENT},
    {"sym_size sym_numel sym_stride sym_storage_offset", .lower = lower_nothing,
     .flags = RULE_BY_SHAPE},
    {"_assert_scalar", .lower = lower_assertion},
    {"_assert_tensor_metadata _assert_async sym_constrain_range sym_constrain_range_for_size",
     .lower = lower_nothing, .flags = RULE_BY_SHAPE | RULE_COMPLEX},
    {"_operator.add", .formula = "a + b"},
    {"_operator.sub", .formula = "a - b"},
    {"_operator.mul", .formula = "a * b"},
    {"_operator.truediv", .formula = "a / b"},
    {"_operator.floordiv", .formula = "floordiv(a, b)"},
    {"_operator.mod", .formula = "mod(a, b)"},
    {"_operator.pow", .formula = "pow(a, b)"},
    {"_operator.neg", .formula = "-a"},
    {"_operator.eq", .formula = "a == b"},
    {"_operator.ne", .formula = "a != b"},
    {"_operator.lt", .formula = "a < b"},
    {"_operator.le", .formula = "a <= b"},
    {"_operator.gt", .formula = "a > b"},
    {"_operator.ge", .formula = "a >= b"},
    {"_operator.and_", .formula = "where(a, b, 0)"},
    {"_operator.or_", .formula = "where(a, 1, b)"},
    {"torch.sym_not", .formula = "a == 0"},
    {"torch.sym_float", .formula = "real(a)"},
    {"torch.sym_max", .formula = "max(a, b)"},
    {"torch.sym_min", .formula = "min(a, b)"},
    {"torch.sym_sqrt torch._sym_sqrt", .formula = "sqrt(a)"},
};

OPERATOR_FAMILY(PYTHON_NUMBERS, "Python numbers and assertions", RULES);
