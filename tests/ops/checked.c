#include "tests/ops/checked.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What a kernel does with an operand. A SAVED one is written in a layout of the kernel's own. */
enum { READ, WRITTEN, UPDATED, SAVED };

/* One call of a kernel: an operation in either direction, or else an instruction. */
typedef struct call {
    void *kernel;
    int backward;
    levin_op op;
    levin_instruction instruction;
    levin_view views[LEVIN_MAX_VIEWS];
} call;

typedef struct operand {
    void **data; /* Where the call has its address. */
    levin_view view;
    int role;
    size_t bytes;
    char *original, *trial; /* Its contents, on the host, before the call and in a trial. */
} operand;

typedef struct operands {
    operand list[LEVIN_MAX_VIEWS];
    int count;
} operands;

#define EACH(each, all)                                                                            \
    for (operand * (each) = (all)->list; (each) < (all)->list + (all)->count; (each)++)

levin_status finish_by_polling(const levin_device *device, levin_error *error)
{
    uint64_t mark = 0;
    if (!device->accelerator->mark)
        return LEVIN_OK;
    LEVIN_TRY(device->accelerator->mark(device->self, &mark, error));
    for (int32_t done = 0; !done;)
        LEVIN_TRY(device->accelerator->reached(device->self, mark, &done, error));
    return LEVIN_OK;
}

static operand *add_view(operands *all, void **data, levin_view view, int role)
{
    if (!view.type || !*data)
        return NULL;
    int64_t extent = 1;
    for (int axis = 0; axis < view.rank && extent; axis++)
        extent = view.shape[axis] ? extent + (view.shape[axis] - 1) * view.strides[axis] : 0;
    const size_t bytes = (size_t)(extent * levin_type_size(view.type));
    all->list[all->count] =
        (operand){data, view, role, bytes, malloc(bytes + 1), malloc(bytes + 1)};
    return &all->list[all->count++];
}

static operand *add_tensor(operands *all, levin_tensor *tensor, int role)
{
    levin_view view = {.type = tensor->type, .rank = tensor->rank};
    memcpy(view.shape, tensor->shape, sizeof tensor->shape);
    memcpy(view.strides, tensor->strides, sizeof tensor->strides);
    return add_view(all, &tensor->data, view, role);
}

static levin_status call_run(const levin_device *on, const call *self, levin_error *error)
{
    const levin_accelerator *table = on->accelerator;
    if (self->instruction.code)
        return table->execute(on->self, self->kernel, &self->instruction, error);
    return (self->backward ? table->backward : table->forward)(on->self, self->kernel, &self->op,
                                                               error);
}

static levin_status download(const levin_device *on, const operand *from, char *to,
                             levin_error *error)
{
    return levin_device_copy(on, LEVIN_COPY_TO_HOST, to, *from->data, from->bytes, error);
}

/* Runs the call on copies of the operands' `trial` contents, and leaves the results there. */
static levin_status run_trial(const levin_device *on, const call *made, operands *all,
                              levin_error *error)
{
    void *real[LEVIN_MAX_VIEWS];
    levin_status status = LEVIN_OK;
    EACH(each, all)
    {
        real[each - all->list] = *each->data;
        *each->data = NULL;
        if (status == LEVIN_OK)
            status = on->accelerator->allocate(on->self, LEVIN_MEMORY_DEVICE, each->bytes,
                                               each->data, error);
        if (status == LEVIN_OK)
            status = levin_device_copy(on, LEVIN_COPY_TO_DEVICE, *each->data, each->trial,
                                       each->bytes, error);
    }
    if (status == LEVIN_OK)
        status = call_run(on, made, error);
    EACH(each, all)
    {
        if (status == LEVIN_OK)
            status = download(on, each, each->trial, error);
        on->accelerator->release(on->self, LEVIN_MEMORY_DEVICE, *each->data);
        *each->data = real[each - all->list];
    }
    return status;
}

/* Bytes of 255 are a NaN of any width. */
static void trial_start(operands *all, int poisoned)
{
    EACH(each, all)
    {
        memcpy(each->trial, each->original, each->bytes);
        if (each->role == WRITTEN || each->role == SAVED ||
            (poisoned && each->role == READ && each->view.type == LEVIN_F32))
            memset(each->trial, 255, each->bytes);
    }
}

static int has_nan(const operand *of)
{
    if (of->view.type == LEVIN_F64)
        return isnan(*(const double *)of->trial);
    for (size_t i = 0; i < of->bytes / sizeof(float); i++)
        if (isnan(((const float *)of->trial)[i]))
            return 1;
    return 0;
}

/* Compares the elements of a view from `axis` on, and not the gaps between them. */
static int same_elements(const levin_view *view, int axis, const char *a, const char *b)
{
    const int64_t size = levin_type_size(view->type);
    if (axis == view->rank)
        return memcmp(a, b, (size_t)size) == 0;
    const int64_t step = view->strides[axis] * size;
    if (axis + 1 == view->rank && step == size)
        return memcmp(a, b, (size_t)(view->shape[axis] * size)) == 0;
    for (int64_t i = 0; i < view->shape[axis]; i++)
        if (!same_elements(view, axis + 1, a + i * step, b + i * step))
            return 0;
    return 1;
}

