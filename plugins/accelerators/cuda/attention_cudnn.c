/* Attention by cuDNN. It recognises these graphs of products and element-wise operations, and
 * compiles a fused kernel for each. They must keep the form that NVIDIA's frontend gives them.
 *
 * The backward graph is the deterministic one: dS goes through the workspace, so that dQ needs no
 * atomic sums. */
#include "attention.h"
#include "cudnn_plan.h"

#include <math.h>

/* The keys, and backward the values, are transposed. */
enum { Q, K, V, Y, LOG_SUMS, DY, DQ, DK, DV, DOTS, SCALE, MINUS_INFINITY, ONE };

/* Earlier versions have known faults in these kernels. */
enum { FIRST_VERSION = 91002, FIRST_CAPABILITY = 90 };
/* Compiling takes a second or so, which would not pay for each new length of a padded batch. */
enum { LENGTH_UNIT = 128 };
/* dS is quadratic in the length, and Levin's own kernels do without it. */
enum { MOST_WORKSPACE = 1 << 30 };

/* The shapes of intermediate results. */
typedef struct shapes {
    levin_view scores, rows;
} shapes;

static shapes shapes_of(const cudnn_call *call)
{
    const int64_t *q = call->views[Q].shape;
    return (shapes){row_major(NULL, 0, 4, (int64_t[]){q[0], q[1], q[2], call->views[K].shape[3]}),
                    row_major(NULL, 0, 4, (int64_t[]){q[0], q[1], q[2], 1})};
}

static descriptor floats_like(cudnn_graph *graph, const levin_view *layout)
{
    return cudnn_virtual(graph, CUDNN_DATA_FLOAT, layout);
}

/* These add an operation, and return its result `to`. */

static descriptor matmul(cudnn_graph *graph, descriptor a, descriptor b, descriptor to)
{
    descriptor how = DESCRIBE(
        graph, MATMUL, ATTRIBUTE(MATMUL_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT));
    cudnn_add_operation(graph,
                        DESCRIBE(graph, OPERATION_MATMUL, LINK(OPERATION_MATMUL_ADESC, a),
                                 LINK(OPERATION_MATMUL_BDESC, b), LINK(OPERATION_MATMUL_CDESC, to),
                                 LINK(OPERATION_MATMUL_DESC, how)));
    return to;
}

static descriptor reduce(cudnn_graph *graph, cudnnReduceTensorOp_t reduction, descriptor x,
                         descriptor to)
{
    descriptor how = DESCRIBE(
        graph, REDUCTION,
        ATTRIBUTE(REDUCTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT),
        ATTRIBUTE(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, cudnnReduceTensorOp_t, reduction));
    cudnn_add_operation(
        graph, DESCRIBE(graph, OPERATION_REDUCTION, LINK(OPERATION_REDUCTION_DESC, how),
                        LINK(OPERATION_REDUCTION_XDESC, x), LINK(OPERATION_REDUCTION_YDESC, to)));
    return to;
}

static descriptor transpose(cudnn_graph *graph, descriptor x, cudnnDataType_t type,
                            const levin_view *layout)
{
    const levin_view swapped = transposed(*layout);
    descriptor to = cudnn_virtual(graph, type, &swapped);
    cudnn_add_operation(graph, DESCRIBE(graph, OPERATION_RESHAPE, LINK(OPERATION_RESHAPE_XDESC, x),
                                        LINK(OPERATION_RESHAPE_YDESC, to)));
    return to;
}

typedef struct function {
    cudnnPointwiseMode_t mode;
    descriptor x, second, condition; /* The last two may be absent. */
    int64_t axis;                    /* Of an index. */
} function;

