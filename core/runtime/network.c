/* A network's life: built, planned, opened and destroyed. */
#include "core/runtime/executor.h"
#include "sdk/support/integers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static levin_status build(network *self, const model_data *data, levin_error *error)
{
    const instance *model = self->model;
    LEVIN_TRY(source_model_build(&self->source, model->identity->name, model->table, model->self,
                                 data, error));
    for (int32_t mode = LEVIN_PASS_TRAIN; mode <= LEVIN_PASS_PREDICT; mode++)
        LEVIN_TRY(find_coupling(&self->source, mode, &self->couplings[mode], error));
    const model_spec *spec = &self->source.spec;
    self->buffer_offsets = calloc(spec->buffer_count + spec->constant_count + 1, sizeof(uint64_t));
    if (!self->buffer_offsets)
        return out_of_memory(error);
    self->constant_offsets = self->buffer_offsets + spec->buffer_count;
    return network_form_groups(self, error);
}

levin_status network_build(instance *model, const model_data *data, network **built,
                           levin_error *error)
{
    network *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->model = model;
    const levin_status status = build(self, data, error);
    if (status == LEVIN_OK)
        *built = self;
    else
        network_destroy(self);
    return status;
}

static void forget_plan(network *self)
{
    for (executable *each = self->executables; each < self->executables + PROGRAM_COUNT; each++) {
        while (each->kernel_sets) {
            kernel_set *set = each->kernel_sets;
            each->kernel_sets = set->next;
            free(set);
        }
        program_free(&each->program);
    }
    if (self->memory)
        self->device->accelerator->release(self->device->self, LEVIN_MEMORY_DEVICE, self->memory);
    self->memory = NULL;
    self->bytes = 0;
    self->device = NULL;
}

void network_destroy(network *self)
{
    if (!self)
        return;
    forget_plan(self);
    network_free_groups(self);
    source_model_free(&self->source);
    free(self->buffer_offsets);
    free(self);
}

const model_spec *network_spec(const network *self)
{
    return &self->source.spec;
}

const char *network_coupling(const network *self, int32_t mode)
{
    return self->couplings[mode];
}

/* The length of "fc" in "fc.weight". */
static size_t layer_name_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot - name) : 0;
}

parameter_range network_head(const network *self)
{
    const model_spec *spec = &self->source.spec;
    const uint32_t end = spec->lora.rank ? spec->lora.first : spec->parameter_count;
    parameter_range head = {end, end};
    bool has_matrix = false;
    for (; head.first > 0; head.first--) {
        const levin_parameter *each = &spec->parameters[head.first - 1].spec;
        const char *last = spec->parameters[end - 1].spec.name;
        const size_t length = layer_name_length(last);
        if (layer_name_length(each->name) != length || strncmp(each->name, last, length) != 0)
            break;
        if (each->rank == 0 || each->shape[0] != spec->data.schema.classes)
            return (parameter_range){0};
        has_matrix |= each->rank > 1;
    }
    return has_matrix && levin_tensor_count(&spec->data.schema.target) == 1 ? head
                                                                            : (parameter_range){0};
}

void network_reset_head(network *self)
{
    const parameter_range head = network_head(self);
    model_parameter *parameters = self->source.spec.parameters;
    int64_t inputs = 1;
    for (uint32_t i = head.first; i < head.end; i++)
        inputs = max_i64(inputs, parameters[i].count / parameters[i].spec.shape[0]);
    for (uint32_t i = head.first; i < head.end; i++) {
        levin_parameter *each = &parameters[i].spec;
        each->flags &= ~(uint32_t)LEVIN_PARAMETER_BF16;
        if (each->init != LEVIN_INIT_FROM_MODEL)
            continue;
        each->init = LEVIN_INIT_UNIFORM;
        each->init_scale = 1 / sqrt((double)inputs);
    }
}

void network_mark(network *self, uint32_t parameter, uint32_t flags)
{
    self->source.spec.parameters[parameter].spec.flags |= flags;
}

void network_allow_bf16(network *self, uint32_t parameter)
{
    self->source.spec.parameters[parameter].fits_bf16 = true;
}

