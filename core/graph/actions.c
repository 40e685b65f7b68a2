/* Writes out a pass as actions: the steps forward and then, in training, their gradients in
 * reverse. Each block of memory is live from the first action that names it to the last. */
#include "core/graph/program.h"

#include "sdk/support/buffer.h"

#include <stdlib.h>

/* Where a home's data and gradient are, at this point of the pass. */
typedef struct value {
    place data, gradient;
    place saved; /* What its step left for the backward pass. */
    bool needed; /* While its unit is being recomputed. */
} value;

typedef struct scheduler {
    program *program;
    const node *nodes;
    value *values;
    uint32_t *holders; /* By block: the homes whose gradient it is. */
    uint32_t stage;
} scheduler;

/* Bounds for one step, forward, recomputed and backward. */
enum { STEP_ACTIONS = 3 + 3 * LEVIN_OP_INPUTS, STEP_BLOCKS = 4 + 2 * LEVIN_OP_INPUTS };

static value *value_of(const scheduler *self, levin_node index)
{
    return &self->values[self->program->homes[index]];
}

static place new_block(scheduler *self, uint64_t size)
{
    program *made = self->program;
    made->blocks[made->block_count] = (arena_block){.size = size, .first = UINT32_MAX};
    self->holders[made->block_count] = 1;
    return (place){IN_BLOCK, made->block_count++};
}

static place block_for(scheduler *self, levin_node index)
{
    const int64_t elements = node_elements(&self->nodes[index], self->program->use.samples);
    return new_block(self, (uint64_t)elements * sizeof(float));
}

static void touch(program *made, place at)
{
    if (at.kind != IN_BLOCK)
        return;
    arena_block *block = &made->blocks[at.index];
    block->first = block->first == UINT32_MAX ? made->action_count : block->first;
    block->last = made->action_count;
}

static void emit(scheduler *self, action next)
{
    program *made = self->program;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        touch(made, next.inputs[i]);
        touch(made, next.input_gradients[i]);
    }
    touch(made, next.output);
    touch(made, next.saved);
    touch(made, next.output_gradient);
    next.stage = self->stage;
    made->actions[made->action_count++] = next;
}

static void emit_move(scheduler *self, levin_node size, place from, place to, bool add)
{
    emit(self,
         (action){
             .kind = ACTION_MOVE, .size = size, .inputs = {from}, .output = to, .accumulate = add});
}

static void emit_forward(scheduler *self, uint32_t index)
{
    const step *run = &self->program->steps[index];
    action forward = {.kind = ACTION_FORWARD, .step = index};
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        forward.inputs[i] = value_of(self, run->inputs[i])->data;
    forward.output = node_is_loss(&self->nodes[run->node]) ? (place){IN_TOTALS, 0}
                                                           : block_for(self, run->output);
    if (run->computed && run->needs.saved_bytes)
        forward.saved = new_block(self, run->needs.saved_bytes);
    value_of(self, run->output)->data = forward.output;
    value_of(self, run->output)->saved = forward.saved;
    emit(self, forward);
}

/* Sums hand one block to all their addends, so a gradient is copied before it is added to. */
static place unshared_gradient(scheduler *self, levin_node index)
{
    place *gradient = &value_of(self, index)->gradient;
    if (gradient->kind == IN_BLOCK && self->holders[gradient->index] > 1) {
        const place shared = *gradient;
        self->holders[shared.index]--;
        *gradient = block_for(self, index);
        emit_move(self, index, shared, *gradient, false);
    }
    return *gradient;
}

/* Finds the place for a contribution to a node's gradient, and whether to add to what is there.
 * A parameter that is not `overwritten` is cleared when its unit is entered. */
static place gradient_for(scheduler *self, levin_node index, bool only_adds, bool *add)
{
    place *gradient = &value_of(self, index)->gradient;
    const node *home = &self->nodes[self->program->homes[index]];
    *add = only_adds || gradient->kind != NOWHERE;
    if (gradient->kind != NOWHERE)
        return unshared_gradient(self, index);
    if (home->parameter >= 0) {
        *add |= node_elements(&self->nodes[index], 1) < node_elements(home, 1);
        self->program->overwritten[home->parameter] = !*add;
        return *gradient = (place){IN_GRADIENTS, (uint32_t)home->parameter};
    }
    *gradient = block_for(self, index);
    if (only_adds)
        emit_move(self, index, (place){0}, *gradient, false);
    return *gradient;
}

/* Whether an earlier input is the same tensor, as in x * x. */
static bool is_repeated(const scheduler *self, const step *run, int input)
{
    for (int i = 0; i < input; i++)
        if ((run->computed & 1U << i) &&
            value_of(self, run->inputs[i]) == value_of(self, run->inputs[input]))
            return true;
    return false;
}

