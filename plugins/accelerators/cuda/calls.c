#include "calls.h"

#include <string.h>

typedef enum call_kind { CALL_INSTRUCTION, CALL_FORWARD, CALL_BACKWARD, CALL_COPY } call_kind;

/* Starts a record. No struct in a record has padding, so records can be compared as bytes. */
typedef struct call {
    uint32_t kind, variable_count;
    uint64_t size; /* Of the whole record. */
    void *compiled;
} call;

/* Its inputs, outputs and steps follow it. Its variables are the key and each input's start. */
typedef struct instruction_call {
    call head;
    levin_instruction instruction;
} instruction_call;

/* Its variables are the key and the first sample. */
typedef struct op_call {
    call head;
    levin_op op;
} op_call;

typedef struct copy_call {
    call head;
    void *to;
    const void *from;
    uint64_t size;
} copy_call;

static levin_status add_head(call_list *self, const call *head, size_t size,
                             const uint64_t *variables, levin_error *error)
{
    LEVIN_TRY(buffer_append(&self->records, head, size, error));
    self->count++;
    return buffer_append(&self->variables, variables, head->variable_count * sizeof *variables,
                         error);
}

static bool draws(const levin_instruction *instruction)
{
    for (uint32_t i = 0; i < instruction->step_count; i++)
        if (instruction->steps[i].function == LEVIN_FN_UNIFORM)
            return true;
    return false;
}

levin_status calls_add_instruction(call_list *self, void *compiled,
                                   const levin_instruction *instruction, levin_error *error)
{
    const uint32_t count = instruction->input_count + instruction->output_count;
    const size_t steps = instruction->step_count * sizeof *instruction->steps;
    levin_view views[LEVIN_MAX_VIEWS];
    uint64_t variables[1 + LEVIN_MAX_VIEWS] = {draws(instruction) ? instruction->random_key : 0};
    for (uint32_t i = 0; i < count; i++) {
        views[i] = instruction_view(instruction, i);
        variables[1 + i] = views[i].start;
        views[i].start = 0;
    }
    instruction_call added = {{CALL_INSTRUCTION, 1 + instruction->input_count,
                               sizeof added + count * sizeof *views + steps, compiled},
                              *instruction};
    added.instruction.inputs = added.instruction.outputs = NULL;
    added.instruction.steps = NULL;
    added.instruction.random_key = 0;
    LEVIN_TRY(add_head(self, &added.head, sizeof added, variables, error));
    LEVIN_TRY(buffer_append(&self->records, views, count * sizeof *views, error));
    return buffer_append(&self->records, instruction->steps, steps, error);
}

static levin_status run_instruction(const instruction_call *recorded, const uint64_t *variables,
                                    gpu *device, levin_error *error)
{
    levin_instruction instruction = recorded->instruction;
    const uint32_t count = instruction.input_count + instruction.output_count;
    const levin_view *stored = (const levin_view *)(recorded + 1);
    levin_view views[LEVIN_MAX_VIEWS];
    memcpy(views, stored, count * sizeof *views);
    for (uint32_t i = 0; i < instruction.input_count; i++)
        views[i].start = variables[1 + i];
    instruction.inputs = views;
    instruction.outputs = views + instruction.input_count;
    instruction.steps = instruction.step_count ? (const levin_step *)(stored + count) : NULL;
    instruction.random_key = variables[0];
    return gpu_execute(device, recorded->head.compiled, &instruction, error);
}

levin_status calls_add_op(call_list *self, void *compiled, const levin_op *op, bool is_backward,
                          levin_error *error)
{
    const uint64_t variables[] = {op->random_key, (uint64_t)op->first_sample};
    op_call added = {{is_backward ? CALL_BACKWARD : CALL_FORWARD,
                      op->code == LEVIN_OP_DROPOUT ? LEVIN_COUNT(variables) : 0, sizeof added,
                      compiled},
                     *op};
    added.op.random_key = 0;
    added.op.first_sample = 0;
    return add_head(self, &added.head, sizeof added, variables, error);
}

static levin_status run_op(const op_call *recorded, const uint64_t *variables, gpu *device,
                           levin_error *error)
{
    levin_op op = recorded->op;
    if (recorded->head.variable_count) {
        op.random_key = variables[0];
        op.first_sample = (int64_t)variables[1];
    }
    return (recorded->head.kind == CALL_BACKWARD ? gpu_backward : gpu_forward)(
        device, recorded->head.compiled, &op, error);
}

levin_status calls_add_copy(call_list *self, void *to, const void *from, uint64_t size,
                            levin_error *error)
{
    const copy_call added = {{CALL_COPY, 0, sizeof added}, to, from, size};
    return add_head(self, &added.head, sizeof added, NULL, error);
}

call_cursor calls_next(const call_list *self, call_cursor at)
{
    const call *head = (const call *)(self->records.data + at.record);
    return (call_cursor){at.record + head->size,
                         at.variable + head->variable_count * sizeof(uint64_t)};
}

levin_status calls_run_one(const call_list *self, call_cursor at, gpu *device, levin_error *error)
{
    const call *head = (const call *)(self->records.data + at.record);
    const uint64_t *variables = (const uint64_t *)(self->variables.data + at.variable);
    if (head->kind == CALL_INSTRUCTION)
        return run_instruction((const instruction_call *)head, variables, device, error);
    if (head->kind != CALL_COPY)
        return run_op((const op_call *)head, variables, device, error);
    const copy_call *copy = (const copy_call *)head;
    return gpu_copy(device, LEVIN_COPY_ON_DEVICE, copy->to, copy->from, copy->size, error);
}

levin_status calls_run(const call_list *self, gpu *device, levin_error *error)
{
    for (call_cursor at = {0}; at.record < self->records.size; at = calls_next(self, at))
        LEVIN_TRY(calls_run_one(self, at, device, error));
    return LEVIN_OK;
}

bool calls_refer_to(const call_list *self, const void *memory, uint64_t size)
{
    for (size_t at = 0; at < self->records.size; at += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, self->records.data + at, sizeof word);
        if (word - (uintptr_t)memory < size)
            return true;
    }
    return false;
}

void calls_clear(call_list *self)
{
    self->records.size = self->variables.size = self->count = 0;
}

void calls_free(call_list *self)
{
    buffer_free(&self->records);
    buffer_free(&self->variables);
}
