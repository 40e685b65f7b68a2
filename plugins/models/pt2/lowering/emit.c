/* Shapes, sources, element-wise functions and views. */
#include "plugins/models/pt2/lowering/emit.h"

#include "plugins/models/pt2/lowering/bindings.h"
#include "sdk/support/integers.h"

levin_node emitted(lowering *self, levin_node node)
{
    if (!node)
        give_up(self);
    return node;
}

levin_shape shape_of(lowering *self, levin_node x)
{
    const levin_shape shape = self->ops->shape(self->graph, x);
    if (!shape.type)
        give_up(self);
    return shape;
}

int32_t rank_of(lowering *self, levin_node x)
{
    return shape_of(self, x).rank;
}

int32_t checked_axis(lowering *self, int64_t axis, int32_t rank)
{
    if (axis < -rank || axis >= rank)
        refuse(self, "needs axis %lld of a tensor that has %d.", (long long)axis, rank);
    return (int32_t)(axis < 0 ? axis + rank : axis);
}

levin_dim size_of(lowering *self, levin_node x, int32_t axis)
{
    const levin_shape shape = shape_of(self, x);
    return shape.sizes[checked_axis(self, axis, shape.rank)];
}

int64_t fixed_size_of(lowering *self, levin_node x, int32_t axis)
{
    const levin_dim size = size_of(self, x, axis);
    if (levin_dim_is_symbolic(size))
        refuse(self, "is not supported along the batch axis, or along one of variable length.");
    if (size == 0)
        refuse(self, "is not supported for an empty tensor.");
    return size;
}

void append_size(lowering *self, levin_shape *shape, levin_dim size)
{
    if (shape->rank == LEVIN_MAX_AXES)
        refuse(self, "needs a tensor of more than %d axes.", LEVIN_MAX_AXES);
    shape->sizes[shape->rank++] = size;
}

levin_shape broadcast_sizes(lowering *self, const levin_shape *a, const levin_shape *b)
{
    levin_shape result = a->rank > b->rank ? *a : *b;
    const levin_shape *other = a->rank > b->rank ? b : a;
    for (int32_t axis = 0; axis < other->rank; axis++) {
        levin_dim *size = &result.sizes[axis + result.rank - other->rank];
        if (*size == 1)
            *size = other->sizes[axis];
        else if (other->sizes[axis] != 1 && other->sizes[axis] != *size)
            refuse(self, "cannot broadcast %s with %s.", format_sizes(a->rank, a->sizes).text,
                   format_sizes(b->rank, b->sizes).text);
    }
    return result;
}

levin_node emit_integer(lowering *self, levin_dim value)
{
    return EMIT(self, integer, value);
}

levin_node emit_real(lowering *self, double value)
{
    return EMIT(self, real, value);
}

levin_node emit_term(lowering *self, term value)
{
    return value.kind == TERM_INTEGER ? emit_integer(self, value.integer)
           : value.kind == TERM_REAL  ? emit_real(self, value.real)
                                      : value.node;
}

levin_node emit_full(lowering *self, const levin_shape *shape, double value)
{
    return emit_expand(self, emit_cast(self, emit_real(self, value), shape->type), shape);
}

static levin_node mark_arange(lowering *self, levin_node x)
{
    const levin_bytes key = {&x, sizeof x};
    require_ok(self, table_set(&self->aranges, key, bytes_of_text(""), &self->error));
    return x;
}

int is_arange(const lowering *self, levin_node x)
{
    return table_get(&self->aranges, (levin_bytes){&x, sizeof x}) != NULL;
}

levin_node emit_arange(lowering *self, levin_dim count)
{
    return mark_arange(self, EMIT(self, arange, count));
}

levin_node emit_vector(lowering *self, int32_t type, int64_t count, const void *values)
{
    const levin_shape shape = {type, 1, {count}};
    return EMIT(self, constant, &shape, values);
}

levin_node emit_cast(lowering *self, levin_node x, int32_t type)
{
    return shape_of(self, x).type == type ? x : EMIT(self, cast, x, type);
}

levin_node emit_unary(lowering *self, int32_t function, levin_node x)
{
    const int keeps_integers = function == LEVIN_FN_FLOOR || function == LEVIN_FN_ROUND;
    if (shape_of(self, x).type != LEVIN_F32) {
        if (keeps_integers)
            return x;
        x = emit_cast(self, x, function <= LEVIN_FN_SIGN ? LEVIN_I64 : LEVIN_F32);
    }
    return EMIT(self, unary, function, x);
}

levin_node emit_binary(lowering *self, int32_t function, levin_node a, levin_node b)
{
    if (function >= LEVIN_FN_DIVIDE && function <= LEVIN_FN_ATAN2)
        a = emit_cast(self, a, LEVIN_F32);
    else if (function < LEVIN_FN_AND && shape_of(self, a).type == LEVIN_BOOL &&
             shape_of(self, b).type == LEVIN_BOOL)
        a = emit_cast(self, a, LEVIN_I64);
    return EMIT(self, binary, function, a, b);
}

