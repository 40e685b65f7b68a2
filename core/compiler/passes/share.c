/* Common subexpression elimination, for values that have no gradient. Each layer of a model makes
 * its own masks and constants, and each loss counts its own labels; here the equal ones merge. */
#include "core/compiler/passes/passes.h"

#include <levin/random.h>
#include <math.h>
#include <string.h>

static bool is_shareable(const ir_node *node)
{
    const uint32_t flags = node->op->flags;
    return !node->outputs[0]->learned && node->op != &op_classified &&
           (flags & (OP_VIRTUAL | OP_VIEW) || node->op == &op_map || node->op == &op_reduce);
}

static bool same_attributes(const ir_attributes *a, const ir_attributes *b)
{
    return a->type == b->type && a->function == b->function && a->axis == b->axis &&
           a->flags == b->flags && a->axes == b->axes && a->integer == b->integer &&
           a->real == b->real && signbit(a->real) == signbit(b->real) &&
           memcmp(&a->order, &b->order, sizeof a->order) == 0 &&
           a->layout.offset == b->layout.offset && ir_same_strides(&a->layout, &b->layout);
}

static bool are_equal(const ir_node *a, const ir_node *b)
{
    const ir_attributes *mine = &a->attributes, *other = &b->attributes;
    return a->op == b->op && memcmp(a->inputs, b->inputs, sizeof a->inputs) == 0 &&
           same_attributes(mine, other) &&
           (a->op != &op_slice || memcmp(&mine->slice, &other->slice, sizeof mine->slice) == 0);
}

/* Of what most often differs between nodes that have the same operation. */
static uint64_t hash_of(const ir_node *node)
{
    const ir_layout *layout = &node->outputs[0]->layout;
    uint64_t hash;
    memcpy(&hash, &node->attributes.real, sizeof hash);
    const uint64_t parts[] = {(uintptr_t)node->inputs[0], (uintptr_t)node->inputs[1],
                              (uint64_t)node->attributes.integer, (uint64_t)layout->offset,
                              (uint64_t)layout->shape[0]};
    for (size_t i = 0; i < LEVIN_COUNT(parts); i++)
        hash = levin_random(hash, parts[i]);
    return hash;
}

/* Nodes come in order of their stages, so the one that is kept is in time for all readers. */
static bool share(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    if (!is_shareable(node))
        return false;
    const size_t capacity = 2 * (size_t)self->previous.node_count;
    if (!self->table)
        self->table = ir_allocate(g->context, &self->previous.pool, capacity, sizeof(ir_node *));
    size_t slot = hash_of(node) % capacity;
    while (self->table[slot] && !are_equal(self->table[slot], node))
        slot = (slot + 1) % capacity;
    if (!self->table[slot])
        self->table[slot] = ir_append(g, node);
    results[0] = self->table[slot]->outputs[0];
    return true;
}

void pass_share(compilation *self)
{
    rewrite_graph(self, share);
}