levin_status network_adapt(network *self, model_lora lora, lora_filter chosen, void *context,
                           levin_error *error)
{
    if (network_has_own_code(self))
        return levin_fail(error, LEVIN_INVALID,
                          "model %s has its own code, into which LoRA cannot put adapters.",
                          self->source.spec.name);
    LEVIN_TRY(lora_declare(&self->source, lora, chosen, context, error));
    const model_spec *spec = &self->source.spec;
    for (uint32_t i = 0; i < spec->lora.first; i++)
        if (spec->parameters[i].spec.flags & LEVIN_PARAMETER_HEAD)
            spec->parameters[i].spec.flags &= ~(uint32_t)LEVIN_PARAMETER_FROZEN;
    return network_form_groups(self, error);
}

static compile_options options_for(const network_use *use, const instance *accelerator,
                                   int32_t mode)
{
    return (compile_options){.mode = mode,
                             .recompute = use->recompute,
                             .prediction = use->prediction,
                             .largest = {use->samples, use->length},
                             .cache_length = use->cache_length,
                             .autocast = use->autocast,
                             .accelerator = accelerator->table,
                             .accelerator_self = accelerator->self,
                             .accelerator_name = accelerator->identity->name};
}

static levin_status plan_program(network *self, const instance *accelerator, int32_t index,
                                 levin_error *error)
{
    const network_use *use = &self->use;
    program *planned = &self->executables[index].program;
    compile_options wanted = options_for(use, accelerator, index);
    wanted.dump = index == use->mode ? use->dump : NULL;
    wanted.dump_after = use->dump_after;
    LEVIN_TRY((index == PROGRAM_COMMIT ? compile_commit : compile_model)(&self->source, &wanted,
                                                                         planned, error));
    self->bytes = planned->bytes > self->bytes ? planned->bytes : self->bytes;
    const levin_status status = executor_check(planned, accelerator, error);
    if (status != LEVIN_INVALID || !use->is_estimate)
        return status;
    if (index == use->mode)
        levin_say(&accelerator->host, LEVIN_WARNING, "this plan is only an estimate: %s",
                  error->message);
    return LEVIN_OK;
}

/* Compiles the model on trial, to learn which weights it reads only as bf16. */
static levin_status find_rounded_parameters(network *self, const instance *accelerator,
                                            levin_error *error)
{
    model_spec *spec = &self->source.spec;
    const int32_t first = self->use.mode;
    const int32_t last = first == LEVIN_PASS_TRAIN ? LEVIN_PASS_EVALUATE : first;
    for (int32_t mode = first; mode <= last; mode++) {
        const compile_options wanted = options_for(&self->use, accelerator, mode);
        LEVIN_TRY(
            compile_weight_reads(&self->source, &wanted, &self->executables[mode].program, error));
    }
    for (uint32_t i = 0; i < spec->parameter_count; i++)
        spec->parameters[i].is_rounded =
            (self->executables[first].program.weight_reads[i] |
             self->executables[last].program.weight_reads[i]) == WEIGHTS_ROUNDED;
    forget_plan(self);
    return network_form_groups(self, error);
}

/* Returns the offset of that many further bytes of the network's memory. */
static uint64_t reserve(network *self, int64_t bytes)
{
    const uint64_t offset = self->bytes;
    self->bytes += ((uint64_t)bytes + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    return offset;
}

static int64_t bytes_of(const model_buffer *stored)
{
    return stored->count * levin_type_size(stored->shape.type);
}

levin_status network_plan(network *self, const instance *accelerator, const network_use *use,
                          uint64_t *activation_bytes, levin_error *error)
{
    const model_spec *spec = &self->source.spec;
    forget_plan(self);
    self->use = *use;
    self->use.samples = use->samples > 1 ? use->samples : 1;
    for (uint32_t i = 0; i < spec->parameter_count; i++)
        spec->parameters[i].is_rounded = false;
    LEVIN_TRY(network_form_groups(self, error));
    if (network_has_own_code(self)) {
        const levin_model *model = self->model->table;
        const levin_accelerator *table = accelerator->table;
        if ((table->flags & LEVIN_ACCELERATOR_DEVICE) && !(model->flags & LEVIN_MODEL_ON_DEVICE))
            return levin_fail(error, LEVIN_INVALID,
                              "model %s has its own code for the host's memory, so it cannot run "
                              "on accelerator %s. Use --accelerator=cpu.",
                              self->model->identity->name, accelerator->identity->name);
    } else {
        if (use->autocast && use->rounds_groups)
            LEVIN_TRY(find_rounded_parameters(self, accelerator, error));
        LEVIN_TRY(plan_program(self, accelerator, use->mode, error));
        if (use->mode == LEVIN_PASS_TRAIN) {
            LEVIN_TRY(plan_program(self, accelerator, LEVIN_PASS_EVALUATE, error));
            LEVIN_TRY(plan_program(self, accelerator, PROGRAM_COMMIT, error));
        }
    }
    self->sums_offset = reserve(self, spec->sum_count * (int64_t)sizeof(double));
    self->cache_offset = reserve(self, self->executables[LEVIN_PASS_PREDICT].program.cache_floats *
                                           (int64_t)sizeof(float));
    for (uint32_t i = 0; i < spec->buffer_count; i++)
        self->buffer_offsets[i] = reserve(self, bytes_of(&spec->buffers[i]));
    for (uint32_t i = 0; i < spec->constant_count; i++)
        self->constant_offsets[i] = reserve(self, bytes_of(&spec->constants[i]));
    *activation_bytes = self->bytes;
    return LEVIN_OK;
}

bool network_reads(const network *self, int32_t mode, uint32_t slot)
{
    const ir_graph *g = &self->executables[mode].program.graph;
    if (network_has_own_code(self))
        return slot == SLOT_INPUT || (slot == SLOT_TARGET && mode != LEVIN_PASS_PREDICT);
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_value *value = g->nodes[i]->outputs[0];
        if (value && value->storage.kind == STORAGE_BATCH && value->storage.index == slot)
            return true;
    }
    return false;
}

