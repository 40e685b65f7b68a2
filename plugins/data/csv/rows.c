/* Selects the records that are samples. `table_scan` counts them and collects per-column
 * statistics; `table_read` passes them to a visitor. */
#include "plugins/data/csv/table.h"

#include "sdk/support/plural.h"

#include <inttypes.h>
#include <math.h>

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
    if (self->predicting && row->count >= found->width && is_dashes(row, 1))
        return inside || (!found->has_header && found->before == 0);
    if (!inside || row->nonempty == 0)
        return 0;
    if (found->width == 1)
        return 1;
    if (row->count == 1 && (row->cells[0][0] == '#' || strcmp(row->cells[0], "```") == 0))
        return 0;
    return !is_dashes(row, SIZE_MAX);
}

/* Whether a cell is a category of this column in the training table. */
static int is_known_value(const table *self, const column *in, const char *cell)
{
    const encoding *trained = self->trained;
    const int64_t index = trained ? cell_lookup(trained->positions, in->name, 0) : -1;
    return index >= 0 &&
           cell_lookup(trained->features[index].categories, cell, self->match_case) >= 0;
}

static int lacks_target(const table *self, const record *row)
{
    const char *cell = self->target ? row->cells[self->target->index] : NULL;
    return cell && cell_missing_level(cell) > self->kept_markers &&
           !is_known_value(self, self->target, cell);
}

/* Lets a training target that holds text have classes such as "none". */
static levin_status probe_target(void *context, const record *row, levin_error *error)
{
    (void)error;
    table *self = context;
    const size_t index = self->target->index;
    if (is_sample(self, row) && index < row->count && !cell_missing_level(row->cells[index]) &&
        !cell_is_number(cell_parse(row->cells[index])))
        self->kept_markers = self->target->is_categorical ? STRONG_MARKER : WEAK_MARKER;
    return LEVIN_OK;
}

static levin_status check_width(const table *self, const record *row, levin_error *error)
{
    const size_t width = self->layout.width;
    if (row->count >= width && row->span <= width)
        return LEVIN_OK;
    return line_fail(&self->file, row->line, error,
                     "the table has %zu column%s, as line %" PRId64 " shows, but this row has "
                     "%zu. %s",
                     width, plural((int64_t)width), self->layout.line,
                     row->count < width ? row->count : row->span,
                     row->count < width ? "Complete the row, or delete it."
                                        : "Put quotes around a cell that holds the separator, "
                                          "such as a number with a decimal comma; or, if the rows "
                                          "start with names, start the header with a separator.");
}

typedef struct row_filter {
    const table *table;
    record_visitor visit;
    void *context;
    int64_t left; /* Rows that the visitor has room for. */
} row_filter;

static levin_status filter_row(void *context, const record *row, levin_error *error)
{
    row_filter *filter = context;
    const table *self = filter->table;
    if (row->line >= self->end || !is_sample(self, row))
        return LEVIN_OK;
    LEVIN_TRY(check_width(self, row, error));
    return lacks_target(self, row) || filter->left-- <= 0
               ? LEVIN_OK
               : filter->visit(filter->context, row, error);
}

levin_status table_read(const table *self, record_visitor visit, void *context, levin_error *error)
{
    row_filter filter = {self, visit, context, self->rows};
    LEVIN_TRY(records_read(&self->file, INT64_MAX, filter_row, &filter, error));
    return filter.left == 0 ? LEVIN_OK
                            : levin_fail(error, LEVIN_INVALID,
                                         "%s changed while it was being read.", self->file.path);
}

typedef struct column_copy {
    size_t index;
    buffer *cells;
} column_copy;

static levin_status copy_cell(void *context, const record *row, levin_error *error)
{
    const column_copy *copy = context;
    const char *cell = row->cells[copy->index];
    return buffer_append(copy->cells, cell, strlen(cell) + 1, error);
}

levin_status table_copy_column(const table *self, const column *from, buffer *cells,
                               levin_error *error)
{
    return table_read(self, copy_cell, &(column_copy){from->index, cells}, error);
}

