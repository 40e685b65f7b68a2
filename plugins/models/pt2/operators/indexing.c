/* Gathering and scattering along one axis, and embeddings. */
#include "plugins/models/pt2/operators/operators.h"

/* x, cut to the index's sizes on every axis but `axis`, which may be -1 for none. */
static levin_node cut_to_index(lowering *self, levin_node x, int32_t axis, levin_node index)
{
    for (int32_t other = 0; other < rank_of(self, x); other++)
        if (other != axis)
            x = emit_slice(self, x, other, 0, size_of(self, index, other), 1);
    return x;
}

static levin_node lower_gather(lowering *self)
{
    const levin_node x = input_argument(self), index = tensor_argument(self, "index");
    const int32_t axis = axis_argument(self, "dim", 0, x);
    ignore_arguments(self, "sparse_grad");
    return EMIT(self, gather, cut_to_index(self, x, axis, index), axis, index);
}

static levin_node lower_take_along_dim(lowering *self)
{
    levin_node x = input_argument(self);
    const levin_node index = FORMULA(self, "indices ?? index", 0);
    if (!find_argument(self, "dim"))
        return as_result(self, emit_take(self, emit_merge(self, x, 0, rank_of(self, x)), 0, index));
    const int32_t axis = axis_argument(self, "dim", 0, x);
    levin_shape shape = result_shape(self, 0);
    shape.sizes[axis] = size_of(self, x, axis);
    return EMIT(self, gather, emit_expand(self, x, &shape), axis, index);
}

static levin_node lower_index_select(lowering *self)
{
    const levin_node x = input_argument(self);
    return emit_take(self, x, axis_argument(self, "dim", 0, x), tensor_argument(self, "index"));
}

static levin_node scatter_into_zeros(lowering *self, levin_node like, int32_t axis,
                                     levin_node index, levin_node values)
{
    levin_shape shape = shape_of(self, like);
    shape.type = shape_of(self, values).type == LEVIN_F32 ? LEVIN_F32 : LEVIN_I64;
    values = emit_cast(self, values, shape.type);
    return EMIT(self, scatter_add, emit_full(self, &shape, 0), axis, index, values);
}

levin_node emit_overwrite(lowering *self, levin_node x, int32_t axis, levin_node index,
                          levin_node values)
{
    const levin_node counts = scatter_into_zeros(self, x, axis, index, emit_integer(self, 1));
    if (rank_of(self, values) > 0) {
        const levin_node sums = scatter_into_zeros(self, x, axis, index, values);
        const int is_real = shape_of(self, sums).type == LEVIN_F32;
        values = FORMULA(self,
                         is_real ? "$0 - detach(where($1 > 1, $0 - $0 / $1, 0))"
                                 : "floordiv($0, max($1, 1))",
                         sums, counts);
    }
    return FORMULA(self, "where($0 > 0, $1, $2)", counts, values, x);
}

enum { SCATTER_SET, SCATTER_ADD, SCATTER_REDUCE };

static levin_node scatter_reduce(lowering *self, levin_node x, int32_t axis, levin_node index,
                                 levin_node values)
{
    const int is_mean = text_argument_is(self, "reduce", "mean");
    if (!is_mean && !text_argument_is(self, "reduce", "sum"))
        refuse(self, "is supported for sums and means only.");
    const levin_node counts = scatter_into_zeros(self, x, axis, index, emit_integer(self, 1));
    const levin_node total =
        FORMULA(self, "$0 + where(include_self ?? 1, self, where($1 > 0, 0, self))",
                scatter_into_zeros(self, x, axis, index, values), counts);
    if (!is_mean)
        return total;
    return FORMULA(self,
                   shape_of(self, x).type == LEVIN_F32
                       ? "$0 / max($1 + (include_self ?? 1), 1)"
                       : "floordiv($0, max($1 + (include_self ?? 1), 1))",
                   total, counts);
}

static levin_node scatter(lowering *self, levin_node x, int32_t axis, levin_node index,
                          levin_node values)
{
    return self->rule->variant == SCATTER_ADD   ? EMIT(self, scatter_add, x, axis, index, values)
           : self->rule->variant == SCATTER_SET ? emit_overwrite(self, x, axis, index, values)
                                                : scatter_reduce(self, x, axis, index, values);
}

static levin_node lower_scatter(lowering *self)
{
    const levin_node x = input_argument(self), index = tensor_argument(self, "index");
    const int32_t axis = axis_argument(self, "dim", 0, x);
    if (cut_to_index(self, x, axis, index) != x)
        refuse(self, "needs an index as large as the tensor on every axis but `dim`.");
    const levin_node values = cut_to_index(self, FORMULA(self, "src ?? value", 0), -1, index);
    return scatter(self, x, axis, index, values);
}

