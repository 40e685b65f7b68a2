/* Applies an encoding to a table. */
#ifndef LEVIN_DATA_CSV_ENCODE_H
#define LEVIN_DATA_CSV_ENCODE_H

#include "plugins/data/csv/encoding.h"

/* A float for each field of each row: a standardised number, a category's index, or -1 for no
 * category. Batches are one-hot encoded as they are filled, so memory grows with the columns and
 * not with their categories. */
typedef struct encoded {
    const float *values; /* Shared by the ranks. */
    int64_t rows;
    size_t fields; /* With the target, if there is one. */
} encoded;

levin_status encode_table(const encoding *code, const table *rows, int with_target, source *owner,
                          encoded *result, levin_error *error);

#endif
