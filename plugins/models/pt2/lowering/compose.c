/* The compositions of emit.h that work along axes. */
#include "plugins/models/pt2/lowering/emit.h"
#include "plugins/models/pt2/lowering/formula.h"

#include <math.h>

uint32_t axes_between(int32_t first, int32_t end)
{
    return first >= 0 && first < end ? (1U << end) - (1U << first) : 0;
}

levin_node emit_reduce(lowering *self, int32_t reduction, levin_node x, uint32_t axes)
{
    if (!axes)
        return reduction < LEVIN_REDUCE_ARGMAX ? x : emit_integer(self, 0);
    if (reduction == REDUCE_MEAN || reduction == LEVIN_REDUCE_LOGSUMEXP)
        x = emit_cast(self, x, LEVIN_F32);
    return reduction == REDUCE_MEAN ? EMIT(self, mean, x, axes)
                                    : EMIT(self, reduce, reduction, x, axes);
}

levin_node emit_reduce_keeping(lowering *self, int32_t reduction, levin_node x, uint32_t axes)
{
    levin_shape shape = shape_of(self, x);
    for (int32_t axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1)
            shape.sizes[axis] = 1;
    return emit_reshape(self, emit_reduce(self, reduction, x, axes), &shape);
}

levin_node emit_norm(lowering *self, levin_node x, double p, uint32_t axes)
{
    const levin_node magnitude = emit_unary(self, LEVIN_FN_ABS, x);
    if (isinf(p))
        return emit_reduce_keeping(self, p > 0 ? LEVIN_REDUCE_MAX : LEVIN_REDUCE_MIN, magnitude,
                                   axes);
    if (p == 0 || p == 1)
        return emit_reduce_keeping(self, LEVIN_REDUCE_SUM,
                                   p == 1 ? magnitude : FORMULA(self, "real($0 != 0)", x), axes);
    const term powered[] = {node_term(p == 2 ? x : magnitude), real_term(p)};
    const levin_node powers = formula_evaluate(self, "pow($0, $1)", powered, 2).node;
    const term total[] = {node_term(emit_reduce_keeping(self, LEVIN_REDUCE_SUM, powers, axes)),
                          real_term(p)};
    return formula_evaluate(self, "root($0, $1)", total, 2).node;
}

levin_node emit_log_softmax(lowering *self, levin_node x, int32_t axis)
{
    return FORMULA(self, "$0 - $1", x,
                   emit_reduce_keeping(self, LEVIN_REDUCE_LOGSUMEXP, x, 1U << axis));
}

levin_node emit_concatenate(lowering *self, uint32_t count, const levin_node *parts, int32_t axis)
{
    levin_node *present = allocate(self, count, sizeof *present);
    uint32_t used = 0;
    for (uint32_t i = 0; i < count; i++)
        if (parts[i])
            present[used++] = parts[i];
    return used == 1 ? present[0] : EMIT(self, concatenate, used, present, axis);
}

static levin_dim cut(levin_dim amount)
{
    return amount < 0 && !levin_dim_is_symbolic(amount) ? -amount : 0;
}

levin_node emit_pad(lowering *self, levin_node x, int32_t axis, levin_dim before, levin_dim after,
                    double value)
{
    const levin_dim kept = size_subtract(self, size_of(self, x, axis), cut(before) + cut(after));
    levin_node parts[] = {0, emit_slice(self, x, axis, cut(before), kept, 1), 0};
    levin_shape border = shape_of(self, x);
    for (int side = 0; side <= 2; side += 2) {
        border.sizes[axis] = side ? after : before;
        if (border.sizes[axis] && !cut(border.sizes[axis]))
            parts[side] = emit_full(self, &border, value);
    }
    return emit_concatenate(self, 3, parts, axis);
}

levin_node emit_take(lowering *self, levin_node x, int32_t axis, levin_node positions)
{
    return EMIT(self, gather, x, axis, emit_along(self, positions, axis, rank_of(self, x)));
}

levin_node emit_repeat(lowering *self, levin_node x, int32_t axis, levin_dim times, int whole)
{
    if (times == 1)
        return x;
    const int32_t added = whole ? axis : axis + 1;
    x = emit_unsqueeze(self, x, added);
    levin_shape shape = shape_of(self, x);
    shape.sizes[added] = times;
    return emit_merge(self, emit_expand(self, x, &shape), axis, 2);
}

levin_node emit_dropout(lowering *self, levin_node x, double probability)
{
    if (probability == 0)
        return x;
    if (!self->is_evaluation)
        return EMIT(self, dropout, x, probability);
    return FORMULA(self, "where($1 < $2, 0, $0 / (1 - $2))", x, EMIT(self, uniform, x),
                   emit_real(self, probability));
}
