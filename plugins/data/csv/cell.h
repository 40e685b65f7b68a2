/* What a cell means: a number, nothing, or a word that may be spelled in several ways. */
#ifndef LEVIN_DATA_CSV_CELL_H
#define LEVIN_DATA_CSV_CELL_H

#include "sdk/support/buffer.h"

#define CELL_MAX_WORD 1024 /* Bytes in a column's name, a class or a category. */

/* The decimal mark. The other one may stand between thousands. */
enum { MARK_POINT, MARK_COMMA, MARKS };

/* A cell read with each mark; NaN where that does not make it a number. */
typedef struct reading {
    double values[MARKS];
} reading;

reading cell_read(const char *cell);
/* Whether a cell is empty, or says so as NA, null, ? and the like do. */
int cell_is_missing(const char *cell);

/* Replaces `key` with the form in which words are compared: Unicode's NFKC, in lower case unless
 * `match_case`, with single spaces and no closing full stop. A cell that is too long, or not
 * Unicode, is LEVIN_INVALID, with a message that completes "the text ...". */
levin_status cell_key(const char *cell, int match_case, buffer *key, levin_error *error);

typedef struct excerpt {
    char text[64];
} excerpt;

/* The start of a cell, safe to show on a terminal. */
excerpt cell_excerpt(const char *cell);

#endif