static void add_string(column *self, const layout *start, int64_t line, const char *cell)
{
    const char *first = start->has_header                   ? self->name
                        : self->strings.line == start->line ? self->strings.text.text
                                                            : "";
    if (!self->repeat_line && strcmp(cell, first) == 0)
        self->repeat_line = line;
    self->codes += strpbrk(cell, "0123456789") != NULL;
    occurrences_add(&self->strings, line, cell);
}

static void add_number(column *self, cell_number number, int64_t line, const char *cell)
{
    self->numbers++;
    for (int mark = 0; mark < MARKS; mark++) {
        const double value = number.values[mark], other = number.values[MARKS - 1 - mark];
        if (isnan(value))
            continue;
        if (value != other)
            occurrences_add(isnan(other) ? &self->required[mark] : &self->ambiguous, line, cell);
        /* Welford's update, which stays accurate where the mean dwarfs the spread. */
        moments *sums = &self->moments[mark];
        const double distance = value - sums->mean;
        sums->mean += distance / (double)self->numbers;
        sums->squares += distance * (value - sums->mean);
        sums->has_fraction |= value != floor(value);
    }
}

typedef struct scanner {
    table *table;
    unsigned labels_seen;   /* Bits from `total_label`, of the rows so far. */
    int64_t kept_total;     /* A line that looks like totals, and is predicted all the same. */
    occurrences blank;      /* Samples without a value. */
    occurrences unlabelled; /* Rows without a target. */
    occurrences skipped;    /* Records that are not samples, since the header. */
    int64_t gaps;           /* Skipped records that precede a sample. */
} scanner;

/* Returns a distinct bit for each label of a totals row, or 0 for any other cell. */
static unsigned total_label(const char *cell)
{
    static const char *const strings[] = {"total", "total:", "totals", "grand total", "sum"};
    key_space space;
    const char *key = cell_key(cell, 0, &space);
    for (size_t i = 0; key && i < LEVIN_COUNT(strings); i++)
        if (strcmp(key, strings[i]) == 0)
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
        if (*row->cells[i] && !cell_is_number(cell_parse(row->cells[i])))
            return 0;
    return 1;
}

static int is_totals_row(scanner *state, const record *row)
{
    const table *self = state->table;
    const unsigned label = self->layout.width > 1 ? total_label(row->cells[0]) : 0;
    const int recurs = (state->labels_seen & label) != 0;
    state->labels_seen |= label;
    if (!label || recurs || !is_numeric_last_row(row) ||
        is_known_value(self, self->columns, row->cells[0]))
        return 0;
    /* An extra prediction at the end is harmless, so prediction drops only what cannot be a
     * sample. */
    const column *first = &self->columns[0];
    if (!self->predicting || row->count < self->layout.width ||
        (first->numbers > 0 && first->strings.count == 0))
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
            occurrences_add(&state->skipped, row->line, "");
        return LEVIN_OK;
    }
    if (is_totals_row(state, row)) {
        self->end = row->line;
        return LEVIN_OK;
    }
    LEVIN_TRY(check_width(self, row, error));
    const int is_kept = !lacks_target(self, row);
    if (!is_kept)
        occurrences_add(&state->unlabelled, row->line, row->cells[self->target->index]);
    self->rows += is_kept;
    state->gaps = state->skipped.count;
    if (is_dashes(row, 1))
        occurrences_add(&state->blank, row->line, "");
    for (column *at = self->columns; at < self->columns + self->layout.width; at++) {
        const char *cell = row->cells[at->index];
        const cell_number number = cell_parse(cell);
        if (!cell_is_number(number) && cell_missing_level(cell))
            continue;
        at->has_values |= is_kept;
        if (!cell_is_number(number))
            add_string(at, &self->layout, row->line, cell);
        else if (is_kept)
            add_number(at, number, row->line, cell);
    }
    return LEVIN_OK;
}

/* Refuses a first line that could be the header or a row. A word that recurs in its column speaks
 * for a row, and a column of numbers with a word for its name speaks for a header. */