static levin_status broken(const call *made, const char *promise, levin_error *error)
{
    return levin_fail(
        error, LEVIN_FAILED, "%s %d%s %s", made->instruction.code ? "instruction" : "operation",
        made->instruction.code + made->op.code, made->backward ? ", backward," : "", promise);
}

/* `output` is an operation's, in a forward pass, and otherwise NULL. */
static levin_status check_call(const levin_device *on, const call *made, operands *all,
                               const operand *output, levin_error *error)
{
    EACH(each, all)
    LEVIN_TRY(download(on, each, each->original, error));
    trial_start(all, 1);
    if (output && output->role == WRITTEN)
        memset(output->trial, 0, output->bytes);
    /* An instruction may refuse what NaN becomes as an integer. */
    const levin_status poisoned = run_trial(on, made, all, error);
    LEVIN_TRY(made->instruction.code ? LEVIN_OK : poisoned);
    if (output && !has_nan(output))
        return broken(made, "lost a NaN", error);

    trial_start(all, 0);
    LEVIN_TRY(run_trial(on, made, all, error));
    EACH(each, all)
    if (each->role == READ && memcmp(each->trial, each->original, each->bytes) != 0)
        return broken(made, "changed an input", error);
    LEVIN_TRY(call_run(on, made, error));
    EACH(each, all)
    {
        if (each->role != WRITTEN && each->role != UPDATED)
            continue;
        char *real = malloc(each->bytes + 1);
        const levin_status status = download(on, each, real, error);
        const int same = status == LEVIN_OK && same_elements(&each->view, 0, real, each->trial);
        free(real);
        LEVIN_TRY(status);
        if (!same)
            return broken(made, "gave other bits the second time", error);
    }
    return LEVIN_OK;
}

/* Whether the trial's floats are `factor` times the original ones, within rounding. */
static int is_multiple(const operand *of, float factor)
{
    const float *actual = (const float *)of->trial, *once = (const float *)of->original;
    const size_t count = of->bytes / sizeof(float);
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(once[i]));
    for (size_t i = 0; i < count; i++)
        if (isfinite(once[i]) && !(fabsf(actual[i] - factor * once[i]) <= 1e-5F * largest + 1e-7F))
            return 0;
    return 1;
}

/* Adding a gradient to itself must double it, whichever others accumulate. */
static levin_status check_accumulation(const levin_device *on, call *made, operands *all,
                                       operand *const *gradients, levin_error *error)
{
    made->op.accumulate = 0;
    trial_start(all, 0);
    LEVIN_TRY(run_trial(on, made, all, error));
    EACH(each, all)
    {
        memcpy(each->original, each->trial, each->bytes);
        each->role = each->role == READ ? READ : UPDATED;
    }
    for (uint32_t mask = 1 | 4; mask <= (2 | 8); mask <<= 1) {
        made->op.accumulate = mask;
        trial_start(all, 0);
        LEVIN_TRY(run_trial(on, made, all, error));
        for (int i = 0; i < LEVIN_OP_INPUTS; i++)
            if (gradients[i] && !is_multiple(gradients[i], mask >> i & 1 ? 2 : 1))
                return broken(made, "accumulated a gradient wrongly", error);
    }
    return LEVIN_OK;
}

static void operands_free(operands *all)
{
    EACH(each, all)
    {
        free(each->original);
        free(each->trial);
    }
}

static void record(const checked_accelerator *self, const char *family, int32_t code)
{
    char key[32];
    (void)snprintf(key, sizeof key, "%s %d", family, code);
    json_object_set_new(self->used, key, json_true());
}

static levin_status run_operation(const checked_accelerator *self, call made, levin_error *error)
{
    const levin_device *on = &self->inner;
    levin_op *op = &made.op;
    record(self, "OP", op->code);
    if (!self->checks || op->code >= LEVIN_OP_SCALE_ADD)
        return call_run(on, &made, error);
    levin_op_needs needs = {sizeof needs};
    LEVIN_TRY(on->accelerator->describe(on->self, op, &needs, error));
    const uint32_t needed = made.backward ? needs.tensors : UINT32_MAX;
    operands all = {0};
    operand *gradients[LEVIN_OP_INPUTS] = {0};
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        op->inputs[i].data = needed >> i & 1 ? op->inputs[i].data : NULL;
        add_tensor(&all, &op->inputs[i], READ);
        if (made.backward)
            gradients[i] = add_tensor(&all, &op->input_gradients[i],
                                      op->accumulate >> i & 1 ? UPDATED : WRITTEN);
    }
    op->output.data = needed & LEVIN_NEEDS_OUTPUT ? op->output.data : NULL;
    const operand *output = add_tensor(&all, &op->output,
                                       made.backward                  ? READ
                                       : op->output.type == LEVIN_F64 ? UPDATED
                                                                      : WRITTEN);
    if (made.backward)
        add_tensor(&all, &op->output_gradient, READ);
    const levin_view saved = {NULL, LEVIN_U8, 1, {(int64_t)needs.saved_bytes}, {1}};
    add_view(&all, &op->saved, saved, made.backward ? READ : SAVED);
    levin_status status = check_call(on, &made, &all, made.backward ? NULL : output, error);
    if (status == LEVIN_OK && made.backward)
        status = check_accumulation(on, &made, &all, gradients, error);
    operands_free(&all);
    return status;
}

