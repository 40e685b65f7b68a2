#include "core/runtime/executor.h"

#include "core/compiler/ops/ops.h"
#include "core/runtime/vector_sum.h"
#include "sdk/support/clock.h"

#include <levin/random.h>
#include <stdlib.h>

static bool is_device(const levin_accelerator *accelerator)
{
    return accelerator->flags & LEVIN_ACCELERATOR_DEVICE;
}

static void describe_layer(const program *planned, const instruction *layer, dim_values sizes,
                           bool on_device, levin_op *op)
{
    const ir_layer *attributes = &layer->node->attributes.layer;
    layer_describe(&planned->graph, attributes->forward ? attributes->forward : layer->node,
                   attributes->computed, sizes, on_device, op);
}

levin_status executor_check(const program *planned, const instance *accelerator, levin_error *error)
{
    const levin_accelerator *table = accelerator->table;
    const ir_graph *g = &planned->graph;
    for (uint32_t i = 0; i < planned->instruction_count; i++) {
        const instruction *next = &planned->instructions[i];
        levin_view views[LEVIN_MAX_VIEWS];
        levin_instruction described;
        levin_error cause = {"it has only the layers of ABI 1.0. Use --accelerator=cpu."};
        if (!next->code) /* The compiler has asked about each layer. */
            continue;
        instruction_describe(g, next, planned->largest, views, &described);
        if (table->accepts ? table->accepts(accelerator->self, &described, &cause) != LEVIN_OK
                           : !vector_sum_fits(&described))
            return levin_fail(error, LEVIN_INVALID, "accelerator %s cannot run %s in unit '%s': %s",
                              accelerator->identity->name, next->name,
                              g->model->units[ir_unit(g, next->stage)].name, cause.message);
    }
    return LEVIN_OK;
}

static levin_status prepare(const levin_device *device, const program *planned,
                            const instruction *next, kernel_set *set, levin_error *error)
{
    const levin_accelerator *table = device->accelerator;
    void **kernel = &set->kernels[next->kernel];
    if (!next->code) {
        levin_op op;
        describe_layer(planned, next, set->sizes, is_device(table), &op);
        return op.code == LEVIN_OP_CUSTOM ? LEVIN_OK
                                          : table->prepare(device->self, &op, kernel, error);
    }
    levin_view views[LEVIN_MAX_VIEWS];
    levin_instruction described;
    instruction_describe(&planned->graph, next, set->sizes, views, &described);
    return table->accepts ? table->compile(device->self, &described, kernel, error) : LEVIN_OK;
}

static levin_status add_kernel_set(const levin_device *device, executable *self, dim_values sizes,
                                   levin_error *error)
{
    program *planned = &self->program;
    LEVIN_TRY(program_check_sizes(planned, sizes, error));
    kernel_set *set = calloc(1, sizeof *set + planned->kernel_count * sizeof set->kernels[0]);
    if (!set)
        return out_of_memory(error);
    *set = (kernel_set){self->kernel_sets, sizes};
    levin_status status = LEVIN_OK;
    /* Kernels are numbered in the order of their first use. */
    for (uint32_t i = 0, ready = 0; i < planned->instruction_count; i++)
        for (const instruction *next = &planned->instructions[i];
             next && next->kernel == ready && status == LEVIN_OK; next = next->store, ready++)
            status = prepare(device, planned, next, set, error);
    if (status == LEVIN_OK)
        self->kernel_sets = set;
    else
        free(set);
    return status;
}

levin_status executor_start(executor *self, network *owner, int index, const network_batch *batch,
                            levin_error *error)
{
    executable *chosen = &owner->executables[index];
    const dim_values sizes = {batch->pass.count, batch->length};
    const kernel_set *set = chosen->kernel_sets;
    while (set && (set->sizes.batch != sizes.batch || set->sizes.length != sizes.length))
        set = set->next;
    if (!set)
        LEVIN_TRY(add_kernel_set(owner->device, chosen, sizes, error));
    *self = (executor){owner, batch, &chosen->program, set ? set : chosen->kernel_sets};
    return LEVIN_OK;
}

