/* Subscripts that are tensors, as in x[i, :, j].
 *
 * The subscripts broadcast to one shape. A subscript that just counts along its axis, as the first
 * in x[arange(B), j] does, pairs that axis with one of the shape's, and needs no gathering; so the
 * batch axis stays an axis, and samples stay independent. The tensor is arranged as
 * [paired..., gathered, others...], with all remaining subscripted axes merged into `gathered`, and
 * one gather or scatter along that axis does the rest. */
#include "plugins/models/pt2/operators/operators.h"

typedef struct subscripts {
    levin_node nodes[LEVIN_MAX_AXES]; /* By the tensor's axis; 0 for a colon. */
    levin_shape shape;                /* To which they broadcast. */
    int32_t place;                    /* Of that shape among the result's axes. */
    int32_t paired_count, gathered_count;
    int32_t tensor_order[LEVIN_MAX_AXES]; /* The tensor's axes: paired, gathered, others. */
    int32_t shape_order[LEVIN_MAX_AXES];  /* The shape's axes: paired, others. */
} subscripts;

static void read_subscripts(lowering *self, levin_node x, subscripts *found)
{
    int32_t count = 0, last = 0;
    for (int32_t axis = 0; (uint32_t)axis < list_length(self, "indices"); axis++) {
        const levin_node node = tensor_item(self, "indices", (uint32_t)axis);
        if (!node)
            continue;
        const levin_shape shape = shape_of(self, node);
        if (shape.type != LEVIN_I64)
            refuse(self, "is not supported with this boolean subscript. Use torch.where.");
        found->nodes[checked_axis(self, axis, rank_of(self, x))] = node;
        found->shape = broadcast_sizes(self, &found->shape, &shape);
        found->place = count++ ? found->place : axis;
        last = axis;
    }
    /* As in NumPy, the shape goes first if a colon parts the subscripts. */
    if (last - found->place >= count)
        found->place = 0;
}

/* The axis of the shape along which the subscript of `axis` counts; or -1. */
static int32_t counted_axis(lowering *self, const subscripts *found, levin_node x, int32_t axis)
{
    if (!found->nodes[axis] || !is_arange(self, found->nodes[axis]))
        return -1;
    const levin_shape own = shape_of(self, found->nodes[axis]);
    const levin_dim size = size_of(self, x, axis);
    for (int32_t i = 0; i < own.rank && size != 1; i++)
        if (own.sizes[i] == size && size_product(self, &own, 0, own.rank) == size)
            return i + found->shape.rank - own.rank;
    return -1;
}

static subscripts plan_subscripts(lowering *self, levin_node x)
{
    subscripts found = {0};
    read_subscripts(self, x, &found);
    const int32_t rank = rank_of(self, x);
    uint32_t paired_axes = 0, paired_shape = 0;
    int32_t next = 0;
    for (int32_t axis = 0; axis < rank; axis++) {
        const int32_t counted = counted_axis(self, &found, x, axis);
        if (counted >= 0 && !(paired_shape >> counted & 1)) {
            paired_axes |= 1U << axis;
            paired_shape |= 1U << counted;
            found.shape_order[next] = counted;
            found.tensor_order[next++] = axis;
        }
    }
    found.paired_count = next;
    for (int32_t axis = 0; axis < rank; axis++)
        if (found.nodes[axis] && !(paired_axes >> axis & 1))
            found.tensor_order[next++] = axis;
    found.gathered_count = next - found.paired_count;
    for (int32_t axis = 0; axis < rank; axis++)
        if (!found.nodes[axis])
            found.tensor_order[next++] = axis;
    next = found.paired_count;
    for (int32_t axis = 0; axis < found.shape.rank; axis++)
        if (!(paired_shape >> axis & 1))
            found.shape_order[next++] = axis;
    return found;
}

static levin_node arrange_tensor(lowering *self, const subscripts *found, levin_node x)
{
    x = emit_permute(self, x, found->tensor_order);
    return emit_merge(self, x, found->paired_count, found->gathered_count);
}

/* The order that takes the result's axes to [paired..., the shape's others..., others...]. */
static void order_result(const subscripts *found, int32_t rank, int32_t *order)
{
    const int32_t own = found->shape.rank;
    for (int32_t axis = 0; axis < rank; axis++)
        order[axis] = axis < own                  ? found->place + found->shape_order[axis]
                      : axis - own < found->place ? axis - own
                                                  : axis;
}

