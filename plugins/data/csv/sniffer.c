#include "plugins/data/csv/sniffer.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLE = 200 };

/* Separators in order of preference. The comma comes late, because numbers contain it too. */
static const struct {
    const char *name;
    char character;
} separators[] = {{"tab", '\t'}, {"semicolon", ';'}, {"comma", ','}, {"pipe", '|'}, {"space", ' '}};

typedef struct record_summary {
    int64_t line;
    size_t count, span, nonempty, numbers;
    int starts_empty, starts_quoted;
    int is_range_index; /* Its numbers are 0, 1, 2, ..., as pandas names columns. */
    int has_fraction;
    int has_input_names; /* It names --data.text, or else every input of the training table. */
} record_summary;

typedef struct sample {
    const encoding *trained;
    int predicting;
    const char *text_key; /* Of the name of --data.text, or NULL. */
    record_summary rows[SAMPLE];
    size_t count;
    size_t numbers;
    size_t width;            /* The commonest number of cells, other than one. */
    size_t matching_records; /* The records with that many cells. */
} sample;

static int has_key(const record *row, const char *wanted)
{
    for (size_t i = 0; i < row->span; i++) {
        key_space space;
        const char *key = cell_key(row->cells[i], 0, &space);
        if (key && strcmp(key, wanted) == 0)
            return 1;
    }
    return 0;
}

static levin_status summarize_record(void *context, const record *row, levin_error *error)
{
    (void)error;
    sample *self = context;
    if (row->nonempty == 0)
        return LEVIN_OK;
    record_summary *added = &self->rows[self->count++];
    *added = (record_summary){row->line, row->count,      row->span,          row->nonempty,
                              0,         !*row->cells[0], row->starts_quoted, 1};
    const int64_t inputs = self->trained ? (int64_t)self->trained->count - 1 : 0;
    int64_t names = 0;
    for (size_t i = 0; i < row->span; i++) {
        const int64_t index = inputs ? cell_lookup(self->trained->positions, row->cells[i], 0) : -1;
        names += index >= 0 && index < inputs;
        const cell_number number = cell_parse(row->cells[i]);
        const double value = fmin(number.values[MARK_POINT], number.values[MARK_COMMA]);
        if (isnan(value))
            continue;
        added->has_fraction |= value != floor(value);
        added->is_range_index &= value == (double)added->numbers++;
    }
    added->has_input_names = self->text_key ? has_key(row, self->text_key) : names >= inputs;
    self->numbers += added->numbers;
    return LEVIN_OK;
}

/* Summarizes the first SAMPLE records under one separator. A parse error ends the sample early. */
static levin_status read_sample(csv_file file, char separator, sample *self, levin_error *error)
{
    *self = (sample){self->trained, self->predicting, self->text_key, .width = 1};
    file.separator = separator;
    const levin_status status = records_read(&file, SAMPLE, summarize_record, self, error);
    for (size_t i = 0; i < self->count; i++) {
        const size_t width = self->rows[i].count;
        size_t matching_records = 0;
        for (size_t j = 0; width > 1 && j < self->count; j++)
            matching_records += self->rows[j].count == width;
        if (matching_records > self->matching_records ||
            (matching_records == self->matching_records && width > self->width)) {
            self->width = width;
            self->matching_records = matching_records;
        }
    }
    return status;
}

static int separator_allowed(const csv_file *file, size_t index)
{
    return option_is(file, "separator", "auto") ||
           option_is(file, "separator", separators[index].name);
}

/* Spaces occur in titles and in text, so they separate only where nothing else does, or where they
 * uncover numbers: in most records or, if tabs leave them within text, in most cells. One input to
 * predict from is one column, whatever it holds, and so is a column of texts. */