static void emit_kernel_backward(scheduler *self, uint32_t index)
{
    const step *run = &self->program->steps[index];
    const value *output = value_of(self, run->output);
    const bool only_adds = self->nodes[run->node].operation.code == LEVIN_OP_CUSTOM;
    action backward = {.kind = ACTION_BACKWARD,
                       .step = index,
                       .saved = output->saved,
                       .output_gradient = output->gradient};
    if (run->needs.tensors & LEVIN_NEEDS_OUTPUT)
        backward.output = output->data;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        if (run->needs.tensors & 1U << i)
            backward.inputs[i] = value_of(self, run->inputs[i])->data;
        if (!(run->computed & 1U << i))
            continue;
        /* A kernel may assume that its gradients do not overlap. */
        const bool aside = is_repeated(self, run, i);
        bool add = only_adds;
        backward.input_gradients[i] = aside ? block_for(self, run->inputs[i])
                                            : gradient_for(self, run->inputs[i], only_adds, &add);
        if (aside && only_adds)
            emit_move(self, run->inputs[i], (place){0}, backward.input_gradients[i], false);
        backward.accumulate |= (uint32_t)add << i;
    }
    emit(self, backward);
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        if ((run->computed & 1U << i) && is_repeated(self, run, i))
            emit_move(self, run->inputs[i], backward.input_gradients[i],
                      value_of(self, run->inputs[i])->gradient, true);
}

static void emit_backward(scheduler *self, uint32_t index)
{
    const step *run = &self->program->steps[index];
    const place incoming = value_of(self, run->output)->gradient;
    if (incoming.kind == NOWHERE && !node_is_loss(&self->nodes[run->node]))
        return;
    if (run->computed)
        emit_kernel_backward(self, index);
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        if (!(run->forwarded & 1U << i))
            continue;
        value *addend = value_of(self, run->inputs[i]);
        if (addend->gradient.kind == NOWHERE) {
            addend->gradient = incoming;
            self->holders[incoming.index]++;
        } else {
            emit_move(self, run->inputs[i], incoming, unshared_gradient(self, run->inputs[i]),
                      true);
        }
    }
    if (incoming.kind == IN_BLOCK)
        self->holders[incoming.index]--;
}

/* Runs again, into new blocks, those of a unit's steps that its backward pass depends on. The
 * blocks of the first run thereby end their lives in the forward pass. */
static void emit_recomputation(scheduler *self, uint32_t begin, uint32_t end)
{
    const step *steps = self->program->steps;
    for (uint32_t index = begin; index < end; index++)
        value_of(self, steps[index].output)->needed = false;
    for (uint32_t index = end; index-- > begin;) {
        const step *run = &steps[index];
        const uint32_t read = run->computed ? run->needs.tensors : 0;
        value *output = value_of(self, run->output);
        output->needed |= (read & LEVIN_NEEDS_OUTPUT) || output->saved.kind != NOWHERE;
        for (int i = 0; i < LEVIN_OP_INPUTS; i++)
            value_of(self, run->inputs[i])->needed |= output->needed || (read & 1U << i);
    }
    for (uint32_t index = begin; index < end; index++)
        if (value_of(self, steps[index].output)->needed)
            emit_forward(self, index);
}

static void emit_backward_pass(scheduler *self)
{
    const program *made = self->program;
    for (uint32_t end = made->step_count, begin = end; end > 0; end = begin) {
        const uint32_t unit = self->nodes[made->steps[end - 1].node].unit;
        while (begin > 0 && self->nodes[made->steps[begin - 1].node].unit == unit)
            begin--;
        self->stage = 2 * made->graph->unit_count - 1 - unit;
        /* The last unit has only just run, so recomputing it would save nothing. */
        if (made->use.recompute && end < made->step_count)
            emit_recomputation(self, begin, end);
        for (uint32_t index = end; index-- > begin;)
            emit_backward(self, index);
    }
}

static void emit_pass(scheduler *self)
{
    const program *made = self->program;
    const blueprint *graph = made->graph;
    self->values[graph->input].data.kind = IN_INPUTS;
    self->values[graph->target].data.kind = IN_TARGETS;
    self->values[0].data.kind = NOWHERE;
    for (levin_node index = 1; index < graph->node_count; index++)
        if (self->nodes[index].parameter >= 0)
            self->values[index].data = (place){IN_WEIGHTS, (uint32_t)self->nodes[index].parameter};

    for (uint32_t index = 0; index < made->step_count; index++) {
        self->stage = self->nodes[made->steps[index].node].unit;
        emit_forward(self, index);
    }
    if (made->use.mode == LEVIN_PASS_TRAIN)
        emit_backward_pass(self);
    if (made->use.mode == LEVIN_PASS_PREDICT) {
        const levin_node prediction = self->nodes[graph->loss].operation.inputs[0];
        emit(self, (action){.kind = ACTION_PREDICT,
                            .size = prediction,
                            .inputs = {value_of(self, prediction)->data}});
    }
}

levin_status program_schedule(program *self, levin_error *error)
{
    const size_t steps = (size_t)self->step_count + 1;
    self->actions = calloc(steps * STEP_ACTIONS, sizeof *self->actions);
    self->blocks = calloc(steps * STEP_BLOCKS, sizeof *self->blocks);
    self->overwritten = calloc(self->graph->parameter_count + 1, sizeof *self->overwritten);
    scheduler making = {.program = self,
                        .nodes = self->graph->nodes,
                        .values = calloc((size_t)self->graph->node_count, sizeof(value)),
                        .holders = calloc(steps * STEP_BLOCKS, sizeof(uint32_t))};
    const bool allocated =
        self->actions && self->blocks && self->overwritten && making.values && making.holders;
    if (allocated)
        emit_pass(&making);
    free(making.values);
    free(making.holders);
    return allocated ? LEVIN_OK : out_of_memory(error);
}
