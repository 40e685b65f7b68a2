/* A table's columns by name, what each holds, and its rows. */
#ifndef LEVIN_DATA_CSV_TABLE_H
#define LEVIN_DATA_CSV_TABLE_H

#include "plugins/data/common/source.h"
#include "plugins/data/csv/cell.h"
#include "plugins/data/csv/layout.h"

#include <jansson.h>

/* The first cell of some sort; its line is 0 if there is none. */
typedef struct sighting {
    int64_t line;
    excerpt cell;
} sighting;

typedef struct moments {
    double mean, squares; /* The sum of squared distances from the mean. */
    int has_fraction;
} moments;

typedef struct column {
    char *name; /* Empty if it has none; without a header, its number from 1. */
    int64_t numbers, words;
    sighting word;
    int64_t name_recurs;   /* The first line on which the name is also a value, or 0. */
    sighting needs[MARKS]; /* A number with this decimal mark only. */
    sighting ambiguous;    /* A different number with each. */
    moments moments[MARKS];
} column;

/* Starts zeroed. */
typedef struct table {
    document file;
    const foresight *known;
    layout layout;
    column *columns;
    json_t *positions; /* A column's index by the key of its name. */
    int64_t rows;
    int64_t end;      /* The line of the totals that end the table, or INT64_MAX. */
    int needs[MARKS]; /* Whether some column of numbers has this decimal mark. */
} table;

/* Reads the whole file once. It has at least one row, and every row has every column.
 * `known` must outlast the table. */
levin_status table_open(table *self, source *owner, const char *path, const foresight *known,
                        levin_error *error);
void table_close(table *self);

/* The last step of `table_open`: counts the rows and fills in the named columns. */
levin_status table_survey(table *self, levin_error *error);
/* Visits exactly `rows` rows, or fails. */
levin_status table_read(const table *self, record_visitor visit, void *context, levin_error *error);
/* The index of a column by its name, however that is spelled; or -1. */
int64_t table_find(const table *self, const char *name);
/* Fails, saying which columns there are. `wanted_by` completes "no column 'NAME', ...". */
levin_status table_lacks(const table *self, const char *name, const char *wanted_by,
                         levin_error *error);
/* The decimal mark of a column of numbers. Fails where the file leaves that open.
 * `had_commas` says that the column had decimal commas in the training table. */
levin_status table_mark(const table *self, size_t index, int had_commas, int *mark,
                        levin_error *error);
/* Like `cell_key`, for a row's cell, with a whole message. */
levin_status table_key(const table *self, const record *row, size_t index, int match_case,
                       buffer *key, levin_error *error);

#endif
