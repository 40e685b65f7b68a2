#include "tests/unit/compiler/rig.h"

#include <stdlib.h>

static levin_status build(void *context, levin_graph *graph, levin_error *error)
{
    (void)error;
    ((rig *)context)->describe_model(graph);
    return LEVIN_OK;
}

static levin_status describe(void *context, const levin_op *op, levin_op_needs *needs,
                             levin_error *error)
{
    const bool fused =
        op->activation || op->inputs[3].type || (op->code == LEVIN_OP_CONVOLUTION && op->ints[2]);
    if (fused && !((rig *)context)->fuses)
        return levin_fail(error, LEVIN_UNSUPPORTED, "no fusions.");
    needs->tensors = op->code == LEVIN_OP_ADD ? 0 : 3;
    return LEVIN_OK;
}

static levin_status accepts(void *context, const levin_instruction *instruction, levin_error *error)
{
    (void)context;
    if (instruction->step_count > LEVIN_MAX_STEPS ||
        instruction->input_count + instruction->output_count > LEVIN_MAX_VIEWS)
        return levin_fail(error, LEVIN_UNSUPPORTED, "the program is too long.");
    return LEVIN_OK;
}

static levin_status allocate(void *context, int32_t where, uint64_t size, void **memory,
                             levin_error *error)
{
    (void)where;
    ((rig *)context)->allocated++;
    *memory = calloc(1, size);
    return *memory ? LEVIN_OK : out_of_memory(error);
}

static void release(void *context, int32_t where, void *memory)
{
    (void)context, (void)where;
    free(memory);
}

static levin_status prepare(void *context, const levin_op *op, void **kernel, levin_error *error)
{
    (void)op, (void)kernel, (void)error;
    ((rig *)context)->prepared++;
    return LEVIN_OK;
}

static levin_status forward(void *context, void *kernel, const levin_op *op, levin_error *error)
{
    (void)context, (void)kernel, (void)error;
    if (op->code == LEVIN_OP_SCALE_ADD && op->reals[0] == 0 && op->reals[1] == 0)
        memset(op->output.data, 0, (size_t)levin_tensor_count(&op->output) * sizeof(float));
    return LEVIN_OK;
}

/* Every gradient that is asked for is 1. */
static levin_status backward(void *context, void *kernel, const levin_op *op, levin_error *error)
{
    (void)kernel, (void)error;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        float *gradient = op->input_gradients[i].data;
        ((rig *)context)->gradients_asked += gradient != NULL;
        for (int64_t at = 0; gradient && at < levin_tensor_count(&op->input_gradients[i]); at++)
            gradient[at] = op->accumulate & 1U << i ? gradient[at] + 1 : 1;
    }
    return LEVIN_OK;
}

static levin_status finish(const levin_device *device, levin_error *error)
{
    (void)device, (void)error;
    return LEVIN_OK;
}

static levin_status enter(void *context, levin_visit *visit, levin_error *error)
{
    rig *self = context;
    visit->weights = self->weights[visit->unit];
    visit->gradients = self->gradients[visit->unit];
    visit->accumulate = visit->pass > 0;
    return buffer_printf(&self->visits, error, "%c%u ", " EFB"[visit->direction], visit -> unit);
}

static levin_status leave(void *context, const levin_visit *visit, levin_error *error)
{
    return buffer_printf(&((rig *)context)->visits, error, "-%u ", visit->unit);
}

static void trace(const levin_host *host, const levin_span *span)
{
    rig *self = host->user;
    cr_assert_eq(buffer_printf(&self->spans, &self->error, "%s, ", span->name), LEVIN_OK);
}

static const levin_strategy strategy = {.enter = enter, .leave = leave};

levin_status rig_build(rig *self)
{
    if (self->schema.input.type == 0)
        self->schema = (levin_schema){.input = levin_tensor_of(NULL, LEVIN_F32, 1, (int64_t[]){8}),
                                      .target = {.type = LEVIN_I32},
                                      .classes = 4};
    self->run.tracing = 1;
    self->identity = (levin_identity){.name = "rig"};
    self->model_table.build = build;
    self->accelerator_table = (levin_accelerator){
        .flags = self->is_device ? LEVIN_ACCELERATOR_DEVICE : 0,
        .describe = describe,
        .allocate = allocate,
        .release = release,
        .prepare = prepare,
        .forward = forward,
        .backward = backward,
        .accepts = self->has_instructions ? accepts : NULL,
    };
    self->device = (levin_device){sizeof self->device, &self->accelerator_table, self, finish};
    self->model = self->accelerator = self->strategy =
        (instance){.host = {.user = self, .run = &self->run, .trace = trace},
                   .identity = &self->identity,
                   .self = self};
    self->model.table = &self->model_table;
    self->accelerator.table = &self->accelerator_table;
    self->strategy.table = &strategy;
    static const levin_field fields[RIG_FIELDS] = {{"x", LEVIN_F32, 2, {RIG_LENGTH, 8}, 1},
                                                   {"labels", LEVIN_I64, 1, {RIG_LENGTH}, 1},
                                                   {"y", LEVIN_F32, 1, {1}}};
    const model_data data =
        self->has_sequences ? (model_data){.fields = fields, .field_count = RIG_FIELDS}
                            : (model_data){self->schema, .ignores_labels = self->ignores_labels};
    return network_build(&self->model, &data, &self->network, &self->error);
}

levin_status rig_plan(rig *self, int32_t mode, int64_t samples, bool recompute)
{
    return network_plan(
        self->network, &self->accelerator,
        &(network_use){samples, mode, recompute, self->has_sequences ? RIG_LENGTH : 0},
        &self->activation_bytes, &self->error);
}

const char *rig_dump(rig *self, const char *pass)
{
    const network_use use = {4, LEVIN_PASS_TRAIN, .length = RIG_LENGTH, .dump = &self->dump, pass};
    cr_assert_eq(rig_build(self), LEVIN_OK, "%s", self->error.message);
    cr_assert_eq(network_plan(self->network, &self->accelerator, &use, &self->activation_bytes,
                              &self->error),
                 LEVIN_OK, "%s", self->error.message);
    return self->dump.data;
}

void rig_start(rig *self)
{
    cr_assert_eq(rig_build(self), LEVIN_OK, "%s", self->error.message);
    cr_assert_eq(rig_plan(self, LEVIN_PASS_TRAIN, 4, false), LEVIN_OK, "%s", self->error.message);
    cr_assert_eq(network_open(self->network, &self->device, &self->error), LEVIN_OK);
}

void rig_pass(rig *self, int32_t mode, int64_t samples, uint32_t index)
{
    buffer_free(&self->visits);
    buffer_free(&self->spans);
    for (int unit = 0; unit < RIG_UNITS && index == 0; unit++)
        for (int at = 0; at < RIG_FLOATS; at++)
            self->gradients[unit][at] = RIG_JUNK;
    const levin_pass pass = {.struct_size = sizeof pass, .mode = mode, .count = samples};
    cr_assert_eq(network_run(self->network, &self->strategy,
                             &(network_batch){pass, .index = index, .per_step = 2}, &self->error),
                 LEVIN_OK, "%s", self->error.message);
}

void rig_free(rig *self)
{
    network_destroy(self->network);
    buffer_free(&self->dump);
    buffer_free(&self->visits);
    buffer_free(&self->spans);
}
