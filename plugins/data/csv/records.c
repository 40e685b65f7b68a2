#include "plugins/data/csv/records.h"

#include "sdk/support/buffer.h"

#include <inttypes.h>

typedef struct parser {
    const csv_file *file;
    const char *at, *end; /* `end` is the text's, or just past the limit of a record. */
    int64_t line;
    record row;
    buffer text;  /* The record's cells, each NUL-terminated. */
    buffer cells; /* A pointer to each cell in `text`. */
} parser;

static int ends_line(const parser *self, const char *at)
{
    return at == self->end || *at == '\n' || *at == '\r';
}

static int ends_cell(const parser *self, const char *at)
{
    const char separator = self->file->separator;
    return ends_line(self, at) || *at == separator || (*at == '\t' && separator == ' ');
}

static const char *skip_spaces(const parser *self, const char *at)
{
    while (at < self->end && (*at == ' ' || (*at == '\t' && self->file->separator == ' ')))
        at++;
    return at;
}

static void skip_line_end(parser *self)
{
    self->at +=
        self->end - self->at > 1 && memcmp(self->at, "\r\n", 2) == 0 ? 2 : self->at < self->end;
    self->line++;
}

static levin_status read_quoted(parser *self, levin_error *error)
{
    for (const char *start = ++self->at;; start = self->at) {
        while (!ends_line(self, self->at) && *self->at != '"')
            self->at++;
        LEVIN_TRY(buffer_append(&self->text, start, (size_t)(self->at - start), error));
        if (self->at == self->end)
            return line_fail(self->file, self->row.line, error,
                             "a quote opens here and is never closed.");
        const char *found = *self->at == '"' ? "\"" : "\n";
        if (*found == '\n')
            skip_line_end(self);
        else if (++self->at < self->end && *self->at == '"')
            self->at++;
        else if (ends_cell(self, self->at) || ends_cell(self, skip_spaces(self, self->at)))
            return LEVIN_OK;
        /* A stray quote, as in 5" disk, does no harm until it joins lines into one record. */
        else if (self->line > self->row.line)
            return line_fail(self->file, self->row.line, error,
                             "a quote opens here, and the next one, on line %" PRId64 ", does not "
                             "end a cell. Close the quote; within quotes, write one as \"\".",
                             self->line);
        LEVIN_TRY(buffer_append(&self->text, found, 1, error));
    }
}

/* Appends a cell to the text, with a space for each NUL and no trailing ones. */
static levin_status read_cell(parser *self, levin_error *error)
{
    const size_t first = self->text.size;
    const char *start = self->at;
    const int is_comment = !self->row.count && *start == '#' && self->file->separator == ' ';
    if (start < self->end && *start == '"') {
        LEVIN_TRY(read_quoted(self, error));
    } else {
        while (is_comment ? !ends_line(self, self->at) : !ends_cell(self, self->at))
            self->at++;
        LEVIN_TRY(buffer_append(&self->text, start, (size_t)(self->at - start), error));
    }
    char *cell = self->text.data + first;
    size_t length = 0;
    for (size_t i = 0, kept = 0; i < self->text.size - first; i++) {
        const int is_visible = (uint8_t)cell[i] > ' ';
        if (is_visible || kept > 0)
            cell[kept++] = (char)(cell[i] ? cell[i] : ' ');
        length = is_visible ? kept : length;
    }
    self->text.size = first + length;
    return buffer_append(&self->text, "", 1, error);
}

static levin_status read_cells(parser *self, levin_error *error)
{
    const csv_file *file = self->file;
    record *row = &self->row;
    self->at = skip_spaces(self, self->at);
    row->starts_quoted = self->at < self->end && *self->at == '"';
    for (int more = !ends_line(self, self->at); more; row->count++) {
        if (row->count == CSV_MAX_COLUMNS)
            return line_fail(file, row->line, error,
                             "there are more cells than the limit of %d columns.", CSV_MAX_COLUMNS);
        LEVIN_TRY(read_cell(self, error));
        self->at = skip_spaces(self, self->at);
        more = !ends_line(self, self->at);
        if (more && file->separator != ' ')
            self->at = skip_spaces(self, self->at + 1);
    }
    const char *cell = self->text.data;
    if (file->row_names_after && row->line > file->row_names_after && row->count > 1) {
        cell += strlen(cell) + 1;
        row->count--;
    }
    for (size_t i = 0; i < row->count; i++, cell += strlen(cell) + 1) {
        LEVIN_TRY(buffer_append(&self->cells, &cell, sizeof cell, error));
        row->nonempty += *cell != '\0';
        row->span = *cell ? i + 1 : row->span;
    }
    row->cells = (const char *const *)self->cells.data;
    return LEVIN_OK;
}

static levin_status read_record(parser *self, const char *end, levin_error *error)
{
    const char *const start = self->at;
    self->end = end - start > CSV_MAX_RECORD ? start + CSV_MAX_RECORD + 1 : end;
    self->row = (record){self->line};
    self->text.size = self->cells.size = 0;
    const levin_status status = read_cells(self, error);
    if (self->at - start > CSV_MAX_RECORD)
        return line_fail(self->file, self->row.line, error,
                         "this row is longer than the limit of %d MiB. Look for a quote that is "
                         "not closed.",
                         CSV_MAX_RECORD >> 20);
    self->end = end;
    skip_line_end(self);
    self->row.rest = (levin_bytes){self->at, (uint64_t)(end - self->at)};
    return status;
}

levin_status records_read(const csv_file *file, int64_t limit, record_visitor visit, void *context,
                          levin_error *error)
{
    parser self = {file, file->text.data, .line = 1};
    const char *const end = self.at + file->text.size;
    levin_status status = LEVIN_OK;
    for (; status == LEVIN_OK && self.at < end && limit > 0; limit -= self.row.nonempty > 0) {
        status = read_record(&self, end, error);
        if (status == LEVIN_OK && limit % 1024 == 0)
            status = file->host->check(file->host, error);
        if (status == LEVIN_OK)
            status = visit(context, &self.row, error);
    }
    buffer_free(&self.text);
    buffer_free(&self.cells);
    return status;
}
