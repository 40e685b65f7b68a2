/* Detects a table's separator, header and first row from its first records, like Python's
 * csv.Sniffer. The separator is the one under which most records have the same number of cells.
 * The header is the record with the most names above the first numeric row. */
#ifndef LEVIN_DATA_CSV_SNIFFER_H
#define LEVIN_DATA_CSV_SNIFFER_H

#include "plugins/data/csv/encoding.h"
#include "plugins/data/csv/records.h"

typedef struct layout {
    int64_t line;   /* Of the header or, without one, of the first row. */
    int64_t before; /* Records above that line, such as a title. */
    int has_header;
    int is_ambiguous; /* The first row is of whole numbers, which could also be column names. */
    size_t width;
} layout;

/* Also sets the file's separator and row names. Honours --data.separator and --data.header.
 * `trained` guides the detection; it is NULL for the training table itself. */
levin_status sniff_layout(csv_file *file, const encoding *trained, int predicting, layout *found,
                          levin_error *error);

#endif
