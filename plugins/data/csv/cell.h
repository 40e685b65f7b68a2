/* Parses one cell: as a number, a missing value, or a normalized category key. */
#ifndef LEVIN_DATA_CSV_CELL_H
#define LEVIN_DATA_CSV_CELL_H

#include "sdk/support/buffer.h"

#define CELL_MAX_KEY 1024 /* Bytes in a column name, class or category. */

/* Decimal marks. Whichever is not the decimal mark may separate thousands. */
enum { MARK_POINT, MARK_COMMA, MARKS };

/* A cell's value under each decimal mark; NaN where it does not parse. */
typedef struct cell_number {
    double values[MARKS];
} cell_number;

cell_number cell_parse(const char *cell);
/* Whether a cell is empty or a missing-value marker, such as NA, null or ?. */
int cell_is_missing(const char *cell);

/* Sets `key` to the normalized form in which strings are compared: NFKC, case-folded unless
 * `match_case`, with single spaces and no trailing full stop. A cell that is too long or not UTF-8
 * is LEVIN_INVALID, with a message that completes "the text ...". */
levin_status cell_key(const char *cell, int match_case, buffer *key, levin_error *error);

typedef struct excerpt {
    char text[64];
} excerpt;

/* The start of a cell, safe to show on a terminal. */
excerpt cell_excerpt(const char *cell);

#endif
