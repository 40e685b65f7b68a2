#include "plugins/data/common/field_dataset.h"

#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"

#include <inttypes.h>
#include <string.h>

typedef struct field_dataset {
    uint32_t count;
    levin_field *fields;
    field_source sources[];
} field_dataset;

static int64_t integer_at(const array *values, int64_t index)
{
    return element_integer(values->type, values->data + index * values->type.size);
}

static int is_variable(const field_source *self)
{
    return self->offsets.data || self->lengths.data;
}

/* A sample's length along its variable axis. */
static int64_t sample_length(const field_source *self, int64_t index)
{
    if (self->lengths.data)
        return integer_at(&self->lengths, index);
    return integer_at(&self->offsets, index + 1) - integer_at(&self->offsets, index);
}

/* The values in one step along the variable axis. */
static int64_t step_width(const field_source *self)
{
    return self->offsets.data ? self->values.width : self->values.width / self->values.shape[1];
}

static levin_status check_offsets(const field_source *self, levin_error *error)
{
    const array *offsets = &self->offsets;
    const int64_t last = offsets->shape[0] - 1, total = self->values.shape[0];
    for (int64_t i = 0, previous = 0; i <= last; i++) {
        const int64_t offset = integer_at(offsets, i);
        if (offset < previous || offset > (i == 0 ? 0 : total) || (i == last && offset != total))
            return levin_fail(error, LEVIN_INVALID,
                              "%s: %s[%" PRId64 "] is %" PRId64 ". Offsets start at 0, never fall, "
                              "and end with %" PRId64 ", the length of %s: save "
                              "numpy.cumsum([0, *lengths]).",
                              offsets->path, offsets->name, i, offset, total, self->values.name);
        previous = offset;
    }
    return LEVIN_OK;
}

static levin_status check_lengths(const field_source *self, levin_error *error)
{
    const array *lengths = &self->lengths, *values = &self->values;
    LEVIN_TRY(array_check_counts(values, lengths, error));
    for (int64_t i = 0; i < lengths->shape[0]; i++)
        if (integer_at(lengths, i) < 0 || integer_at(lengths, i) > values->shape[1])
            return levin_fail(error, LEVIN_INVALID,
                              "%s: %s[%" PRId64 "] is %" PRId64 ", but a length is from 0 to "
                              "%" PRId64 ", the second axis of %s.",
                              lengths->path, lengths->name, i, integer_at(lengths, i),
                              values->shape[1], values->name);
    return LEVIN_OK;
}

static levin_status check_values(const levin_host *host, const field_source *self,
                                 levin_error *error)
{
    const array *values = &self->values;
    array_indices found = {0};
    if (self->classes)
        return array_check_indices(values, INDEX_LABELS, self->classes, " Raise --data.classes.",
                                   &found, error);
    const int may_overflow = values->type.kind == ELEMENT_UNSIGNED && values->type.size == 8;
    for (int64_t i = 0; may_overflow && i < values->shape[0] * values->width; i++)
        if (integer_at(values, i) < 0)
            return levin_fail(error, LEVIN_INVALID,
                              "%s: sample %" PRId64 " of %s holds a number too large for int64.",
                              values->path, i / values->width, values->name);
    /* Infinities pass, since an additive attention mask holds them. Padding may hold anything. */
    const int64_t parts = self->lengths.data ? values->shape[0] : 1;
    for (int64_t i = 0; i < parts; i++) {
        const int64_t count = self->lengths.data ? sample_length(self, i) * step_width(self)
                                                 : values->shape[0] * values->width;
        LEVIN_TRY(
            array_check_floats(host, values, i * values->width, count, ALLOW_INFINITY, error));
    }
    return LEVIN_OK;
}

/* Returns the narrowest field type that holds the values and their padding. */
static int32_t field_type(const field_source *self)
{
    const element_type type = self->values.type;
    if (element_is_real(type))
        return self->classes ? LEVIN_I64 : LEVIN_F32;
    if (type.kind == ELEMENT_BOOLEAN)
        return LEVIN_BOOL;
    if (type.kind == ELEMENT_UNSIGNED && type.size == 1 && !(self->is_label && is_variable(self)))
        return LEVIN_U8;
    return type.size + (type.kind == ELEMENT_UNSIGNED) <= 4 ? LEVIN_I32 : LEVIN_I64;
}

