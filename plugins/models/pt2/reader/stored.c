/* Parameters, buffers and constants. Each is a strided view of a storage, which is one entry of the
 * archive that several tensors may share. */
#include "plugins/models/pt2/reader/parse.h"

#include <stdlib.h>

typedef struct catalogues {
    json_t *weights, *constants;
    byte_table starts; /* From a storage and an offset to the first tensor that starts there. */
} catalogues;

static int same_type_and_shape(const program_value *a, const program_value *b)
{
    int same = a->rank == b->rank && a->type.kind == b->type.kind && a->type.size == b->type.size;
    for (int32_t axis = 0; same && axis < a->rank; axis++)
        same = !a->sizes[axis].expression && !b->sizes[axis].expression &&
               a->sizes[axis].value == b->sizes[axis].value;
    return same;
}

/* -1 for anything but a possible stride or offset. */
static int64_t integer_in(const json_t *size)
{
    const json_t *integer = json_object_get(size, "as_int");
    const json_int_t value = json_is_integer(integer) ? json_integer_value(integer) : -1;
    return value >= 0 && value <= PROGRAM_MAX_ELEMENTS ? value : -1;
}

/* Reads the strides, and checks that every element lies within the storage. */
static levin_status parse_layout(parser *self, const json_t *meta, stored_tensor *tensor)
{
    const program_value *value = tensor->value;
    const int64_t parts = 1 + value->is_complex;
    int64_t last = tensor->offset = parts * integer_in(json_object_get(meta, "storage_offset"));
    int wrong = last < 0;
    tensor->count = 1;
    for (int32_t axis = 0; axis < value->rank; axis++) {
        const json_t *given = json_array_get(json_object_get(meta, "strides"), axis);
        const int64_t stride =
            value->is_complex && axis == value->rank - 1 ? 1 : parts * integer_in(given);
        int64_t reach = 0;
        wrong |= stride < 0 ||
                 __builtin_mul_overflow(stride, value->sizes[axis].value - 1, &reach) ||
                 __builtin_add_overflow(last, reach, &last);
        tensor->strides[axis] = stride;
        tensor->count *= value->sizes[axis].value;
    }
    if (tensor->has_data && tensor->count > 0 &&
        (wrong || (uint64_t)last >= tensor->storage.size / value->type.size))
        return parse_damaged(self, "%.200s reaches outside its storage", tensor->name);
    return LEVIN_OK;
}

static levin_status find_tie(parser *self, catalogues *known, stored_tensor *tensor)
{
    const uint64_t start[] = {tensor->storage.index, (uint64_t)tensor->offset, tensor->role,
                              tensor->is_persistent};
    const levin_bytes key = {start, sizeof start};
    const levin_bytes *found = table_get(&known->starts, key);
    if (!found)
        return table_set(&known->starts, key, (levin_bytes){&tensor, sizeof(void *)}, self->error);
    const stored_tensor *first = NULL;
    memcpy(&first, found->data, sizeof(void *));
    if (same_type_and_shape(first->value, tensor->value) &&
        memcmp(first->strides, tensor->strides, sizeof first->strides) == 0)
        tensor->tied_to = first;
    else if (tensor->is_trainable || first->is_trainable)
        return levin_fail(self->error, LEVIN_INVALID,
                          "%s: the parameters %.200s and %.200s are different views of the same "
                          "memory. Keep one, and take the view in `forward`.",
                          self->program->archive.path, first->name, tensor->name);
    return LEVIN_OK;
}

