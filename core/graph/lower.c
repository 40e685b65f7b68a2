/* Turns nodes into steps: drops what the result does not depend on, finds the gradients that are
 * wanted, and fuses what the accelerator offers fused. */
#include "core/graph/program.h"

#include "sdk/support/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What is known of a node that is its own home. */
typedef struct fact {
    uint32_t readers;
    uint32_t producer; /* Its step, plus one. */
    bool trains;       /* Its gradient leads to a parameter that is not frozen. */
} fact;

static levin_tensor tensor_for(const program *self, levin_node index, int64_t samples)
{
    const node *from = &self->graph->nodes[index];
    levin_tensor tensor = from->sample;
    if (from->batched) {
        tensor.rank++;
        tensor.shape[0] = samples;
        tensor.strides[0] = levin_tensor_count(&from->sample);
        for (int32_t axis = 1; axis < tensor.rank; axis++) {
            tensor.shape[axis] = from->sample.shape[axis - 1];
            tensor.strides[axis] = from->sample.strides[axis - 1];
        }
    }
    if (from->image) {
        tensor.strides[1] = 1;
        tensor.strides[2] = tensor.shape[1] * tensor.shape[3];
        tensor.strides[3] = tensor.shape[1];
    }
    const levin_accelerator *accelerator = self->accelerator->table;
    tensor.on_device = index != 0 && (accelerator->flags & LEVIN_ACCELERATOR_DEVICE);
    return tensor;
}

void program_describe(const program *self, const step *described, int64_t samples, levin_op *op)
{
    const node *from = &self->graph->nodes[described->node];
    memset(op, 0, sizeof *op);
    op->struct_size = sizeof *op;
    op->code = from->operation.code;
    op->activation = described->activation;
    op->training = described->computed != 0;
    memcpy(op->ints, from->operation.ints, sizeof op->ints);
    memcpy(op->reals, from->operation.reals, sizeof op->reals);
    if (op->code == LEVIN_OP_CONVOLUTION)
        op->ints[2] = described->pool;
    if (op->code == LEVIN_OP_CONCATENATE)
        op->ints[0] += from->batched;

    op->output = tensor_for(self, described->output, samples);
    if (op->training && !node_is_loss(from))
        op->output_gradient = op->output;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        op->inputs[i] = tensor_for(self, described->inputs[i], samples);
        if (described->computed & 1U << i)
            op->input_gradients[i] = op->inputs[i];
    }
}

static bool passes_gradients(const node *operation)
{
    return operation->operation.code != LEVIN_OP_CUSTOM || operation->custom.backward;
}

/* Whether an input is simply added to the output, and can then share the output's gradient. */
static bool is_addend(const program *self, const step *sum, int input)
{
    const node *nodes = self->graph->nodes;
    const int32_t code = nodes[sum->node].operation.code;
    return nodes[sum->inputs[input]].batched &&
           (code == LEVIN_OP_ADD || (code == LEVIN_OP_LINEAR && input == 3));
}

/* Settles a step's gradients, and asks the accelerator whether it can run it. */
static levin_status offer(const program *self, const fact *facts, step *offered, levin_error *error)
{
    const node *from = &self->graph->nodes[offered->node];
    const levin_accelerator *accelerator = self->accelerator->table;
    offered->computed = offered->forwarded = 0;
    for (int i = 0; i < LEVIN_OP_INPUTS && passes_gradients(from); i++)
        if (facts[self->homes[offered->inputs[i]]].trains)
            *(is_addend(self, offered, i) ? &offered->forwarded : &offered->computed) |= 1U << i;

    offered->needs = (levin_op_needs){.struct_size = sizeof offered->needs};
    if (from->operation.code != LEVIN_OP_CUSTOM) {
        levin_op op;
        program_describe(self, offered, self->use.samples, &op);
        return accelerator->describe(self->accelerator->self, &op, &offered->needs, error);
    }
    offered->needs.tensors = 2 * LEVIN_NEEDS_OUTPUT - 1;
    if ((accelerator->flags & LEVIN_ACCELERATOR_DEVICE) &&
        !(from->custom.flags & LEVIN_CUSTOM_ON_DEVICE))
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "it takes only the host's memory. Use --accelerator=cpu.");
    return LEVIN_OK;
}

static void find_homes(program *self, fact *facts)
{
    const blueprint *graph = self->graph;
    const bool training = self->use.mode == LEVIN_PASS_TRAIN;
    for (levin_node index = 1; index < graph->node_count; index++) {
        const node *at = &graph->nodes[index];
        const bool aliases =
            node_is_view(at) || (at->operation.code == LEVIN_OP_DROPOUT && !training);
        self->homes[index] = aliases ? self->homes[at->operation.inputs[0]] : index;
        if (at->parameter >= 0)
            facts[index].trains =
                training && !(graph->parameters[at->parameter].spec.flags & LEVIN_PARAMETER_FROZEN);
        for (int i = 0; i < LEVIN_OP_INPUTS && passes_gradients(at); i++)
            facts[index].trains |= facts[self->homes[at->operation.inputs[i]]].trains;
    }
}

/* Counts only the readers that the result depends on, so the rest end with none. */
static void count_readers(const program *self, fact *facts)
{
    const blueprint *graph = self->graph;
    const levin_node prediction = graph->nodes[graph->loss].operation.inputs[0];
    facts[self->homes[self->use.mode == LEVIN_PASS_PREDICT ? prediction : graph->loss]].readers = 1;
    for (levin_node index = graph->loss; index > 0; index--)
        for (int i = 0; i < LEVIN_OP_INPUTS && facts[index].readers > 0; i++)
            facts[self->homes[graph->nodes[index].operation.inputs[i]]].readers++;
}