static levin_status describe(const field_source *self, levin_field *field, levin_error *error)
{
    const array *values = &self->values;
    /* A ragged array has no axis of samples. */
    const int skipped = !self->offsets.data;
    *field = (levin_field){.type = field_type(self), .rank = values->rank - skipped};
    (void)snprintf(field->name, sizeof field->name, "%s", self->name);
    memcpy(field->shape, values->shape + skipped, (size_t)field->rank * sizeof *field->shape);
    if (!is_variable(self))
        return LEVIN_OK;
    LEVIN_TRY((self->offsets.data ? check_offsets : check_lengths)(self, error));
    field->variable_axes = 1;
    field->shape[0] = 1;
    for (int64_t i = 0; i < field_source_samples(self); i++)
        field->shape[0] = max_i64(field->shape[0], sample_length(self, i));
    if (field->rank == LEVIN_MAX_RANK || field->shape[0] * step_width(self) > ARRAY_MAX_SAMPLE)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: the longest sample of %s has the shape %s; the limits are %d axes "
                          "and %d values.",
                          values->path, values->name, shape_list(field->rank, field->shape).text,
                          LEVIN_MAX_RANK - 1, ARRAY_MAX_SAMPLE);
    return LEVIN_OK;
}

static void hash(const levin_host *host, const levin_data_request *request,
                 const field_dataset *set, levin_dataset *dataset)
{
    int whole = 1;
    for (uint32_t i = 0; i < set->count; i++)
        whole &= array_is_read(&set->sources[i].values);
    for (uint32_t i = 0; i < set->count; i++) {
        const field_source *from = &set->sources[i];
        const array *extents = from->offsets.data ? &from->offsets : &from->lengths;
        dataset_hash(dataset, &set->fields[i], sizeof *set->fields, whole);
        dataset_hash(dataset, from->values.data, from->values.size, whole);
        dataset_hash(dataset, extents->data, extents->size, whole);
    }
    dataset_note_sampling(host, request, dataset, set->sources[0].values.path);
}

levin_status field_dataset_open(data_source *source, const levin_data_request *request,
                                const field_source *fields, uint32_t count, levin_dataset *dataset,
                                levin_error *error)
{
    field_dataset *set = source_allocate(source, sizeof *set + count * sizeof *fields);
    if (!set || !(set->fields = source_allocate(source, count * sizeof *set->fields)))
        return out_of_memory(error);
    set->count = count;
    memcpy(set->sources, fields, count * sizeof *fields);
    for (uint32_t i = 0; i < count; i++) {
        LEVIN_TRY(describe(&fields[i], &set->fields[i], error));
        LEVIN_TRY(check_values(source->host, &fields[i], error));
    }
    hash(source->host, request, set, dataset);
    dataset->count = field_source_samples(&fields[0]);
    dataset->fields = set->fields;
    dataset->field_count = count;
    dataset->handle = set;
    return LEVIN_OK;
}

static void pad(void *to, int32_t type, int64_t count, int is_label)
{
    memset(to, 0, (size_t)(count * levin_type_size(type)));
    for (int64_t i = 0; is_label && i < count; i++)
        if (type == LEVIN_I64)
            ((int64_t *)to)[i] = IGNORED_LABEL;
        else if (type == LEVIN_I32)
            ((int32_t *)to)[i] = IGNORED_LABEL;
}

static levin_status collate(const field_source *from, const levin_field *field,
                            const levin_batch *batch, char *to, levin_error *error)
{
    const array *values = &from->values;
    const int64_t size = levin_type_size(field->type);
    const int64_t padded = is_variable(from) ? batch->length * step_width(from) : values->width;
    for (int64_t i = 0; i < batch->count; i++, to += padded * size) {
        const int64_t index = batch->indices[i];
        const int64_t row = from->offsets.data ? integer_at(&from->offsets, index) : index;
        const int64_t count =
            is_variable(from) ? sample_length(from, index) * step_width(from) : padded;
        if (count > padded)
            return levin_fail(error, LEVIN_FAILED,
                              "sample %" PRId64 " of %s is longer than its batch, %" PRId64 ".",
                              index, field->name, batch->length);
        array_copy(values, row * values->width, count, field->type, to);
        pad(to + count * size, field->type, padded - count, from->is_label);
    }
    return LEVIN_OK;
}

levin_status field_dataset_fill(void *self, void *handle, const levin_batch *batch,
                                levin_error *error)
{
    (void)self;
    const field_dataset *set = handle;
    for (uint32_t i = 0; i < set->count; i++)
        if (batch->fields[i])
            LEVIN_TRY(collate(&set->sources[i], &set->fields[i], batch, batch->fields[i], error));
    return LEVIN_OK;
}

int64_t field_dataset_length(void *self, void *handle, int64_t index)
{
    (void)self;
    const field_dataset *set = handle;
    int64_t length = 1;
    for (uint32_t i = 0; i < set->count; i++)
        if (is_variable(&set->sources[i]))
            length = max_i64(length, sample_length(&set->sources[i], index));
    return length;
}
