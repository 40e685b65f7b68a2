/* Recognises composites that a model has spelled out in simpler operations, as the transformers
 * library does: activations, RMS norm, rotary positions, grouped-query attention and causal masks;
 * and a batch norm with the residual and the ReLU that follow it. */
#include "core/compiler/passes/passes.h"

#include <math.h>

enum { MOST_DEPTH = 10, MOST_FACTOR_DEPTH = 3 };

/* Whether a view passes gradients on to its root. */
static bool is_attached(const ir_value *x)
{
    return x->learned == x->root->learned;
}

/* The node that gives `x`, if that applies the function. */
static const ir_node *made_by(const ir_value *x, int32_t function)
{
    const ir_node *node = x->root->node;
    return node->op == &op_map && node->attributes.function == function && ir_is_whole(x) &&
                   is_attached(x)
               ? node
               : NULL;
}

/* Activations. There are many ways to write one, so formulas are compared by their values. They are
 * made of analytic functions alone, and those that agree at a few points agree everywhere. */

static double apply(int32_t function, double a, double b)
{
    switch (function) {
    case LEVIN_FN_ADD:
        return a + b;
    case LEVIN_FN_MULTIPLY:
        return a * b;
    case LEVIN_FN_DIVIDE:
        return a / b;
    case LEVIN_FN_TANH:
        return tanh(a);
    case LEVIN_FN_ERF:
        return erf(a);
    case LEVIN_FN_SIGMOID:
        return 1 / (1 + exp(-a));
    default:
        return NAN;
    }
}

static double evaluate(const ir_value *value, const ir_value *x, double at, int depth);

static double evaluate_node(const ir_node *node, const ir_value *x, double at, int depth)
{
    const double a = evaluate(node->inputs[0], x, at, depth + 1);
    const double b = node->inputs[1] && !isnan(a) ? evaluate(node->inputs[1], x, at, depth + 1) : 0;
    return apply(node->attributes.function, a, b);
}

/* What `value` is where x = `at`, or NaN if it is no such formula in x alone. */
static double evaluate(const ir_value *value, const ir_value *x, double at, int depth)
{
    double constant;
    if (ir_is_filled(value, &constant))
        return constant;
    if (ir_same_view(value, x))
        return value->learned == x->learned ? at : NAN;
    const ir_node *node = made_by(value, value->root->node->attributes.function);
    return node && depth < MOST_DEPTH ? evaluate_node(node, x, at, depth) : NAN;
}

static double activation(int32_t function, double x)
{
    if (function == LEVIN_FN_GELU)
        return x * (1 + erf(x * M_SQRT1_2)) / 2;
    const double cubic = 2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x);
    return x / (1 + exp(function == LEVIN_FN_SILU ? -x : -cubic));
}

static bool computes(const ir_node *product, const ir_value *x, int32_t function)
{
    static const double points[] = {0.7, -0.4, 1.6, -2.1, 3.3, -5, 9, -30};
    for (size_t i = 0; i < LEVIN_COUNT(points); i++)
        if (!(fabs(evaluate_node(product, x, points[i], 0) - activation(function, points[i])) <
              1e-7))
            return false;
    return true;
}

/* Each of these activations is a product that has its argument as a factor, here one of `part`'s.
 */
static ir_value *find_activation(ir_graph *g, const ir_node *product, const ir_node *part,
                                 int depth)
{
    for (int i = 0; i < 2; i++) {
        ir_value *x = part->inputs[i];
        for (int32_t function = LEVIN_FN_GELU; function <= LEVIN_FN_SILU; function++)
            if (!ir_is_virtual(x) && computes(product, x, function))
                return ir_unary(g, function, x);
        const ir_node *inner = depth < MOST_FACTOR_DEPTH ? made_by(x, LEVIN_FN_MULTIPLY) : NULL;
        ir_value *found = inner ? find_activation(g, product, inner, depth + 1) : NULL;
        if (found)
            return found;
    }
    return NULL;
}

/* RMS norm. */

/* Whether `factor` is rsqrt(mean(x * x) + epsilon) over the last axis, broadcast along it. */
static bool is_inverse_rms(const ir_value *factor, const ir_value *x, double *epsilon)
{
    const int32_t last = x->layout.rank - 1;
    ir_value column = *factor;
    column.layout.shape[last] = 1;
    const ir_node *root =
        factor->layout.strides[last] == 0 ? made_by(&column, LEVIN_FN_RSQRT) : NULL;
    const ir_node *sum = root ? made_by(root->inputs[0], LEVIN_FN_ADD) : NULL;
    const ir_node *mean = sum ? made_by(sum->inputs[0], LEVIN_FN_DIVIDE) : NULL;
    double count;
    if (!mean || !ir_is_filled(sum->inputs[1], epsilon) || !(*epsilon >= 0) ||
        !ir_is_filled(mean->inputs[1], &count) || count != (double)ir_size(x, last) ||
        !ir_is_whole(mean->inputs[0]) || !is_attached(mean->inputs[0]))
        return false;
    const ir_node *total = mean->inputs[0]->root->node;
    if (total->op != &op_reduce || total->attributes.function != LEVIN_REDUCE_SUM ||
        total->attributes.axes != 1U << last)
        return false;
    const ir_node *square = made_by(total->inputs[0], LEVIN_FN_MULTIPLY);
    return square && square->inputs[0] == square->inputs[1] && ir_same_view(square->inputs[0], x) &&
           square->inputs[0]->learned == x->learned;
}

