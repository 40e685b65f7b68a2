/* The table reader. A file goes through these stages:
 *
 *   records.c    splits the text into records of cells
 *   sniffer.c    detects the separator, the header and the first row from the first records
 *   table.c      names the columns, and finds the target
 *   rows.c       selects the records that are samples, and collects per-column statistics
 *   fit.c        builds the encoding from the training table: means, scales and categories
 *   transform.c  applies the encoding to any table, which gives a matrix of floats
 *   texts.c      tokenizes the column of --data.text, which is then the only input
 *
 * fit.c and transform.c are scikit-learn's `fit` and `transform`. The text is parsed again in each
 * pass, so memory holds only the file's mapping and the result. */
#ifndef LEVIN_DATA_CSV_TABLE_H
#define LEVIN_DATA_CSV_TABLE_H

#include "plugins/data/common/source.h"
#include "plugins/data/csv/sniffer.h"

/* The cells or lines that meet some condition: how many, and the first. */
typedef struct occurrences {
    int64_t count, line;
    excerpt text;
} occurrences;

static inline void occurrences_add(occurrences *self, int64_t line, const char *text)
{
    if (self->count++ == 0)
        *self = (occurrences){1, line, cell_excerpt(text)};
}

typedef struct moments {
    double mean, squares; /* The sum of squared distances from the mean. */
    int has_fraction;
} moments;

typedef struct column {
    size_t index;
    char *name;                     /* Empty if it has none; without a header, its number from 1. */
    int is_ignored, is_categorical; /* By the options, in the training table. */
    int has_values;
    int64_t numbers;
    occurrences strings;         /* Also in rows without a target, such as a row of units. */
    int64_t codes;               /* Strings with a digit, such as A/5. */
    int64_t repeat_line;         /* Where the word on the table's first line recurs, or 0. */
    occurrences required[MARKS]; /* Numbers that parse with this mark only. */
    occurrences ambiguous;       /* Numbers whose value depends on the mark. */
    moments moments[MARKS];
    int mark; /* Set by `table_find_mark`. */
} column;

typedef struct table {
    csv_file file;
    const encoding *trained; /* NULL in the training table. */
    int predicting;          /* Outputs will be matched to the rows by position. */
    int match_case;
    layout layout;
    column *columns;
    json_t *positions; /* A column's index by the key of its name. */
    column *target;    /* NULL in prediction. */
    column *text;      /* That of --data.text, or NULL. */
    int kept_markers;  /* Missing-value markers up to this level are the target's classes. */
    int64_t rows;
    int64_t end;         /* The line of the totals that end the table, or INT64_MAX. */
    int required[MARKS]; /* Whether some numeric column requires this mark. */
} table;

/* Reads the whole file once. The caller sets the host, the path, `trained` and `predicting`. The
 * table then has at least one row, and every row has every column. */
levin_status table_open(table *self, data_source *source, levin_error *error);
void table_close(table *self);

/* The last step of `table_open`: counts the rows and fills in the named columns. */
levin_status table_scan(table *self, levin_error *error);
/* Visits exactly `rows` rows, or fails. */
levin_status table_read(const table *self, record_visitor visit, void *context, levin_error *error);
/* Appends a column's cell of each row, with a NUL after it. */
levin_status table_copy_column(const table *self, const column *from, buffer *cells,
                               levin_error *error);
/* Finds a column by name, or fails with a list of them. `wanted_by` completes "no column 'NAME',
 * which ...". */
levin_status table_find(const table *self, const char *name, const char *wanted_by, column **found,
                        levin_error *error);
/* Determines the decimal mark of a numeric column, or fails if it is ambiguous. `decimal_comma`
 * says that the column had decimal commas in the training table. */
levin_status table_find_mark(const table *self, column *numbers, int decimal_comma,
                             levin_error *error);
/* Fails because a column of numbers holds a string. */
levin_status table_fail_string(const table *self, const column *mixed, levin_error *error);
/* Replaces `key` with that of a row's category in a column; it is empty if the cell is. */
levin_status table_category(const table *self, const column *from, const feature *categorical,
                            const record *row, buffer *key, levin_error *error);

/* Fits an empty encoding on the training table, honouring --data.task. */
levin_status table_fit(table *self, encoding *result, levin_error *error);
/* Encodes the rows in memory that the ranks share, as a float per feature: a standardized number,
 * a category's index, or -1 for no category. Prediction leaves out the target. One-hot expansion
 * happens per batch, so memory does not grow with the number of categories. */
levin_status table_transform(table *self, const encoding *encoder, data_source *source,
                             levin_bytes *values, levin_error *error);

#endif
