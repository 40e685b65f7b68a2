/* Selects the records that are samples. `table_scan` counts them and collects per-column
 * statistics; `table_read` passes them to a visitor. */
#include "plugins/data/csv/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static int is_number(cell_number number)
{
    return !isnan(number.values[MARK_POINT]) || !isnan(number.values[MARK_COMMA]);
}

/* Whether every cell is empty or consists of at most `most` dashes. */
static int is_dashes(const record *row, size_t most)
{
    for (size_t i = 0; i < row->span; i++) {
        const size_t length = strspn(row->cells[i], "-");
        if (length > most || row->cells[i][length] != '\0')
            return 0;
    }
    return 1;
}

/* Whether a record is a sample, and not the header, a title, a blank row, a comment, a code fence
 * or a rule. In prediction a full-width blank row is a sample, because pandas writes a row of
 * missing values that way. */
static int is_sample(const table *self, const record *row)
{
    const layout *found = &self->layout;
    const int inside = row->line >= found->line + found->has_header;
    if (self->trained->predicting && row->count >= found->width && is_dashes(row, 1))
        return inside || (!found->has_header && found->before == 0);
    if (!inside || row->nonempty == 0)
        return 0;
    if (found->width == 1)
        return 1;
    if (row->count == 1 && (row->cells[0][0] == '#' || strcmp(row->cells[0], "```") == 0))
        return 0;
    return !is_dashes(row, SIZE_MAX);
}

static levin_status check_width(const table *self, const record *row, levin_error *error)
{
    const size_t width = self->layout.width;
    if (row->count >= width && row->span <= width)
        return LEVIN_OK;
    return line_fail(&self->file, row->line, error,
                     "the table has %zu columns, as line %" PRId64 " shows, but this row has "
                     "%zu. %s",
                     width, self->layout.line, row->count < width ? row->count : row->span,
                     row->count < width ? "Complete the row, or delete it."
                                        : "Put quotes around a cell that holds the separator, "
                                          "such as a number with a decimal comma.");
}

typedef struct row_filter {
    const table *table;
    record_visitor visit;
    void *context;
    int64_t left; /* Rows that the visitor has room for. */
} row_filter;

static levin_status fail_file_changed(const table *self, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID, "%s changed while it was being read.", self->file.path);
}

static levin_status filter_row(void *context, const record *row, levin_error *error)
{
    row_filter *filter = context;
    const table *self = filter->table;
    if (row->line >= self->end || !is_sample(self, row))
        return LEVIN_OK;
    LEVIN_TRY(check_width(self, row, error));
    return filter->left-- > 0 ? filter->visit(filter->context, row, error)
                              : fail_file_changed(self, error);
}

levin_status table_read(const table *self, record_visitor visit, void *context, levin_error *error)
{
    row_filter filter = {self, visit, context, self->rows};
    LEVIN_TRY(records_read_all(&self->file, filter_row, &filter, error));
    return filter.left == 0 ? LEVIN_OK : fail_file_changed(self, error);
}

static void note_first(occurrence *first, int64_t line, const char *cell)
{
    if (!first->line)
        *first = (occurrence){line, cell_excerpt(cell)};
}

static void update_statistics(column *self, int64_t line, const char *cell)
{
    const cell_number number = cell_parse(cell);
    if (!is_number(number)) {
        if (!cell_is_missing(cell)) {
            self->strings++;
            note_first(&self->string, line, cell);
            if (!self->name_repeat_line && strcmp(cell, self->name) == 0)
                self->name_repeat_line = line;
        }
        return;
    }
    self->numbers++;
    for (int mark = 0; mark < MARKS; mark++) {
        const double value = number.values[mark], other = number.values[MARKS - 1 - mark];
        if (isnan(value))
            continue;
        if (value != other)
            note_first(isnan(other) ? &self->required[mark] : &self->ambiguous, line, cell);
        /* Welford's update, which stays accurate where the mean dwarfs the spread. */
        moments *sums = &self->moments[mark];
        const double distance = value - sums->mean;
        sums->mean += distance / (double)self->numbers;
        sums->squares += distance * (value - sums->mean);
        sums->has_fraction |= value != floor(value);
    }
}

/* A count of lines, and the number of the first. */
typedef struct line_count {
    int64_t count, first;
} line_count;

static void line_count_add(line_count *self, int64_t line)
{
    if (self->count++ == 0)
        self->first = line;
}

typedef struct scanner {
    table *table;
    buffer key;
    unsigned labels_seen; /* Bits from `total_label`, of the rows so far. */
    int64_t kept_total;   /* A line that looks like totals, and is predicted all the same. */
    line_count blank;     /* Samples without a value. */
    line_count skipped;   /* Records that are not samples, since the header. */
    int64_t gaps;         /* Skipped records that precede a sample. */
} scanner;

/* Returns a distinct bit for each label of a totals row, or 0 for any other cell. */
static unsigned total_label(const char *cell, buffer *key)
{
    static const char *const strings[] = {"total", "total:", "totals", "grand total", "sum"};
    levin_error ignored;
    if (cell_key(cell, 0, key, &ignored) != LEVIN_OK)
        return 0;
    for (size_t i = 0; i < LEVIN_COUNT(strings); i++)
        if (strcmp(key->data, strings[i]) == 0)
            return 1U << i;
    return 0;
}