bool network_counts_accuracy(const network *self, int32_t mode)
{
    return network_has_own_code(self) || self->executables[mode].program.counts_accuracy;
}

bool network_has_cache(const network *self)
{
    return self->executables[LEVIN_PASS_PREDICT].program.cache_floats > 0;
}

levin_tensor network_prediction(const network *self, int64_t length)
{
    const ir_layout *layout = &self->executables[LEVIN_PASS_PREDICT].program.prediction;
    int64_t shape[LEVIN_MAX_RANK] = {
        levin_graph_outputs(&(levin_graph){.schema = &self->source.spec.data.schema})};
    for (int32_t axis = 1; axis < layout->rank; axis++)
        shape[axis - 1] =
            dim_evaluate(&self->source.context, layout->shape[axis], (dim_values){1, length});
    return levin_tensor_of(NULL, LEVIN_F32, network_has_own_code(self) ? 1 : layout->rank - 1,
                           shape);
}

static levin_status upload(network *self, uint64_t offset, const model_buffer *stored,
                           const void *values, levin_error *error)
{
    return levin_device_copy(self->device, LEVIN_COPY_TO_DEVICE, self->memory + offset, values,
                             (uint64_t)bytes_of(stored), error);
}

levin_status network_write_buffer(network *self, uint32_t index, const void *values,
                                  levin_error *error)
{
    return upload(self, self->buffer_offsets[index], &self->source.spec.buffers[index], values,
                  error);
}

levin_status network_read_buffer(network *self, uint32_t index, void *values, levin_error *error)
{
    return levin_device_copy(self->device, LEVIN_COPY_TO_HOST, values,
                             self->memory + self->buffer_offsets[index],
                             (uint64_t)bytes_of(&self->source.spec.buffers[index]), error);
}

static levin_status reset_buffer(network *self, uint32_t index, levin_error *error)
{
    void *values = malloc((size_t)bytes_of(&self->source.spec.buffers[index]));
    if (!values)
        return out_of_memory(error);
    levin_status status = network_initialise_buffer(self, index, values, error);
    if (status == LEVIN_OK)
        status = network_write_buffer(self, index, values, error);
    free(values);
    return status;
}

levin_status network_open(network *self, const levin_device *device, levin_error *error)
{
    const levin_model *model = self->model->table;
    const model_spec *spec = &self->source.spec;
    self->device = device;
    void *memory = NULL;
    if (self->bytes > 0)
        LEVIN_TRY(device->accelerator->allocate(device->self, LEVIN_MEMORY_DEVICE, self->bytes,
                                                &memory, error));
    self->memory = memory;
    for (uint32_t i = 0; i < spec->buffer_count; i++)
        LEVIN_TRY(reset_buffer(self, i, error));
    for (uint32_t i = 0; i < spec->constant_count; i++)
        LEVIN_TRY(upload(self, self->constant_offsets[i], &spec->constants[i],
                         spec->constants[i].values, error));
    if (network_has_own_code(self) && model->reserve)
        return model->reserve(self->model->self, self->use.samples, device, error);
    return LEVIN_OK;
}
