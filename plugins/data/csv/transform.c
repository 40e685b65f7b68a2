/* Applies an encoding to a table. */
#include "plugins/data/csv/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct transformer {
    const encoding *encoder;
    const table *rows;
    size_t features;
    size_t *columns; /* By feature. */
    float *next;
    buffer key;
    occurrences empty, unknown; /* Cells of the inputs. */
} transformer;

static levin_status bind(transformer *self, size_t index, levin_error *error)
{
    const table *rows = self->rows;
    const encoding *encoder = self->encoder;
    const feature *current = &encoder->features[index], *target = encoding_target(encoder);
    if (current->is_text)
        return LEVIN_OK;
    const char *name = feature_name(current);
    /* Without a header, the columns after an absent target have moved left by one. */
    const long number = strtol(name, NULL, 10);
    if (rows->predicting && !rows->layout.has_header &&
        (int64_t)rows->layout.width == encoder->headerless_width - 1 &&
        number > strtol(feature_name(target), NULL, 10) && number > 1 &&
        number <= encoder->headerless_width)
        name = rows->columns[number - 2].name;
    column *from = NULL;
    LEVIN_TRY(table_find(rows, name, "the model was trained on", &from, error));
    self->columns[index] = from->index;
    if (!current->categories && from->strings.count)
        return table_fail_string(rows, from, error);
    if (current->categories && !current->numeric_keys)
        return LEVIN_OK;
    return table_find_mark(rows, from, current->decimal_comma, error);
}

static levin_status encode_cell(transformer *self, const feature *current, const column *from,
                                const record *row, float *result, levin_error *error)
{
    *result = 0;
    if (current->is_text)
        return LEVIN_OK;
    const csv_file *file = &self->rows->file;
    const char *cell = row->cells[from->index], *name = feature_name(current);
    int is_empty;
    if (current->categories) {
        LEVIN_TRY(table_category(self->rows, from, current, row, &self->key, error));
        const json_t *index = json_object_get(current->categories, self->key.data);
        is_empty = self->key.size == 0;
        *result = index ? (float)json_integer_value(index) : -1;
    } else {
        const double value = cell_parse(cell).values[from->mark];
        is_empty = isnan(value);
        *result = is_empty ? 0 : (float)((value - current->mean) / current->scale);
    }
    if (!isfinite(*result))
        return line_fail(file, row->line, error, "'%s' in the column '%s' is too large.",
                         cell_excerpt(cell).text, cell_excerpt(name).text);
    if (!is_empty && !(current->categories && *result < 0))
        return LEVIN_OK;
    if (current == encoding_target(self->encoder))
        return line_fail(file, row->line, error,
                         "the label '%s' is out of range: it is not among the values of '%s' in "
                         "the training table.",
                         cell_excerpt(cell).text, cell_excerpt(name).text);
    occurrences_add(is_empty ? &self->empty : &self->unknown, row->line, is_empty ? name : cell);
    return LEVIN_OK;
}

static levin_status encode_row(void *context, const record *row, levin_error *error)
{
    transformer *self = context;
    for (size_t i = 0; i < self->features; i++)
        LEVIN_TRY(encode_cell(self, &self->encoder->features[i],
                              &self->rows->columns[self->columns[i]], row, self->next++, error));
    return LEVIN_OK;
}

static levin_status fill_values(void *context, void *memory, uint64_t size, levin_error *error)
{
    (void)size;
    transformer *self = context;
    const occurrences *empty = &self->empty, *unknown = &self->unknown;
    self->next = memory;
    LEVIN_TRY(table_read(self->rows, encode_row, self, error));
    if (empty->count)
        file_say(&self->rows->file, LEVIN_NOTE,
                 "empty cells: %" PRId64 ", first on line %" PRId64 " in the column '%s'. An "
                 "empty number counts as its column's mean, and empty text as no category.",
                 empty->count, empty->line, empty->text.text);
    if (unknown->count)
        file_say(&self->rows->file, LEVIN_WARNING,
                 "cells with text that the training table did not have: %" PRId64 ", first '%s' on "
                 "line %" PRId64 ". They count as empty.",
                 unknown->count, unknown->text.text, unknown->line);
    return LEVIN_OK;
}

levin_status table_transform(table *self, const encoding *encoder, data_source *source,
                             levin_bytes *values, levin_error *error)
{
    transformer state = {encoder, self, encoder->count - (size_t)self->predicting,
                         calloc(encoder->count, sizeof(size_t))};
    levin_status status = state.columns ? LEVIN_OK : out_of_memory(error);
    for (size_t i = 0; i < state.features && status == LEVIN_OK; i++)
        status = bind(&state, i, error);
    values->size = (uint64_t)self->rows * state.features * sizeof(float);
    if (status == LEVIN_OK)
        status = source_share(source, self->file.path, "its rows", values->size, fill_values,
                              &state, &values->data, error);
    free(state.columns);
    buffer_free(&state.key);
    return status;
}