/* Whether a parameter's gradient holds a sum to add to. */
static bool accumulates(const network *owner, int64_t parameter)
{
    return owner->visits[owner->source.spec.parameters[parameter].group].accumulate;
}

static const void *root_address(const executor *self, ir_storage storage)
{
    const network *owner = self->network;
    const levin_pass *pass = &self->batch->pass;
    switch (storage.kind) {
    case STORAGE_BLOCK:
        if (storage.term_of && !accumulates(owner, storage.term_of - 1))
            return owner->gradients[storage.term_of - 1];
        return owner->memory + self->program->blocks[storage.index].offset;
    case STORAGE_BATCH:
        if (storage.index >= SLOT_FIELDS)
            return self->batch->fields[storage.index - SLOT_FIELDS];
        return storage.index == SLOT_INPUT ? pass->inputs : pass->targets;
    case STORAGE_WEIGHTS:
        return owner->weights[storage.index];
    case STORAGE_CONSTANT:
        return owner->memory + owner->constant_offsets[storage.index];
    case STORAGE_BUFFER:
        return owner->memory + owner->buffer_offsets[storage.index];
    case STORAGE_GRADIENTS:
        return owner->gradients[storage.index];
    case STORAGE_PREDICTION:
        return pass->outputs;
    case STORAGE_CACHE:
        return (float *)(owner->memory + owner->cache_offset) + storage.index;
    case STORAGE_TOTALS:
        return storage.index ? (double *)pass->totals + storage.index : (double *)pass->totals;
    case STORAGE_SUMS:
        return (double *)(owner->memory + owner->sums_offset) + storage.index;
    default:
        return NULL;
    }
}

static int64_t evaluate(const executor *self, levin_dim size)
{
    return dim_evaluate(self->program->graph.context, size, self->kernels->sizes);
}

static void *address_of(const executor *self, const ir_value *x)
{
    char *root = x ? (char *)root_address(self, x->root->storage) : NULL;
    return root ? root + evaluate(self, x->layout.offset) * levin_type_size(x->type) : NULL;
}

/* The first element of a view of positions. */
static uint64_t start_of(const executor *self, const ir_value *x)
{
    const ir_attributes *position = &x->root->node->attributes;
    uint64_t start = (uint64_t)evaluate(self, position->layout.offset) +
                     (uint64_t)evaluate(self, x->layout.offset);
    if (position->flags == POSITION_FIRST_SAMPLE)
        start += (uint64_t)position->integer * (uint64_t)self->batch->pass.first_sample;
    if (position->flags == POSITION_PAST)
        start += (uint64_t)self->batch->past;
    return position->flags == POSITION_STEP_SAMPLES ? (uint64_t)self->batch->step_samples : start;
}

static levin_status run_instruction(const executor *self, const instruction *next,
                                    levin_error *error)
{
    const levin_device *device = self->network->device;
    levin_view views[LEVIN_MAX_VIEWS];
    levin_instruction described;
    instruction_describe(&self->program->graph, next, self->kernels->sizes, views, &described);
    described.random_key = self->batch->pass.random_key;
    for (uint32_t i = 0; i < next->input_count; i++) {
        const ir_value *input = next->inputs[i];
        views[i].data = address_of(self, input);
        if (input && ir_is(input->root, &op_position))
            views[i].start = start_of(self, input);
    }
    for (uint32_t i = 0; i < next->output_count; i++)
        views[next->input_count + i].data = address_of(self, next->outputs[i]);
    if (!device->accelerator->accepts)
        return vector_sum_run(device, &described, error);

    levin_error cause;
    const levin_status status = device->accelerator->execute(
        device->self, self->kernels->kernels[next->kernel], &described, &cause);
    const char *place = next->node ? next->node->place : NULL;
    if (status != LEVIN_OK)
        levin_error_set(error, "%s%s%s: %s", next->name, place ? " at " : "", place ? place : "",
                        cause.message);
    return status;
}

