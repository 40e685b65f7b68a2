#include "plugins/data/csv/layout.h"

#include "plugins/data/csv/cell.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLE = 200 };

typedef struct outline {
    int64_t line;
    size_t count, span, filled, numbers;
    int starts_empty;
    int has_fraction;
    int counts_up; /* Its numbers are 0, 1, 2, ..., as pandas names columns. */
} outline;

typedef struct sample {
    outline rows[SAMPLE];
    size_t count;
    size_t width;    /* The commonest number of cells, other than one. */
    size_t agreeing; /* The records that have it. */
} sample;

static levin_status add_outline(void *context, const record *row, levin_error *error)
{
    (void)error;
    sample *self = context;
    outline *added = &self->rows[self->count++];
    *added = (outline){row->line, row->count, row->span, row->filled, 0, !*row->cells[0], 0, 1};
    for (size_t i = 0; i < row->span; i++) {
        const reading number = cell_read(row->cells[i]);
        const double value = fmin(number.values[MARK_POINT], number.values[MARK_COMMA]);
        if (isnan(value))
            continue;
        added->has_fraction |= value != floor(value);
        added->counts_up &= value == (double)added->numbers++;
    }
    return LEVIN_OK;
}

/* A fault ends the sample early. */
static levin_status take_sample(const document *file, sample *self, levin_error *error)
{
    *self = (sample){.width = 1};
    const levin_status status = records_read(file, SAMPLE, add_outline, self, error);
    for (size_t i = 0; i < self->count; i++) {
        const size_t width = self->rows[i].count;
        size_t agreeing = 0;
        for (size_t j = 0; width > 1 && j < self->count; j++)
            agreeing += self->rows[j].count == width;
        if (agreeing > self->agreeing || (agreeing == self->agreeing && width > self->width)) {
            self->width = width;
            self->agreeing = agreeing;
        }
    }
    return status;
}

static levin_status choose_separator(document *file, sample *best, levin_error *error)
{
    /* The first wins a tie. The comma is late, because it also turns up within numbers. */
    static const struct {
        const char *name;
        char character;
    } separators[] = {{"tab", '\t'}, {"semicolon", ';'}, {"comma", ','}, {"pipe", '|'}};
    const char *wanted = file->host->option(file->host, "separator")->text;
    levin_status fault = LEVIN_OK;
    document trial = *file;
    file->separator = '\0';
    for (size_t i = 0; i < LEVIN_COUNT(separators); i++) {
        if (strcmp(wanted, "auto") != 0 && strcmp(wanted, separators[i].name) != 0)
            continue;
        trial.separator = separators[i].character;
        sample taken;
        levin_error reason;
        const levin_status status = take_sample(&trial, &taken, &reason);
        /* Nothing but the right separator makes a record too wide to be read at all. */
        const int better = !file->separator || taken.agreeing > best->agreeing ||
                           (status == LEVIN_OK && taken.count == 0) ||
                           (status != LEVIN_OK && best->agreeing == 0);
        if (better) {
            file->separator = trial.separator;
            *best = taken;
            fault = status;
            if (status != LEVIN_OK)
                *error = reason;
        }
    }
    return fault;
}

static int by_size(const void *first, const void *second)
{
    const size_t a = *(const size_t *)first, b = *(const size_t *)second;
    return (a > b) - (a < b);
}

static size_t median(size_t *values, size_t count)
{
    qsort(values, count, sizeof *values, by_size);
    return count ? values[count / 2] : 0;
}

/* The first record that is about as full of numbers as the rows are; `count` if they hold none. */
static size_t first_numeric_row(const sample *self)
{
    size_t numbers[SAMPLE], filled[SAMPLE], count = 0;
    for (const outline *row = self->rows; row < self->rows + self->count; row++)
        if (row->count == self->width) {
            numbers[count] = row->numbers;
            filled[count++] = row->filled;
        }
    const size_t usual_numbers = median(numbers, count), usual_filled = median(filled, count);
    for (size_t i = 0; usual_numbers > 0 && i < self->count; i++) {
        const outline *row = &self->rows[i];
        if (row->count >= self->width && 2 * row->filled > usual_filled &&
            (2 * row->numbers > usual_numbers || row->has_fraction))
            return i;
    }
    return self->count;
}

/* An index column often has no name. */
static size_t names_in(const outline *row)
{
    return row->filled + (size_t)(row->starts_empty && row->filled + 1 == row->span);
}

/* The first of the fullest records before `end`, or NULL. */
static const outline *fullest(const sample *self, size_t end, size_t max_span)
{
    const outline *best = NULL;
    for (const outline *row = self->rows; row < self->rows + end; row++)
        if (row->span <= max_span && (!best || names_in(row) > names_in(best)))
            best = row;
    return best;
}

static levin_status find_header(const document *file, const sample *self, const outline **start,
                                int *has_header, levin_error *error)
{
    const char *wanted = file->host->option(file->host, "header")->text;
    const size_t first = first_numeric_row(self);
    const outline *row = first < self->count ? &self->rows[first] : NULL;
    const outline *names = fullest(self, first, row ? SIZE_MAX : self->width);
    *has_header = strcmp(wanted, "false") != 0;
    *start = self->rows;
    if (!*has_header) {
        while (*start < self->rows + self->count - 1 && (*start)->count < self->width)
            ++*start;
    } else if (names && (!row || 2 * names_in(names) > row->filled)) {
        *start = names;
    } else if (row) {
        *start = row;
        *has_header = strcmp(wanted, "true") == 0 || (row->counts_up && row->numbers > 2);
        if (!*has_header && !row->has_fraction)
            return line_fail(file, row->line, error,
                             "these whole numbers could be the header or the first row. Say which "
                             "with --data.header=true or --data.header=false, or delete the line "
                             "if it is a title.");
    }
    return LEVIN_OK;
}

levin_status layout_find(document *file, layout *found, levin_error *error)
{
    sample taken = {0};
    LEVIN_TRY(choose_separator(file, &taken, error));
    if (taken.count == 0)
        return levin_fail(error, LEVIN_INVALID, "%s is empty.", file->path);
    const outline *start = NULL;
    LEVIN_TRY(find_header(file, &taken, &start, &found->has_header, error));
    found->line = start->line;
    found->before = start - taken.rows;
    found->width = start->span;
    for (const outline *row = start; !found->has_header && row < taken.rows + taken.count; row++)
        if (row->count == taken.width && row->span > found->width)
            found->width = row->span;
    return LEVIN_OK;
}
