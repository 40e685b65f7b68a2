/* Gather, and its gradient scatter-add. Both walk the index's shape, and reach the table (the input
 * of a gather, or the output of a scatter) through the index. Where the index is constant along
 * rows, as an embedding's is, they move vectors. */
#include "generated.h"

extern const unsigned char text_of_gather[], text_of_scatter[];

enum { VALUES, INDEX, TABLE, CHUNK_SUMS };
enum { INTEGERS, SORTED, SUMS_CHUNKS, CHUNK };
/* The longest line that one thread adds, and the items in a chunk of a longer one. */
enum { MAX_UNSORTED = 16, CHUNK_ITEMS = 64 };

static const kernel_template gather_template = {"gather", text_of_gather};
static const kernel_template scatter_template = {
    "scatter", text_of_scatter, {"INTEGERS", "SORTED", "SUMS_CHUNKS", "CHUNK"}};

/* Adds the three views, the table's size and stride, and the axes in `axes`, whose nest it builds.
 */
static void add_operands(kernel_call *call, loop_nest *nest, const levin_view *values,
                         const levin_view *index, levin_view table, int axis, uint32_t axes)
{
    const int64_t step = table.strides[axis];
    call_add_integer(call, table.rank ? table.shape[axis] : 1);
    call_add_integer(call, step);
    table.strides[axis] = 0;
    const levin_view *views[] = {[VALUES] = values, [INDEX] = index, [TABLE] = &table};
    for (size_t view = 0; view < LEVIN_COUNT(views); view++)
        call_add_view(call, views[view]->data, views[view]->type);
    nest_build(nest, views, LEVIN_COUNT(views), axes);
    const int width = (int)(16 / levin_type_size(values->type));
    const int moves_vectors =
        nest->strides[INDEX][0] == 0 && step % width == 0 && values->strides[axis] % width == 0 &&
        nest_has_vectors(nest, VALUES, width) && nest_has_vectors(nest, TABLE, width);
    call->variant.width = moves_vectors ? width : 1;
}

static void gather(gpu *self, const levin_instruction *instruction)
{
    kernel_call call = {{&gather_template}};
    loop_nest nest;
    add_operands(&call, &nest, &instruction->outputs[0], &instruction->inputs[1],
                 instruction->inputs[0], instruction->axis, ALL_AXES);
    call_add_nest(&call, &nest, call.variant.width);
    call_launch(self, &call, divide_up(nest.count / call.variant.width, BLOCK), 1);
}

/* Sorts each distinct line of an index once. */
static levin_view sort_index(gpu *self, const levin_view *index, int axis)
{
    levin_view distinct = *index;
    for (int other = 0; other < index->rank; other++)
        if (other != axis && !index->strides[other])
            distinct.shape[other] = 1;
    levin_view items = sort_items_like(self, &distinct, axis);
    sort_lines(self, &distinct, &items, axis);
    for (int other = 0; other < index->rank; other++)
        if (distinct.shape[other] == 1)
            items.strides[other] = 0;
    return items;
}

static void scatter_add(gpu *self, const levin_instruction *instruction)
{
    const levin_view *values = &instruction->inputs[0];
    const int axis = instruction->axis;
    const int64_t length = values->rank ? values->shape[axis] : 1;
    const int sorts = length > MAX_UNSORTED;
    const levin_view index =
        sorts ? sort_index(self, &instruction->inputs[1], axis) : instruction->inputs[1];
    kernel_call call = {{&scatter_template, {values->type == LEVIN_I64, sorts, 0, CHUNK_ITEMS}}};
    loop_nest lines, along;
    add_operands(&call, &lines, values, &index, instruction->outputs[0], axis, ~(1U << axis));
    /* The chunks' sums are [chunks, lines]. */
    const int64_t chunks = length / CHUNK_ITEMS, threads = lines.count / call.variant.width;
    call_add_view(&call, gpu_scratch(self, chunks * lines.count * levin_type_size(values->type)),
                  values->type);
    call_add_integer(&call, lines.count);
    nest_make_dense(&lines, lines.views++);
    call_add_nest(&call, &lines, call.variant.width);
    nest_build(&along, (const levin_view *[]){values, &index}, 2, 1U << axis);
    call_add_nest(&call, &along, 1);
    if (chunks) {
        call.variant.options[SUMS_CHUNKS] = 1;
        call_launch(self, &call, divide_up(threads * chunks, BLOCK), 1);
        call.variant.options[SUMS_CHUNKS] = 0;
    }
    call_launch(self, &call, divide_up(threads * (sorts ? length : 1), BLOCK), 1);
}

const instruction_kind gather_instruction = {NULL, gather};
const instruction_kind scatter_add_instruction = {accepts_numbers, scatter_add};
