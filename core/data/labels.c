#include "core/data/labels.h"

#include "sdk/support/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { CHUNK_SAMPLES = 1024, CHUNK_BYTES = 1 << 20 };

static bool has_class_target(const levin_dataset *set)
{
    return set->schema.target.type == LEVIN_I32 && levin_tensor_count(&set->schema.target) == 1;
}

static bool is_label_name(const char *name)
{
    static const char *const endings[] = {"label", "labels", "target", "targets"};
    const size_t length = strlen(name);
    bool found = strcmp(name, "y") == 0;
    for (size_t i = 0; i < LEVIN_COUNT(endings); i++)
        found |= length >= strlen(endings[i]) &&
                 strcasecmp(name + length - strlen(endings[i]), endings[i]) == 0;
    return found;
}

/* Returns NULL if there is none. */
static const levin_field *label_field(const levin_dataset *set)
{
    for (uint32_t i = 0; i < set->field_count; i++) {
        const levin_field *field = &set->fields[i];
        const levin_tensor sample = levin_tensor_of(NULL, field->type, field->rank, field->shape);
        if (field->type != LEVIN_F32 && field->type != LEVIN_BF16 && !field->variable_axes &&
            levin_tensor_count(&sample) == 1 && is_label_name(field->name))
            return field;
    }
    return NULL;
}

bool labels_exist(const levin_dataset *set)
{
    return has_class_target(set) || label_field(set);
}

typedef struct label_reader {
    const subset *samples;
    int32_t type;
    int64_t chunk; /* The samples in one call of `fill`. */
    void *inputs;  /* NULL if the plugin can do without. */
    void **fields;
    int64_t indices[CHUNK_SAMPLES];
    int64_t values[CHUNK_SAMPLES]; /* Room for labels of any type. */
} label_reader;

static int64_t value_at(const label_reader *self, int64_t index)
{
    int32_t narrow = 0;
    if (self->type == LEVIN_I64)
        return self->values[index];
    if (self->type != LEVIN_I32)
        return ((const uint8_t *)self->values)[index];
    memcpy(&narrow, (const char *)self->values + index * sizeof narrow, sizeof narrow);
    return narrow;
}

static levin_status read_chunk(label_reader *self, int64_t first, int32_t *labels,
                               levin_error *error)
{
    const subset *samples = self->samples;
    const levin_dataset *set = &samples->set;
    const levin_batch batch = {.struct_size = sizeof batch,
                               .count = min_i64(self->chunk, samples->count - first),
                               .indices = self->indices,
                               .inputs = self->inputs,
                               .targets = has_class_target(set) ? self->values : NULL,
                               .fields = self->fields,
                               .length = fields_longest_axis(set->fields, set->field_count)};
    for (int64_t i = 0; i < batch.count; i++)
        self->indices[i] = subset_index(samples, first + i);
    const levin_data *table = samples->data->table;
    LEVIN_TRY(table->fill(samples->data->self, set->handle, &batch, error));
    for (int64_t i = 0; i < batch.count; i++) {
        const int64_t label = value_at(self, i);
        if (label != IGNORED_LABEL && (label < 0 || label > INT32_MAX))
            return levin_fail(error, LEVIN_INVALID,
                              "sample %" PRId64 " of %s has the label %" PRId64
                              ", but classes count from 0.",
                              self->indices[i], samples->name, label);
        labels[first + i] = (int32_t)label;
    }
    return samples->data->host.check(&samples->data->host, error);
}

static levin_status read_all(label_reader *self, int32_t *labels, levin_error *error)
{
    const levin_dataset *set = &self->samples->set;
    self->fields = calloc(set->field_count + 1, sizeof *self->fields);
    if (!self->fields)
        return out_of_memory(error);
    if (!has_class_target(set)) {
        self->type = label_field(set)->type;
        self->fields[label_field(set) - set->fields] = self->values;
    }
    if (set->field_count == 0 && !(set->flags & LEVIN_DATASET_OPTIONAL_INPUTS)) {
        const levin_tensor *input = &set->schema.input;
        const int64_t bytes = max_i64(1, levin_tensor_count(input) * levin_type_size(input->type));
        self->chunk = min_i64(CHUNK_SAMPLES, divide_up(CHUNK_BYTES, bytes));
        self->inputs = malloc((size_t)(self->chunk * bytes));
        if (!self->inputs)
            return out_of_memory(error);
    }
    for (int64_t first = 0; first < self->samples->count; first += self->chunk)
        LEVIN_TRY(read_chunk(self, first, labels, error));
    return LEVIN_OK;
}

levin_status labels_read(const subset *samples, const char *wanted_by, int32_t **labels,
                         levin_error *error)
{
    *labels = NULL;
    if (!labels_exist(&samples->set))
        return levin_fail(error, LEVIN_INVALID,
                          "%s needs one class for each sample, which %s does not have.", wanted_by,
                          samples->name);
    label_reader reader = {samples, LEVIN_I32, CHUNK_SAMPLES};
    *labels = calloc((size_t)samples->count + 1, sizeof **labels);
    const levin_status status = *labels ? read_all(&reader, *labels, error) : out_of_memory(error);
    free(reader.inputs);
    free(reader.fields);
    return status;
}
