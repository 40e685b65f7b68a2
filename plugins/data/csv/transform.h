/* Applies an encoding to a table. */
#ifndef LEVIN_DATA_CSV_TRANSFORM_H
#define LEVIN_DATA_CSV_TRANSFORM_H

#include "plugins/data/csv/encoding.h"

/* A float per feature per row: a standardized number, a category index, or -1 for no category.
 * One-hot expansion happens per batch, so memory does not grow with the number of categories. */
typedef struct encoded_table {
    const float *values; /* Shared by the ranks. */
    int64_t rows;
    size_t features; /* With the target, if there is one. */
} encoded_table;

levin_status transform_table(const encoding *encoder, const table *rows, int with_target,
                             data_source *source, encoded_table *result, levin_error *error);

#endif
