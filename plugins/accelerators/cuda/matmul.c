/* The matmul instruction. cuBLASLt takes one batch axis and only some mixtures of types, so the
 * other axes are looped over, and operands are converted in scratch memory where they must be. */
#include "gemm.h"

#include <inttypes.h>

enum { Y, A, B, C, VIEWS };
/* Some of cuBLASLt's kernels give each matrix a row of the grid, which has at most this many. */
enum { MAX_BATCHES = 65535 };

static int is_matrix_addend(const levin_view *y, const levin_view *c)
{
    return c->type == y->type && same_strides(c, y);
}

/* Whether all of a view's rows are one and the same. */
static int is_row(const levin_view *view)
{
    for (int32_t axis = 0; axis + 1 < view->rank; axis++)
        if (view->shape[axis] > 1 && view->strides[axis] != 0)
            return 0;
    return 1;
}

/* A dense copy of another type, in scratch memory. Broadcast axes stay so, and the axis with a
 * stride of 1 keeps it. */
static levin_view converted(gpu *self, levin_view from, int32_t type)
{
    const int32_t last = from.rank - 1;
    const int by_columns = from.shape[last] > 1 && from.strides[last] != 1 && !is_row(&from);
    if (by_columns)
        from = transposed(from);
    levin_view distinct = from;
    for (int32_t axis = 0; axis < last; axis++)
        distinct.shape[axis] = from.strides[axis] ? from.shape[axis] : 1;
    levin_view to = scratch_view(self, type, from.rank, distinct.shape);
    gpu_copy_view(self, to, distinct, 0);
    for (int32_t axis = 0; axis < last; axis++) {
        to.shape[axis] = from.shape[axis];
        to.strides[axis] = from.strides[axis] ? to.strides[axis] : 0;
    }
    return by_columns ? transposed(to) : to;
}

/* If no algorithm takes the addend as it is, it is copied to the result and added in place. */
static void multiply_batch(gpu *self, const levin_view views[VIEWS])
{
    const levin_view *y = &views[Y], *a = &views[A], *b = &views[B], *c = &views[C];
    if (gemm(self, &(product){*y, *a, *b, *c}))
        return;
    if (c->type && !(c->data == y->data && is_matrix_addend(y, c))) {
        gpu_copy_view(self, *y, *c, 0);
        if (gemm(self, &(product){*y, *a, *b, *y}))
            return;
    }
    self->status = levin_fail(self->error, LEVIN_FAILED,
                              "cuBLAS has no algorithm for a product of %" PRId64 " by %" PRId64
                              " by %" PRId64 " on the %s.",
                              a->shape[1], a->shape[2], b->shape[2], self->name);
}

/* Whether a leading axis steps over exactly the next one, in every view. */
static int merges_with_next(const levin_view views[VIEWS], int32_t axis)
{
    for (int i = 0; i < VIEWS; i++)
        if (views[i].type &&
            views[i].strides[axis] != views[i].strides[axis + 1] * views[i].shape[axis + 1])
            return 0;
    return 1;
}

static void remove_axis(levin_view views[VIEWS], int32_t axis)
{
    for (int i = 0; i < VIEWS; i++)
        if (views[i].type)
            views[i] = selected(views[i], axis, 0);
}

/* Leaves as few leading axes as possible, but at least one. */
static void merge_leading_axes(levin_view views[VIEWS])
{
    for (int32_t axis = views[Y].rank - 3; axis >= 0; axis--) {
        if (views[Y].shape[axis] == 1) {
            remove_axis(views, axis);
        } else if (axis + 3 < views[Y].rank && merges_with_next(views, axis)) {
            for (int i = 0; i < VIEWS; i++)
                views[i].shape[axis + 1] *= views[i].shape[axis];
            remove_axis(views, axis);
        }
    }
    for (int i = 0; i < VIEWS; i++)
        if (views[i].type && views[i].rank == 2)
            views[i] = unsqueezed(views[i], 0);
}

/* Loops over the shortest leading axis, until one is left. */
static void multiply(gpu *self, const levin_view views[VIEWS])
{
    const levin_view *y = &views[Y];
    int32_t axis = 0;
    for (int32_t other = 1; other + 2 < y->rank; other++)
        axis = y->shape[other] < y->shape[axis] ? other : axis;
    const int64_t step = y->rank == 3 ? MAX_BATCHES : 1;
    for (int64_t first = 0; first < y->shape[axis] && self->status == LEVIN_OK; first += step) {
        levin_view parts[VIEWS] = {0};
        for (int i = 0; i < VIEWS; i++)
            if (views[i].type)
                parts[i] = y->rank == 3
                               ? sliced(views[i], 0, first, min_i64(step, y->shape[0] - first))
                               : selected(views[i], axis, first);
        (y->rank == 3 ? multiply_batch : multiply)(self, parts);
    }
}

