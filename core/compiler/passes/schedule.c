/* Turns the graph into instructions, in the order of its nodes, and gives each root its memory.
 *
 * A tied output is written in place if nothing else still reads its input, and into a copy
 * otherwise. An element-wise result likewise takes over an input that it is the last to read. A
 * block is live from the first instruction that names it to the last. */
#include "core/compiler/passes/passes.h"

/* A root's `readers` once its block has been passed on. */
#define TAKEN UINT32_MAX

typedef struct scheduler {
    program *program;
    ir_graph *graph;
    uint32_t position; /* Of the node that is being scheduled. */
} scheduler;

static void give_block(scheduler *self, ir_value *root)
{
    program *made = self->program;
    ir_graph *g = self->graph;
    const int64_t count = dim_evaluate(g->context, ir_count(g, &root->layout), made->largest);
    made->blocks =
        ir_extend(g->context, &g->pool, made->blocks, made->block_count, sizeof(arena_block));
    made->blocks[made->block_count] =
        (arena_block){(uint64_t)(count * levin_type_size(root->type)), .first = UINT32_MAX};
    root->storage = (ir_storage){STORAGE_BLOCK, made->block_count++};
}

static void touch(program *made, const ir_value *const *values, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!values[i] || values[i]->root->storage.kind != STORAGE_BLOCK)
            continue;
        arena_block *block = &made->blocks[values[i]->root->storage.index];
        block->first = block->first == UINT32_MAX ? made->instruction_count : block->first;
        block->last = made->instruction_count;
    }
}

static void append(scheduler *self, const instruction *next)
{
    program *made = self->program;
    ir_graph *g = self->graph;
    touch(made, next->inputs, next->input_count);
    touch(made, next->outputs, next->output_count);
    made->instructions = ir_extend(g->context, &g->pool, made->instructions,
                                   made->instruction_count, sizeof(instruction));
    made->instructions[made->instruction_count++] = *next;
}

static void append_copy(scheduler *self, ir_value *from, ir_value *to, uint32_t stage)
{
    ir_node copy = {&op_map, {from}, {to}, .attributes = {to->type, LEVIN_FN_CAST}, .stage = stage};
    instruction next = fused_instruction(self->graph, (ir_node *[]){&copy}, 1);
    next.kernel = self->program->kernel_count++;
    append(self, &next);
}

/* Whether an instruction may write over `view` while it runs. */
static bool can_overwrite(const scheduler *self, const instruction *next, const ir_value *view)
{
    if (view->root->storage.kind != STORAGE_BLOCK || view->root->readers != self->position)
        return false;
    for (uint32_t i = 0; i < next->input_count; i++) {
        const ir_value *input = next->inputs[i];
        const bool in_step = next->steps || (next->code == LEVIN_INSTRUCTION_MATMUL && i == 2);
        if (input && input->root == view->root && !(in_step && ir_same_view(input, view)))
            return false;
    }
    return true;
}

static void take_over(ir_value *result, ir_value *root)
{
    result->storage = root->storage;
    root->readers = TAKEN;
}

/* Returns the window of `result` that the instruction writes. */
static const ir_value *place_tied(scheduler *self, instruction *next, ir_value *result,
                                  ir_value *window)
{
    if (window->root->storage.kind >= STORAGE_BUFFER || can_overwrite(self, next, window)) {
        take_over(result, window->root);
    } else {
        give_block(self, result);
        append_copy(self, window->root, result, next->stage);
    }
    ir_value *written = IR_NEW(self->graph, ir_value, 1);
    *written = *window;
    written->root = result;
    return written;
}

static void place_result(scheduler *self, const instruction *next, ir_value *result)
{
    for (uint32_t i = 0; i < next->input_count && next->steps; i++) {
        const ir_value *input = next->inputs[i];
        if (input->type == result->type && ir_same_strides(&input->layout, &result->layout) &&
            !ir_is_virtual(input) && can_overwrite(self, next, input) &&
            ir_covers_root(self->graph, input)) {
            take_over(result, input->root);
            return;
        }
    }
    give_block(self, result);
}

static ir_value *tie_of(const ir_value *result)
{
    for (int i = 0; i < IR_OUTPUTS; i++)
        if (result->node->outputs[i] == result)
            return result->node->tied[i];
    return NULL;
}

/* Tied outputs come first, since they lose more by not getting their input's memory. */
static void place_outputs(scheduler *self, instruction *next)
{
    for (uint32_t i = 0; i < next->output_count; i++) {
        ir_value *result = next->outputs[i] ? next->outputs[i]->root : NULL;
        if (result && tie_of(result))
            next->outputs[i] = place_tied(self, next, result, tie_of(result));
    }
    for (uint32_t i = 0; i < next->output_count; i++) {
        ir_value *result = next->outputs[i] ? next->outputs[i]->root : NULL;
        if (result && result->storage.kind == STORAGE_NONE)
            place_result(self, next, result);
    }
}

/* A parameter's gradient needs no clearing if its first writer can replace it. Returns whether
 * `window` is such a one, which output `index` must then be able to replace. */
static bool claim_gradient(scheduler *self, instruction *next, uint32_t index,
                           const ir_value *window)
{
    if (!window || !ir_is(window->root, &op_external) ||
        window->root->storage.kind != STORAGE_GRADIENTS || !ir_covers_root(self->graph, window))
        return false;
    next->overwrites |= 1U << index;
    self->program->overwritten[window->root->storage.index] = true;
    return true;
}