static levin_status forward(void *self, void *kernel, const levin_op *op, levin_error *error)
{
    return run_operation(self, (call){kernel, 0, *op}, error);
}

static levin_status backward(void *self, void *kernel, const levin_op *op, levin_error *error)
{
    return run_operation(self, (call){kernel, 1, *op}, error);
}

static levin_status execute(void *context, void *kernel, const levin_instruction *instruction,
                            levin_error *error)
{
    const checked_accelerator *self = context;
    record(self, "INSTRUCTION", instruction->code);
    if (instruction->code == LEVIN_INSTRUCTION_REDUCE)
        record(self, "REDUCE", instruction->reduction);
    for (uint32_t i = 0; i < instruction->step_count; i++)
        record(self, "FN", instruction->steps[i].function);
    call made = {kernel, .instruction = *instruction};
    if (!self->checks)
        return call_run(&self->inner, &made, error);
    const uint32_t inputs = instruction->input_count;
    /* The outputs from this one on hold values to add to. */
    const uint32_t updated = instruction->code == LEVIN_INSTRUCTION_SCATTER_ADD  ? 0
                             : instruction->code == LEVIN_INSTRUCTION_CLASSIFIER ? 3
                                                                                 : LEVIN_MAX_VIEWS;
    made.instruction.inputs = made.views;
    made.instruction.outputs = made.views + inputs;
    operands all = {0};
    for (uint32_t i = 0; i < inputs + instruction->output_count; i++) {
        made.views[i] = i < inputs ? instruction->inputs[i] : instruction->outputs[i - inputs];
        add_view(&all, &made.views[i].data, made.views[i],
                 i < inputs             ? READ
                 : i - inputs < updated ? WRITTEN
                                        : UPDATED);
    }
    const levin_status status = check_call(&self->inner, &made, &all, NULL, error);
    operands_free(&all);
    return status;
}

/* Calls a slot of the inner accelerator. */
#define PASS_ON(slot, ...)                                                                         \
    ((checked_accelerator *)self)                                                                  \
        ->inner.accelerator->slot(((checked_accelerator *)self)->inner.self, __VA_ARGS__)

static levin_status describe(void *self, const levin_op *op, levin_op_needs *needs,
                             levin_error *error)
{
    if (((checked_accelerator *)self)->declines_layers)
        return levin_fail(error, LEVIN_UNSUPPORTED, "the test declines it");
    return PASS_ON(describe, op, needs, error);
}

static levin_status allocate(void *self, int32_t where, uint64_t size, void **memory,
                             levin_error *error)
{
    return PASS_ON(allocate, where, size, memory, error);
}

static void release(void *self, int32_t where, void *memory)
{
    PASS_ON(release, where, memory);
}

static levin_status copy(void *self, int32_t direction, void *to, const void *from, uint64_t size,
                         levin_error *error)
{
    return PASS_ON(copy, direction, to, from, size, error);
}

static levin_status prepare(void *self, const levin_op *op, void **kernel, levin_error *error)
{
    return PASS_ON(prepare, op, kernel, error);
}

static levin_status mark(void *self, uint64_t *position, levin_error *error)
{
    return PASS_ON(mark, position, error);
}

static levin_status reached(void *self, uint64_t position, int32_t *done, levin_error *error)
{
    return PASS_ON(reached, position, done, error);
}

static levin_status accepts(void *self, const levin_instruction *instruction, levin_error *error)
{
    return PASS_ON(accepts, instruction, error);
}

static levin_status compile(void *self, const levin_instruction *instruction, void **kernel,
                            levin_error *error)
{
    return PASS_ON(compile, instruction, kernel, error);
}

void checked_init(checked_accelerator *self, const levin_accelerator *inner, void *inner_self)
{
    *self = (checked_accelerator){
        .table = {sizeof self->table, inner->flags, .describe = describe, .allocate = allocate,
                  .release = release, .copy = copy, .prepare = prepare, .forward = forward,
                  .backward = backward, .mark = inner->mark ? mark : NULL, .reached = reached,
                  .accepts = inner->accepts ? accepts : NULL, .compile = compile,
                  .execute = execute},
        .inner = {sizeof self->inner, inner, inner_self, finish_by_polling},
    };
}