static levin_status check_first_line(const table *self, levin_error *error)
{
    const column *recurring = NULL;
    int names_numbers = 0;
    for (const column *at = self->columns; at < self->columns + self->layout.width; at++) {
        names_numbers |= at->numbers > at->strings.count && !cell_missing_level(at->name) &&
                         !cell_is_number(cell_parse(at->name));
        if (!recurring && at->repeat_line)
            recurring = at;
    }
    if (self->layout.is_ambiguous && !recurring)
        return line_fail(&self->file, self->layout.line, error,
                         "these whole numbers could be the header or the first row. Say which "
                         "with --data.header=true or --data.header=false, or delete the line "
                         "if it is a title.");
    if (!self->layout.has_header || self->trained || self->text ||
        !option_is(&self->file, "header", "auto") || names_numbers || !recurring)
        return LEVIN_OK;
    return line_fail(&self->file, self->layout.line, error,
                     "this could be the header or a row, because '%s' is also in its column on "
                     "line %" PRId64 ". Say which with --data.header=true or --data.header=false.",
                     cell_excerpt(recurring->name).text, recurring->repeat_line);
}

static void report(const scanner *state)
{
    const table *self = state->table;
    const csv_file *file = &self->file;
    if (self->layout.before > 0 || !self->layout.has_header)
        file_say(file, LEVIN_NOTE, "the table starts on line %" PRId64 ", with %s.",
                 self->layout.line, self->layout.has_header ? "its header" : "no header");
    if (file->row_names_after)
        file_say(file, LEVIN_NOTE,
                 "the rows have one more cell than line %" PRId64
                 ", so the first is a row name, as R writes it, and is left out.",
                 file->row_names_after);
    if (self->end < INT64_MAX)
        file_say(file, LEVIN_WARNING, "line %" PRId64 " holds totals, and is left out.", self->end);
    if (state->unlabelled.count)
        file_say(file, LEVIN_WARNING,
                 "rows with a missing target are left out: %" PRId64 ", first '%s' on line %" PRId64
                 ".%s",
                 state->unlabelled.count, state->unlabelled.text.text, state->unlabelled.line,
                 self->kept_markers == WEAK_MARKER
                     ? " If NA or the like is a class, name the target in --data.categorical."
                     : "");
    if (!self->predicting)
        return;
    if (state->kept_total)
        file_say(file, LEVIN_WARNING,
                 "line %" PRId64 " may hold totals, but gets a prediction like any other row.",
                 state->kept_total);
    if (state->blank.count)
        file_say(file, LEVIN_WARNING,
                 "rows whose cells are all empty: %" PRId64 ", first on line %" PRId64 ". Each "
                 "gets a prediction, so that the output lines up with the rows.",
                 state->blank.count, state->blank.line);
    if (state->gaps > 0)
        file_say(file, LEVIN_WARNING,
                 "lines that are not rows, such as empty ones and comments: %" PRId64 ", first "
                 "line %" PRId64 ". They get no prediction, so later ones move up.",
                 state->gaps, state->skipped.line);
}

levin_status table_scan(table *self, levin_error *error)
{
    enum { PROBED_RECORDS = 1000 };
    self->end = INT64_MAX;
    if (!self->trained && self->target)
        LEVIN_TRY(records_read(&self->file, PROBED_RECORDS, probe_target, self, error));
    else if (self->trained && !encoding_target(self->trained)->numeric_keys &&
             encoding_target(self->trained)->categories)
        self->kept_markers = WEAK_MARKER;
    scanner state = {self};
    LEVIN_TRY(records_read(&self->file, INT64_MAX, scan_record, &state, error));
    LEVIN_TRY(check_first_line(self, error));
    if (self->rows == 0 && state.unlabelled.count)
        return line_fail(&self->file, self->layout.line, error,
                         "the target column, '%s', has no values.%s",
                         cell_excerpt(self->target->name).text,
                         self->trained ? "" : " Name another with --data.target.");
    if (self->rows == 0)
        return line_fail(&self->file, self->layout.line, error,
                         "there are no rows below this header.");
    for (size_t i = 0; i < self->layout.width; i++)
        for (int mark = 0; mark < MARKS; mark++)
            self->required[mark] |=
                !self->columns[i].strings.count && self->columns[i].required[mark].count;
    report(&state);
    return LEVIN_OK;
}
