/* Fuses element-wise nodes into programs that make one pass over memory.
 *
 * Going backward, a node joins the group of its earliest reader if that group reads it whole and
 * only element by element. Its result then stays in registers, and is stored as well only if some
 * later node reads it. Failing that, it joins the group that comes next if that has its shape, so
 * that inputs which the two share are read once. Constants and positions are computed wherever they
 * are used. */
#include "core/compiler/passes/passes.h"

#include <math.h>
#include <string.h>

#define NO_READER UINT32_MAX

enum { MOST_NAMED = 4 };

/* What the nodes seen so far do with a root. */
typedef struct usage {
    uint32_t first;  /* The earliest group that reads it. */
    bool whole;      /* That group can take it from a register. */
    uint32_t stored; /* The last group that needs it in memory, or 0. */
} usage;

/* Upper bounds on a group's program. */
typedef struct cost {
    int steps, views;
} cost;

static bool is_elementwise(const ir_node *node)
{
    return node->op->flags & OP_ELEMENTWISE;
}

static cost cost_of(const ir_node *node)
{
    cost total = {2, 1};
    for (int i = 0; i < IR_INPUTS && node->inputs[i]; i++) {
        total.steps++;
        total.views += !ir_is(node->inputs[i]->root, &op_fill);
    }
    return total;
}

static void note_reads(const ir_node *node, usage *usages)
{
    for (int i = 0; i < IR_INPUTS; i++) {
        const ir_value *input = node->inputs[i];
        if (!input || (is_elementwise(node) && ir_is_virtual(input)))
            continue;
        usage *use = &usages[input->root->number];
        const bool whole = is_elementwise(node) && ir_is_whole(input) && !(node->tied[0] && i == 0);
        const uint32_t later = node->number < use->first ? use->first : node->number;
        if (node->number != use->first && later != NO_READER && later > use->stored)
            use->stored = later;
        if (node->number <= use->first) {
            use->whole = whole && (node->number < use->first || use->whole);
            use->first = node->number;
        }
    }
}

/* `saved` counts the loads and stores that the two no longer need. */
static bool join(ir_graph *g, ir_node *node, uint32_t group, int saved, cost *costs)
{
    const cost own = cost_of(node);
    const cost joined = {costs[group].steps + own.steps - saved,
                         costs[group].views + own.views - saved};
    if (g->nodes[group]->stage != node->stage || joined.steps > LEVIN_MAX_STEPS ||
        joined.views > LEVIN_MAX_VIEWS)
        return false;
    costs[group] = joined;
    node->number = group;
    return true;
}

/* A bf16 result is rounded only as it is stored, so its readers must load it. */
static bool join_reader(ir_graph *g, ir_node *node, const usage *use, cost *costs)
{
    const ir_value *result = node->outputs[0];
    return use->first != NO_READER && use->whole && result->root == result &&
           result->type != LEVIN_BF16 && join(g, node, use->first, use->stored ? 1 : 2, costs);
}

static bool join_next(ir_graph *g, ir_node *node, const usage *use, uint32_t next, cost *costs)
{
    return next < use->first && use->first != NO_READER && g->nodes[next]->op == &op_map &&
           ir_same_strides(&node->outputs[0]->layout, &g->nodes[next]->outputs[0]->layout) &&
           join(g, node, next, 0, costs);
}

static const usage *usage_of(const ir_node *node, int output, const usage *usages)
{
    return node->outputs[output] ? &usages[node->outputs[output]->root->number] : NULL;
}

void fuse_elementwise(ir_graph *g, bool enabled)
{
    usage *usages = IR_NEW(g, usage, (size_t)g->node_count * IR_OUTPUTS);
    cost *costs = IR_NEW(g, cost, g->node_count);
    for (uint32_t i = 0; i < g->node_count; i++)
        for (uint32_t output = 0; output < IR_OUTPUTS; output++) {
            usages[i * IR_OUTPUTS + output].first = NO_READER;
            if (g->nodes[i]->outputs[output])
                g->nodes[i]->outputs[output]->root->number = i * IR_OUTPUTS + output;
        }

    for (uint32_t i = g->node_count, next = NO_READER; i-- > 0;) {
        ir_node *node = g->nodes[i];
        node->number = i;
        if (node->op->flags & OP_VIEW)
            continue;
        const usage *own = enabled && node->op == &op_map ? usage_of(node, 0, usages) : NULL;
        const bool in_registers = own && join_reader(g, node, own, costs);
        if (!in_registers && !(own && join_next(g, node, own, next, costs)) &&
            !(node->op->flags & OP_SOURCE))
            next = i;
        costs[i] = is_elementwise(node) ? cost_of(node) : costs[i];
        for (int output = 0; output < IR_OUTPUTS; output++) {
            const usage *use = usage_of(node, output, usages);
            if (use)
                node->outputs[output]->root->readers =
                    in_registers || use->stored || use->first == NO_READER ? use->stored
                                                                           : use->first;
        }
        note_reads(node, usages);
    }
}

