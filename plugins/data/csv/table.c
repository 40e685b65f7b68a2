/* Opens a table and names its columns. Its rows are read in rows.c. */
#include "plugins/data/csv/table.h"

#include "plugins/data/common/unicode.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static levin_status refuse_other_formats(const csv_file *file, levin_error *error)
{
    static const struct {
        const char *magic, *name;
    } formats[] = {{"PK\3\4", "a workbook or a zip archive"},
                   {"\xd0\xcf\x11\xe0", "an Excel workbook"},
                   {"\x1f\x8b", "compressed with gzip"},
                   {"version https://git-lfs", "a Git LFS pointer"}};
    for (size_t i = 0; i < LEVIN_COUNT(formats); i++) {
        const size_t length = strlen(formats[i].magic);
        if (file->text.size >= length && memcmp(file->text.data, formats[i].magic, length) == 0)
            return levin_fail(error, LEVIN_INVALID, "%s is %s. Save the table as plain CSV.",
                              file->path, formats[i].name);
    }
    return LEVIN_OK;
}

static levin_status load_text(csv_file *file, data_source *source, levin_error *error)
{
    LEVIN_TRY(source_map(source, file->path, &file->text, error));
    LEVIN_TRY(refuse_other_formats(file, error));
    const char *fallback = file->host->option(file->host, "encoding")->text;
    const char *encoding = unicode_strip_bom(&file->text);
    if (!encoding)
        encoding = unicode_detect(file->text, fallback);
    if (!encoding)
        return LEVIN_OK;
    LEVIN_TRY(unicode_convert(source, file->path, encoding, &file->text, error));
    if (encoding == fallback)
        levin_say(file->host, LEVIN_NOTE, "%s is not UTF-8, so it is read as --data.encoding=%s.",
                  file->path, fallback);
    return LEVIN_OK;
}

levin_status table_key(const table *self, const record *row, size_t index, int match_case,
                       buffer *key, levin_error *error)
{
    levin_error reason;
    const levin_status status = cell_key(row->cells[index], match_case, key, &reason);
    if (status == LEVIN_INVALID)
        return line_fail(&self->file, row->line, error,
                         "the text in column %zu %.80s. Change it, or leave the column out with "
                         "--data.ignore.",
                         index + 1, reason.message);
    return status == LEVIN_OK ? status : out_of_memory(error);
}

static levin_status add_column(table *self, const record *row, size_t index, buffer *key,
                               levin_error *error)
{
    key->size = 0;
    LEVIN_TRY(self->layout.has_header ? table_key(self, row, index, 0, key, error)
                                      : buffer_printf(key, error, "%zu", index + 1));
    char *name = strdup(self->layout.has_header && key->size ? row->cells[index] : key->data);
    self->columns[index].name = name;
    if (!name)
        return out_of_memory(error);
    if (key->size == 0)
        return LEVIN_OK;
    const json_t *earlier = json_object_get(self->positions, key->data);
    if (earlier)
        return line_fail(&self->file, row->line, error,
                         "columns %d and %zu are both named '%s'. Rename one or, if this line is "
                         "not the header, delete it or give --data.header=false.",
                         (int)json_integer_value(earlier) + 1, index + 1, cell_excerpt(name).text);
    return json_object_set_new(self->positions, key->data, json_integer((json_int_t)index)) == 0
               ? LEVIN_OK
               : out_of_memory(error);
}

static levin_status name_columns(void *context, const record *row, levin_error *error)
{
    table *self = context;
    levin_status status = LEVIN_OK;
    buffer key = {0};
    if (row->line == self->layout.line)
        for (size_t i = 0; i < self->layout.width && status == LEVIN_OK; i++)
            status = add_column(self, row, i, &key, error);
    buffer_free(&key);
    return status;
}

levin_status table_open(table *self, data_source *source, const char *path,
                        const training_schema *trained, levin_error *error)
{
    self->file = (csv_file){source->host, path};
    self->trained = trained;
    self->end = INT64_MAX;
    LEVIN_TRY(load_text(&self->file, source, error));
    LEVIN_TRY(sniff_layout(&self->file, trained, &self->layout, error));
    self->columns = calloc(self->layout.width, sizeof *self->columns);
    self->positions = json_object();
    if (!self->columns || !self->positions)
        return out_of_memory(error);
    LEVIN_TRY(records_read(&self->file, self->layout.before + 1, name_columns, self, error));
    return table_scan(self, error);
}

void table_close(table *self)
{
    for (size_t i = 0; self->columns && i < self->layout.width; i++)
        free(self->columns[i].name);
    free(self->columns);
    json_decref(self->positions);
    *self = (table){0};
}

int64_t table_find(const table *self, const char *name)
{
    buffer key = {0};
    levin_error ignored;
    const json_t *position = json_object_get(self->positions, name);
    if (!position && cell_key(name, 0, &key, &ignored) == LEVIN_OK)
        position = json_object_get(self->positions, key.data);
    buffer_free(&key);
    return position ? json_integer_value(position) : -1;
}

levin_status table_fail_no_column(const table *self, const char *name, const char *wanted_by,
                                  levin_error *error)
{
    enum { ROOM = 300 };
    char names[ROOM + sizeof(excerpt) + 8];
    size_t shown = 0;
    for (size_t length = 0; shown < self->layout.width && length < ROOM; shown++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s'%s'",
                                   shown ? ", " : "", cell_excerpt(self->columns[shown].name).text);
    return line_fail(&self->file, self->layout.line, error, "there is no column '%s', %s. %s %s%s.",
                     cell_excerpt(name).text, wanted_by,
                     self->layout.has_header ? "The header has" : "With no header, the columns are",
                     names, shown < self->layout.width ? " and more" : "");
}

levin_status table_mark(const table *self, size_t index, int decimal_comma, int *mark,
                        levin_error *error)
{
    const column *numbers = &self->columns[index];
    const occurrence *point = &numbers->required[MARK_POINT],
                     *comma = &numbers->required[MARK_COMMA];
    const occurrence *ambiguous = &numbers->ambiguous;
    if (point->line && comma->line)
        return line_fail(&self->file, comma->line, error,
                         "'%s' in the column '%s' has a decimal comma, but '%s' on line %" PRId64
                         " has a decimal point. Write them alike.",
                         comma->cell.text, cell_excerpt(numbers->name).text, point->cell.text,
                         point->line);
    if (point->line || comma->line || !ambiguous->line)
        *mark = comma->line ? MARK_COMMA : MARK_POINT;
    else if (!option_is(&self->file, "decimal", "auto"))
        *mark = option_is(&self->file, "decimal", "comma") ? MARK_COMMA : MARK_POINT;
    else if (self->required[MARK_POINT] != self->required[MARK_COMMA])
        *mark = self->required[MARK_COMMA] ? MARK_COMMA : MARK_POINT;
    else if (decimal_comma && strchr(ambiguous->cell.text, ','))
        *mark = MARK_COMMA;
    /* Locales that separate cells with semicolons write a thousand as 1.000. */
    else if (!decimal_comma && strchr(ambiguous->cell.text, '.') && self->file.separator != ';')
        *mark = MARK_POINT;
    else
        return line_fail(&self->file, ambiguous->line, error,
                         "'%s' in the column '%s' could have decimals or thousands. Name the "
                         "decimal mark with --data.decimal=point or --data.decimal=comma.",
                         ambiguous->cell.text, cell_excerpt(numbers->name).text);
    return LEVIN_OK;
}