static ir_value *find_rms_norm(ir_graph *g, const ir_node *product)
{
    for (int i = 0; i < 4 && product->outputs[0]->layout.rank > 0; i++) {
        const ir_node *normal = made_by(product->inputs[i / 2], LEVIN_FN_MULTIPLY);
        const ir_value *expanded = product->inputs[!(i / 2)];
        ir_value *weight = ir_is(expanded, &op_expand) ? expanded->node->inputs[0] : NULL;
        double epsilon;
        if (normal && weight && weight->layout.rank == 1 &&
            is_inverse_rms(normal->inputs[!(i % 2)], normal->inputs[i % 2], &epsilon))
            return ir_norm(g, LEVIN_OP_RMS_NORM, normal->inputs[i % 2], weight, NULL, epsilon);
    }
    return NULL;
}

/* Batch norm. Its statistics are read before its ReLU comes, so it is extended before the graph is
 * rewritten, and the rewriter then drops the ReLU. */

/* The batch norm that gives `x`, if nothing else reads that. */
static ir_node *private_batch_norm(const ir_value *x)
{
    ir_node *node = x->root->node;
    return node->op == &op_batch_norm && x == node->outputs[0] && x->readers == 1 ? node : NULL;
}

static void extend_batch_norm(ir_node *relu)
{
    const ir_node *sum = made_by(relu->inputs[0], LEVIN_FN_ADD);
    ir_node *norm = private_batch_norm(relu->inputs[0]);
    for (int i = 0; i < 2 && !norm && sum && sum->outputs[0]->readers == 1; i++) {
        ir_node *term = private_batch_norm(sum->inputs[i]);
        ir_value *other = sum->inputs[!i];
        if (term && other->node->number < term->number &&
            ir_same_strides(&other->layout, &term->outputs[0]->layout)) {
            norm = term;
            norm->inputs[BATCH_NORM_ADDEND] = other;
        }
    }
    if (!norm)
        return;
    norm->attributes.function = LEVIN_FN_RELU;
    relu->inputs[0] = norm->outputs[0];
}

static bool is_relu(const ir_node *node)
{
    return node->op == &op_map && node->attributes.function == LEVIN_FN_RELU;
}

static bool is_rectified(const ir_value *x)
{
    return ir_is(x, &op_batch_norm) && x->node->attributes.function && x == x->node->outputs[0];
}

/* Rotary positions: x cos + concatenate(-x2, x1) sin, where x1 and x2 are the halves of x. */

/* The update that gives `x`, if it fills a new part of the last axis. */
static const ir_node *part_of_row(const ir_value *x)
{
    const ir_node *node = x->node;
    return node->op == &op_update && node->attributes.flags == UPDATE_FIRST &&
                   ir_is(node->inputs[0], &op_slice) &&
                   node->inputs[0]->node->attributes.axis == x->layout.rank - 1
               ? node
               : NULL;
}

static ir_value *same_columns(ir_graph *g, ir_value *x, const ir_node *part)
{
    const ir_attributes *window = &part->inputs[0]->node->attributes;
    return ir_slice(g, x, window->axis, window->slice.start, window->slice.count, 1);
}

/* Computes each half by itself, so that the swapped halves are never stored. */
static ir_value *find_rotation(ir_graph *g, const ir_node *sum)
{
    const ir_node *plain = made_by(sum->inputs[0], LEVIN_FN_MULTIPLY);
    const ir_node *swapped = made_by(sum->inputs[1], LEVIN_FN_MULTIPLY);
    const ir_node *second = plain && swapped ? part_of_row(swapped->inputs[0]) : NULL;
    const ir_node *first = second ? part_of_row(second->inputs[0]->node->inputs[0]) : NULL;
    if (!first || !ir_is(first->inputs[0]->root, &op_empty) ||
        second->inputs[1]->root != plain->inputs[0]->root)
        return NULL;
    ir_value *halves[2];
    for (int i = 0; i < 2; i++) {
        const ir_node *part = i == 0 ? first : second;
        ir_value *own = ir_multiply(g, same_columns(g, plain->inputs[0], part),
                                    same_columns(g, plain->inputs[1], part));
        halves[i] = ir_add(
            g, own, ir_multiply(g, part->inputs[1], same_columns(g, swapped->inputs[1], part)));
    }
    return ir_concatenate(g, 2, halves, sum->outputs[0]->layout.rank - 1);
}

/* Attention. */