/* A few real rows times bf16 weights, as in generation, are bound by reading the weights. */
static int is_thin(const levin_view views[VIEWS])
{
    const levin_view *y = &views[Y], *a = &views[A], *b = &views[B], *c = &views[C];
    return y->type == LEVIN_F32 && a->type == LEVIN_F32 && b->type == LEVIN_BF16 &&
           c->type != LEVIN_BF16 && y->rank == 3 && y->shape[0] == 1 && y->shape[1] <= THIN_ROWS &&
           a->strides[2] == 1 && b->strides[1] == 1;
}

static void multiply_thin(gpu *self, const levin_view views[VIEWS])
{
    const levin_view *y = &views[Y], *a = &views[A], *b = &views[B], *c = &views[C];
    LAUNCH(self, thin_product, row_blocks(y->shape[2]), .a = a->data, .b = b->data,
           .c = c->type ? c->data : NULL, .y = y->data, .rows = y->shape[1], .columns = y->shape[2],
           .depth = a->shape[2], .a_stride = a->strides[1], .b_stride = b->strides[2],
           .c_strides = {c->strides[1], c->strides[2]}, .y_stride = y->strides[1]);
}

/* Whether cuBLASLt multiplies them as bf16. --precision=32 also runs on cards that cannot. */
static int are_narrow(const gpu *self, const levin_view *a, const levin_view *b)
{
    return a->type == LEVIN_BF16 && b->type == LEVIN_BF16 && self->precision != PRECISION_FP32;
}

/* Brings the types to a mixture that cuBLASLt has. Widening bf16 is exact. Only the bias of a bf16
 * result is rounded, as under PyTorch's autocast. */
static void multiply_converted(gpu *self, levin_view views[VIEWS])
{
    const levin_view result = views[Y], *c = &views[C];
    const int narrow = are_narrow(self, &views[A], &views[B]);
    for (int i = A; i <= B && !narrow; i++)
        if (views[i].type != LEVIN_F32)
            views[i] = converted(self, views[i], LEVIN_F32);
    const int rounds = !narrow && result.type != LEVIN_F32;
    if (rounds)
        views[Y] = scratch_view(self, LEVIN_F32, result.rank, result.shape);
    const int32_t last = result.rank - 1;
    if (c->type && (c->type != views[Y].type || (c->shape[last] > 1 && c->strides[last] != 1)))
        views[C] = converted(self, *c, views[Y].type);
    multiply(self, views);
    if (rounds)
        gpu_copy_view(self, result, views[Y], 0);
}

void gpu_matmul(gpu *self, levin_view y, levin_view a, levin_view b, levin_view c)
{
    levin_view views[VIEWS] = {y, a, b, c.type ? c : (levin_view){0}};
    const uint64_t kept = self->scratch_used;
    merge_leading_axes(views);
    if (is_thin(views))
        multiply_thin(self, views);
    else
        multiply_converted(self, views);
    self->scratch_used = kept;
}

/* The sums are a bias's gradient, which cuBLASLt can take from the operand as it reads it. Returns
 * 0, leaving y as it was, if it cannot. */
static int multiply_and_sum(gpu *self, product given)
{
    const int native = are_narrow(self, &given.a, &given.b) ||
                       (given.a.type == LEVIN_F32 && given.b.type == LEVIN_F32);
    if (!native || given.y.type != LEVIN_F32 ||
        (given.c.type && !is_matrix_addend(&given.y, &given.c)))
        return 0;
    return gemm(self, &(product){unsqueezed(given.y, 0), unsqueezed(given.a, 0),
                                 unsqueezed(given.b, 0), unsqueezed(given.c, 0), given.sums});
}

static product product_of(const levin_instruction *instruction)
{
    const levin_view *in = instruction->inputs, *out = instruction->outputs, none = {0};
    return (product){out[0], in[0], in[1],
                     instruction->input_count > 2 && in[2].type ? in[2] : none,
                     instruction->output_count > 1 && out[1].type ? out[1] : none};
}

static int accepts(const levin_instruction *instruction, precision arithmetic)
{
    (void)arithmetic;
    const product given = product_of(instruction);
    const levin_view *y = &given.y, *c = &given.c;
    const int64_t depth = given.a.shape[y->rank - 1];
    /* Of a single element, the shape does not tell which sums are meant. */
    if (given.sums.type && (given.sums.type != LEVIN_F32 || y->rank != 2 || view_count(y) == 1))
        return 0;
    return depth > 0 && depth <= INT32_MAX && y->shape[y->rank - 2] <= INT32_MAX &&
           y->shape[y->rank - 1] <= INT32_MAX && (!c->type || is_matrix_addend(y, c) || is_row(c));
}

static void run(gpu *self, const levin_instruction *instruction)
{
    const product given = product_of(instruction);
    /* An algorithm may be refused only when it is run, so a dry run prepares the other way too. */
    if (given.sums.type && multiply_and_sum(self, given) && !self->dry_run)
        return;
    gpu_matmul(self, given.y, given.a, given.b, given.c);
    if (given.sums.type)
        gpu_sum_view(self, given.sums, sums_rows(&given) ? given.a : given.b, 0);
}

const instruction_kind matmul_instruction = {accepts, run};
