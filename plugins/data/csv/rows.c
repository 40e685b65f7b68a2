/* Which of a table's records are samples, and the two passes over them: the first counts them and
 * learns what each column holds, and any later one hands them to a visitor. */
#include "plugins/data/csv/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static int is_number(reading number)
{
    return !isnan(number.values[MARK_POINT]) || !isnan(number.values[MARK_COMMA]);
}

/* Nothing but empty cells, or cells of at most this many dashes. */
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
 * or a rule. A blank row that has its cells is one when predicting, because pandas writes a row of
 * missing values just as a spreadsheet writes a gap. */
static int is_sample(const table *self, const record *row)
{
    const layout *found = &self->layout;
    const int inside = row->line >= found->line + found->has_header;
    if (self->known->predicts && row->count >= found->width && is_dashes(row, 1))
        return inside || (!found->has_header && found->before == 0);
    if (!inside || row->filled == 0)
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

static levin_status changed(const table *self, levin_error *error)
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
    return filter->left-- > 0 ? filter->visit(filter->context, row, error) : changed(self, error);
}

levin_status table_read(const table *self, record_visitor visit, void *context, levin_error *error)
{
    row_filter filter = {self, visit, context, self->rows};
    LEVIN_TRY(records_read_all(&self->file, filter_row, &filter, error));
    return filter.left == 0 ? LEVIN_OK : changed(self, error);
}

static void sight(sighting *first, int64_t line, const char *cell)
{
    if (!first->line)
        *first = (sighting){line, cell_excerpt(cell)};
}

static void survey_cell(column *self, int64_t line, const char *cell)
{
    const reading number = cell_read(cell);
    if (!is_number(number)) {
        if (!cell_is_missing(cell)) {
            self->words++;
            sight(&self->word, line, cell);
            if (!self->name_recurs && strcmp(cell, self->name) == 0)
                self->name_recurs = line;
        }
        return;
    }
    self->numbers++;
    for (int mark = 0; mark < MARKS; mark++) {
        const double value = number.values[mark], other = number.values[MARKS - 1 - mark];
        if (isnan(value))
            continue;
        if (value != other)
            sight(isnan(other) ? &self->needs[mark] : &self->ambiguous, line, cell);
        /* Welford's update, which stays accurate where the mean dwarfs the spread. */
        moments *sums = &self->moments[mark];
        const double distance = value - sums->mean;
        sums->mean += distance / (double)self->numbers;
        sums->squares += distance * (value - sums->mean);
        sums->has_fraction |= value != floor(value);
    }
}

/* Lines of some sort. */
typedef struct tally {
    int64_t count, first;
} tally;

static void tally_add(tally *self, int64_t line)
{
    if (self->count++ == 0)
        self->first = line;
}

typedef struct surveyor {
    table *table;
    buffer key;
    unsigned labels_seen; /* Bits from `total_label`, of the rows so far. */
    int64_t kept_total;   /* A line that looks like totals, and is predicted all the same. */
    tally blank;          /* Samples without a value. */
    tally skipped;        /* Records that are not samples, since the header. */
    int64_t gaps;         /* Those of them that come before a sample. */
} surveyor;

/* A bit for each word that may label totals, or 0. */
static unsigned total_label(const char *cell, buffer *key)
{
    static const char *const words[] = {"total", "total:", "totals", "grand total", "sum"};
    levin_error ignored;
    if (cell_key(cell, 0, key, &ignored) != LEVIN_OK)
        return 0;
    for (size_t i = 0; i < LEVIN_COUNT(words); i++)
        if (strcmp(key->data, words[i]) == 0)
            return 1U << i;
    return 0;
}

/* The last row, with nothing but numbers after its first cell. */
static int could_sum_up(const record *row)
{
    const char *rest = row->rest.data;
    for (uint64_t i = 0; i < row->rest.size; i++)
        if (!strchr(" \t\r\n,;|\"", rest[i]))
            return 0;
    for (size_t i = 1; i < row->span; i++)
        if (*row->cells[i] && !is_number(cell_read(row->cells[i])))
            return 0;
    return 1;
}

/* Whether the training table had this value in the column that comes first here. */
static int is_known_value(const table *self, const char *cell, buffer *key)
{
    levin_error ignored;
    if (cell_key(self->columns[0].name, 0, key, &ignored) != LEVIN_OK)
        return 0;
    const json_t *values = json_object_get(self->known->categories, key->data);
    return cell_key(cell, self->known->match_case, key, &ignored) == LEVIN_OK &&
           json_object_get(values, key->data);
}

