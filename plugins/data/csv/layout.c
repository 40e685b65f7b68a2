#include "plugins/data/csv/layout.h"

#include "plugins/data/csv/cell.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLE = 200 };

/* The first wins a tie. The comma is late, because it also turns up within numbers. */
static const struct {
    const char *name;
    char character;
} separators[] = {{"tab", '\t'}, {"semicolon", ';'}, {"comma", ','}, {"pipe", '|'}};

typedef struct outline {
    int64_t line;
    size_t count, span, filled, numbers;
    int starts_empty;
    int has_fraction;
    int counts_up;    /* Its numbers are 0, 1, 2, ..., as pandas names columns. */
    int names_inputs; /* It names every column that the model was trained on. */
} outline;

typedef struct sample {
    const foresight *known;
    outline rows[SAMPLE];
    size_t count;
    size_t width;    /* The commonest number of cells, other than one. */
    size_t agreeing; /* The records that have it. */
} sample;

static levin_status look_for_names(const json_t *inputs, const record *row, int *all,
                                   levin_error *error)
{
    levin_status status = LEVIN_OK;
    buffer key = {0};
    size_t found = 0;
    for (size_t i = 0; i < row->span && (status == LEVIN_OK || status == LEVIN_INVALID); i++) {
        status = cell_key(row->cells[i], 0, &key, error);
        found += status == LEVIN_OK && json_object_get(inputs, key.data);
    }
    buffer_free(&key);
    *all = found >= json_object_size(inputs);
    /* A cell that cannot be a name is just not one of these. */
    return status == LEVIN_INVALID ? LEVIN_OK : status;
}

static levin_status add_outline(void *context, const record *row, levin_error *error)
{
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
    const json_t *inputs = self->known->inputs;
    return inputs ? look_for_names(inputs, row, &added->names_inputs, error) : LEVIN_OK;
}

/* A fault ends the sample early. */
static levin_status take_sample(const document *file, const foresight *known, sample *self,
                                levin_error *error)
{
    *self = (sample){known, .width = 1};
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

static int may_separate(const document *file, size_t index)
{
    return option_is(file, "separator", "auto") ||
           option_is(file, "separator", separators[index].name);
}

static levin_status choose_separator(document *file, const foresight *known, sample *best,
                                     levin_error *error)
{
    levin_status fault = LEVIN_OK;
    document trial = *file;
    file->separator = '\0';
    for (size_t i = 0; i < LEVIN_COUNT(separators); i++) {
        if (!may_separate(file, i))
            continue;
        trial.separator = separators[i].character;
        sample taken;
        levin_error reason;
        const levin_status status = take_sample(&trial, known, &taken, &reason);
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

static const outline *first_whole_row(const sample *self)
{
    const outline *row = self->rows;
    while (row < self->rows + self->count - 1 && row->count < self->width)
        row++;
    return row;
}

typedef enum verdict { NO_HEADER, HEADER, UNCLEAR } verdict;

/* Finds where the table starts from the look of its records alone. */
static verdict guess_header(const sample *self, const outline **start)
{
    const size_t first = first_numeric_row(self);
    const outline *row = first < self->count ? &self->rows[first] : NULL;
    const outline *names = fullest(self, first, row ? SIZE_MAX : self->width);
    if (!row || (names && 2 * names_in(names) > row->filled)) {
        *start = names ? names : self->rows;
        return HEADER;
    }
    *start = row;
    if (row->counts_up && row->numbers > 2)
        return HEADER;
    return row->has_fraction ? NO_HEADER : UNCLEAR;
}

static levin_status unclear(const document *file, const outline *row, levin_error *error)
{
    return line_fail(file, row->line, error,
                     "these whole numbers could be the header or the first row. Say which "
                     "with --data.header=true or --data.header=false, or delete the line "
                     "if it is a title.");
}

/* A table that follows one without a header has none either, unless it numbers its columns. */
static levin_status start_unnamed(const document *file, const sample *self, const outline **start,
                                  levin_error *error)
{
    const outline *row = *start = first_whole_row(self);
    if (row->numbers < row->filled || row->has_fraction)
        return LEVIN_OK;
    if (self->known->predicts && self->known->unnamed == 2 && row->count == 2 &&
        file->separator == ',' && option_is(file, "separator", "auto"))
        return line_fail(file, row->line, error,
                         "this could be two numbers, or one with a decimal comma. Give "
                         "--data.separator=comma for two, or --data.separator=semicolon for one.");
    return row->names_inputs || row->counts_up ? unclear(file, row, error) : LEVIN_OK;
}

static levin_status find_header(const document *file, const sample *self, const outline **start,
                                int *has_header, levin_error *error)
{
    const foresight *known = self->known;
    if (option_is(file, "header", "false")) {
        *has_header = 0;
        *start = first_whole_row(self);
        return LEVIN_OK;
    }
    const verdict guess = guess_header(self, start);
    *has_header = option_is(file, "header", "true") || (known->inputs && !known->unnamed);
    if (*has_header)
        return LEVIN_OK;
    /* A first row with few values looks like a title, and a prediction must not pass it over. */
    if (known->unnamed && (guess != NO_HEADER || known->predicts))
        return start_unnamed(file, self, start, error);
    *has_header = guess == HEADER;
    return guess == UNCLEAR ? unclear(file, *start, error) : LEVIN_OK;
}

static void place(const sample *self, const outline *start, layout *found)
{
    found->line = start->line;
    found->before = start - self->rows;
    found->width = start->span;
    for (const outline *row = start; !found->has_header && row < self->rows + self->count; row++)
        if (row->count == self->width && row->span > found->width)
            found->width = row->span;
}

/* Finds the header by the names that it must hold, where the look of the records has misled: a lone
 * column with decimal commas looks like two. Changes nothing if no record has them. */
static void find_names(document *file, const foresight *known, layout *found)
{
    document trial = *file;
    for (size_t i = 0; i < LEVIN_COUNT(separators); i++) {
        trial.separator = separators[i].character;
        sample taken;
        levin_error ignored;
        if (!may_separate(file, i) || take_sample(&trial, known, &taken, &ignored) != LEVIN_OK)
            continue;
        const outline *header = taken.rows, *const end = taken.rows + taken.count;
        while (header < end && !header->names_inputs)
            header++;
        if (header == end)
            continue;
        file->separator = trial.separator;
        place(&taken, header, found);
        const outline *row = header;
        while (row < end && row->span <= header->span)
            row++;
        if (row == end)
            return;
    }
}

levin_status layout_find(document *file, const foresight *known, layout *found, levin_error *error)
{
    sample taken = {known};
    LEVIN_TRY(choose_separator(file, known, &taken, error));
    if (taken.count == 0)
        return levin_fail(error, LEVIN_INVALID, "%s is empty.", file->path);
    const outline *start = NULL;
    LEVIN_TRY(find_header(file, &taken, &start, &found->has_header, error));
    place(&taken, start, found);
    if (known->inputs && found->has_header && !start->names_inputs)
        find_names(file, known, found);
    return LEVIN_OK;
}