/* Whether this is the last row, and has only numbers after its first cell. */
static int is_numeric_last_row(const record *row)
{
    const char *rest = row->rest.data;
    for (uint64_t i = 0; i < row->rest.size; i++)
        if (!strchr(" \t\r\n,;|\"", rest[i]))
            return 0;
    for (size_t i = 1; i < row->span; i++)
        if (*row->cells[i] && !is_number(cell_parse(row->cells[i])))
            return 0;
    return 1;
}

/* Whether the cell is a category of this table's first column in the training table. */
static int is_known_value(const table *self, const char *cell, buffer *key)
{
    levin_error ignored;
    if (cell_key(self->columns[0].name, 0, key, &ignored) != LEVIN_OK)
        return 0;
    const json_t *values = json_object_get(self->trained->categories, key->data);
    return cell_key(cell, self->trained->match_case, key, &ignored) == LEVIN_OK &&
           json_object_get(values, key->data);
}

static int is_totals_row(scanner *state, const record *row)
{
    const table *self = state->table;
    const unsigned label = self->layout.width > 1 ? total_label(row->cells[0], &state->key) : 0;
    const int recurs = (state->labels_seen & label) != 0;
    state->labels_seen |= label;
    if (!label || recurs || !is_numeric_last_row(row) ||
        is_known_value(self, row->cells[0], &state->key))
        return 0;
    /* An extra prediction at the end is harmless, so prediction drops only what cannot be a
     * sample. */
    const column *first = &self->columns[0];
    if (!self->trained->predicting || row->count < self->layout.width ||
        (first->numbers > 0 && first->strings == 0))
        return 1;
    state->kept_total = row->line;
    return 0;
}

static levin_status scan_record(void *context, const record *row, levin_error *error)
{
    scanner *state = context;
    table *self = state->table;
    if (row->line >= self->end)
        return LEVIN_OK;
    if (!is_sample(self, row)) {
        if (!self->layout.has_header || row->line > self->layout.line)
            line_count_add(&state->skipped, row->line);
        return LEVIN_OK;
    }
    if (is_totals_row(state, row)) {
        self->end = row->line;
        return LEVIN_OK;
    }
    LEVIN_TRY(check_width(self, row, error));
    self->rows++;
    state->gaps = state->skipped.count;
    if (is_dashes(row, 1))
        line_count_add(&state->blank, row->line);
    for (size_t i = 0; i < self->layout.width; i++)
        update_statistics(&self->columns[i], row->line, row->cells[i]);
    return LEVIN_OK;
}

/* Refuses a detected header that may be a data row: no numeric column has a text name, and some
 * name recurs as a value in its column. */
static levin_status check_header_ambiguity(const table *self, levin_error *error)
{
    if (!self->layout.has_header || self->trained->inputs ||
        !option_is(&self->file, "header", "auto"))
        return LEVIN_OK;
    const column *suspect = NULL;
    for (const column *at = self->columns; at < self->columns + self->layout.width; at++) {
        if (at->numbers > at->strings && !cell_is_missing(at->name) &&
            !is_number(cell_parse(at->name)))
            return LEVIN_OK;
        if (!suspect && at->name_repeat_line)
            suspect = at;
    }
    if (!suspect)
        return LEVIN_OK;
    return line_fail(&self->file, self->layout.line, error,
                     "this could be the header or a row, because '%s' is also in its column on "
                     "line %" PRId64 ". Say which with --data.header=true or --data.header=false.",
                     cell_excerpt(suspect->name).text, suspect->name_repeat_line);
}

static void report(const scanner *state)
{
    const table *self = state->table;
    const csv_file *file = &self->file;
    if (self->layout.before > 0 || !self->layout.has_header)
        levin_say(file->host, LEVIN_NOTE, "%s: the table starts on line %" PRId64 ", with %s.",
                  file->path, self->layout.line,
                  self->layout.has_header ? "its header" : "no header");
    if (self->end < INT64_MAX)
        levin_say(file->host, LEVIN_WARNING, "%s: line %" PRId64 " holds totals, and is left out.",
                  file->path, self->end);
    if (!self->trained->predicting)
        return;
    if (state->kept_total)
        levin_say(file->host, LEVIN_WARNING,
                  "%s: line %" PRId64 " may hold totals, but gets a prediction like any other row.",
                  file->path, state->kept_total);
    if (state->blank.count > 0)
        levin_say(file->host, LEVIN_WARNING,
                  "%s: rows whose cells are all empty: %" PRId64 ", first on line %" PRId64 ". "
                  "Each gets a prediction, so that the output lines up with the rows.",
                  file->path, state->blank.count, state->blank.first);
    if (state->gaps > 0)
        levin_say(file->host, LEVIN_WARNING,
                  "%s: lines that are not rows, such as empty ones and comments: %" PRId64 ", "
                  "first line %" PRId64 ". They get no prediction, so later ones move up.",
                  file->path, state->gaps, state->skipped.first);
}

levin_status table_scan(table *self, levin_error *error)
{
    if (!self->columns[0].name)
        return fail_file_changed(self, error);
    scanner state = {self};
    const levin_status status = records_read_all(&self->file, scan_record, &state, error);
    buffer_free(&state.key);
    LEVIN_TRY(status);
    if (self->rows == 0)
        return line_fail(&self->file, self->layout.line, error,
                         "there are no rows below this header.");
    LEVIN_TRY(check_header_ambiguity(self, error));
    for (size_t i = 0; i < self->layout.width; i++)
        for (int mark = 0; mark < MARKS; mark++)
            self->required[mark] |=
                self->columns[i].strings == 0 && self->columns[i].required[mark].line;
    report(&state);
    return LEVIN_OK;
}
