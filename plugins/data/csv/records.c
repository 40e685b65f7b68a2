#include "plugins/data/csv/records.h"

#include "sdk/support/buffer.h"

#include <csv.h>
#include <inttypes.h>
#include <string.h>

void line_error_set(const csv_file *file, int64_t line, levin_error *error, const char *format, ...)
{
    const int length = snprintf(error->message, sizeof error->message, "%.400s, line %" PRId64 ": ",
                                file->path, line);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message + length, sizeof error->message - (size_t)length, format,
                    arguments);
    va_end(arguments);
}

typedef struct record_parser {
    const csv_file *file;
    struct csv_parser parser;
    int64_t lines; /* Lines read so far. */
    record row;
    buffer text;  /* The record's cells, each NUL-terminated. */
    buffer cells; /* A pointer to each cell in `text`. */
    int complete;
    int visits_blanks;
    levin_status status; /* libcsv's callbacks cannot fail, so they leave it here. */
    levin_error *error;
} record_parser;

static void add_cell(void *data, size_t size, void *context)
{
    record_parser *self = context;
    char *cell = data;
    if (self->status != LEVIN_OK)
        return;
    if (self->row.count == CSV_MAX_COLUMNS) {
        self->status =
            line_fail(self->file, self->row.line, self->error,
                      "there are more cells than the limit of %d columns.", CSV_MAX_COLUMNS);
        return;
    }
    for (; size > 0 && (uint8_t)*cell <= ' '; size--)
        cell++;
    while (size > 0 && (uint8_t)cell[size - 1] <= ' ')
        size--;
    for (size_t i = 0; i < size; i++)
        if (cell[i] == '\0')
            cell[i] = ' ';
    self->status = buffer_append(&self->text, cell, size, self->error);
    if (self->status == LEVIN_OK)
        self->status = buffer_append(&self->text, "", 1, self->error);
    self->row.count++;
    self->row.nonempty += size > 0;
    self->row.span = size > 0 ? self->row.count : self->row.span;
}

static void end_record(int terminator, void *context)
{
    (void)terminator;
    ((record_parser *)context)->complete = 1;
}

/* By default libcsv skips tabs as well, which may be the separator. */
static int is_space(unsigned char character)
{
    return character == ' ';
}

static levin_status feed(record_parser *self, const char *text, size_t size)
{
    if (csv_parse(&self->parser, text, size, add_cell, end_record, self) == size)
        return self->status;
    if (csv_error(&self->parser) != CSV_EPARSE)
        return out_of_memory(self->error);
    return line_fail(self->file, self->row.line, self->error,
                     "a quote opens here, and the next one, on line %" PRId64 ", does not end a "
                     "cell. Close the quote; within quotes, write one as \"\".",
                     self->lines);
}

/* Reads one record. libcsv is fed a line at a time, because it does not count lines. */
static levin_status read_record(record_parser *self, const char **at, const char *end)
{
    const char *const start = *at;
    self->row = (record){self->lines + 1};
    self->text.size = self->cells.size = 0;
    for (self->complete = 0; !self->complete;) {
        if (*at == end)
            return line_fail(self->file, self->row.line, self->error,
                             "a quote opens here and is never closed.");
        const char *stop = *at;
        while (stop < end && *stop != '\n' && *stop != '\r' && stop - start <= CSV_MAX_RECORD)
            stop++;
        if (stop - start > CSV_MAX_RECORD)
            return line_fail(self->file, self->row.line, self->error,
                             "this row is longer than the limit of %d MiB. Look for a quote that "
                             "is not closed.",
                             CSV_MAX_RECORD >> 20);
        /* A stray quote, as in 5" disk, does no harm until it joins lines into one record. */
        csv_set_opts(&self->parser, CSV_REPALL_NL | (*at == start ? 0 : CSV_STRICT));
        self->lines++;
        LEVIN_TRY(feed(self, *at, (size_t)(stop - *at)));
        LEVIN_TRY(feed(self, "\n", 1));
        *at = stop + (stop < end) + (end - stop > 1 && stop[0] == '\r' && stop[1] == '\n');
    }
    const char *cell = self->text.data;
    for (size_t i = 0; i < self->row.count; i++, cell += strlen(cell) + 1)
        LEVIN_TRY(buffer_append(&self->cells, &cell, sizeof cell, self->error));
    self->row.cells = (const char *const *)self->cells.data;
    self->row.rest = (levin_bytes){*at, (uint64_t)(end - *at)};
    return LEVIN_OK;
}

static levin_status read_all(record_parser *self, int64_t limit, record_visitor visit,
                             void *context)
{
    const csv_file *file = self->file;
    const char *at = file->text.data, *const end = at + file->text.size;
    while (at < end && limit > 0) {
        LEVIN_TRY(read_record(self, &at, end));
        if (self->row.nonempty == 0 && !self->visits_blanks)
            continue;
        if (limit-- % 1024 == 0)
            LEVIN_TRY(file->host->check(file->host, self->error));
        LEVIN_TRY(visit(context, &self->row, self->error));
    }
    return LEVIN_OK;
}

static levin_status split(const csv_file *file, int64_t limit, int visits_blanks,
                          record_visitor visit, void *context, levin_error *error)
{
    record_parser self = {file, .visits_blanks = visits_blanks, .error = error};
    csv_init(&self.parser, 0);
    csv_set_delim(&self.parser, (unsigned char)file->separator);
    csv_set_space_func(&self.parser, is_space);
    /* libcsv grows its buffer by this much, not by a factor. */
    csv_set_blk_size(&self.parser, file->text.size < 1 << 16 ? file->text.size + 1 : 1 << 16);
    const levin_status status = read_all(&self, limit, visit, context);
    csv_free(&self.parser);
    buffer_free(&self.text);
    buffer_free(&self.cells);
    return status;
}

levin_status records_read(const csv_file *file, int64_t limit, record_visitor visit, void *context,
                          levin_error *error)
{
    return split(file, limit, 0, visit, context, error);
}

levin_status records_read_all(const csv_file *file, record_visitor visit, void *context,
                              levin_error *error)
{
    return split(file, INT64_MAX, 1, visit, context, error);
}
