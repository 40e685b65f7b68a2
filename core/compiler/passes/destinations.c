/* Has instructions write their results where they are wanted, which saves a pass over memory each:
 * a product takes over the sum that follows it and the sums of an operand, which are a bias's
 * gradient; and the parts of a concatenation are computed in their places.
 *
 * So from here on an output may be a view, and several nodes may write parts of one root. Its
 * `node` is the last of them. */
#include "core/compiler/passes/passes.h"

#include <string.h>

/* A weight's gradient comes within so many nodes of its bias's. */
enum { LOOK_AHEAD = 32 };

/* A view for `node` to write, which needs no node of its own. */
static ir_value *view_for(ir_graph *g, ir_node *node, ir_value *root, const ir_layout *layout)
{
    ir_value *view = IR_NEW(g, ir_value, 1);
    *view = (ir_value){node, root, root->type, *layout, root->batching, .original = view};
    return view;
}

/* The product that gives `x` in this stage and for no other reader, if it has no addend yet. A
 * recomputed one must be treated as its original is, to give the same bits. */
static const ir_node *private_product(ir_graph *g, const ir_value *x, uint32_t stage)
{
    const ir_node *node = x->root->node;
    return node->op->instruction == LEVIN_INSTRUCTION_MATMUL && !node->inputs[2] &&
                   node->stage == stage && x->root->readers == 1 &&
                   x->root->original->readers == 1 && ir_covers_root(g, x)
               ? node
               : NULL;
}

/* Whether `c` repeats one dense row, where `x` has the rows of its product. */
static bool is_row(const ir_value *c, const ir_value *x)
{
    const int32_t last = c->layout.rank - 1;
    bool fits = last >= 0 && !ir_is_virtual(c) && ir_size(x, last) == ir_size(x->root, -1) &&
                x->layout.strides[last] == 1 && c->layout.strides[last] == 1;
    for (int32_t axis = 0; axis < last; axis++)
        fits &= ir_size(c, axis) == 1 || c->layout.strides[axis] == 0;
    return fits;
}

/* Turns `sum`, an add or an update, into the product that gives its input `term`. */
static bool fold_sum(const compilation *self, ir_graph *g, ir_node *sum, int term)
{
    const ir_value *x = sum->inputs[term], *c = sum->inputs[!term];
    const ir_node *product = private_product(g, x, sum->stage);
    ir_value *result = sum->outputs[0];
    if (!product || !ir_same_strides(&x->layout, sum->tied[0] ? &c->layout : &result->layout))
        return false;
    const ir_layout *matrix = &x->root->layout;
    ir_layout addend = *matrix;
    addend.offset = c->layout.offset;
    if (!sum->tied[0] && is_row(c, x) && (c->type == LEVIN_F32 || c->type == result->type))
        for (int32_t axis = 0; axis < addend.rank - 1; axis++)
            addend.strides[axis] = 0;
    else if (!ir_same_strides(&x->layout, &c->layout) || c->type != result->type ||
             ir_is_virtual(c))
        return false;

    ir_node folded = *product;
    folded.inputs[2] = view_for(g, c->root->node, c->root, &addend);
    folded.outputs[0] = view_for(g, sum, result, matrix);
    if (!offer_node(self, &folded))
        return false;
    if (sum->tied[0]) {
        folded.tied[0] = folded.inputs[2];
        folded.outputs[0] = result;
    }
    *sum = folded;
    return true;
}

static void fold_sums(const compilation *self, ir_graph *g)
{
    for (uint32_t i = 0; i < g->node_count; i++) {
        ir_node *node = g->nodes[i];
        if (node->op == &op_update && node->attributes.flags & UPDATE_ADDS)
            (void)fold_sum(self, g, node, 1);
        else if (node->op == &op_map && node->attributes.function == LEVIN_FN_ADD)
            (void)(fold_sum(self, g, node, 1) || fold_sum(self, g, node, 0));
    }
}

/* Gives a product the result of `reduce` as a second output, if that sums one of its operands along
 * the axis that the product runs over. */
static bool take_sums(const compilation *self, ir_graph *g, ir_node *product, const ir_node *reduce)
{
    const ir_value *x = reduce->inputs[0];
    ir_value *sums = reduce->outputs[0];
    if (product->op->instruction != LEVIN_INSTRUCTION_MATMUL || product->outputs[1])
        return false;
    for (int i = 0; i < 2; i++) {
        const ir_value *operand = product->inputs[i];
        levin_dim shape[] = {1, 1};
        shape[i] = ir_size(x, -1);
        if (operand->root != x->root || operand->layout.rank != 2 || !ir_covers_root(g, operand) ||
            ir_size(operand, i) != shape[i] || operand->layout.strides[i] != 1)
            continue;
        const ir_layout layout = ir_dense(g, 2, shape, ROW_MAJOR);
        ir_node offered = *product;
        offered.outputs[0] = product->tied[0] ? product->tied[0] : product->outputs[0];
        offered.outputs[1] = view_for(g, product, sums, &layout);
        if (!offer_node(self, &offered))
            return false;
        product->outputs[1] = offered.outputs[1];
        sums->node = product;
        return true;
    }
    return false;
}