static descriptor pointwise(cudnn_graph *graph, function given, descriptor to)
{
    const cudnnDataType_t type =
        given.mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
    /* An attribute without values ends the list. */
    descriptor how =
        DESCRIBE(graph, POINTWISE,
                 ATTRIBUTE(POINTWISE_MODE, POINTWISE_MODE, cudnnPointwiseMode_t, given.mode),
                 ATTRIBUTE(POINTWISE_MATH_PREC, DATA_TYPE, cudnnDataType_t, type),
                 INTEGERS(POINTWISE_AXIS, given.mode == CUDNN_POINTWISE_GEN_INDEX, &given.axis));
    cudnn_add_operation(
        graph,
        DESCRIBE(graph, OPERATION_POINTWISE, LINK(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
                 ATTRIBUTE(OPERATION_POINTWISE_ALPHA1, FLOAT, float, 1),
                 ATTRIBUTE(OPERATION_POINTWISE_ALPHA2, FLOAT, float, 1),
                 LINK(OPERATION_POINTWISE_XDESC, given.x), LINK(OPERATION_POINTWISE_YDESC, to),
                 {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                  given.second != NULL, &given.second},
                 {CUDNN_ATTR_OPERATION_POINTWISE_TDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                  given.condition != NULL, &given.condition}));
    return to;
}

/* APPLY(graph, layout, SUB, x, y) gives floats of that layout. */
#define APPLY(graph, layout, mode, ...)                                                            \
    pointwise(graph, (function){CUDNN_POINTWISE_##mode, __VA_ARGS__}, floats_like(graph, layout))

static descriptor scaled_products(cudnn_graph *graph, const levin_view *layout)
{
    descriptor q = cudnn_argument(graph, Q), k = cudnn_argument(graph, K);
    descriptor products = matmul(graph, q, k, floats_like(graph, layout));
    descriptor scale = cudnn_argument(graph, SCALE);
    return APPLY(graph, layout, MUL, products, scale);
}

static descriptor causally_masked(cudnn_graph *graph, descriptor scores, const levin_view *layout)
{
    descriptor indices[2];
    for (int i = 0; i < 2; i++)
        indices[i] = pointwise(graph, (function){CUDNN_POINTWISE_GEN_INDEX, scores, .axis = 2 + i},
                               cudnn_virtual(graph, CUDNN_DATA_INT32, layout));
    descriptor seen = pointwise(graph, (function){CUDNN_POINTWISE_CMP_GE, indices[0], indices[1]},
                                cudnn_virtual(graph, CUDNN_DATA_BOOLEAN, layout));
    descriptor hidden = cudnn_argument(graph, MINUS_INFINITY);
    return APPLY(graph, layout, BINARY_SELECT, scores, hidden, seen);
}

static void describe_forward(cudnn_graph *graph, const cudnn_call *call)
{
    const shapes of = shapes_of(call);
    descriptor scores = scaled_products(graph, &of.scores);
    if (call->causal)
        scores = causally_masked(graph, scores, &of.scores);
    descriptor maxima =
        reduce(graph, CUDNN_REDUCE_TENSOR_MAX, scores, floats_like(graph, &of.rows));
    descriptor shifted = APPLY(graph, &of.scores, SUB, scores, maxima);
    descriptor powers = APPLY(graph, &of.scores, EXP, shifted);
    descriptor sums = reduce(graph, CUDNN_REDUCE_TENSOR_ADD, powers, floats_like(graph, &of.rows));
    descriptor logs = APPLY(graph, &of.rows, LOG, sums);
    pointwise(graph, (function){CUDNN_POINTWISE_ADD, maxima, logs},
              cudnn_argument(graph, LOG_SUMS));
    descriptor weights = pointwise(graph, (function){CUDNN_POINTWISE_DIV, powers, sums},
                                   cudnn_virtual(graph, CUDNN_DATA_BFLOAT16, &of.scores));
    descriptor v = cudnn_argument(graph, V);
    matmul(graph, weights, v, cudnn_argument(graph, Y));
}

/* result = scores' rows, summed over the heads of each group. */
static void key_gradient(cudnn_graph *graph, const cudnn_call *call, descriptor scores, int rows,
                         int result)
{
    const shapes of = shapes_of(call);
    descriptor left = transpose(graph, scores, CUDNN_DATA_BFLOAT16, &of.scores);
    descriptor right = cudnn_argument(graph, rows), to = cudnn_argument(graph, result);
    const int64_t *shape = call->views[result].shape, heads = of.scores.shape[1];
    if (shape[1] == heads) {
        matmul(graph, left, right, to);
        return;
    }
    const levin_view each = row_major(NULL, 0, 4, (int64_t[]){shape[0], heads, shape[2], shape[3]});
    reduce(graph, CUDNN_REDUCE_TENSOR_ADD,
           matmul(graph, left, right, cudnn_virtual(graph, CUDNN_DATA_BFLOAT16, &each)), to);
}

/* rowsum(dY Y). The factor of 1 stands where dropout's would. */
static descriptor output_dots(cudnn_graph *graph, const cudnn_call *call, const shapes *of)
{
    const levin_view outputs = row_major(NULL, 0, 4, call->views[Y].shape);
    descriptor dy = cudnn_argument(graph, DY), y = cudnn_argument(graph, Y);
    descriptor terms = APPLY(graph, &outputs, MUL, dy, y);
    descriptor sums = reduce(graph, CUDNN_REDUCE_TENSOR_ADD, terms, floats_like(graph, &of->rows));
    descriptor one = cudnn_argument(graph, ONE);
    return pointwise(graph, (function){CUDNN_POINTWISE_MUL, sums, one},
                     cudnn_argument(graph, DOTS));
}

static void describe_backward(cudnn_graph *graph, const cudnn_call *call)
{
    const shapes of = shapes_of(call);
    descriptor dots = output_dots(graph, call, &of);
    descriptor scores = scaled_products(graph, &of.scores);
    descriptor log_sums = cudnn_argument(graph, LOG_SUMS);
    scores = APPLY(graph, &of.scores, SUB, scores, log_sums);
    if (call->causal)
        scores = causally_masked(graph, scores, &of.scores);
    descriptor weights = APPLY(graph, &of.scores, EXP, scores);
    key_gradient(graph, call, weights, DY, DV);

    descriptor dy = cudnn_argument(graph, DY), v = cudnn_argument(graph, V);
    descriptor dscores = matmul(graph, dy, v, floats_like(graph, &of.scores));
    dscores = APPLY(graph, &of.scores, SUB, dscores, dots);
    dscores = APPLY(graph, &of.scores, MUL, dscores, weights);
    dscores = APPLY(graph, &of.scores, MUL, dscores, cudnn_argument(graph, SCALE));
    key_gradient(graph, call, dscores, Q, DK);
    descriptor k = transpose(graph, cudnn_argument(graph, K), CUDNN_DATA_FLOAT, &call->views[K]);
    matmul(graph, dscores, k, cudnn_argument(graph, DQ));
}

/* cuDNN checks the strides of axes of size 1 too, so each gets the extent of the whole view. */
static levin_view with_plain_strides(levin_view view)
{
    int64_t extent = view.shape[3];
    for (int32_t axis = 0; axis < 3; axis++)
        if (view.shape[axis] > 1)
            extent = max_i64(extent, view.shape[axis] * view.strides[axis]);
    for (int32_t axis = 0; axis < 3; axis++)
        view.strides[axis] = view.shape[axis] > 1 ? view.strides[axis] : extent;
    return view;
}

static int suits(const gpu *self, const attention *given)
{
    const levin_view *views[] = {&given->q,  &given->k,  &given->v,  &given->y,
                                 &given->dy, &given->dq, &given->dk, &given->dv};
    for (size_t i = 0; i < LEVIN_COUNT(views); i++)
        if (!has_aligned_rows(views[i]))
            return 0;
    const int64_t length = given->q.shape[2];
    return self->capability >= FIRST_CAPABILITY && !given->mask.type && given->scale > 0 &&
           given->k.shape[2] == length && length % LENGTH_UNIT == 0 &&
           given->q.shape[3] == given->v.shape[3];
}

int attend_by_cudnn(gpu *self, const attention *given)
{
    levin_error absent;
    if (!suits(self, given) || cudnn_open(self, &absent) != LEVIN_OK ||
        cudnn_version(self) < FIRST_VERSION)
        return 0;
    const int backward = given->dy.type != 0;
    _Alignas(CUDNN_ALIGNMENT) float scale = given->scale, hidden = -INFINITY, one = 1;
    cudnn_call call = {
        backward ? describe_backward : describe_forward, .causal = (int16_t)(given->causal != 0),
        .outputs = backward ? 1U << DQ | 1U << DK | 1U << DV : 1U << Y | 1U << LOG_SUMS,
        .most_workspace = MOST_WORKSPACE,
        .views = {[SCALE] = {&scale, LEVIN_F32},
                  [MINUS_INFINITY] = {&hidden, LEVIN_F32},
                  [ONE] = {&one, LEVIN_F32}}};
    const levin_view *views[] = {
        [Q] = &given->q,   [K] = &given->k,   [V] = &given->v,   [Y] = &given->y,
        [DY] = &given->dy, [DQ] = &given->dq, [DK] = &given->dk, [DV] = &given->dv};
    for (size_t i = 0; i < LEVIN_COUNT(views); i++)
        if (views[i] && views[i]->type)
            call.views[i] = with_plain_strides(*views[i]);
    call.views[K] = transposed(call.views[K]);
    if (backward)
        call.views[V] = transposed(call.views[V]);
    const levin_view rows = shapes_of(&call).rows;
    call.views[LOG_SUMS] = row_major(given->log_sums.data, LEVIN_F32, 4, rows.shape);
    call.views[DOTS] = row_major(given->query_terms, LEVIN_F32, 4, rows.shape);
    return !cudnn_run(self, &call);
}
