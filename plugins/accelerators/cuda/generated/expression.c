#include "expression.h"

static int add_step(expression *self, levin_step step)
{
    self->steps[self->step_count] = step;
    return self->step_count++;
}

static int add_input(expression *self, int32_t function, int32_t type, levin_view view)
{
    self->inputs[self->input_count] = view;
    return add_step(self,
                    (levin_step){function, type, {-1, -1, -1}, .integer = self->input_count++});
}

int expression_load(expression *self, levin_view from)
{
    const int32_t type = from.type == LEVIN_BF16                           ? LEVIN_F32
                         : from.type == LEVIN_I32 || from.type == LEVIN_U8 ? LEVIN_I64
                                                                           : from.type;
    return add_input(self, LEVIN_FN_LOAD, type, from);
}

int expression_constant(expression *self, int32_t type, double value)
{
    return add_step(self, (levin_step){LEVIN_FN_CONSTANT, type, {-1, -1, -1}, .real = value});
}

int expression_real(expression *self, double value)
{
    return expression_constant(self, LEVIN_F32, value);
}

int expression_cast(expression *self, int x, int32_t type)
{
    return add_step(self, (levin_step){LEVIN_FN_CAST, type, {x, -1, -1}});
}

int expression_apply(expression *self, int32_t function, int x, int y)
{
    const int compares = function >= LEVIN_FN_EQUAL && function <= LEVIN_FN_LESS_EQUAL;
    return add_step(
        self, (levin_step){function, compares ? LEVIN_BOOL : self->steps[x].type, {x, y, -1}});
}

int expression_where(expression *self, int condition, int yes, int no)
{
    return add_step(self, (levin_step){LEVIN_FN_WHERE, self->steps[no].type, {condition, yes, no}});
}

int expression_uniform(expression *self, uint64_t key, levin_view positions)
{
    self->random_key = key;
    const int position = add_input(self, LEVIN_FN_POSITION, LEVIN_I64, positions);
    return add_step(self, (levin_step){FN_UNIFORM_OF_KEY, LEVIN_F32, {position, -1, -1}});
}

void expression_store(gpu *device, expression *self, levin_view to, int value, int accumulate)
{
    if (accumulate)
        value = expression_apply(self, LEVIN_FN_ADD, expression_load(self, to), value);
    add_step(self, (levin_step){LEVIN_FN_STORE, self->steps[value].type, {value, -1, -1}});
    gpu_run(device, &(levin_instruction){sizeof(levin_instruction), LEVIN_INSTRUCTION_MAP,
                                         self->input_count, 1, self->inputs, &to, self->steps,
                                         self->step_count, .random_key = self->random_key});
    self->input_count = self->step_count = 0;
}

void gpu_copy_view(gpu *self, levin_view to, levin_view from, int accumulate)
{
    expression copy = {0};
    expression_store(self, &copy, to, expression_load(&copy, from), accumulate);
}

void gpu_sum_view(gpu *self, levin_view to, levin_view from, int accumulate)
{
    levin_view sums = to;
    uint32_t axes = 0;
    int64_t count = 1;
    for (int axis = to.rank - 1; axis >= 0; axis--) {
        axes |= (uint32_t)(to.shape[axis] != from.shape[axis]) << axis;
        sums.strides[axis] = count;
        count *= to.shape[axis];
    }
    if (!axes) {
        gpu_copy_view(self, to, from, accumulate);
        return;
    }
    sums.type = LEVIN_F32;
    sums.data = accumulate ? gpu_scratch(self, count * sizeof(float)) : NULL;
    gpu_run(self, &(levin_instruction){sizeof(levin_instruction), LEVIN_INSTRUCTION_REDUCE, 1, 1,
                                       &from, accumulate ? &sums : &to,
                                       .reduction = LEVIN_REDUCE_SUM, .axes = axes});
    if (accumulate)
        gpu_copy_view(self, to, sums, 1);
}