/* The position of each selected element along `gathered`, as [paired..., selected, 1...]. */
static levin_node positions(lowering *self, const subscripts *found, levin_node x, int32_t rank)
{
    levin_node merged = 0;
    for (int32_t i = 0; i < found->gathered_count; i++) {
        const int32_t axis = found->tensor_order[found->paired_count + i];
        const levin_node size = emit_integer(self, size_of(self, x, axis));
        const levin_node own =
            FORMULA(self, "where($0 < 0, $0 + $1, $0)", found->nodes[axis], size);
        /* A subscript out of range must not reach into a neighbouring row. */
        merged = FORMULA(self, "where($0 >= 0 & $1 >= 0 & $1 < $2, $0 * $2 + $1, -1) ?? $1", merged,
                         own, size);
    }
    merged = emit_expand(self, merged ? merged : emit_integer(self, 0), &found->shape);
    merged = emit_permute(self, merged, found->shape_order);
    merged = emit_merge(self, merged, found->paired_count, found->shape.rank - found->paired_count);
    while (rank_of(self, merged) < rank)
        merged = emit_unsqueeze(self, merged, rank_of(self, merged));
    return merged;
}

/* Undoes a permutation by `order` and a reshape, to give a tensor of that shape. */
static levin_node restore(lowering *self, levin_node x, const levin_shape *shape,
                          const int32_t *order)
{
    levin_shape permuted = *shape;
    int32_t inverse[LEVIN_MAX_AXES] = {0};
    for (int32_t axis = 0; axis < shape->rank; axis++) {
        permuted.sizes[axis] = shape->sizes[order[axis]];
        inverse[order[axis]] = axis;
    }
    return emit_permute(self, emit_reshape(self, x, &permuted), inverse);
}

static levin_shape selected_shape(lowering *self, const subscripts *found, levin_node x)
{
    const levin_shape whole = shape_of(self, x);
    levin_shape shape = {whole.type, 0, {0}};
    for (int32_t axis = 0; axis < whole.rank; axis++) {
        for (int32_t i = 0; axis == found->place && i < found->shape.rank; i++)
            append_size(self, &shape, found->shape.sizes[i]);
        if (!found->nodes[axis])
            append_size(self, &shape, whole.sizes[axis]);
    }
    return shape;
}

static levin_node lower_index(lowering *self)
{
    const levin_node x = input_argument(self);
    const subscripts found = plan_subscripts(self, x);
    const levin_shape shape = selected_shape(self, &found, x);
    levin_node selected = arrange_tensor(self, &found, x);
    if (found.gathered_count > 0)
        selected = EMIT(self, gather, selected, found.paired_count,
                        positions(self, &found, x, rank_of(self, selected)));
    int32_t order[LEVIN_MAX_AXES] = {0};
    order_result(&found, shape.rank, order);
    return restore(self, selected, &shape, order);
}

/* x[:, mask] = values, where the values do not vary along the mask; or 0 for other subscripts. */
static levin_node put_by_mask(lowering *self, levin_node x, levin_node values)
{
    const uint32_t count = list_length(self, "indices");
    levin_node mask = tensor_item(self, "indices", count - 1);
    for (uint32_t i = 0; i + 1 < count; i++)
        if (tensor_item(self, "indices", i))
            return 0;
    if (!mask || shape_of(self, mask).type != LEVIN_BOOL)
        return 0;
    const int32_t trailing = rank_of(self, x) - ((int32_t)count - 1) - rank_of(self, mask);
    const levin_shape given = shape_of(self, values);
    if (size_product(self, &given, 0, given.rank - trailing) != 1)
        refuse(self, "assigns one value for each true element of a mask. Use torch.where.");
    for (int32_t i = 0; i < trailing; i++)
        mask = emit_unsqueeze(self, mask, rank_of(self, mask));
    return FORMULA(self, "where($0, where(accumulate ?? 0, self + $1, $1), self)", mask, values);
}

static levin_node lower_index_put(lowering *self)
{
    const levin_node x = input_argument(self);
    levin_node values = tensor_argument(self, "values");
    const levin_node masked = put_by_mask(self, x, values);
    if (masked)
        return masked;

    const subscripts found = plan_subscripts(self, x);
    const levin_shape whole = shape_of(self, x), shape = selected_shape(self, &found, x);
    const int32_t axis = found.paired_count;
    if (rank_of(self, values) > 0) {
        int32_t order[LEVIN_MAX_AXES] = {0};
        order_result(&found, shape.rank, order);
        values = emit_permute(self, emit_expand(self, values, &shape), order);
        values = emit_merge(self, values, axis, found.shape.rank - axis);
    }
    levin_node result = arrange_tensor(self, &found, x);
    const levin_node index = positions(self, &found, x, rank_of(self, result));
    result = integer_argument(self, "accumulate", 0)
                 ? EMIT(self, scatter_add, result, axis, index, values)
                 : emit_overwrite(self, result, axis, index, values);
    return restore(self, result, &whole, found.tensor_order);
}

static const operator_rule RULES[] = {
    {"index _unsafe_index", lower_index, .flags = RULE_COMPLEX},
    {"index_put", .lower = lower_index_put},
};

OPERATOR_FAMILY(SUBSCRIPTS, "Tensors as subscripts", RULES);
