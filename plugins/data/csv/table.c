/* Opens a table, names its columns and finds the target. Its rows are read in rows.c. */
#include "plugins/data/csv/table.h"

#include "plugins/data/common/unicode.h"
#include "sdk/support/cells.h"
#include "sdk/support/formats.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static levin_status load_text(csv_file *file, data_source *source, levin_error *error)
{
    LEVIN_TRY(source_map(source, file->path, &file->text, error));
    LEVIN_TRY(format_refuse_foreign(file->path, error));
    const char *fallback = file->host->option(file->host, "encoding")->text;
    const char *charset = unicode_strip_bom(&file->text);
    if (!charset)
        charset = unicode_detect(file->text, fallback);
    if (charset)
        LEVIN_TRY(unicode_convert(source, file->path, charset, &file->text, error));
    if (charset == fallback)
        levin_say(file->host, LEVIN_NOTE, "%s is not UTF-8, so it is read as --data.encoding=%s.",
                  file->path, fallback);
    return LEVIN_OK;
}

static levin_status fail_long_text(const table *self, const record *row, size_t index,
                                   levin_error *error)
{
    return line_fail(&self->file, row->line, error,
                     "the text in column %zu is longer than the limit of %d bytes. Change it, or "
                     "leave the column out with --data.ignore.",
                     index + 1, CELL_MAX_KEY);
}

levin_status table_category(const table *self, const column *from, const feature *categorical,
                            const record *row, buffer *key, levin_error *error)
{
    const char *cell = row->cells[from->index];
    const double value = categorical->numeric_keys ? cell_parse(cell).values[from->mark] : NAN;
    key->size = 0;
    if (!isnan(value))
        return cell_append_number(key, value, fabs(value) < 1e15 ? 15 : 17, error);
    key_space space;
    const char *text = categorical->numeric_keys && cell_missing_level(cell)
                           ? ""
                           : cell_key(cell, self->match_case, &space);
    return text ? buffer_append(key, text, strlen(text), error)
                : fail_long_text(self, row, from->index, error);
}

static levin_status name_columns(void *context, const record *row, levin_error *error)
{
    table *self = context;
    for (size_t i = 0; row->line == self->layout.line && i < self->layout.width; i++) {
        char number[24];
        key_space space;
        (void)snprintf(number, sizeof number, "%zu", i + 1);
        const char *name = self->layout.has_header ? row->cells[i] : number;
        const char *key = cell_key(name, 0, &space);
        if (!key)
            return fail_long_text(self, row, i, error);
        const json_t *earlier = json_object_get(self->positions, key);
        if (earlier)
            return line_fail(
                &self->file, row->line, error,
                "columns %d and %zu are both named '%s'. Rename one or, if this line is "
                "not the header, delete it or give --data.header=false.",
                (int)json_integer_value(earlier) + 1, i + 1, cell_excerpt(name).text);
        self->columns[i] = (column){i, strdup(*key ? name : "")};
        if (!self->columns[i].name ||
            (*key && json_object_set_new(self->positions, key, json_integer((json_int_t)i)) != 0))
            return out_of_memory(error);
    }
    return LEVIN_OK;
}

/* Applies --data.ignore, .categorical and .target to the training table. */
static levin_status apply_options(table *self, levin_error *error)
{
    const levin_host *host = self->file.host;
    const levin_value *ignore = host->option(host, "ignore"),
                      *text = host->option(host, "categorical");
    column *named = NULL;
    for (uint32_t i = 0; i < ignore->count; i++) {
        LEVIN_TRY(table_find(self, ignore->items[i].text, "--data.ignore names", &named, error));
        named->is_ignored = 1;
    }
    for (uint32_t i = 0; i < text->count; i++) {
        LEVIN_TRY(table_find(self, text->items[i].text, "--data.categorical names", &named, error));
        named->is_categorical = 1;
    }
    self->target = &self->columns[self->layout.width - 1];
    while (self->target > self->columns && (self->target->is_ignored || self->target == self->text))
        self->target--;
    const char *name = host->option(host, "target")->text;
    return name ? table_find(self, name, "--data.target names", &self->target, error) : LEVIN_OK;
}

