#include "plugins/models/pt2/lowering/bindings.h"
#include "plugins/models/pt2/operators/operators.h"

#include <float.h>

static levin_node flat_argument(lowering *self, const char *name)
{
    const levin_node x = optional_tensor(self, name);
    return x ? emit_merge(self, x, 0, rank_of(self, x)) : 0;
}

/* Layer norm or, for variant 1, RMS norm. */
static levin_node lower_layer_norm(lowering *self)
{
    levin_node x = input_argument(self);
    const int32_t count = (int32_t)list_length(self, "normalized_shape");
    x = emit_merge(self, x, rank_of(self, x) - count, count);
    const levin_node weight = flat_argument(self, "weight"), bias = flat_argument(self, "bias");
    return as_result(
        self, self->rule->variant
                  ? EMIT(self, rms_norm, x, weight, real_argument(self, "eps", FLT_EPSILON))
                  : EMIT(self, layer_norm, x, weight, bias, real_argument(self, "eps", 1e-5)));
}

static levin_node channel_argument(lowering *self, const char *name, levin_node x)
{
    const levin_node vector = optional_tensor(self, name);
    return vector ? emit_along(self, vector, 1, rank_of(self, x)) : 0;
}

static levin_node scale_and_shift(lowering *self, levin_node x)
{
    const levin_node weight = channel_argument(self, "weight", x);
    return FORMULA(self, "$0 * ($1 ?? 1) + ($2 ?? 0)", x, weight,
                   channel_argument(self, "bias", x));
}

static levin_node normalize_groups(lowering *self, levin_node x, int64_t groups)
{
    const levin_shape shape = shape_of(self, x);
    const levin_dim width = size_divide(self, size_product(self, &shape, 1, shape.rank), groups);
    x = emit_reshape(self, x, SIZES(shape.sizes[0], groups, width));
    x = EMIT(self, layer_norm, x, 0, 0, real_argument(self, "eps", 1e-5));
    return emit_reshape(self, x, &shape);
}

static levin_node lower_group_norm(lowering *self)
{
    const int64_t groups = integer_argument(self, "num_groups", 1);
    return scale_and_shift(self, normalize_groups(self, input_argument(self), groups));
}

/* Moves a running statistic toward the batch's mean of the samples' values, [N,C]. */
static void track(lowering *self, const char *name, levin_node values)
{
    binding *running = written_argument(self, name);
    if (!running)
        return;
    const levin_node mean = emit_reduce(self, REDUCE_MEAN, emit_detach(self, values), 1);
    binding_write(
        self, running,
        FORMULA(self, "(1 - momentum) * $0 + momentum * $1", tensor_argument(self, name), mean));
}

static void track_instance_statistics(lowering *self, levin_node x)
{
    x = emit_merge(self, x, 2, rank_of(self, x) - 2);
    const levin_node mean = emit_reduce(self, REDUCE_MEAN, x, 1U << 2);
    const levin_node squares =
        FORMULA(self, "d = $0 - $1; d * d", x, emit_unsqueeze(self, mean, 2));
    const levin_node sum = emit_reduce(self, LEVIN_REDUCE_SUM, squares, 1U << 2);
    track(self, "running_mean", mean);
    track(self, "running_var",
          FORMULA(self, "$0 / ($1 - 1)", sum, emit_integer(self, size_of(self, x, 2))));
}

static levin_node lower_instance_norm(lowering *self)
{
    const levin_node x = input_argument(self);
    const levin_node mean = channel_argument(self, "running_mean", x);
    const levin_node variance = channel_argument(self, "running_var", x);
    const levin_node by_running =
        mean ? FORMULA(self, "($0 - $1) * rsqrt($2 + eps)", x, mean, variance) : 0;
    ignore_arguments(self, "momentum");
    if (!integer_argument(self, "use_input_stats", 1))
        return scale_and_shift(self, by_running);
    levin_node y = normalize_groups(self, x, fixed_size_of(self, x, 1));
    if (by_running && !self->is_evaluation) {
        track_instance_statistics(self, x);
        y = EMIT(self, by_mode, y, by_running);
    }
    return scale_and_shift(self, y);
}

static binding *running_buffer(lowering *self, const char *name)
{
    binding *bound = written_argument(self, name);
    if (bound && (!bound->state || bound->stored->role != STORED_BUFFER))
        refuse(self, "needs a `%s` that is a registered buffer.", name);
    return self->is_evaluation ? NULL : bound;
}

static levin_node lower_batch_norm(lowering *self)
{
    levin_batch_norm norm = {.struct_size = sizeof norm};
    norm.x = input_argument(self);
    norm.weight = optional_tensor(self, "weight");
    norm.bias = optional_tensor(self, "bias");
    norm.momentum = real_argument(self, "momentum", 0.1);
    norm.epsilon = real_argument(self, "eps", 1e-5);
    norm.frozen = !integer_argument(self, "training", 0);
    if (norm.frozen) {
        self->evaluating_layers++;
        norm.running_mean = tensor_argument(self, "running_mean");
        norm.running_variance = tensor_argument(self, "running_var");
        return EMIT(self, batch_norm, &norm);
    }
    binding *mean = running_buffer(self, "running_mean");
    binding *variance = running_buffer(self, "running_var");
    if (!mean || !variance)
        return EMIT(self, batch_norm, &norm);
    self->training_layers++;
    norm.running_mean = mean->state;
    norm.running_variance = variance->state;
    const levin_node y = EMIT(self, batch_norm, &norm);
    binding_follow_update(self, mean);
    binding_follow_update(self, variance);
    return y;
}

static levin_node lower_weight_norm(lowering *self)
{
    const levin_node v = input_argument(self);
    const uint32_t kept =
        integer_argument(self, "dim", 0) == -1 ? 0 : 1U << axis_argument(self, "dim", 0, v);
    const uint32_t axes = axes_between(0, rank_of(self, v)) & ~kept;
    return FORMULA(self, "v * (g / $0)", emit_norm(self, v, 2, axes));
}

static const operator_rule RULES[] = {
    {"layer_norm native_layer_norm", .lower = lower_layer_norm},
    {"rms_norm", lower_layer_norm, .variant = 1},
    {"group_norm", .lower = lower_group_norm},
    {"instance_norm", lower_instance_norm, .flags = RULE_RUNNING_STATS},
    {"batch_norm", lower_batch_norm, .flags = RULE_RUNNING_STATS},
    {"_weight_norm", .lower = lower_weight_norm},
};

OPERATOR_FAMILY(NORMALIZATION, "Normalization", RULES);
