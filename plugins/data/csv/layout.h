/* Finds a table in the first records of a file: its separator, its header and its first row. */
#ifndef LEVIN_DATA_CSV_LAYOUT_H
#define LEVIN_DATA_CSV_LAYOUT_H

#include "plugins/data/csv/records.h"

typedef struct layout {
    int64_t line;   /* Of the header or, without one, of the first row. */
    int64_t before; /* Records above that line: a title, say. */
    int has_header;
    size_t width;
} layout;

/* Also sets the document's separator. Reads --data.separator and --data.header. */
levin_status layout_find(document *file, layout *found, levin_error *error);

#endif
