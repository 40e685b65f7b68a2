/* The table reader. A file goes through these stages:
 *
 *   records.c    splits the text into records of cells
 *   sniffer.c    detects the separator, the header and the first row from the first records
 *   table.c      names the columns
 *   rows.c       selects the records that are samples, and collects per-column statistics
 *   fit.c        builds the encoding from the training table: means, scales and categories
 *   transform.c  applies the encoding to any table, which gives a matrix of floats
 *
 * The last two are scikit-learn's `fit` and `transform`. The text is parsed again in each pass, so
 * memory holds only the file's mapping and the result. */
#ifndef LEVIN_DATA_CSV_TABLE_H
#define LEVIN_DATA_CSV_TABLE_H

#include "plugins/data/common/source.h"
#include "plugins/data/csv/cell.h"
#include "plugins/data/csv/sniffer.h"

#include <jansson.h>

/* The first cell that met some condition. `line` is 0 if none did. */
typedef struct occurrence {
    int64_t line;
    excerpt cell;
} occurrence;

typedef struct moments {
    double mean, squares; /* The sum of squared distances from the mean. */
    int has_fraction;
} moments;

typedef struct column {
    char *name; /* Empty if it has none; without a header, its number from 1. */
    int64_t numbers, strings;
    occurrence string;
    int64_t name_repeat_line;   /* The first line on which the name is also a value, or 0. */
    occurrence required[MARKS]; /* A number that parses with this mark only. */
    occurrence ambiguous;       /* A number whose value depends on the mark. */
    moments moments[MARKS];
} column;

/* Starts zeroed. */
typedef struct table {
    csv_file file;
    const training_schema *trained;
    layout layout;
    column *columns;
    json_t *positions; /* A column's index by the key of its name. */
    int64_t rows;
    int64_t end;         /* The line of the totals that end the table, or INT64_MAX. */
    int required[MARKS]; /* Whether some numeric column requires this mark. */
} table;

/* Reads the whole file once. It has at least one row, and every row has every column.
 * `trained` must outlast the table. */
levin_status table_open(table *self, data_source *source, const char *path,
                        const training_schema *trained, levin_error *error);
void table_close(table *self);

/* The last step of `table_open`: counts the rows and fills in the named columns. */
levin_status table_scan(table *self, levin_error *error);
/* Visits exactly `rows` rows, or fails. */
levin_status table_read(const table *self, record_visitor visit, void *context, levin_error *error);
/* Returns the index of the column with this name, after normalization; or -1. */
int64_t table_find(const table *self, const char *name);
/* Fails with a list of the columns. `wanted_by` completes "no column 'NAME', ...". */
levin_status table_fail_no_column(const table *self, const char *name, const char *wanted_by,
                                  levin_error *error);
/* Determines the decimal mark of a numeric column, or fails if it is ambiguous. `decimal_comma`
 * says that the column had decimal commas in the training table. */
levin_status table_mark(const table *self, size_t index, int decimal_comma, int *mark,
                        levin_error *error);
/* Calls `cell_key` on a row's cell, and puts the line and column in the error. */
levin_status table_key(const table *self, const record *row, size_t index, int match_case,
                       buffer *key, levin_error *error);

#endif
