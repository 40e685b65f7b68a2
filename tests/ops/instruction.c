#include "tests/ops/instruction.h"

static int64_t integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static int64_t element(const json_t *array, size_t index)
{
    return json_integer_value(json_array_get(array, index));
}

static levin_view view_of(const json_t *given)
{
    const json_t *shape = json_object_get(given, "shape");
    levin_view view = {NULL, (int32_t)integer_at(given, "type"), (int32_t)json_array_size(shape)};
    for (int32_t axis = 0; axis < view.rank; axis++) {
        view.shape[axis] = element(shape, axis);
        view.strides[axis] = element(json_object_get(given, "strides"), axis);
    }
    return view;
}

/* [function, type, arguments, attribute] */
static levin_step step_of(const json_t *given)
{
    levin_step step = {(int32_t)element(given, 0), (int32_t)element(given, 1),
                       .integer = element(given, 3),
                       .real = json_real_value(json_array_get(given, 3))};
    const json_t *arguments = json_array_get(given, 2);
    for (size_t i = 0; i < LEVIN_COUNT(step.arguments); i++)
        step.arguments[i] = i < json_array_size(arguments) ? (int32_t)element(arguments, i) : -1;
    return step;
}

levin_status run_instruction(const levin_device *device, const json_t *request, char *memory,
                             levin_error *error)
{
    const json_t *given = json_object_get(request, "views");
    const json_t *program = json_object_get(request, "steps");
    const uint32_t count = json_array_size(given), inputs = integer_at(request, "inputs");
    levin_view views[LEVIN_MAX_VIEWS];
    levin_step steps[LEVIN_MAX_STEPS];
    for (uint32_t i = 0; i < count; i++)
        views[i] = view_of(json_array_get(given, i));
    for (size_t i = 0; i < json_array_size(program); i++)
        steps[i] = step_of(json_array_get(program, i));
    levin_instruction instruction = {sizeof instruction,
                                     (int32_t)integer_at(request, "instruction"),
                                     inputs,
                                     count - inputs,
                                     views,
                                     views + inputs,
                                     steps,
                                     json_array_size(program),
                                     .reduction = (int32_t)integer_at(request, "reduction"),
                                     .axes = (uint32_t)integer_at(request, "axes"),
                                     .axis = (int32_t)integer_at(request, "axis"),
                                     .activation = (int32_t)integer_at(request, "activation"),
                                     .epsilon =
                                         json_real_value(json_object_get(request, "epsilon"))};
    instruction.size = (int32_t)integer_at(request, "size");
    for (int axis = 0; axis < 3; axis++) {
        instruction.window.stride[axis] = integer_at(request, "stride");
        instruction.window.padding[axis] = integer_at(request, "padding");
        instruction.window.dilation[axis] = 1;
    }
    void *kernel = NULL;
    LEVIN_TRY(device->accelerator->accepts(device->self, &instruction, error));
    LEVIN_TRY(device->accelerator->compile(device->self, &instruction, &kernel, error));
    for (uint32_t i = 0; i < count; i++) {
        const json_t *offset = json_object_get(json_array_get(given, i), "offset");
        views[i].data = offset ? memory + json_integer_value(offset) : NULL;
        views[i].start = (uint64_t)integer_at(json_array_get(given, i), "start");
    }
    instruction.random_key = (uint64_t)integer_at(request, "random_key");
    return device->accelerator->execute(device->self, kernel, &instruction, error);
}