static void bind_gradients(const executor *self, const instruction *next, levin_op *op)
{
    const ir_layer *layer = &next->node->attributes.layer;
    op->output.data = ir_layer_is_loss(layer) && layer->needed & LEVIN_NEEDS_OUTPUT
                          ? self->batch->pass.totals
                          : address_of(self, next->inputs[LAYER_RESULT]);
    op->saved = address_of(self, next->inputs[LAYER_SAVED]);
    op->output_gradient.data = address_of(self, next->inputs[LAYER_RESULT_GRADIENT]);
    for (uint32_t i = 0; i < next->output_count; i++) {
        const ir_value *gradient = next->outputs[i];
        op->input_gradients[i].data = address_of(self, gradient);
        const bool adds = next->overwrites & 1U << i
                              ? accumulates(self->network, gradient->root->storage.index)
                              : next->node->tied[i] != NULL;
        op->accumulate |= (uint32_t)adds << i;
    }
}

static levin_status run_layer(const executor *self, const instruction *next, levin_error *error)
{
    const levin_device *device = self->network->device;
    const levin_pass *pass = &self->batch->pass;
    const ir_layer *layer = &next->node->attributes.layer;
    const bool forward = next->node->op == &op_layer;
    levin_op op;
    describe_layer(self->program, next, self->kernels->sizes, is_device(device->accelerator), &op);
    const ir_value *result = (layer->forward ? layer->forward : next->node)->outputs[0];
    op.random_key = levin_random(pass->random_key, layer->stream);
    /* Dropout on a weight must be the same wherever the batch starts. */
    op.first_sample = result->batching.kind == BATCH_INVARIANT ? 0 : pass->first_sample;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        op.inputs[i].data = address_of(self, next->inputs[i]);
    if (forward) {
        op.output.data = address_of(self, next->outputs[0]);
        op.saved = address_of(self, next->outputs[1]);
    } else {
        bind_gradients(self, next, &op);
    }
    if (layer->custom)
        return (forward ? layer->custom->forward : layer->custom->backward)(layer->custom->context,
                                                                            &op, device, error);
    return (forward ? device->accelerator->forward : device->accelerator->backward)(
        device->self, self->kernels->kernels[next->kernel], &op, error);
}

levin_status executor_run_stage(executor *self, uint32_t stage, levin_error *error)
{
    for (; self->next < self->program->instruction_count; self->next++) {
        const instruction *next = &self->program->instructions[self->next];
        if (next->stage != stage)
            break;
        if (next->code && next->overwrites &&
            !accumulates(self->network,
                         next->outputs[__builtin_ctz(next->overwrites)]->root->storage.index))
            next = next->store;
        if (!next)
            continue;
        LEVIN_TRY(
            work_defer(self->network, next->code || !next->node->attributes.layer.custom, error));
        const int64_t begin = span_begin(self->network);
        LEVIN_TRY((next->code ? run_instruction : run_layer)(self, next, error));
        LEVIN_TRY(span_end(self->network, next->name, begin, error));
    }
    return LEVIN_OK;
}

levin_status work_defer(const network *self, bool defers, levin_error *error)
{
    const levin_accelerator *table = self->device->accelerator;
    return table->defer ? table->defer(self->device->self, defers, error) : LEVIN_OK;
}

int64_t span_begin(const network *self)
{
    return self->model->host.run->tracing ? clock_nanoseconds() : 0;
}

levin_status span_end(const network *self, const char *name, int64_t begin, levin_error *error)
{
    const levin_host *host = &self->model->host;
    if (begin == 0)
        return LEVIN_OK;
    LEVIN_TRY(self->device->finish(self->device, error));
    host->trace(host, &(levin_span){"operation", name, begin, clock_nanoseconds(), 0, 0});
    return LEVIN_OK;
}