/* If x[N,H,S,D] repeats each of fewer heads, the [N,G,H/G,S,D] that it is a copy of. */
static ir_value *repeated_heads(ir_graph *g, const ir_value *x)
{
    const ir_node *copy = made_by(x->root, LEVIN_FN_CAST);
    ir_value *groups = copy ? copy->inputs[0] : NULL;
    if (!groups || groups->type != LEVIN_F32 || groups->layout.rank != 5 ||
        ir_broadcast_axes(&groups->layout) != 1U << 2 || !is_attached(x) || !ir_covers_root(g, x) ||
        !ir_has_order(g, &x->layout, ROW_MAJOR) || !ir_has_order(g, &x->root->layout, ROW_MAJOR))
        return NULL;
    return ir_size(groups, 0) == ir_size(x, 0) && ir_size(groups, 3) == ir_size(x, 2) &&
                   ir_size(groups, 4) == ir_size(x, 3)
               ? groups
               : NULL;
}

/* Whether an element of `x` is its index along that axis, counted from the end. */
static bool counts_along(const ir_value *x, int32_t axis)
{
    const ir_attributes *position = &x->root->node->attributes;
    bool counts = ir_is(x->root, &op_position) && !position->flags &&
                  position->layout.offset == 0 && x->layout.offset == 0;
    for (int32_t at = 0; at < x->layout.rank; at++)
        counts &= ir_size(x, at) == 1 || x->layout.strides[at] == (at == x->layout.rank + axis);
    return counts;
}

/* The element-wise node that gives the matrices of a mask, each whole and not transposed. */
static const ir_node *mask_source(const ir_value *mask)
{
    const ir_layout *view = &mask->layout, *root = &mask->root->layout;
    bool same = ir_is(mask->root, &op_map) && root->rank >= 2 && view->offset == 0;
    for (int32_t back = 1; back <= 2 && same; back++)
        same = view->shape[view->rank - back] == root->shape[root->rank - back] &&
               view->strides[view->rank - back] == root->strides[root->rank - back];
    return same ? mask->root->node : NULL;
}

/* What a conjunction of conditions includes. */
enum { HIDES_LATER_KEYS = 1, HIDES_OTHER_KEYS = 2 };

static int classify_condition(const ir_value *seen, int depth)
{
    const ir_node *node = mask_source(seen), *cast = made_by(seen->root, LEVIN_FN_CAST);
    if (cast && ir_is(cast->inputs[0]->root, &op_fill) &&
        cast->inputs[0]->root->node->attributes.integer != 0)
        return 0;
    if (node && node->attributes.function == LEVIN_FN_AND && depth < MOST_DEPTH)
        return classify_condition(node->inputs[0], depth + 1) |
               classify_condition(node->inputs[1], depth + 1);
    if (node && node->attributes.function == LEVIN_FN_LESS_EQUAL &&
        counts_along(node->inputs[0], -1) && counts_along(node->inputs[1], -2))
        return HIDES_LATER_KEYS;
    return HIDES_OTHER_KEYS;
}

static void simplify_attention(ir_graph *g, ir_node *attention)
{
    ir_value **inputs = attention->inputs;
    ir_value *groups[] = {repeated_heads(g, inputs[1]), repeated_heads(g, inputs[2])};
    for (int i = 0;
         i < 2 && groups[0] && groups[1] && ir_size(groups[0], 1) == ir_size(groups[1], 1); i++)
        inputs[1 + i] = ir_squeeze(g, ir_slice(g, groups[i], 2, 0, 1, 1), 1U << 2);

    const ir_node *choice = inputs[3] ? mask_source(inputs[3]) : NULL;
    double seen, hidden;
    if (!choice || choice->attributes.function != LEVIN_FN_WHERE ||
        !ir_is_filled(choice->inputs[1], &seen) || !ir_is_filled(choice->inputs[2], &hidden) ||
        seen != 0 || hidden != -INFINITY)
        return;
    const int hides = classify_condition(choice->inputs[0], 0);
    attention->attributes.flags |= (hides & HIDES_LATER_KEYS) != 0;
    inputs[3] = hides & HIDES_OTHER_KEYS ? inputs[3] : NULL;
}

static bool recognise(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    (void)self;
    if (node->op->instruction == LEVIN_INSTRUCTION_ATTENTION) {
        ir_node attention = *node;
        simplify_attention(g, &attention);
        results[0] = ir_append(g, &attention)->outputs[0];
    } else if (node->op == &op_map && node->attributes.function == LEVIN_FN_MULTIPLY &&
               node->attributes.type == LEVIN_F32) {
        results[0] = find_rms_norm(g, node);
        results[0] = results[0] ? results[0] : find_activation(g, node, node, 0);
    } else if (node->op == &op_map && node->attributes.function == LEVIN_FN_ADD) {
        results[0] = find_rotation(g, node);
    } else if (is_relu(node) && is_rectified(node->inputs[0])) {
        results[0] = node->inputs[0];
    }
    return results[0];
}

void pass_patterns(compilation *self)
{
    ir_graph *g = &self->program->graph;
    count_readers(g);
    for (uint32_t i = 0; i < g->node_count; i++) {
        g->nodes[i]->number = i;
        if (is_relu(g->nodes[i]))
            extend_batch_norm(g->nodes[i]);
    }
    rewrite_graph(self, recognise);
}
