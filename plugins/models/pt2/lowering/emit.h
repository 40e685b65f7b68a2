/* Levin's tensor operations for use in rules, and the small compositions that several rules share.
 * Axes are counted from 0 unless a function says otherwise. */
#ifndef LEVIN_PT2_EMIT_H
#define LEVIN_PT2_EMIT_H

#include "plugins/models/pt2/lowering/sizes.h"

/* Calls a member of levin_tensor_ops, and gives up if it fails. */
#define EMIT(self, operation, ...) emitted(self, (self)->ops->operation((self)->graph, __VA_ARGS__))
levin_node emitted(lowering *self, levin_node node);

/* A pointer to a shape with these sizes. */
#define SIZES(...)                                                                                 \
    (&(const levin_shape){0, LEVIN_COUNT(((levin_dim[]){__VA_ARGS__})), {__VA_ARGS__}})
#define NO_SIZES (&(const levin_shape){0})

levin_shape shape_of(lowering *self, levin_node x);
int32_t rank_of(lowering *self, levin_node x);
/* An axis of a tensor of that rank, which may be counted from the end; as it may in the next two.
 */
int32_t checked_axis(lowering *self, int64_t axis, int32_t rank);
levin_dim size_of(lowering *self, levin_node x, int32_t axis);
/* Refuses a size that differs from batch to batch. */
int64_t fixed_size_of(lowering *self, levin_node x, int32_t axis);
void append_size(lowering *self, levin_shape *shape, levin_dim size);
/* The shape to which both broadcast. */
levin_shape broadcast_sizes(lowering *self, const levin_shape *a, const levin_shape *b);

/* Sources. */

levin_node emit_term(lowering *self, term value);
levin_node emit_integer(lowering *self, levin_dim value);
levin_node emit_real(lowering *self, double value);
/* In the type and the sizes of `shape`. */
levin_node emit_full(lowering *self, const levin_shape *shape, double value);
levin_node emit_arange(lowering *self, levin_dim count);
int is_arange(const lowering *self, levin_node x);
levin_node emit_vector(lowering *self, int32_t type, int64_t count, const void *values);

/* Element by element. Operands are converted to a type that the function takes. */

levin_node emit_cast(lowering *self, levin_node x, int32_t type);
levin_node emit_unary(lowering *self, int32_t function, levin_node x);
levin_node emit_binary(lowering *self, int32_t function, levin_node a, levin_node b);

/* Views. */

levin_node emit_reshape(lowering *self, levin_node x, const levin_shape *shape);
/* Replaces `count` axes, from `axis` on, by axes of the given sizes. */
levin_node emit_regroup(lowering *self, levin_node x, int32_t axis, int32_t count,
                        const levin_shape *sizes);
/* Merges `count` axes, from `axis` on. No axes become one of size 1. */
levin_node emit_merge(lowering *self, levin_node x, int32_t axis, int32_t count);
levin_node emit_unsqueeze(lowering *self, levin_node x, int32_t axis);
/* A vector, shaped to lie along that axis when it broadcasts to a tensor of that rank. */
levin_node emit_along(lowering *self, levin_node vector, int32_t axis, int32_t rank);
levin_node emit_permute(lowering *self, levin_node x, const int32_t *axes);
/* These two also count axes from the end. */
levin_node emit_transpose(lowering *self, levin_node x, int32_t a, int32_t b);
levin_node emit_move(lowering *self, levin_node x, int32_t from, int32_t to);
levin_node emit_slice(lowering *self, levin_node x, int32_t axis, levin_dim start, levin_dim count,
                      int64_t step);
levin_node emit_select(lowering *self, levin_node x, int32_t axis, levin_dim position);
levin_node emit_expand(lowering *self, levin_node x, const levin_shape *shape);
levin_node emit_detach(lowering *self, levin_node x);
/* As torch.diagonal. */
levin_node emit_diagonal(lowering *self, levin_node x, int64_t offset, int32_t a, int32_t b);

/* Along axes. */

enum { REDUCE_MEAN = 0 }; /* Beside the LEVIN_REDUCE_*. */

/* The bits of the axes from `first` to before `end`. */
uint32_t axes_between(int32_t first, int32_t end);
levin_node emit_reduce(lowering *self, int32_t reduction, levin_node x, uint32_t axes);
/* Leaves the axes in place, with size 1. */
levin_node emit_reduce_keeping(lowering *self, int32_t reduction, levin_node x, uint32_t axes);
/* The p-norm, with the axes left in place. Its gradient at 0 is 0. */
levin_node emit_norm(lowering *self, levin_node x, double p, uint32_t axes);
levin_node emit_log_softmax(lowering *self, levin_node x, int32_t axis);
/* Parts that are 0 are left out. */
levin_node emit_concatenate(lowering *self, uint32_t count, const levin_node *parts, int32_t axis);
/* A negative amount cuts. */
levin_node emit_pad(lowering *self, levin_node x, int32_t axis, levin_dim before, levin_dim after,
                    double value);
/* As torch.index_select. */
levin_node emit_take(lowering *self, levin_node x, int32_t axis, levin_node positions);
/* Repeats each element along an axis or, with `whole`, the whole axis. */
levin_node emit_repeat(lowering *self, levin_node x, int32_t axis, levin_dim times, int whole);
/* Dropout that was exported in training mode. */
levin_node emit_dropout(lowering *self, levin_node x, double probability);

#endif