static int spaces_win(const sample *spaces, const sample *best, char separator)
{
    if (spaces->text_key || (spaces->predicting && spaces->trained && spaces->trained->count == 2))
        return 0;
    if (separator == '\t' && best->numbers == 0 &&
        2 * spaces->numbers > spaces->count * spaces->width)
        return spaces->matching_records >= best->matching_records;
    return spaces->matching_records > 2 * best->matching_records &&
           (best->matching_records == 0 || spaces->numbers > best->numbers + spaces->count);
}

static levin_status choose_separator(csv_file *file, sample *best, levin_error *error)
{
    levin_status failure = LEVIN_OK;
    sample sampled = *best;
    for (size_t i = 0; i < LEVIN_COUNT(separators); i++) {
        if (!separator_allowed(file, i))
            continue;
        const char separator = separators[i].character;
        levin_error reason;
        const levin_status status = read_sample(*file, separator, &sampled, &reason);
        /* A separator that exceeds the column limit wins too, so that the error is reported. */
        const int better = separator == ' '
                               ? (failure == LEVIN_OK || !best->matching_records) &&
                                     spaces_win(&sampled, best, file->separator)
                               : sampled.matching_records > best->matching_records ||
                                     (status == LEVIN_OK && sampled.count == 0) ||
                                     (status != LEVIN_OK && best->matching_records == 0);
        if (better || !file->separator) {
            file->separator = separator;
            *best = sampled;
            failure = status;
            if (status != LEVIN_OK)
                *error = reason;
        }
    }
    return failure;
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

/* Returns the first record with a typical count of numbers, or `count` if there are no numbers. */
static size_t first_numeric_row(const sample *self)
{
    size_t numbers[SAMPLE], nonempty[SAMPLE], count = 0;
    for (const record_summary *row = self->rows; row < self->rows + self->count; row++)
        if (row->count == self->width) {
            numbers[count] = row->numbers;
            nonempty[count++] = row->nonempty;
        }
    const size_t usual_numbers = median(numbers, count), usual_filled = median(nonempty, count);
    for (size_t i = 0; usual_numbers > 0 && i < self->count; i++) {
        const record_summary *row = &self->rows[i];
        if (row->count >= self->width && 2 * row->nonempty > usual_filled &&
            (2 * row->numbers > usual_numbers || row->has_fraction))
            return i;
    }
    return self->count;
}

/* Counts a record's nonempty cells, plus an unnamed leading index column. */
static size_t names_in(const record_summary *row)
{
    return row->nonempty + (size_t)(row->starts_empty && row->nonempty + 1 == row->span);
}

/* Returns the first record before `end` with the most names, or NULL. */
static const record_summary *most_named_record(const sample *self, size_t end, size_t max_span)
{
    const record_summary *best = NULL;
    for (const record_summary *row = self->rows; row < self->rows + end; row++)
        if (row->span <= max_span && (!best || names_in(row) > names_in(best)))
            best = row;
    return best;
}

static const record_summary *first_full_width_row(const sample *self)
{
    const record_summary *row = self->rows;
    while (row < self->rows + self->count - 1 && row->count < self->width)
        row++;
    return row;
}

typedef enum header_guess { NO_HEADER, HEADER, AMBIGUOUS } header_guess;

/* Guesses the first line of the table, and whether it is a header, from the records alone. */
static header_guess guess_header(const sample *self, const record_summary **start)
{
    const size_t first = first_numeric_row(self);
    const record_summary *row = first < self->count ? &self->rows[first] : NULL;
    const record_summary *names = most_named_record(self, first, row ? SIZE_MAX : self->width);
    if (!row || (names && 2 * names_in(names) > row->nonempty)) {
        *start = names ? names : self->rows;
        return HEADER;
    }
    *start = row;
    if (row->is_range_index && row->numbers > 2)
        return HEADER;
    return row->has_fraction ? NO_HEADER : AMBIGUOUS;
}

/* Finds the first row when the training table had no header, in which case none is expected. */
static levin_status find_headerless_start(const csv_file *file, const sample *self,
                                          const record_summary **start, layout *found,
                                          levin_error *error)
{
    const record_summary *row = *start = first_full_width_row(self);
    if (row->numbers < row->nonempty || row->has_fraction)
        return LEVIN_OK;
    if (self->predicting && self->trained->headerless_width == 2 && row->count == 2 &&
        file->separator == ',' && option_is(file, "separator", "auto"))
        return line_fail(file, row->line, error,
                         "this could be two numbers, or one with a decimal comma. Give "
                         "--data.separator=comma for two, or --data.separator=semicolon for one.");
    found->is_ambiguous = row->has_input_names || row->is_range_index;
    return LEVIN_OK;
}

static levin_status find_header(const csv_file *file, const sample *self,
                                const record_summary **start, layout *found, levin_error *error)
{
    const encoding *trained = self->trained;
    if (option_is(file, "header", "false")) {
        *start = first_full_width_row(self);
        return LEVIN_OK;
    }
    const header_guess guess = guess_header(self, start);
    found->has_header = option_is(file, "header", "true") || self->text_key ||
                        (trained && !trained->headerless_width);
    if (found->has_header)
        return LEVIN_OK;
    /* A sparse first row looks like a title, but prediction must not skip it. */
    if (trained && (guess != NO_HEADER || self->predicting))
        return find_headerless_start(file, self, start, found, error);
    found->has_header = guess == HEADER;
    found->is_ambiguous = guess == AMBIGUOUS;
    return LEVIN_OK;
}

/* Whether every row has one cell more than the header, as R's write.table saves row names. After
 * commas the names must be quoted, since a decimal comma adds a cell too. */
static int has_row_names(const sample *self, const record_summary *header, char separator)
{
    int overflows = 0;
    for (const record_summary *row = header + 1; row < self->rows + self->count; row++) {
        if (row->count != header->count + 1 || (separator == ',' && !row->starts_quoted))
            return 0;
        overflows |= row->span > header->count;
    }
    return overflows && header->count > 1;
}

static void set_layout(const sample *self, const record_summary *start, layout *found)
{
    found->line = start->line;
    found->before = start - self->rows;
    found->width = start->span;
    for (const record_summary *row = start; !found->has_header && row < self->rows + self->count;
         row++)
        if (row->count == self->width && row->span > found->width)
            found->width = row->span;
}

/* Finds the header by the training table's column names, when detection chose a record without
 * them: one column with decimal commas looks like two. Changes nothing if no record has them. */
static void find_names(csv_file *file, sample *sampled, layout *found)
{
    for (size_t i = 0; i < LEVIN_COUNT(separators); i++) {
        levin_error ignored;
        if (!separator_allowed(file, i) ||
            read_sample(*file, separators[i].character, sampled, &ignored) != LEVIN_OK)
            continue;
        const record_summary *header = sampled->rows, *const end = sampled->rows + sampled->count;
        while (header < end && !header->has_input_names)
            header++;
        if (header == end)
            continue;
        file->separator = separators[i].character;
        set_layout(sampled, header, found);
        const record_summary *row = header;
        while (row < end && row->span <= header->span)
            row++;
        if (row == end)
            return;
    }
}

levin_status sniff_layout(csv_file *file, const encoding *trained, int predicting, layout *found,
                          levin_error *error)
{
    const char *text = file->host->option(file->host, "text")->text;
    key_space space;
    sample sampled = {trained, predicting, text ? cell_key(text, 0, &space) : NULL};
    LEVIN_TRY(choose_separator(file, &sampled, error));
    if (sampled.count == 0)
        return levin_fail(error, LEVIN_INVALID, "%s is empty.", file->path);
    const record_summary *start = NULL;
    LEVIN_TRY(find_header(file, &sampled, &start, found, error));
    set_layout(&sampled, start, found);
    if (found->has_header && (!start->has_input_names || (text && start->span == 1)))
        find_names(file, &sampled, found);
    else if (found->has_header && has_row_names(&sampled, start, file->separator))
        file->row_names_after = start->line;
    return LEVIN_OK;
}
