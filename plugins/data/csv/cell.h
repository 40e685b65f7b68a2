/* Parses one cell: as a number, a missing value, or a normalized category key. */
#ifndef LEVIN_DATA_CSV_CELL_H
#define LEVIN_DATA_CSV_CELL_H

#include "sdk/support/buffer.h"

#include <jansson.h>

#define CELL_MAX_KEY 1024 /* Bytes in a column name, class or category. */

/* Decimal marks. Whichever is not the decimal mark may separate thousands. */
enum { MARK_POINT, MARK_COMMA, MARKS };

/* A cell's value under each decimal mark; NaN where it does not parse. */
typedef struct cell_number {
    double values[MARKS];
} cell_number;

cell_number cell_parse(const char *cell);
/* Whether a cell is a number under either mark. */
int cell_is_number(cell_number number);
/* Whether a cell starts with a date or a time of day, in one of the usual formats. */
int cell_is_date(const char *cell);

/* How surely a cell is a missing value: "none", "-" and "." are often classes, and NA seldom. */
enum { NOT_MISSING, WEAK_MARKER, STRONG_MARKER, EMPTY_CELL };
int cell_missing_level(const char *cell);

/* Room for a key as code points. NFKC makes at most 18 of them from 3 bytes. */
typedef struct key_space {
    int32_t codes[6 * CELL_MAX_KEY + 1];
} key_space;

/* Returns the normalized form in which strings are compared: NFKC, case-folded unless `match_case`,
 * with single spaces and no trailing full stop. NULL if the cell is too long or not UTF-8. */
const char *cell_key(const char *cell, int match_case, key_space *space);
/* Returns the integer that an object holds under a cell's key, or -1. */
int64_t cell_lookup(const json_t *indices, const char *cell, int match_case);

typedef struct excerpt {
    char text[64];
} excerpt;

/* The start of a cell, safe to show on a terminal. */
excerpt cell_excerpt(const char *cell);

#endif
