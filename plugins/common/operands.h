/* Size arithmetic, and accessors of layers and instructions, that the accelerators share. */
#ifndef LEVIN_COMMON_OPERANDS_H
#define LEVIN_COMMON_OPERANDS_H

#include "sdk/support/integers.h"

#include <levin/instruction.h>
#include <levin/operation.h>

/* A tensor's memory, or NULL if the tensor is absent. */
static inline float *floats(const levin_tensor *tensor)
{
    return tensor->type ? tensor->data : NULL;
}

static inline int64_t last_size(const levin_tensor *tensor)
{
    return tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
}

/* The product of all axes but the last. */
static inline int64_t row_count(const levin_tensor *tensor)
{
    int64_t rows = 1;
    for (int32_t axis = 0; axis + 1 < tensor->rank; axis++)
        rows *= tensor->shape[axis];
    return rows;
}

static inline int accumulates(const levin_op *op, int input)
{
    return (int)(op->accumulate >> input & 1);
}

static inline int64_t view_count(const levin_view *view)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < view->rank; axis++)
        count *= view->shape[axis];
    return count;
}

/* An input or an output, which is absent if the instruction has fewer. */
static inline levin_view input_of(const levin_instruction *instruction, uint32_t index)
{
    return index < instruction->input_count ? instruction->inputs[index] : (levin_view){0};
}

static inline levin_view output_of(const levin_instruction *instruction, uint32_t index)
{
    return index < instruction->output_count ? instruction->outputs[index] : (levin_view){0};
}

/* One of an instruction's views, counting the inputs and then the outputs. */
static inline levin_view instruction_view(const levin_instruction *instruction, uint32_t index)
{
    const uint32_t inputs = instruction->input_count;
    return index < inputs ? instruction->inputs[index] : instruction->outputs[index - inputs];
}

/* Whether each view is absent or has a type from LEVIN_F32 to `last`. */
static inline int has_types_up_to(const levin_instruction *instruction, int32_t last)
{
    for (uint32_t i = 0; i < instruction->input_count + instruction->output_count; i++) {
        const int32_t type = instruction_view(instruction, i).type;
        if (type < 0 || type > last)
            return 0;
    }
    return 1;
}

#endif
