/* Detects a table's separator, header and first row from its first records, like Python's
 * csv.Sniffer. The separator is the one under which most records have the same number of cells.
 * The header is the record with the most names above the first numeric row. */
#ifndef LEVIN_DATA_CSV_SNIFFER_H
#define LEVIN_DATA_CSV_SNIFFER_H

#include "plugins/data/csv/records.h"

#include <jansson.h>

/* The training table's columns, which guide the detection in later tables. Both objects are keyed
 * by normalized column name, and are NULL while the training table itself is read. */
typedef struct training_schema {
    json_t *inputs;
    json_t *categories; /* Per categorical column, the target included. */
    int match_case;
    int64_t headerless_width; /* The training table's columns if it had no header; otherwise 0. */
    int predicting;           /* Outputs will be matched to the rows by position. */
} training_schema;

typedef struct layout {
    int64_t line;   /* Of the header or, without one, of the first row. */
    int64_t before; /* Records above that line, such as a title. */
    int has_header;
    size_t width;
} layout;

/* Also sets `file->separator`. Honours --data.separator and --data.header. */
levin_status sniff_layout(csv_file *file, const training_schema *trained, layout *found,
                          levin_error *error);

#endif
