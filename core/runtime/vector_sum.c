#include "core/runtime/vector_sum.h"

static int64_t element_count(const levin_view *view)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < view->rank; axis++)
        count *= view->shape[axis];
    return count;
}

/* Lists the inputs that are summed, and returns how many there are; or -1 if it is no such sum. */
static int find_terms(const levin_instruction *instruction, const levin_view *terms[2])
{
    const levin_step *steps = instruction->steps;
    const levin_step *result = &steps[steps[instruction->step_count - 1].arguments[0]];
    if (result->function == LEVIN_FN_CONSTANT)
        return result->real == 0 ? 0 : -1;
    const int count = result->function == LEVIN_FN_ADD ? 2 : 1;
    for (int i = 0; i < count; i++) {
        const levin_step *term = count == 2 ? &steps[result->arguments[i]] : result;
        if (term->function != LEVIN_FN_LOAD)
            return -1;
        terms[i] = &instruction->inputs[term->integer];
    }
    return count;
}

bool vector_sum_fits(const levin_instruction *instruction)
{
    const levin_view *terms[2], *output = instruction->outputs;
    if (instruction->code != LEVIN_INSTRUCTION_MAP || instruction->output_count != 1)
        return false;
    const int count = find_terms(instruction, terms);
    bool fits = count >= 0 && output->type == LEVIN_F32;
    int64_t span = 1;
    for (int32_t axis = 0; axis < output->rank; axis++) {
        span += (output->shape[axis] - 1) * output->strides[axis];
        for (int i = 0; i < count; i++)
            fits &= output->shape[axis] == 1 || terms[i]->strides[axis] == output->strides[axis];
    }
    for (int i = 0; i < count; i++)
        fits &= terms[i]->type == LEVIN_F32;
    return fits && span == element_count(output);
}

levin_status vector_sum_run(const levin_device *device, const levin_instruction *instruction,
                            levin_error *error)
{
    const levin_view *terms[2], *output = instruction->outputs;
    const int count = find_terms(instruction, terms);
    const int64_t elements = element_count(output);
    /* How many times the output's present values are still to be counted. */
    double kept = 0;
    for (int i = 0; i < count; i++)
        kept += terms[i]->data == output->data;
    for (int i = 0; i < count; i++) {
        if (terms[i]->data == output->data)
            continue;
        LEVIN_TRY(
            levin_device_scale_add(device, 1, terms[i]->data, kept, output->data, elements, error));
        kept = 1;
    }
    return kept == 1 ? LEVIN_OK
                     : levin_device_scale_add(device, 0, NULL, kept, output->data, elements, error);
}