static int holds_totals(surveyor *work, const record *row)
{
    const table *self = work->table;
    const unsigned label = self->layout.width > 1 ? total_label(row->cells[0], &work->key) : 0;
    const int recurs = (work->labels_seen & label) != 0;
    work->labels_seen |= label;
    if (!label || recurs || !could_sum_up(row) || is_known_value(self, row->cells[0], &work->key))
        return 0;
    /* A prediction too many at the end does no harm, so only what cannot be a row is left out. */
    const column *first = &self->columns[0];
    if (!self->known->predicts || row->count < self->layout.width ||
        (first->numbers > 0 && first->words == 0))
        return 1;
    work->kept_total = row->line;
    return 0;
}

static levin_status survey_record(void *context, const record *row, levin_error *error)
{
    surveyor *work = context;
    table *self = work->table;
    if (row->line >= self->end)
        return LEVIN_OK;
    if (!is_sample(self, row)) {
        if (!self->layout.has_header || row->line > self->layout.line)
            tally_add(&work->skipped, row->line);
        return LEVIN_OK;
    }
    if (holds_totals(work, row)) {
        self->end = row->line;
        return LEVIN_OK;
    }
    LEVIN_TRY(check_width(self, row, error));
    self->rows++;
    work->gaps = work->skipped.count;
    if (is_dashes(row, 1))
        tally_add(&work->blank, row->line);
    for (size_t i = 0; i < self->layout.width; i++)
        survey_cell(&self->columns[i], row->line, row->cells[i]);
    return LEVIN_OK;
}

/* A word above numbers shows a header to be one. With no such column, a name that is also a value
 * of its column may well be the first of them. */
static levin_status doubt_header(const table *self, levin_error *error)
{
    if (!self->layout.has_header || self->known->inputs ||
        !option_is(&self->file, "header", "auto"))
        return LEVIN_OK;
    const column *suspect = NULL;
    for (const column *at = self->columns; at < self->columns + self->layout.width; at++) {
        if (at->numbers > at->words && !cell_is_missing(at->name) &&
            !is_number(cell_read(at->name)))
            return LEVIN_OK;
        if (!suspect && at->name_recurs)
            suspect = at;
    }
    if (!suspect)
        return LEVIN_OK;
    return line_fail(&self->file, self->layout.line, error,
                     "this could be the header or a row, because '%s' is also in its column on "
                     "line %" PRId64 ". Say which with --data.header=true or --data.header=false.",
                     cell_excerpt(suspect->name).text, suspect->name_recurs);
}

static void report(const surveyor *work)
{
    const table *self = work->table;
    const document *file = &self->file;
    if (self->layout.before > 0 || !self->layout.has_header)
        levin_say(file->host, LEVIN_NOTE, "%s: the table starts on line %" PRId64 ", with %s.",
                  file->path, self->layout.line,
                  self->layout.has_header ? "its header" : "no header");
    if (self->end < INT64_MAX)
        levin_say(file->host, LEVIN_WARNING, "%s: line %" PRId64 " holds totals, and is left out.",
                  file->path, self->end);
    if (!self->known->predicts)
        return;
    if (work->kept_total)
        levin_say(file->host, LEVIN_WARNING,
                  "%s: line %" PRId64 " may hold totals, but gets a prediction like any other row.",
                  file->path, work->kept_total);
    if (work->blank.count > 0)
        levin_say(file->host, LEVIN_WARNING,
                  "%s: rows whose cells are all empty: %" PRId64 ", first on line %" PRId64 ". "
                  "Each gets a prediction, so that the output lines up with the rows.",
                  file->path, work->blank.count, work->blank.first);
    if (work->gaps > 0)
        levin_say(file->host, LEVIN_WARNING,
                  "%s: lines that are not rows, such as empty ones and comments: %" PRId64 ", "
                  "first line %" PRId64 ". They get no prediction, so later ones move up.",
                  file->path, work->gaps, work->skipped.first);
}

levin_status table_survey(table *self, levin_error *error)
{
    if (!self->columns[0].name)
        return changed(self, error);
    surveyor work = {self};
    const levin_status status = records_read_all(&self->file, survey_record, &work, error);
    buffer_free(&work.key);
    LEVIN_TRY(status);
    if (self->rows == 0)
        return line_fail(&self->file, self->layout.line, error,
                         "there are no rows below this header.");
    LEVIN_TRY(doubt_header(self, error));
    for (size_t i = 0; i < self->layout.width; i++)
        for (int mark = 0; mark < MARKS; mark++)
            self->needs[mark] |= self->columns[i].words == 0 && self->columns[i].needs[mark].line;
    report(&work);
    return LEVIN_OK;
}
