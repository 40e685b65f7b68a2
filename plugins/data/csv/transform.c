#include "plugins/data/csv/transform.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct transformer {
    const encoding *encoder;
    const table *rows;
    size_t features;
    binding *bindings;
    float *next;
    buffer key;
    int64_t empty, unknown; /* Cells of the inputs. */
    occurrence first_empty, first_unknown;
} transformer;

static int64_t find_column(const transformer *self, const feature *current)
{
    const table *rows = self->rows;
    if (rows->layout.has_header ||
        (int64_t)rows->layout.width != self->encoder->headerless_width - 1 ||
        self->features == self->encoder->count)
        return table_find(rows, feature_name(current));
    /* Columns are identified by number, and those after the absent target have moved left by
     * one. */
    const long number = strtol(feature_name(current), NULL, 10);
    const int moved = number > strtol(feature_name(encoding_target(self->encoder)), NULL, 10);
    return number > moved && number - moved < self->encoder->headerless_width ? number - moved - 1
                                                                              : -1;
}

static levin_status bind(transformer *self, const feature *current, binding *bound,
                         levin_error *error)
{
    const table *rows = self->rows;
    const int64_t index = find_column(self, current);
    if (index < 0)
        return table_fail_no_column(rows, feature_name(current),
                                    current == encoding_target(self->encoder)
                                        ? "which holds the targets"
                                        : "which the model was trained on",
                                    error);
    bound->column = (size_t)index;
    const occurrence *string = &rows->columns[index].string;
    if (!current->categories && string->line)
        return line_fail(&rows->file, string->line, error,
                         "'%s' is not a number, but the column '%s' holds numbers. Correct or "
                         "empty the cell, or delete the line if it is not data.",
                         string->cell.text, cell_excerpt(feature_name(current)).text);
    if (current->categories && !current->numeric_keys)
        return LEVIN_OK;
    return table_mark(rows, bound->column, current->decimal_comma, &bound->mark, error);
}

static levin_status encode_empty(transformer *self, const feature *current, const record *row,
                                 levin_error *error)
{
    if (current == encoding_target(self->encoder))
        return line_fail(&self->rows->file, row->line, error,
                         "the target, '%s', has no value. Fill it in, or delete the line.",
                         cell_excerpt(feature_name(current)).text);
    if (self->empty++ == 0)
        self->first_empty = (occurrence){row->line, cell_excerpt(feature_name(current))};
    *self->next++ = current->categories ? -1 : 0;
    return LEVIN_OK;
}

static levin_status encode_number(transformer *self, const feature *current, binding bound,
                                  const record *row, levin_error *error)
{
    const char *cell = row->cells[bound.column];
    const double value = cell_parse(cell).values[bound.mark];
    if (isnan(value))
        return encode_empty(self, current, row, error);
    const float standardized = (float)((value - current->mean) / current->scale);
    if (!isfinite(standardized))
        return line_fail(&self->rows->file, row->line, error,
                         "'%s' in the column '%s' is too large.", cell_excerpt(cell).text,
                         cell_excerpt(feature_name(current)).text);
    *self->next++ = standardized;
    return LEVIN_OK;
}

static levin_status encode_category(transformer *self, const feature *current, binding bound,
                                    const record *row, levin_error *error)
{
    const char *cell = row->cells[bound.column];
    LEVIN_TRY(encoding_key(self->encoder, current, self->rows, bound, row, &self->key, error));
    if (self->key.size == 0)
        return encode_empty(self, current, row, error);
    const json_t *index = json_object_get(current->categories, self->key.data);
    if (!index && current == encoding_target(self->encoder))
        return line_fail(&self->rows->file, row->line, error,
                         "the label '%s' is out of range: it is none of the %" PRId64 " classes of "
                         "'%s' in the training table.",
                         cell_excerpt(cell).text, feature_width(current),
                         cell_excerpt(feature_name(current)).text);
    if (!index && self->unknown++ == 0)
        self->first_unknown = (occurrence){row->line, cell_excerpt(cell)};
    *self->next++ = index ? (float)json_integer_value(index) : -1;
    return LEVIN_OK;
}

static levin_status encode_row(void *context, const record *row, levin_error *error)
{
    transformer *self = context;
    for (size_t i = 0; i < self->features; i++) {
        const feature *current = &self->encoder->features[i];
        LEVIN_TRY((current->categories ? encode_category : encode_number)(
            self, current, self->bindings[i], row, error));
    }
    return LEVIN_OK;
}

static levin_status fill_values(void *context, void *memory, uint64_t size, levin_error *error)
{
    (void)size;
    transformer *self = context;
    const csv_file *file = &self->rows->file;
    self->next = memory;
    LEVIN_TRY(table_read(self->rows, encode_row, self, error));
    if (self->empty > 0)
        levin_say(file->host, LEVIN_NOTE,
                  "%s: empty cells: %" PRId64 ", first on line %" PRId64 " in the column '%s'. An "
                  "empty number counts as its column's mean, and empty text as no category.",
                  file->path, self->empty, self->first_empty.line, self->first_empty.cell.text);
    if (self->unknown > 0)
        levin_say(file->host, LEVIN_WARNING,
                  "%s: cells with text that the training table did not have: %" PRId64 ", first "
                  "'%s' on line %" PRId64 ". They count as empty.",
                  file->path, self->unknown, self->first_unknown.cell.text,
                  self->first_unknown.line);
    return LEVIN_OK;
}

levin_status transform_table(const encoding *encoder, const table *rows, int with_target,
                             data_source *source, encoded_table *result, levin_error *error)
{
    transformer state = {encoder, rows, encoder->count - !with_target,
                         calloc(encoder->count, sizeof(binding))};
    levin_status status = state.bindings ? LEVIN_OK : out_of_memory(error);
    for (size_t i = 0; i < state.features && status == LEVIN_OK; i++)
        status = bind(&state, &encoder->features[i], &state.bindings[i], error);
    const void *values = NULL;
    if (status == LEVIN_OK)
        status = source_share(source, rows->file.path, "its rows",
                              (uint64_t)rows->rows * state.features * sizeof(float), fill_values,
                              &state, &values, error);
    *result = (encoded_table){values, rows->rows, state.features};
    free(state.bindings);
    buffer_free(&state.key);
    return status;
}