/* Whether the instruction that gives `term` could as well write it to the window itself. */
static bool can_redirect(const scheduler *self, const ir_value *term, const ir_value *window,
                         uint32_t stage)
{
    const ir_value *root = term->root;
    return root->node->op->instruction && root->node->stage == stage && !tie_of(root) &&
           root->readers == self->position && root->type == LEVIN_F32 &&
           ir_covers_root(self->graph, term) && ir_same_strides(&term->layout, &window->layout);
}

/* Gives a product or a group that adds to a parameter's gradient its `store`. */
static void find_store(scheduler *self, instruction *next, ir_node **members, uint32_t count)
{
    ir_node *last = members[count - 1], plain = *last;
    const ir_value *window = last->tied[0];
    if ((!next->steps && next->code != LEVIN_INSTRUCTION_MATMUL) ||
        !claim_gradient(self, next, next->steps ? next->output_count - 1 : 0, window))
        return;
    if (next->steps && count == 1 && can_redirect(self, last->inputs[1], window, last->stage)) {
        last->inputs[1]->root->storage.term_of = (uint32_t)window->root->storage.index + 1;
        return;
    }
    instruction *store = IR_NEW(self->graph, instruction, 1);
    *store = *next;
    if (next->steps) {
        plain.attributes.flags = 0;
        members[count - 1] = &plain;
        *store = fused_instruction(self->graph, members, count);
        members[count - 1] = last;
        store->outputs = next->outputs;
    } else {
        store->input_count = 2;
    }
    store->kernel = self->program->kernel_count++;
    next->store = store;
}

static instruction single_instruction(scheduler *self, ir_node *node)
{
    ir_graph *g = self->graph;
    instruction next = instruction_of(g, node);
    const ir_layer *layer = &node->attributes.layer;
    const bool backward = node->op == &op_layer_gradient;
    if (!next.code)
        next.name =
            backward ? ir_format(g->context, &g->pool, "%s backward", layer->name) : layer->name;
    for (uint32_t i = 0; i < LEVIN_OP_INPUTS && backward && !layer->custom; i++)
        (void)claim_gradient(self, &next, i, node->tied[i]);
    return next;
}

/* Numbers kernels in the order of their first use. `kernels` has those of the earlier layers. */
static uint32_t kernel_for(scheduler *self, const instruction *next, uint32_t *kernels)
{
    const ir_graph *g = self->graph;
    if (next->code)
        return self->program->kernel_count++;
    const ir_node *node = next->node, *forward = node->attributes.layer.forward;
    const ir_node *owner = forward ? forward : node;
    /* An original that nothing reads has been dropped, and its `number` means nothing. */
    const bool shares =
        owner != node && owner->number < g->node_count && g->nodes[owner->number] == owner;
    return kernels[node->number] = shares ? kernels[owner->number] : self->program->kernel_count++;
}

/* Lists each group's members, in order: those of group i start at `starts[i]`. */
static ir_node **list_members(ir_graph *g, uint32_t *starts)
{
    ir_node **members = IR_NEW(g, ir_node *, g->node_count);
    for (uint32_t i = 0; i < g->node_count; i++)
        starts[g->nodes[i]->number]++;
    for (uint32_t i = 0; i < g->node_count; i++)
        starts[i + 1] += starts[i];
    for (uint32_t i = g->node_count; i-- > 0;)
        members[--starts[g->nodes[i]->number]] = g->nodes[i];
    return members;
}

void pass_schedule(compilation *compiling)
{
    program *made = compiling->program;
    ir_graph *g = &made->graph;
    scheduler self = {made, g};
    made->overwritten = IR_NEW(g, bool, g->model->parameter_count);
    const bool has_instructions = compiling->options->accelerator->accepts != NULL;
    fuse_elementwise(g, has_instructions);
    uint32_t *starts = IR_NEW(g, uint32_t, g->node_count + 1);
    uint32_t *kernels = IR_NEW(g, uint32_t, g->node_count);
    ir_node **members = list_members(g, starts);

    for (; self.position < g->node_count; self.position++) {
        ir_node *node = g->nodes[self.position];
        const uint32_t flags = node->op->flags, first = starts[self.position];
        const bool stored_virtual = flags & OP_VIRTUAL && node->outputs[0]->readers;
        if (node->number != self.position || (flags & (OP_SOURCE | OP_VIEW) && !stored_virtual))
            continue;
        if (node->op == &op_empty) {
            give_block(&self, node->outputs[0]);
            continue;
        }
        const uint32_t count = starts[self.position + 1] - first;
        instruction next = flags & (OP_ELEMENTWISE | OP_VIRTUAL)
                               ? fused_instruction(g, members + first, count)
                               : single_instruction(&self, node);
        place_outputs(&self, &next); /* It may put a copy first. */
        next.kernel = kernel_for(&self, &next, kernels);
        if (has_instructions)
            find_store(&self, &next, members + first, count);
        append(&self, &next);
    }

    levin_error cause;
    const levin_status status = arena_place(made->blocks, made->block_count, &made->bytes, &cause);
    if (status != LEVIN_OK)
        ir_throw(g->context, status, "%s", cause.message);
}