static bool sums_columns(ir_graph *g, const ir_node *node)
{
    const ir_value *x = node->inputs[0];
    return node->op == &op_reduce && node->attributes.function == LEVIN_REDUCE_SUM &&
           node->outputs[0]->readers == 1 &&
           ir_count(g, &node->outputs[0]->layout) == ir_size(x, -1) &&
           ir_size(node->outputs[0], -1) != 1 && x->layout.strides[x->layout.rank - 1] == 1 &&
           ir_covers_root(g, x);
}

/* Looks for such a product shortly after node `at` and the update that adds its sums to a gradient,
 * and moves that update behind it. What must move is marked by `number`, which is otherwise 0. */
static void fold_column_sums(const compilation *self, ir_graph *g, uint32_t at)
{
    ir_node *reduce = g->nodes[at], *readers[LOOK_AHEAD];
    uint32_t count = 0, end = at + 1;
    bool updated = false, taken = false;
    reduce->number = true;
    for (; !taken && end < g->node_count && end <= at + LOOK_AHEAD &&
           g->nodes[end]->stage == reduce->stage;
         end++) {
        ir_node *node = g->nodes[end];
        for (int i = 0; i < IR_INPUTS; i++)
            node->number |= node->inputs[i] && node->inputs[i]->node->number;
        updated |= node->op == &op_update && node->inputs[1]->root == reduce->outputs[0];
        if (node->number)
            readers[count++] = node;
        else if (updated)
            taken = take_sums(self, g, node, reduce);
    }
    if (taken) {
        uint32_t kept = at + 1;
        for (uint32_t i = kept; i < end; i++)
            if (!g->nodes[i]->number)
                g->nodes[kept++] = g->nodes[i];
        memcpy(g->nodes + kept, readers, count * sizeof(ir_node *));
        reduce->outputs[0] = NULL;
    }
    for (uint32_t i = at; i < end; i++)
        g->nodes[i]->number = false;
}

/* Sets the `replacement` of each update that fills a part of fresh memory to the last such update's
 * result, which is the whole concatenation. */
static void find_concatenations(ir_graph *g)
{
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_node *node = g->nodes[i];
        if (node->op != &op_update)
            continue;
        const ir_value *before = node->inputs[0]->root;
        const bool fresh =
            ir_is(before, &op_empty) || (ir_is(before, &op_update) && before->replacement);
        node->outputs[0]->replacement =
            fresh && before->readers == 1 && node->attributes.flags & UPDATE_FIRST
                ? node->outputs[0]
                : NULL;
    }
    for (uint32_t i = g->node_count; i-- > 0;) {
        const ir_node *node = g->nodes[i];
        if (node->op == &op_update && node->outputs[0]->replacement)
            node->inputs[0]->root->replacement = node->outputs[0]->replacement;
    }
}

/* Where a node has the output `x`, if it can write that with any strides; or NULL. */
static ir_value **strided_output(const ir_value *x, const ir_layout *wanted)
{
    ir_node *node = x->root->node;
    if (node->op->instruction != LEVIN_INSTRUCTION_ATTENTION_GRADIENT || x->root->readers != 1 ||
        !ir_is_whole(x) || wanted->strides[wanted->rank - 1] != 1)
        return NULL;
    for (int i = 0; i < IR_OUTPUTS; i++)
        if (node->outputs[i] == x->root)
            return &node->outputs[i];
    return NULL;
}

/* Returns the node that now writes the part: the update, as a copy, or the part's producer. */
static ir_node *write_in_place(ir_graph *g, ir_node *update)
{
    ir_value *whole = update->outputs[0]->replacement, *part = update->inputs[1];
    const ir_layout *window = &update->inputs[0]->layout;
    ir_value **output = part->type == whole->type ? strided_output(part, window) : NULL;
    if (output) {
        *output = view_for(g, part->root->node, whole, window);
        return (*output)->node;
    }
    ir_value *view = view_for(g, update, whole, window);
    update->op = &op_map;
    update->attributes = (ir_attributes){whole->type, LEVIN_FN_CAST};
    update->inputs[0] = part;
    update->inputs[1] = update->tied[0] = NULL;
    update->outputs[0] = view;
    return update;
}

/* The nodes have their positions as `number`. */
static void place_parts(ir_graph *g)
{
    find_concatenations(g);
    for (uint32_t i = 0; i < g->node_count; i++) {
        ir_node *node = g->nodes[i];
        ir_value *whole = node->op == &op_update ? node->outputs[0]->replacement : NULL;
        if (!whole)
            continue;
        ir_node *writer = write_in_place(g, node);
        /* An update that is no longer needed must not look like a writer. */
        if (writer != node)
            node->outputs[0] = NULL;
        if (whole->node->op == &op_update || whole->node->number < writer->number)
            whole->node = writer;
    }
}

void pass_destinations(compilation *self)
{
    ir_graph *g = &self->program->graph;
    if (!self->options->accelerator->accepts)
        return;
    count_readers(g);
    place_parts(g);
    fold_sums(self, g);
    ir_prune(g);
    for (uint32_t i = 0; i < g->node_count; i++)
        g->nodes[i]->number = false;
    for (uint32_t i = 0; i < g->node_count; i++)
        if (sums_columns(g, g->nodes[i]))
            fold_column_sums(self, g, i);
    ir_prune(g);
}