static levin_status locate(parser *self, catalogues *known, stored_tensor *tensor)
{
    const archive *file = &self->program->archive;
    const json_t *catalogue = tensor->is_persistent ? known->weights : known->constants;
    const json_t *record = json_object_get(json_object_get(catalogue, "config"), tensor->name);
    if (json_is_true(json_object_get(record, "use_pickle")) || !tensor->value->type.kind ||
        (tensor->value->is_complex && tensor->is_persistent))
        return levin_fail(self->error, LEVIN_INVALID,
                          "%s: %.200s is pickled, sparse, complex or quantized. Levin reads only "
                          "plain real numbers, integers and booleans from a state dict.",
                          file->path, tensor->name);
    const json_t *meta = json_object_get(record, "tensor_meta");
    program_value listed = {.name = tensor->name};
    LEVIN_TRY(parse_tensor_meta(self, meta, &listed));
    if (!same_type_and_shape(&listed, tensor->value))
        return parse_damaged(self, "it gives two types or shapes for %.200s", tensor->name);
    tensor->is_trainable =
        tensor->role == STORED_PARAMETER && json_is_true(json_object_get(meta, "requires_grad"));
    tensor->has_data = strcmp(text_at(json_object_get(meta, "device"), "type"), "meta") != 0;
    LEVIN_TRY(archive_find(file, tensor->is_persistent ? "data/weights/" : "data/constants/",
                           text_at(record, "path_name"), &tensor->storage, self->error));
    LEVIN_TRY(parse_layout(self, meta, tensor));
    /* On the meta device PyTorch gives all tensors one empty storage, which shows no tie. */
    return tensor->storage.size > 0 && tensor->count > 0 ? find_tie(self, known, tensor) : LEVIN_OK;
}

levin_status parse_storage(parser *self)
{
    const archive *file = &self->program->archive;
    catalogues known = {0};
    levin_status status =
        archive_json(file, "data/weights/model_weights_config.json", &known.weights, self->error);
    if (status == LEVIN_OK)
        status = archive_json(file, "data/constants/model_constants_config.json", &known.constants,
                              self->error);
    for (int32_t i = 0; status == LEVIN_OK && i < self->program->stored_count; i++)
        status = locate(self, &known, &self->program->stored[i]);
    json_decref(known.weights);
    json_decref(known.constants);
    table_free(&known.starts);
    return status;
}

static void convert(element_type type, const char *from, void *data, int64_t index)
{
    if (element_is_real(type))
        ((float *)data)[index] = (float)element_value(type, from);
    else if (type.kind == ELEMENT_BOOLEAN)
        ((uint8_t *)data)[index] = *from != 0;
    else
        ((int64_t *)data)[index] =
            type.size == 8 ? (int64_t)element_bits(from, 8, 0) : (int64_t)element_value(type, from);
}

static void gather_elements(const stored_tensor *tensor, const char *storage, void *data)
{
    const program_value *value = tensor->value;
    int64_t position[PROGRAM_MAX_RANK] = {0}, offset = tensor->offset;
    for (int64_t i = 0; i < tensor->count; i++) {
        convert(value->type, storage + offset * value->type.size, data, i);
        for (int32_t axis = value->rank - 1; axis >= 0; axis--) {
            if (++position[axis] < value->sizes[axis].value) {
                offset += tensor->strides[axis];
                break;
            }
            offset -= (position[axis] - 1) * tensor->strides[axis];
            position[axis] = 0;
        }
    }
}

static int is_row_major(const stored_tensor *tensor)
{
    int64_t count = 1;
    for (int32_t axis = tensor->value->rank - 1; axis >= 0; axis--) {
        if (tensor->value->sizes[axis].value != 1 && tensor->strides[axis] != count)
            return 0;
        count *= tensor->value->sizes[axis].value;
    }
    return 1;
}

levin_status program_read(const program *self, const stored_tensor *tensor, void *data,
                          levin_error *error)
{
    const element_type type = tensor->value->type;
    if (tensor->count == 0)
        return LEVIN_OK;
    if (!tensor->has_data)
        return levin_fail(error, LEVIN_INVALID,
                          "%s was exported on the meta device, and has no values for %.200s.%s",
                          self->archive.path, tensor->name,
                          tensor->is_persistent ? " Give them with --init-weights."
                                                : " Make it a persistent buffer.");
    if (element_is_float(type) && is_row_major(tensor) &&
        tensor->storage.size == (uint64_t)tensor->count * sizeof(float))
        return archive_read(&self->archive, tensor->storage, data, error);

    char *storage = malloc(tensor->storage.size);
    const levin_status status = storage
                                    ? archive_read(&self->archive, tensor->storage, storage, error)
                                    : out_of_memory(error);
    if (status == LEVIN_OK && element_is_real(type) && is_row_major(tensor))
        elements_to_floats(type, storage + tensor->offset * type.size, tensor->count, data);
    else if (status == LEVIN_OK)
        gather_elements(tensor, storage, data);
    free(storage);
    return status;
}
