/* As much of complex numbers as rotary embeddings need. The reader gives a complex tensor a further
 * last axis, for its real and imaginary parts. */
#include "plugins/models/pt2/operators/operators.h"

static levin_node join_parts(lowering *self, levin_node real, levin_node imaginary)
{
    const levin_node is_real = FORMULA(self, "$0 == 0", emit_arange(self, 2));
    real = emit_unsqueeze(self, real, rank_of(self, real));
    imaginary = emit_unsqueeze(self, imaginary, rank_of(self, imaginary));
    return FORMULA(self, "where($0, $1, $2)", is_real, real, imaginary);
}

static levin_node part_of(lowering *self, levin_node x, int64_t part)
{
    return emit_select(self, x, rank_of(self, x) - 1, part);
}

static int is_complex(lowering *self, const char *name)
{
    const argument *given = find_argument(self, name);
    return given && given->kind == ARGUMENT_VALUE && given->value->is_complex;
}

levin_node emit_complex_product(lowering *self)
{
    static const char *const NAMES[] = {"self", "other"};
    levin_node parts[4];
    for (int i = 0; i < 2; i++) {
        const levin_node x = tensor_argument(self, NAMES[i]);
        parts[2 * i] = is_complex(self, NAMES[i]) ? part_of(self, x, 0) : x;
        parts[2 * i + 1] = is_complex(self, NAMES[i]) ? part_of(self, x, 1) : emit_real(self, 0);
    }
    const levin_node real = formula_node(self, "$0 * $2 - $1 * $3", parts, 4);
    return join_parts(self, real, formula_node(self, "$0 * $3 + $1 * $2", parts, 4));
}

static levin_node lower_polar(lowering *self)
{
    const levin_node real = FORMULA(self, "abs * cos(angle)", 0);
    return join_parts(self, real, FORMULA(self, "abs * sin(angle)", 0));
}

static levin_node lower_complex(lowering *self)
{
    const levin_node real = tensor_argument(self, "real");
    return join_parts(self, real, tensor_argument(self, "imag"));
}

static levin_node lower_part(lowering *self)
{
    const levin_node x = input_argument(self);
    return is_complex(self, "self") ? part_of(self, x, self->rule->variant) : x;
}

static const operator_rule RULES[] = {
    {"view_as_complex view_as_real", input_argument, .flags = RULE_VIEW | RULE_COMPLEX},
    {"real", lower_part, .variant = 0, .flags = RULE_VIEW | RULE_COMPLEX},
    {"imag", lower_part, .variant = 1, .flags = RULE_VIEW | RULE_COMPLEX},
    {"polar", lower_polar, .flags = RULE_COMPLEX},
    {"complex", lower_complex, .flags = RULE_COMPLEX},
};

OPERATOR_FAMILY(COMPLEX, "Complex numbers", RULES);