levin_node emit_reshape(lowering *self, levin_node x, const levin_shape *shape)
{
    const levin_shape old = shape_of(self, x);
    if (same_sizes(&old, shape))
        return x;
    const levin_node result = view_emit(self, x, &(view_step){VIEW_RESHAPE, .shape = *shape});
    return is_arange(self, x) ? mark_arange(self, result) : result;
}

levin_node emit_regroup(lowering *self, levin_node x, int32_t axis, int32_t count,
                        const levin_shape *sizes)
{
    const levin_shape old = shape_of(self, x);
    checked_axis(self, axis < 0 || count < 0 ? old.rank + 1 : axis + count, old.rank + 1);
    levin_shape shape = old;
    shape.rank = axis;
    for (int32_t i = 0; i < sizes->rank; i++)
        append_size(self, &shape, sizes->sizes[i]);
    for (int32_t i = axis + count; i < old.rank; i++)
        append_size(self, &shape, old.sizes[i]);
    return emit_reshape(self, x, &shape);
}

levin_node emit_merge(lowering *self, levin_node x, int32_t axis, int32_t count)
{
    levin_dim size = 1;
    for (int32_t i = 0; i < count; i++)
        size = size_multiply(self, size, size_of(self, x, axis + i));
    return emit_regroup(self, x, axis, count, SIZES(size));
}

levin_node emit_unsqueeze(lowering *self, levin_node x, int32_t axis)
{
    return emit_merge(self, x, axis, 0);
}

levin_node emit_along(lowering *self, levin_node vector, int32_t axis, int32_t rank)
{
    const levin_shape old = shape_of(self, vector);
    levin_shape shape = {0};
    for (int32_t i = 0; i < rank; i++)
        append_size(self, &shape, i == axis ? size_product(self, &old, 0, old.rank) : 1);
    return emit_reshape(self, vector, &shape);
}

levin_node emit_permute(lowering *self, levin_node x, const int32_t *axes)
{
    view_step step = {.kind = VIEW_PERMUTE};
    int moves = 0;
    for (int32_t axis = 0, rank = rank_of(self, x); axis < rank; axis++) {
        step.axes[axis] = axes[axis];
        moves |= axes[axis] != axis;
    }
    return moves ? view_emit(self, x, &step) : x;
}

levin_node emit_transpose(lowering *self, levin_node x, int32_t a, int32_t b)
{
    const int32_t rank = rank_of(self, x);
    int32_t axes[LEVIN_MAX_AXES] = {0, 1, 2, 3, 4, 5, 6, 7};
    a = checked_axis(self, a, rank);
    b = checked_axis(self, b, rank);
    axes[a] = b;
    axes[b] = a;
    return emit_permute(self, x, axes);
}

levin_node emit_move(lowering *self, levin_node x, int32_t from, int32_t to)
{
    const int32_t rank = rank_of(self, x);
    int32_t axes[LEVIN_MAX_AXES] = {0};
    from = checked_axis(self, from, rank);
    to = checked_axis(self, to, rank);
    for (int32_t axis = 0, next = 0; axis < rank; axis++) {
        next += next == from;
        axes[axis] = axis == to ? from : next++;
    }
    return emit_permute(self, x, axes);
}

levin_node emit_slice(lowering *self, levin_node x, int32_t axis, levin_dim start, levin_dim count,
                      int64_t step)
{
    if (start == 0 && count == size_of(self, x, axis))
        return x;
    return view_emit(
        self, x,
        &(view_step){VIEW_SLICE, .axis = axis, .start = start, .count = count, .stride = step});
}

levin_node emit_select(lowering *self, levin_node x, int32_t axis, levin_dim position)
{
    return emit_regroup(self, emit_slice(self, x, axis, position, 1, 1), axis, 1, NO_SIZES);
}

levin_node emit_expand(lowering *self, levin_node x, const levin_shape *shape)
{
    const levin_shape old = shape_of(self, x);
    return same_sizes(&old, shape) ? x
                                   : view_emit(self, x, &(view_step){VIEW_EXPAND, .shape = *shape});
}

levin_node emit_detach(lowering *self, levin_node x)
{
    if (shape_of(self, x).type != LEVIN_F32)
        return x;
    return view_emit(self, x, &(view_step){.kind = VIEW_DETACH});
}

levin_node emit_diagonal(lowering *self, levin_node x, int64_t offset, int32_t a, int32_t b)
{
    if (a == b)
        refuse(self, "needs two different axes.");
    x = emit_move(self, emit_move(self, x, a, -1), b - (b > a), -1);
    const int32_t axis = rank_of(self, x) - 2;
    if (offset == 0 && size_of(self, x, -1) == size_of(self, x, -2) &&
        levin_dim_is_symbolic(size_of(self, x, -1))) {
        const levin_node places = emit_arange(self, size_of(self, x, -1));
        x = EMIT(self, gather, x, axis + 1, emit_along(self, places, axis, axis + 2));
        return emit_merge(self, x, axis, 2);
    }
    const int64_t rows = fixed_size_of(self, x, -2), columns = fixed_size_of(self, x, -1);
    const int64_t count = min_i64(rows - max_i64(-offset, 0), columns - max_i64(offset, 0));
    const levin_dim start = offset < 0 ? size_multiply(self, -offset, columns) : offset;
    return emit_slice(self, emit_merge(self, x, axis, 2), axis, start, count, columns + 1);
}