levin_status table_open(table *self, data_source *source, levin_error *error)
{
    const levin_host *host = self->file.host;
    const encoding *trained = self->trained;
    self->match_case =
        trained ? trained->match_case : (int)host->option(host, "match-case")->integer;
    LEVIN_TRY(load_text(&self->file, source, error));
    LEVIN_TRY(sniff_layout(&self->file, trained, self->predicting, &self->layout, error));
    self->columns = calloc(self->layout.width, sizeof *self->columns);
    self->positions = json_object();
    if (!self->columns || !self->positions)
        return out_of_memory(error);
    LEVIN_TRY(records_read(&self->file, self->layout.before + 1, name_columns, self, error));
    if (!self->columns[0].name)
        return levin_fail(error, LEVIN_INVALID, "%s changed while it was being read.",
                          self->file.path);
    const char *text = host->option(host, "text")->text;
    if (text)
        LEVIN_TRY(table_find(self, text, "--data.text names", &self->text, error));
    /* Texts alone need no encoding, so a model that was not trained here can predict for them. */
    if (!trained && !(text && self->predicting))
        LEVIN_TRY(apply_options(self, error));
    else if (!self->predicting)
        LEVIN_TRY(table_find(self, feature_name(encoding_target(trained)), "holds the targets",
                             &self->target, error));
    if (text && self->text == self->target)
        return line_fail(&self->file, self->layout.line, error,
                         "the column '%s' cannot be both --data.text and the target. Name the "
                         "column of labels with --data.target.",
                         cell_excerpt(text).text);
    return table_scan(self, error);
}

void table_close(table *self)
{
    for (size_t i = 0; self->columns && i < self->layout.width; i++)
        free(self->columns[i].name);
    free(self->columns);
    json_decref(self->positions);
}

levin_status table_find(const table *self, const char *name, const char *wanted_by, column **found,
                        levin_error *error)
{
    const int64_t index = cell_lookup(self->positions, name, 0);
    if (index >= 0) {
        *found = &self->columns[index];
        return LEVIN_OK;
    }
    name_list names = {""};
    for (size_t i = 0; i < self->layout.width; i++)
        name_list_add(&names, "'", cell_excerpt(self->columns[i].name).text);
    return line_fail(
        &self->file, self->layout.line, error, "there is no column '%s', which %s. %s %s.",
        cell_excerpt(name).text, wanted_by,
        self->layout.has_header ? "The header has" : "With no header, the columns are", names.text);
}

levin_status table_fail_string(const table *self, const column *mixed, levin_error *error)
{
    return line_fail(&self->file, mixed->strings.line, error,
                     "'%s' is not a number, but the column '%s' holds numbers. Correct or empty "
                     "the cell, or delete the line if it is not data.%s",
                     mixed->strings.text.text, cell_excerpt(mixed->name).text,
                     self->trained ? ""
                                   : " Or name the column in --data.categorical or --data.ignore.");
}

levin_status table_find_mark(const table *self, column *numbers, int decimal_comma,
                             levin_error *error)
{
    const occurrences *point = &numbers->required[MARK_POINT], *ambiguous = &numbers->ambiguous;
    const occurrences *comma = &numbers->required[MARK_COMMA];
    if (point->line && comma->line)
        return line_fail(&self->file, comma->line, error,
                         "'%s' in the column '%s' has a decimal comma, but '%s' on line %" PRId64
                         " has a decimal point. Write them alike.",
                         comma->text.text, cell_excerpt(numbers->name).text, point->text.text,
                         point->line);
    if (point->line || comma->line || !ambiguous->line)
        numbers->mark = comma->line ? MARK_COMMA : MARK_POINT;
    else if (!option_is(&self->file, "decimal", "auto"))
        numbers->mark = option_is(&self->file, "decimal", "comma") ? MARK_COMMA : MARK_POINT;
    else if (self->required[MARK_POINT] != self->required[MARK_COMMA])
        numbers->mark = self->required[MARK_COMMA] ? MARK_COMMA : MARK_POINT;
    else if (decimal_comma && strchr(ambiguous->text.text, ','))
        numbers->mark = MARK_COMMA;
    /* Locales that separate cells with semicolons write a thousand as 1.000. */
    else if (!decimal_comma && strchr(ambiguous->text.text, '.') && self->file.separator != ';')
        numbers->mark = MARK_POINT;
    else
        return line_fail(&self->file, ambiguous->line, error,
                         "'%s' in the column '%s' could have decimals or thousands. Name the "
                         "decimal mark with --data.decimal=point or --data.decimal=comma.",
                         ambiguous->text.text, cell_excerpt(numbers->name).text);
    return LEVIN_OK;
}