/* Writing a group's program. */

typedef struct assembler {
    ir_graph *graph;
    ir_node *const *members;
    int32_t results[LEVIN_MAX_STEPS]; /* By member: the step that computes it. */
    uint32_t done;                    /* Members. */
    levin_step steps[LEVIN_MAX_STEPS];
    const ir_value *inputs[LEVIN_MAX_VIEWS], *outputs[LEVIN_MAX_VIEWS];
    uint32_t step_count, input_count, output_count;
} assembler;

/* A step that is there already is reused. */
static int32_t emit(assembler *self, levin_step step)
{
    for (uint32_t i = 0; i < self->step_count; i++) {
        const levin_step *other = &self->steps[i];
        if (other->function == step.function && other->type == step.type &&
            memcmp(other->arguments, step.arguments, sizeof step.arguments) == 0 &&
            other->integer == step.integer && other->real == step.real &&
            signbit(other->real) == signbit(step.real))
            return (int32_t)i;
    }
    self->steps[self->step_count] = step;
    return (int32_t)self->step_count++;
}

static int32_t load(assembler *self, const ir_value *x)
{
    const ir_attributes *made = &x->root->node->attributes;
    for (uint32_t i = 0; i < self->done; i++)
        if (x->root == self->members[i]->outputs[0])
            return self->results[i];
    if (ir_is(x->root, &op_fill))
        return emit(self, (levin_step){LEVIN_FN_CONSTANT,
                                       x->type,
                                       {-1, -1, -1},
                                       .integer = made->integer,
                                       .real = made->real});
    for (uint32_t i = 0; i < self->step_count; i++) {
        const levin_step *step = &self->steps[i];
        const bool loads = step->function == LEVIN_FN_LOAD || step->function == LEVIN_FN_POSITION;
        if (loads && ir_same_view(self->inputs[step->integer], x))
            return (int32_t)i;
    }
    self->inputs[self->input_count] = x;
    return emit(self, (levin_step){ir_is_virtual(x) ? LEVIN_FN_POSITION : LEVIN_FN_LOAD,
                                   ir_wide_type(x->type),
                                   {-1, -1, -1},
                                   .integer = self->input_count++});
}

static int32_t compute(assembler *self, const ir_node *node)
{
    const ir_attributes *attributes = &node->attributes;
    if (node->op->flags & OP_VIRTUAL)
        return load(self, node->outputs[0]);
    if (node->op == &op_update && !(attributes->flags & UPDATE_ADDS))
        return load(self, node->inputs[1]);
    levin_step step = {node->op == &op_update ? LEVIN_FN_ADD : attributes->function,
                       ir_wide_type(node->outputs[0]->type),
                       {-1, -1, -1},
                       .integer = attributes->integer};
    for (int i = 0; i < 3 && node->inputs[i]; i++)
        step.arguments[i] = load(self, node->inputs[i]);
    if (step.function == LEVIN_FN_CAST && self->steps[step.arguments[0]].type == step.type)
        return step.arguments[0];
    return emit(self, step);
}

/* Such as "add + relu". */
static const char *name_of(const assembler *self)
{
    ir_graph *g = self->graph;
    const char *name = NULL;
    int named = 0;
    for (uint32_t i = 0; i < self->step_count && named <= MOST_NAMED; i++) {
        if (self->steps[i].function > LEVIN_FN_UNIFORM)
            continue;
        const char *next = named++ < MOST_NAMED ? ir_function_name(self->steps[i].function) : "...";
        name = name ? ir_format(g->context, &g->pool, "%s + %s", name, next) : next;
    }
    return name ? name : self->input_count ? "copy" : "fill";
}

static void *keep(ir_graph *g, const void *items, uint32_t count, size_t size)
{
    return memcpy(ir_allocate(g->context, &g->pool, count, size), items, count * size);
}

instruction fused_instruction(ir_graph *g, ir_node *const *members, uint32_t count)
{
    assembler self = {g, members};
    for (; self.done < count; self.done++)
        self.results[self.done] = compute(&self, members[self.done]);
    for (uint32_t i = 0; i < count; i++) {
        const ir_value *result = members[i]->outputs[0];
        if (i + 1 < count && !result->root->readers)
            continue;
        self.outputs[self.output_count] = result;
        emit(&self, (levin_step){LEVIN_FN_STORE,
                                 self.steps[self.results[i]].type,
                                 {self.results[i], -1, -1},
                                 .integer = self.output_count++});
    }
    return (instruction){.code = LEVIN_INSTRUCTION_MAP,
                         .name = name_of(&self),
                         .stage = members[0]->stage,
                         .inputs = keep(g, self.inputs, self.input_count, sizeof(ir_value *)),
                         .outputs = keep(g, self.outputs, self.output_count, sizeof(ir_value *)),
                         .input_count = self.input_count,
                         .output_count = self.output_count,
                         .steps = keep(g, self.steps, self.step_count, sizeof(levin_step)),
                         .step_count = self.step_count};
}
