/* Finds a table in the first records of a file: its separator, its header and its first row. */
#ifndef LEVIN_DATA_CSV_LAYOUT_H
#define LEVIN_DATA_CSV_LAYOUT_H

#include "plugins/data/csv/records.h"

#include <jansson.h>

/* What is known before a file is read. Both objects are NULL for the training table itself, and
 * otherwise hold its columns by the keys of their names. */
typedef struct foresight {
    json_t *inputs;
    json_t *categories; /* Those of each column that has any, the target included. */
    int match_case;
    int64_t unnamed; /* The training table's columns if it had no header; otherwise 0. */
    int predicts;    /* Outputs will be matched to the rows by position. */
} foresight;

typedef struct layout {
    int64_t line;   /* Of the header or, without one, of the first row. */
    int64_t before; /* Records above that line: a title, say. */
    int has_header;
    size_t width;
} layout;

/* Also sets the document's separator. Reads --data.separator and --data.header. */
levin_status layout_find(document *file, const foresight *known, layout *found, levin_error *error);

#endif
