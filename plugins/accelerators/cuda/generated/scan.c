/* Running sums and sorting, which both work on lines along one axis. */
#include "generated.h"

extern const unsigned char text_of_cumsum[], text_of_merge[];

static const kernel_template cumsum_template = {"cumsum", text_of_cumsum, {"INTEGERS"}};
static const kernel_template merge_template = {"merge", text_of_merge, {"FROM_ITEMS", "TO_ITEMS"}};

/* The elements that a lane of a running sum should have, and the runs that a pass merges. The first
 * pass takes more of them, since they have one element each. */
enum { SEGMENT = 16, FIRST_WAYS = 32, WAYS = 8 };

/* Adds the views, the axis, and then the other axes. Returns the number of lines. */
static int64_t add_lines(kernel_call *call, const levin_view *x, const levin_view *y, int axis)
{
    const levin_view *views[] = {x, y};
    loop_nest nest;
    call_add_view(call, x->data, x->type);
    call_add_view(call, y->data, y->type);
    nest_build(&nest, views, 2, 1U << axis);
    call_add_nest(call, &nest, 1);
    nest_build(&nest, views, 2, ~(1U << axis));
    call_add_nest(call, &nest, 1);
    return nest.count;
}

static void cumsum(gpu *self, const levin_instruction *scan)
{
    const levin_view *x = &scan->inputs[0];
    kernel_call call = {{&cumsum_template, {x->type == LEVIN_I64}, .width = 1}};
    const int64_t lines = add_lines(&call, x, &scan->outputs[0], scan->axis);
    const int64_t length = call.sizes[0], lanes = lanes_for(divide_up(length, SEGMENT));
    call_add_integer(&call, lanes);
    call_add_integer(&call, divide_up(length, lanes));
    call_launch(self, &call, divide_up(lines, BLOCK / lanes), 1);
}

levin_view sort_items_like(gpu *self, const levin_view *x, int axis)
{
    levin_view items = *x;
    int64_t count = x->shape[axis];
    for (int other = x->rank - 1; other >= 0; other--) {
        items.strides[other] = other == axis ? 1 : count;
        count *= other == axis ? 1 : x->shape[other];
    }
    items.data = gpu_scratch(self, count * SCRATCH_ITEM_BYTES);
    items.type = TYPE_SORT_ITEM;
    return items;
}

static void merge(gpu *self, const levin_view *from, const levin_view *to, int axis, int64_t run,
                  int64_t ways)
{
    kernel_call call = {
        {&merge_template, {from->type == TYPE_SORT_ITEM, to->type == TYPE_SORT_ITEM}, .width = 1}};
    const int64_t lines = add_lines(&call, from, to, axis);
    call_add_integer(&call, run);
    call_add_integer(&call, ways);
    call_launch(self, &call, divide_up(lines * call.sizes[0], BLOCK), 1);
}

void sort_lines(gpu *self, const levin_view *x, const levin_view *y, int axis)
{
    const int64_t length = x->rank ? x->shape[axis] : 1;
    levin_view buffers[2] = {0};
    const levin_view *from = x;
    int64_t run = 1, ways = FIRST_WAYS;
    for (int pass = 0; run * ways < length; pass++, run *= ways, ways = WAYS) {
        levin_view *to = &buffers[pass % 2];
        if (!to->type)
            *to = sort_items_like(self, x, axis);
        merge(self, from, to, axis, run, ways);
        from = to;
    }
    merge(self, from, y, axis, run, ways);
}

static void argsort(gpu *self, const levin_instruction *sort)
{
    sort_lines(self, &sort->inputs[0], &sort->outputs[0], sort->axis);
}

int accepts_numbers(const levin_instruction *instruction, precision arithmetic)
{
    (void)arithmetic;
    return instruction->inputs[0].type == LEVIN_F32 || instruction->inputs[0].type == LEVIN_I64;
}

const instruction_kind cumsum_instruction = {accepts_numbers, cumsum};
const instruction_kind argsort_instruction = {accepts_numbers, argsort};
