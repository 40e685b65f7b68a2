/* einsum and tensordot. Each axis has a label, and operands are contracted from left to right, each
 * pair by one batched matrix product. Axes of size 1 are dropped first, so that they broadcast. */
#include "plugins/models/pt2/operators/operators.h"

#include <ctype.h>

/* A label is a number below 64. The axes of an ellipsis have the first few, from its right end. */
typedef struct labelled {
    levin_node node;
    int32_t rank;
    uint8_t labels[LEVIN_MAX_AXES];
} labelled;

typedef uint64_t label_set;
static const label_set ELLIPSIS = (1U << LEVIN_MAX_AXES) - 1;

static label_set labels_of(const labelled *x)
{
    label_set set = 0;
    for (int32_t axis = 0; axis < x->rank; axis++)
        set |= UINT64_C(1) << x->labels[axis];
    return set;
}

static void append_label(lowering *self, labelled *x, int label)
{
    if (x->rank == LEVIN_MAX_AXES)
        refuse(self, "needs a tensor of more than %d axes.", LEVIN_MAX_AXES);
    x->labels[x->rank++] = (uint8_t)label;
}

/* Appends those of `from`'s labels that are in the set, in its order. Returns how many. */
static int32_t append_labels(lowering *self, labelled *x, const labelled *from, label_set set)
{
    const int32_t before = x->rank;
    for (int32_t axis = 0; axis < from->rank; axis++)
        if (set >> from->labels[axis] & 1)
            append_label(self, x, from->labels[axis]);
    return x->rank - before;
}

static int32_t axis_of(const labelled *x, int label)
{
    const uint8_t *found = memchr(x->labels, label, (size_t)x->rank);
    return found ? (int32_t)(found - x->labels) : -1;
}

static void remove_label(labelled *x, int32_t axis)
{
    memmove(x->labels + axis, x->labels + axis + 1, (size_t)(--x->rank - axis));
}

/* Drops axes of size 1, and takes the diagonal of a repeated label. */
static void simplify(lowering *self, labelled *x)
{
    for (int32_t axis = x->rank - 1; axis >= 0; axis--) {
        if (size_of(self, x->node, axis) == 1) {
            x->node = emit_regroup(self, x->node, axis, 1, NO_SIZES);
            remove_label(x, axis);
        }
    }
    for (int32_t axis = x->rank - 1; axis >= 0; axis--) {
        const int32_t first = axis_of(x, x->labels[axis]);
        if (first != axis) {
            x->node = emit_move(self, emit_diagonal(self, x->node, 0, first, axis), -1, first);
            remove_label(x, axis);
        }
    }
}

/* Sums over the axes whose labels `order` lacks, and puts the rest in its order. */
static levin_node arrange(lowering *self, labelled x, const labelled *order)
{
    uint32_t summed = 0;
    for (int32_t axis = x.rank - 1; axis >= 0; axis--) {
        if (axis_of(order, x.labels[axis]) < 0) {
            summed |= 1U << axis;
            remove_label(&x, axis);
        }
    }
    int32_t axes[LEVIN_MAX_AXES] = {0};
    for (int32_t i = 0, next = 0; i < order->rank; i++)
        if (axis_of(&x, order->labels[i]) >= 0)
            axes[next++] = axis_of(&x, order->labels[i]);
    return emit_permute(self, emit_reduce(self, LEVIN_REDUCE_SUM, x.node, summed), axes);
}

static labelled contract(lowering *self, const labelled *a, const labelled *b, label_set needed)
{
    const label_set shared = labels_of(a) & labels_of(b);
    labelled result = {0};
    const int32_t leading = append_labels(self, &result, a, shared & needed);
    labelled left = result, right = result;
    const int32_t rows = append_labels(self, &left, a, ~shared & needed);
    const int32_t inner = append_labels(self, &left, a, shared & ~needed);
    append_labels(self, &right, a, shared & ~needed);
    const int32_t columns = append_labels(self, &right, b, ~shared & needed);
    append_labels(self, &result, a, ~shared & needed);
    append_labels(self, &result, b, ~shared & needed);

    levin_node x = arrange(self, *a, &left), y = arrange(self, *b, &right);
    levin_shape shape = shape_of(self, x);
    shape.rank = leading + rows;
    for (int32_t i = 0; i < columns; i++)
        append_size(self, &shape, size_of(self, y, leading + inner + i));
    x = emit_merge(self, emit_merge(self, x, leading, rows), leading + 1, inner);
    y = emit_merge(self, emit_merge(self, y, leading, inner), leading + 1, columns);
    result.node =
        inner ? EMIT(self, matmul, emit_cast(self, x, LEVIN_F32), emit_cast(self, y, LEVIN_F32))
              : FORMULA(self, "$0 * $1", x, y);
    result.node = emit_reshape(self, result.node, &shape);
    return result;
}