/* Extends `first` with `next`, which reads its output as input `through`, if a fusion exists. */
static bool merge(const program *self, step *first, const step *next, int through)
{
    const node *nodes = self->graph->nodes;
    const int32_t code = nodes[first->node].operation.code;
    const levin_graph_op *second = &nodes[next->node].operation;
    const node *output = &nodes[first->output];
    if ((code != LEVIN_OP_LINEAR && code != LEVIN_OP_CONVOLUTION) || first->inputs[3] ||
        first->pool || output->unit != nodes[next->node].unit)
        return false;

    if (second->code >= LEVIN_OP_RELU && second->code <= LEVIN_OP_SIGMOID && !first->activation) {
        first->activation = second->code;
        return true;
    }
    if (code == LEVIN_OP_LINEAR && second->code == LEVIN_OP_ADD) {
        first->inputs[3] = next->inputs[!through];
        const node *residual = &nodes[first->inputs[3]];
        return output->batched && residual->batched && !residual->image &&
               shapes_equal(&residual->sample, &output->sample);
    }
    if (code == LEVIN_OP_CONVOLUTION && second->code == LEVIN_OP_MAX_POOL) {
        first->pool = second->ints[0];
        first->output = next->output;
        return second->ints[1] == first->pool && second->ints[2] == 0 &&
               shapes_equal(&nodes[next->inputs[0]].sample, &output->sample);
    }
    return false;
}

/* Lets a step take over the one that feeds it. The fused step runs at the later one's turn, when a
 * residual is sure to be ready. */
static bool fuse(program *self, const fact *facts, step *next)
{
    for (int through = 1; through >= 0; through--) {
        const fact *link = &facts[self->homes[next->inputs[through]]];
        if (!link->producer || link->readers != 1)
            continue;
        step *first = &self->steps[link->producer - 1], fused = *first;
        levin_error declined;
        if (!merge(self, &fused, next, through) ||
            offer(self, facts, &fused, &declined) != LEVIN_OK)
            continue;
        (void)snprintf(fused.name, sizeof fused.name, "%.40s + %.20s", first->name, next->name);
        self->homes[fused.output] = next->output;
        first->node = 0;
        *next = fused;
        return true;
    }
    return false;
}

static levin_status add_step(program *self, fact *facts, levin_node index, levin_error *error)
{
    const node *from = &self->graph->nodes[index];
    step *added = &self->steps[self->step_count++];
    *added = (step){.node = index, .output = index};
    memcpy(added->inputs, from->operation.inputs, sizeof added->inputs);
    memcpy(added->name, from->name, sizeof from->name);
    facts[index].producer = self->step_count;

    levin_error cause;
    if (fuse(self, facts, added) || offer(self, facts, added, &cause) == LEVIN_OK)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID, "accelerator %s cannot run %s in unit '%s': %s",
                      self->accelerator->identity->name, from->name,
                      self->graph->units[from->unit].name, cause.message);
}

static levin_status check_use(const program *self, const fact *facts, levin_error *error)
{
    const blueprint *graph = self->graph;
    for (levin_node index = 1; index < graph->node_count; index++)
        if (graph->nodes[index].batched &&
            self->use.samples > MOST_ELEMENTS / node_elements(&graph->nodes[index], 1))
            return levin_fail(error, LEVIN_INVALID,
                              "a batch of %" PRId64 " samples is too large for any machine's "
                              "memory. Lower --batch-size or the model's sizes.",
                              self->use.samples);

    const levin_graph_op *loss = &graph->nodes[graph->loss].operation;
    if (self->use.mode != LEVIN_PASS_PREDICT) {
        if (loss->code != LEVIN_OP_CUSTOM && !loss->inputs[1])
            return levin_fail(error, LEVIN_INVALID,
                              "the data has no targets, so the model can only predict.");
        return LEVIN_OK;
    }
    if (graph->target && facts[graph->target].readers > 0)
        return levin_fail(error, LEVIN_INVALID,
                          "this model cannot predict, because its output depends on the targets.");
    const node *prediction = &graph->nodes[loss->inputs[0]];
    const int64_t outputs = levin_graph_outputs(&(levin_graph){.schema = &graph->schema});
    if (!prediction->batched || node_elements(prediction, 1) != outputs)
        return levin_fail(error, LEVIN_INVALID,
                          "this model cannot predict: it gives %" PRId64
                          " numbers for a sample, and the data's targets call for %" PRId64 ".",
                          node_elements(prediction, 1), outputs);
    return LEVIN_OK;
}

static levin_status add_steps(program *self, fact *facts, levin_error *error)
{
    const blueprint *graph = self->graph;
    find_homes(self, facts);
    count_readers(self, facts);
    LEVIN_TRY(check_use(self, facts, error));
    for (levin_node index = 1; index <= graph->loss; index++)
        if (graph->nodes[index].operation.code != 0 && facts[index].readers > 0)
            LEVIN_TRY(add_step(self, facts, index, error));

    uint32_t kept = 0;
    for (uint32_t i = 0; i < self->step_count; i++) {
        step moved = self->steps[i];
        (void)snprintf(moved.backward_name, sizeof moved.backward_name, "%s backward",
                       self->steps[i].name);
        if (moved.node)
            self->steps[kept++] = moved;
    }
    self->step_count = kept;
    return LEVIN_OK;
}

levin_status program_lower(program *self, levin_error *error)
{
    const size_t count = (size_t)self->graph->node_count;
    self->homes = calloc(count, sizeof *self->homes);
    self->steps = calloc(count, sizeof *self->steps);
    fact *facts = calloc(count, sizeof *facts);
    const levin_status status =
        self->homes && self->steps && facts ? add_steps(self, facts, error) : out_of_memory(error);
    free(facts);
    return status;
}
