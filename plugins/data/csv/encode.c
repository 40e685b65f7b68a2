#include "plugins/data/csv/encode.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct encoder {
    const encoding *code;
    const table *rows;
    size_t fields;
    binding *places;
    float *next;
    buffer key;
    int64_t empty, unknown; /* Cells of the inputs. */
    sighting first_empty, first_unknown;
} encoder;

static int64_t find_column(const encoder *self, const field *wanted)
{
    const table *rows = self->rows;
    if (rows->layout.has_header || (int64_t)rows->layout.width != self->code->unnamed - 1 ||
        self->fields == self->code->count)
        return table_find(rows, field_name(wanted));
    /* Columns are known by number, and those after the missing target have moved up by one. */
    const long number = strtol(field_name(wanted), NULL, 10);
    const int moved = number > strtol(field_name(encoding_target(self->code)), NULL, 10);
    return number > moved && number - moved < self->code->unnamed ? number - moved - 1 : -1;
}

static levin_status bind(encoder *self, const field *wanted, binding *place, levin_error *error)
{
    const table *rows = self->rows;
    const int64_t index = find_column(self, wanted);
    if (index < 0)
        return table_lacks(rows, field_name(wanted),
                           wanted == encoding_target(self->code) ? "which holds the targets"
                                                                 : "which the model was trained on",
                           error);
    place->column = (size_t)index;
    const sighting *word = &rows->columns[index].word;
    if (!wanted->categories && word->line)
        return line_fail(&rows->file, word->line, error,
                         "'%s' is not a number, but the column '%s' holds numbers. Correct or "
                         "empty the cell, or delete the line if it is not data.",
                         word->cell.text, cell_excerpt(field_name(wanted)).text);
    if (wanted->categories && !wanted->numeric_keys)
        return LEVIN_OK;
    return table_mark(rows, place->column, wanted->had_commas, &place->mark, error);
}

static levin_status encode_empty(encoder *self, const field *wanted, const record *row,
                                 levin_error *error)
{
    if (wanted == encoding_target(self->code))
        return line_fail(&self->rows->file, row->line, error,
                         "the target, '%s', has no value. Fill it in, or delete the line.",
                         cell_excerpt(field_name(wanted)).text);
    if (self->empty++ == 0)
        self->first_empty = (sighting){row->line, cell_excerpt(field_name(wanted))};
    *self->next++ = wanted->categories ? -1 : 0;
    return LEVIN_OK;
}

static levin_status encode_number(encoder *self, const field *wanted, binding place,
                                  const record *row, levin_error *error)
{
    const char *cell = row->cells[place.column];
    const double value = cell_read(cell).values[place.mark];
    if (isnan(value))
        return encode_empty(self, wanted, row, error);
    const float standard = (float)((value - wanted->mean) / wanted->scale);
    if (!isfinite(standard))
        return line_fail(&self->rows->file, row->line, error,
                         "'%s' in the column '%s' is too large.", cell_excerpt(cell).text,
                         cell_excerpt(field_name(wanted)).text);
    *self->next++ = standard;
    return LEVIN_OK;
}

static levin_status encode_category(encoder *self, const field *wanted, binding place,
                                    const record *row, levin_error *error)
{
    const char *cell = row->cells[place.column];
    LEVIN_TRY(encoding_key(self->code, wanted, self->rows, place, row, &self->key, error));
    if (self->key.size == 0)
        return encode_empty(self, wanted, row, error);
    const json_t *index = json_object_get(wanted->categories, self->key.data);
    if (!index && wanted == encoding_target(self->code))
        return line_fail(&self->rows->file, row->line, error,
                         "the label '%s' is out of range: it is none of the %" PRId64 " classes of "
                         "'%s' in the training table.",
                         cell_excerpt(cell).text, field_width(wanted),
                         cell_excerpt(field_name(wanted)).text);
    if (!index && self->unknown++ == 0)
        self->first_unknown = (sighting){row->line, cell_excerpt(cell)};
    *self->next++ = index ? (float)json_integer_value(index) : -1;
    return LEVIN_OK;
}

static levin_status encode_row(void *context, const record *row, levin_error *error)
{
    encoder *self = context;
    for (size_t i = 0; i < self->fields; i++) {
        const field *wanted = &self->code->fields[i];
        LEVIN_TRY((wanted->categories ? encode_category
                                      : encode_number)(self, wanted, self->places[i], row, error));
    }
    return LEVIN_OK;
}

static levin_status fill_values(void *context, void *memory, uint64_t size, levin_error *error)
{
    (void)size;
    encoder *self = context;
    const document *file = &self->rows->file;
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

levin_status encode_table(const encoding *code, const table *rows, int with_target, source *owner,
                          encoded *result, levin_error *error)
{
    encoder work = {code, rows, code->count - !with_target, calloc(code->count, sizeof(binding))};
    levin_status status = work.places ? LEVIN_OK : out_of_memory(error);
    for (size_t i = 0; i < work.fields && status == LEVIN_OK; i++)
        status = bind(&work, &code->fields[i], &work.places[i], error);
    const void *values = NULL;
    if (status == LEVIN_OK)
        status = source_share(owner, rows->file.path, "its rows",
                              (uint64_t)rows->rows * work.fields * sizeof(float), fill_values,
                              &work, &values, error);
    *result = (encoded){values, rows->rows, work.fields};
    free(work.places);
    buffer_free(&work.key);
    return status;
}