static levin_node lower_scatter_by_vector(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t axis = axis_argument(self, "dim", 0, x);
    const levin_node index =
        emit_along(self, tensor_argument(self, "index"), axis, rank_of(self, x));
    return scatter(self, x, axis, index, FORMULA(self, "(alpha ?? 1) * source ?? value", 0));
}

/* The true elements of the mask take the source's elements in turn. */
static levin_node lower_masked_scatter(lowering *self)
{
    const levin_shape shape = result_shape(self, 0);
    const levin_node source = tensor_argument(self, "source");
    const levin_node mask = emit_expand(self, tensor_argument(self, "mask"), &shape);
    const levin_node flat = emit_cast(self, emit_merge(self, mask, 0, shape.rank), LEVIN_I64);
    const levin_node turns = FORMULA(self, "max($0 - 1, 0)", EMIT(self, cumsum, flat, 0));
    const levin_node values =
        emit_take(self, emit_merge(self, source, 0, rank_of(self, source)), 0, turns);
    return FORMULA(self, "where(mask, $0, self)", as_result(self, values));
}

/* The table's rows for the indices, of which the padding's passes no gradient. */
static levin_node look_up(lowering *self, levin_node indices)
{
    if (integer_argument(self, "scale_grad_by_freq", 0))
        refuse(self, "is not supported with scale_grad_by_freq.");
    ignore_arguments(self, "sparse");
    const levin_node rows = EMIT(self, embedding, indices, tensor_argument(self, "weight"));
    if (integer_argument(self, "padding_idx", -1) < 0)
        return rows;
    return FORMULA(self, "where($0 == padding_idx, detach($1), $1)",
                   emit_unsqueeze(self, indices, rank_of(self, indices)), rows);
}

static levin_node lower_embedding(lowering *self)
{
    return look_up(self, tensor_argument(self, "indices"));
}

static int is_range(const lowering *self, const program_value *value)
{
    const program_node *source = self->facts[value->index].source;
    return source && strcmp(source->target, "aten.arange.start_step") == 0;
}

/* For the bags of a 2-D input, which PyTorch flattens, with offsets from an `arange`. */
static levin_node lower_embedding_bag(lowering *self)
{
    enum { SUM, MEAN, MAX };
    const argument *offsets = find_argument(self, "offsets");
    if (!offsets || offsets->kind != ARGUMENT_VALUE || !is_range(self, offsets->value) ||
        integer_argument(self, "include_last_offset", 0))
        refuse(self,
               "is supported for a 2-D input without offsets. Pad the bags with padding_idx.");
    const levin_node flat = tensor_argument(self, "indices");
    const levin_dim bags = result_shape(self, 0).sizes[0];
    const levin_dim width = size_divide(self, size_of(self, flat, 0), bags);
    const levin_node rows = look_up(self, emit_reshape(self, flat, SIZES(bags, width)));
    const levin_node present =
        FORMULA(self, "$0 != (padding_idx ?? -1)", emit_reshape(self, flat, SIZES(bags, width, 1)));
    const levin_node count = emit_reduce(self, LEVIN_REDUCE_SUM, present, 2);

    const int64_t mode = integer_argument(self, "mode", SUM);
    if (mode == MAX) {
        const levin_node candidates = FORMULA(self, "where($0, $1, -inf)", present, rows);
        return FORMULA(self, "where($0 > 0, $1, 0)", count,
                       emit_reduce(self, LEVIN_REDUCE_MAX, candidates, 2));
    }
    levin_node weights = optional_tensor(self, "per_sample_weights");
    weights = weights ? emit_reshape(self, weights, SIZES(bags, width, 1)) : 0;
    const levin_node terms = FORMULA(self, "where($0, $1 * ($2 ?? 1), 0)", present, rows, weights);
    const levin_node sum = emit_reduce(self, LEVIN_REDUCE_SUM, terms, 2);
    return mode == MEAN ? FORMULA(self, "$0 / max($1, 1)", sum, count) : sum;
}

static const operator_rule RULES[] = {
    {"embedding", .lower = lower_embedding},
    {"embedding_bag", .lower = lower_embedding_bag},
    {"gather", .lower = lower_gather},
    {"take_along_dim take", .lower = lower_take_along_dim},
    {"index_select", .lower = lower_index_select},
    {"scatter", lower_scatter, .variant = SCATTER_SET},
    {"scatter_add", lower_scatter, .variant = SCATTER_ADD},
    {"scatter_reduce", lower_scatter, .variant = SCATTER_REDUCE},
    {"masked_scatter", .lower = lower_masked_scatter},
    {"index_copy index_fill", lower_scatter_by_vector, .variant = SCATTER_SET},
    {"index_add", lower_scatter_by_vector, .variant = SCATTER_ADD},
};

OPERATOR_FAMILY(INDEXING, "Embeddings, gathering and scattering", RULES);