static levin_node contract_all(lowering *self, labelled *operands, uint32_t count,
                               const labelled *output)
{
    label_set *needed_after = allocate(self, count, sizeof *needed_after);
    label_set needed = labels_of(output);
    for (uint32_t i = count; i-- > 0;) {
        simplify(self, &operands[i]);
        needed_after[i] = needed;
        needed |= labels_of(&operands[i]);
    }
    labelled result = operands[0];
    for (uint32_t i = 1; i < count; i++)
        result = contract(self, &result, &operands[i], needed_after[i]);
    return as_result(self, arrange(self, result, output));
}

/* Reads the labels of a tensor of that rank, up to a comma, an arrow or the end. */
static labelled parse_labels(lowering *self, const char **text, int32_t rank)
{
    const size_t length = strcspn(*text, ",-");
    int32_t unnamed = rank;
    for (size_t i = 0; i < length; i++)
        unnamed -= isalpha((unsigned char)(*text)[i]) != 0;
    labelled x = {0};
    for (const char *end = *text + length; *text < end; ++*text) {
        const char c = **text;
        while (c == '.' && unnamed > 0)
            append_label(self, &x, --unnamed);
        if ((c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z'))
            append_label(self, &x, LEVIN_MAX_AXES + (c <= 'Z' ? c - 'A' : c - 'a' + 26));
    }
    if (x.rank != rank)
        refuse(self, "has an equation that does not fit its tensors.");
    return x;
}

/* Without an arrow, the result has the ellipsis, and then the labels that occur once, in order. */
static labelled implicit_output(lowering *self, const labelled *operands, uint32_t count)
{
    label_set seen = 0, repeated = 0;
    for (const labelled *x = operands; x < operands + count; x++) {
        for (int32_t axis = 0; axis < x->rank; axis++) {
            repeated |= seen & UINT64_C(1) << x->labels[axis];
            seen |= UINT64_C(1) << x->labels[axis];
        }
    }
    labelled output = {0};
    for (int label = LEVIN_MAX_AXES - 1; label >= 0; label--)
        if (seen >> label & 1)
            append_label(self, &output, label);
    for (int label = 0; label < 64; label++)
        if ((seen & ~repeated & ~ELLIPSIS) >> label & 1)
            append_label(self, &output, label);
    return output;
}

static levin_node lower_einsum(lowering *self)
{
    const argument *equation = find_argument(self, "equation");
    const uint32_t count = list_length(self, "tensors");
    if (!equation || equation->kind != ARGUMENT_TEXT || count == 0)
        refuse(self, "needs an equation and tensors.");
    ignore_arguments(self, "path");
    const char *text = equation->text;
    labelled *operands = allocate(self, count, sizeof *operands);
    for (uint32_t i = 0; i < count; i++) {
        const levin_node x = tensor_item(self, "tensors", i);
        operands[i] = parse_labels(self, &text, rank_of(self, x));
        operands[i].node = x;
        text += *text == ',';
    }
    const int is_explicit = *text == '-';
    text += is_explicit;
    const labelled output = is_explicit ? parse_labels(self, &text, result_shape(self, 0).rank)
                                        : implicit_output(self, operands, count);
    return contract_all(self, operands, count, &output);
}

/* tensordot or, for variant 1, the inner product of the last axes. */
static levin_node lower_tensordot(lowering *self)
{
    labelled pair[] = {{.node = input_argument(self)}, {.node = tensor_argument(self, "other")}};
    for (int i = 0; i < 2; i++)
        while (pair[i].rank < rank_of(self, pair[i].node))
            append_label(self, &pair[i], i * LEVIN_MAX_AXES + pair[i].rank);
    const uint32_t count = self->rule->variant ? 1 : list_length(self, "dims_self");
    for (uint32_t i = 0; i < count; i++) {
        const int64_t a = spatial_item(self, "dims_self", (int32_t)i, -1);
        const int64_t b = spatial_item(self, "dims_other", (int32_t)i, -1);
        pair[1].labels[checked_axis(self, b, pair[1].rank)] =
            pair[0].labels[checked_axis(self, a, pair[0].rank)];
    }
    ignore_arguments(self, "dims_other");
    labelled output = {0};
    for (int i = 0; i < 2; i++)
        append_labels(self, &output, &pair[i], ~labels_of(&pair[1 - i]));
    return contract_all(self, pair, 2, &output);
}

static const operator_rule RULES[] = {
    {"einsum", .lower = lower_einsum},
    {"tensordot", .lower = lower_tensordot},
    {"inner", lower_tensordot, .variant = 1},
};

OPERATOR_FAMILY(CONTRACTIONS, "Contractions", RULES);
