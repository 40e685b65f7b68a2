/* Samples of a data set in host memory, with all their tensors. */
#include "core/cli/check_plugin/check.h"
#include "core/data/fields.h"

#include <string.h>

static uint64_t sample_size(const check_samples *self, uint32_t slot)
{
    if (slot < SLOT_FIELDS) {
        const levin_schema *schema = &self->set->schema;
        const levin_tensor *sample = slot == SLOT_INPUT ? &schema->input : &schema->target;
        return sample->type ? (uint64_t)(levin_tensor_count(sample) * levin_type_size(sample->type))
                            : 0;
    }
    const levin_field *field = &self->set->fields[slot - SLOT_FIELDS];
    int64_t size = levin_type_size(field->type);
    for (int32_t axis = 0; axis < field->rank; axis++)
        size *= field->variable_axes >> axis & 1 ? self->length : field->shape[axis];
    return (uint64_t)size;
}

void check_samples_allocate(check_samples *self, const instance *data, const levin_dataset *set,
                            int64_t count, int byte)
{
    *self = (check_samples){data, set, fields_longest_axis(set->fields, set->field_count),
                            SLOT_FIELDS + set->field_count};
    self->sizes = check_alloc(self->slot_count * sizeof *self->sizes);
    self->tensors = check_alloc(self->slot_count * sizeof *self->tensors);
    self->views = check_alloc(self->slot_count * sizeof *self->views);
    for (uint32_t slot = 0; slot < self->slot_count; slot++) {
        self->sizes[slot] = sample_size(self, slot);
        const uint64_t size = (uint64_t)count * self->sizes[slot];
        self->tensors[slot] = size ? memset(check_alloc(size), byte, size) : NULL;
    }
}

void *const *check_samples_from(check_samples *self, int64_t first)
{
    for (uint32_t slot = 0; slot < self->slot_count; slot++)
        self->views[slot] =
            self->tensors[slot] ? self->tensors[slot] + (uint64_t)first * self->sizes[slot] : NULL;
    return self->views;
}

levin_status check_samples_fill(check_samples *self, const int64_t *indices, int64_t first,
                                int64_t count, levin_error *error)
{
    void *const *tensors = check_samples_from(self, first);
    const levin_batch batch = {.struct_size = sizeof batch,
                               .count = count,
                               .indices = indices + first,
                               .random_key = 7,
                               .inputs = tensors[SLOT_INPUT],
                               .targets = tensors[SLOT_TARGET],
                               .fields = tensors + SLOT_FIELDS,
                               .length = self->length};
    const levin_data *table = self->data->table;
    return table->fill(self->data->self, self->set->handle, &batch, error);
}
